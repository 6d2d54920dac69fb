/* stored_log.c: a Raft log whose checksums hold. The first part is its identity file. Each other is
 * a write: its segment, its block, three bytes for its header's numbers, and its records. */
#include <xxhash.h>

#include "raft/log_store.h"
#include "tests/fuzz/stored.h"
#include "tests/sim/env/sim_env.h"

enum flag { TORN = 1, HUGE_GENERATION = 2, HUGE_SEQUENCE = 4, HUGE_OLDEST = 8 };

#define DIR "/raft"
#define SEGMENTS 8
#define BLOCKS 32

static const struct log_identity identity = { .node_id = 1,
					      .segment_bytes = BLOCKS * LOG_BLOCK_BYTES,
					      .segment_count = SEGMENTS };

static struct env *make_log(struct sim_world *world, struct log_files *files)
{
	struct env *env = sim_host_env(sim_host_new(world, "host", "10.0.0.1"));
	struct error error;
	bool exists;
	INVARIANT(env_dir_make(env, DIR, &error) == PT_OK &&
		  log_files_lock(files, env, DIR, &exists, &error) == PT_OK &&
		  log_files_create(files, &identity, slice_of("", 0), &error) == PT_OK &&
		  log_files_open(files, &error) == PT_OK);
	return env;
}

static uint64_t read_number(struct reader *in, bool huge)
{
	return read_u8(in) | (huge ? UINT64_MAX << 8 : 0);
}

static void put_write(struct log_files *files, const struct part *part)
{
	struct reader in = reader_of(part->body);
	size_t segment = read_u8(&in) % SEGMENTS;
	struct log_position at = { .offset = read_u8(&in) % (BLOCKS - 4) * LOG_BLOCK_BYTES };
	at.generation = read_number(&in, part->kind & HUGE_GENERATION);
	at.sequence = read_number(&in, part->kind & HUGE_SEQUENCE);
	at.oldest = read_number(&in, part->kind & HUGE_OLDEST);
	struct env_file **file = &files->segments[segment];
	INVARIANT(*file || log_files_fill(files, segment, LOG_SYNC_ONCE, file, NULL) == PT_OK);
	/* So that a write can land in a segment to which its generation does not belong. */
	struct log_files misplaced = *files;
	misplaced.segments[log_segment_of(files, at.generation)] = *file;
	struct buf write = { 0 };
	buf_put(&write, (uint8_t[LOG_HEADER_BYTES]){ 0 }, LOG_HEADER_BYTES);
	buf_put(&write, in.rest.data, in.rest.len);
	INVARIANT(log_files_write(&misplaced, &at, &write, NULL) == PT_OK);
	if (part->kind & TORN)
		INVARIANT(env_file_write(*file, at.offset + LOG_HEADER_BYTES, slice_of_text("torn"),
					 NULL) == PT_OK);
	buf_free(&write);
}

static void put_identity(struct env *env, struct slice body)
{
	struct env_file *file;
	struct buf out = { 0 };
	buf_put(&out, body.data, body.len);
	buf_put_u64(&out, XXH3_64bits(body.data, body.len));
	INVARIANT(env_file_open(env, DIR "/log/identity", ENV_OPEN_WRITE, &file, NULL) == PT_OK &&
		  env_file_write(file, 0, buf_slice(&out), NULL) == PT_OK);
	env_file_close(file);
	buf_free(&out);
}

static void ignore(void *arg UNUSED)
{
}

static void read_entries(struct sim_world *world, struct log_store *log)
{
	const struct log_image *image = log_store_image(log);
	for (size_t i = 0; i < image->count; i++) {
		struct entry entry;
		for (int tries = 0; !log_store_get(log, image->first + i, &entry); tries++) {
			INVARIANT(tries < 3);
			sim_world_run_for(world, 10);
		}
		free(text_of(entry.payload));
	}
	struct raft_configuration members =
		roster_to_core(log_image_roster(image, log_image_last(image), NULL));
	raft_configuration_close(&members);
}

bool log_run(const struct input *input)
{
	struct sim_world *world = sim_world_new(1);
	struct log_files files = { 0 };
	struct env *env = make_log(world, &files);
	for (size_t i = 1; i < input->count; i++)
		put_write(&files, &input->parts[i]);
	log_files_close(&files);
	put_identity(env, input->parts[0].body);

	struct log_store_options options = {
		DIR, identity.cluster_id, 1, MIB, KIB, .written = ignore, .fetched = ignore
	};
	struct log_store *log = NULL;
	struct error error = { 0 };
	bool opened = log_store_open(env, &options, &log, &error) == PT_OK;
	INVARIANT(opened || error.message[0]);
	if (opened)
		read_entries(world, log);
	log_store_close(log);
	sim_world_free(world);
	return opened;
}

static void seed_identity(void)
{
	struct sim_world *world = sim_world_new(1);
	struct log_files files = { 0 };
	struct env_file *file;
	uint8_t bytes[256];
	size_t len;
	INVARIANT(env_file_open(make_log(world, &files), DIR "/log/identity", 0, &file, NULL) ==
			  PT_OK &&
		  env_file_read(file, 0, bytes, sizeof(bytes), &len, NULL) == PT_OK);
	seed_part(STORED_LOG, slice_of(bytes, len - 8));
	env_file_close(file);
	log_files_close(&files);
	sim_world_free(world);
}

static struct buf *begin_write(struct buf *out, uint8_t generation, uint8_t block, uint8_t sequence)
{
	buf_put(out, (uint8_t[]){ generation - 1, block, generation, sequence, 1 }, 5);
	return out;
}

void log_add_seeds(void)
{
	struct marker marker = { 2, 1, 1 };
	struct address peer = { { 10, 0, 0, 1 }, 7000, 4 }, api = { { 10, 0, 0, 1 }, 7001, 4 };
	struct hard_state state = { 2, 1, .known_count = 1, .known = { { 2, 22 } } };
	struct entry command = { 1, false, slice_of_text("command") };
	struct buf roster = { 0 }, out = { 0 };
	INVARIANT(roster_add(&marker.roster, &(struct member){ 1, "mds1", peer, api }, true,
			     NULL) == PT_OK);
	roster_encode(&roster, &marker.roster);
	for (int ending = 0; ending < 3; ending++) {
		seed_identity();
		record_state(begin_write(&out, 1, 0, 1), &state);
		record_trim(&out, &(struct marker){ 0 }, 1);
		record_entry(&out, 1, &(struct entry){ 1, true, buf_slice(&roster) });
		seed_take(0, &out);
		record_entry(begin_write(&out, 1, 1, 2), 2, &command);
		seed_take(0, &out);
		if (ending == 1)
			record_install(begin_write(&out, 2, 0, 3), &marker);
		else
			record_trim(begin_write(&out, 2, 0, 3), &marker, 2);
		record_entry(&out, 3, &command);
		seed_take(ending == 2 ? TORN : 0, &out);
		seed_end();
	}
	buf_free(&roster);
}
