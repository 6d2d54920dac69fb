#include "raft/log_store.h"

#include <inttypes.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "common/disk_fault.h"
#include "common/log.h"

#define USUAL_SEGMENT_COUNT 16
#define LARGE_SEGMENT_BYTES (32 * MIB)
#define OPENING_BYTES LOG_BLOCK_BYTES /* At most, for the state and marker that open a segment. */
#define READ_BYTES MIB
/* The next segment is always filled ahead; the rest at this pace, so that a new node starts fast.
 */
#define FILL_PAUSE_MS 60000
/* An append waits for all that the disk has been given, so zeros are synced in pieces. These are
 * some times larger than the appends, which would otherwise overtake them. */
#define LEAST_FILL_BYTES (256 * KIB)
#define FILL_LEAD 8

struct record {
	STAILQ_ENTRY(record) link;
	struct buf bytes;
	uint64_t index; /* The entry or install that it makes durable; 0 once that is replaced. */
	bool is_state;
	struct buf marker; /* For a trim or install: the record with which later segments open, */
	uint64_t oldest;   /* and the oldest generation that is still needed. */
};

/* Bytes of one segment that were read back. */
struct window {
	uint64_t generation, offset;
	struct buf bytes;
};

struct log_store {
	struct log_store_options options;
	struct log_files files;
	struct log_image image;
	struct env_worker *writer, *reader;
	struct env_timer *write_timer, *fill_timer;

	STAILQ_HEAD(, record) queue;
	struct log_position next;      /* Behind the write in flight. */
	struct log_position projected; /* The furthest that the queue can take us. */
	uint64_t oldest_synced, oldest_queued;
	struct buf opening_state, opening_marker; /* As of `next`. */
	uint64_t synced, states_queued, states_synced, bytes_written;
	uint64_t uncached_below;
	struct window window;
	struct log_timing timing;

	struct {
		bool busy;
		struct log_position at;
		struct buf bytes;
		uint64_t index, states; /* What it makes durable. */
		uint64_t started_us, ended_us;
	} write;
	struct {
		bool busy;
		struct window window;
	} read;
	struct {
		bool busy;
		size_t segment;
		uint64_t sync_bytes;
		struct env_file *file;
	} fill;
};

static void fill_work(void *arg)
{
	struct log_store *log = arg;
	struct error error;
	if (log_files_fill(&log->files, log->fill.segment, log->fill.sync_bytes, &log->fill.file,
			   &error) != PT_OK)
		disk_fault_stop(log->files.parent, &error);
}

static void fill_ahead(struct log_store *log);

static void fill_done(void *arg)
{
	struct log_store *log = arg;
	log->files.segments[log->fill.segment] = log->fill.file;
	log->fill.file = NULL;
	log->fill.busy = false;
	env_timer_start(log->fill_timer, FILL_PAUSE_MS);
	env_timer_start(log->write_timer, 0);
	fill_ahead(log);
}

static void fill_one(void *arg)
{
	struct log_store *log = arg;
	for (size_t i = 0; i < log->files.identity.segment_count && !log->fill.busy; i++) {
		if (log->files.segments[i])
			continue;
		log->fill.busy = true;
		log->fill.segment = i;
		log->fill.sync_bytes = MAX(LEAST_FILL_BYTES, FILL_LEAD * log->write.bytes.len);
		env_work(log->reader, fill_work, fill_done, log);
	}
}

static bool next_segment_is_filled(const struct log_store *log)
{
	return log->files.segments[log_segment_of(&log->files, log->next.generation + 1)];
}

static void fill_ahead(struct log_store *log)
{
	if (log->next.offset >= log->files.identity.segment_bytes / 4 &&
	    !next_segment_is_filled(log))
		fill_one(log);
}

/* Moves `at` as if the record had a write to itself, which is the worst case. */
static void project(const struct log_store *log, struct log_position *at, size_t record_len)
{
	uint64_t cost = log_round_up(LOG_HEADER_BYTES + record_len);
	if (at->offset + cost > log->files.identity.segment_bytes) {
		at->generation++;
		at->offset = OPENING_BYTES;
	}
	at->offset += cost;
}

static void record_free(struct record *record)
{
	buf_free(&record->bytes);
	buf_free(&record->marker);
	free(record);
}

static bool fits_in_write(const struct log_store *log, size_t write_len,
			  const struct record *record)
{
	return log->next.offset + write_len + record->bytes.len <=
	       log->files.identity.segment_bytes;
}

static void buf_replace(struct buf *buf, const struct buf *bytes)
{
	buf->len = 0;
	buf_put(buf, bytes->data, bytes->len);
}

static void move_to_write(struct log_store *log, struct record *record)
{
	buf_put(&log->write.bytes, record->bytes.data, record->bytes.len);
	if (record->index)
		log->write.index = record->index;
	if (record->is_state) {
		log->write.states++;
		buf_replace(&log->opening_state, &record->bytes);
	} else if (record->marker.len > 0) {
		log->next.oldest = record->oldest;
		buf_replace(&log->opening_marker, &record->marker);
	} else {
		struct log_slot *slot = log_image_slot(&log->image, record->index);
		if (slot) {
			slot->generation = log->next.generation;
			slot->offset =
				(uint32_t)(log->next.offset + log->write.bytes.len - slot->len);
		}
	}
	record_free(record);
}

static void open_next_segment(struct log_store *log)
{
	if (log->next.generation + 1 - log->oldest_synced >= log->files.identity.segment_count)
		fatal("the Raft log in %s is full of entries that cannot be trimmed. " LOG_REMEDY,
		      log->files.dir);
	log->next.generation++;
	log->next.offset = 0;
	buf_put(&log->write.bytes, log->opening_state.data, log->opening_state.len);
	buf_put(&log->write.bytes, log->opening_marker.data, log->opening_marker.len);
	INVARIANT(log->write.bytes.len <= OPENING_BYTES);
}

/* Gathers as much of the queue as one segment takes. False if the next one is not ready. */
static bool gather_write(struct log_store *log)
{
	bool fits = fits_in_write(log, LOG_HEADER_BYTES, STAILQ_FIRST(&log->queue));
	if (!fits && !next_segment_is_filled(log))
		return false;
	log->write.bytes.len = 0;
	log->write.index = log->write.states = 0;
	buf_put(&log->write.bytes, (uint8_t[LOG_HEADER_BYTES]){ 0 }, LOG_HEADER_BYTES);
	if (!fits)
		open_next_segment(log);
	struct record *record;
	while ((record = STAILQ_FIRST(&log->queue)) &&
	       fits_in_write(log, log->write.bytes.len, record)) {
		STAILQ_REMOVE_HEAD(&log->queue, link);
		move_to_write(log, record);
	}
	log->write.at = log->next;
	log->next.offset += log_round_up(log->write.bytes.len);
	log->next.sequence++;
	log->projected = log->next;
	STAILQ_FOREACH(record, &log->queue, link)
		project(log, &log->projected, record->bytes.len);
	return true;
}

static void note_written(struct log_store *log)
{
	log->synced = MAX(log->synced, log->write.index);
	log->states_synced += log->write.states;
	log->oldest_synced = log->write.at.oldest;
	log->bytes_written += log->write.bytes.len;
	if (log->write.bytes.capacity > 2 * MIB)
		buf_free(&log->write.bytes);

	struct log_image *image = &log->image;
	log->uncached_below = MAX(log->uncached_below, image->first);
	while (image->cached_bytes > log->files.identity.segment_bytes / 2 &&
	       log->uncached_below + 2 <= log->synced)
		log_image_uncache(image, log_image_slot(image, log->uncached_below++));
}

static void write_work(void *arg)
{
	struct log_store *log = arg;
	struct error error;
	if (log_files_write(&log->files, &log->write.at, &log->write.bytes, &error) != PT_OK)
		disk_fault_stop(log->files.parent, &error);
	log->write.ended_us = env_now_us(log->files.env);
}

static void write_next(void *arg);

static void write_done(void *arg)
{
	struct log_store *log = arg;
	log->write.busy = false;
	log_timing_add(&log->timing, log->write.ended_us - log->write.started_us);
	note_written(log);
	write_next(log);
	log->options.written(log->options.arg);
}

static void write_next(void *arg)
{
	struct log_store *log = arg;
	if (log->write.busy || STAILQ_EMPTY(&log->queue))
		return;
	if (!gather_write(log)) {
		fill_one(log);
		return;
	}
	log->write.busy = true;
	log->write.started_us = env_now_us(log->files.env);
	env_work(log->writer, write_work, write_done, log);
	fill_ahead(log);
}

pt_err log_store_drain(struct log_store *log, struct error *error)
{
	INVARIANT(!log->write.busy && !log->fill.busy);
	while (!STAILQ_EMPTY(&log->queue)) {
		if (gather_write(log)) {
			TRY(log_files_write(&log->files, &log->write.at, &log->write.bytes, error));
			note_written(log);
		} else {
			size_t next = log_segment_of(&log->files, log->next.generation + 1);
			TRY(log_files_fill(&log->files, next, LOG_SYNC_ONCE,
					   &log->files.segments[next], error));
		}
	}
	return PT_OK;
}

static void enqueue(struct log_store *log, struct record *record)
{
	STAILQ_INSERT_TAIL(&log->queue, record, link);
	project(log, &log->projected, record->bytes.len);
	if (!log->write.busy && !env_timer_is_started(log->write_timer))
		env_timer_start(log->write_timer, 0);
}

/* No earlier write may vouch for what replaces the entries from `index` on. */
static void disown_from(struct log_store *log, uint64_t index)
{
	log->synced = MIN(log->synced, index - 1);
	log->write.index = MIN(log->write.index, index - 1);
	log->uncached_below = MIN(log->uncached_below, index);
	struct record *record;
	STAILQ_FOREACH(record, &log->queue, link)
		if (record->index >= index)
			record->index = 0;
}

void log_store_set_state(struct log_store *log, const struct hard_state *state)
{
	log->image.state = *state;
	log->states_queued++;
	struct record *record = mem_zalloc(sizeof(*record));
	record->is_state = true;
	record_state(&record->bytes, state);
	enqueue(log, record);
}

void log_store_append(struct log_store *log, uint64_t index, const struct entry *entry)
{
	INVARIANT(index > log->image.marker.index && index <= log_image_last(&log->image) + 1);
	if (index <= log_image_last(&log->image))
		disown_from(log, index);
	log_image_cache(&log->image, log_image_put(&log->image, index, entry), entry->payload);
	struct record *record = mem_zalloc(sizeof(*record));
	record->index = index;
	record_entry(&record->bytes, index, entry);
	enqueue(log, record);
}

/* The oldest generation that entries from `index` on can be in. */
static uint64_t generation_from(const struct log_store *log, uint64_t index)
{
	const struct log_slot *slot = log_image_slot(&log->image, index);
	return slot && slot->generation ? slot->generation : log->next.generation;
}

static void enqueue_marker(struct log_store *log, struct record *record)
{
	record_trim(&record->marker, &log->image.marker, log->image.first);
	record->oldest = log->oldest_queued = generation_from(log, log->image.first);
	enqueue(log, record);
}

void log_store_trim(struct log_store *log, const struct marker *marker, uint64_t first)
{
	INVARIANT(marker->index <= log->synced && first <= marker->index + 1);
	log_image_trim(&log->image, marker, first);
	struct record *record = mem_zalloc(sizeof(*record));
	record_trim(&record->bytes, marker, log->image.first);
	enqueue_marker(log, record);
}

void log_store_install(struct log_store *log, const struct marker *marker)
{
	disown_from(log, 1);
	log_image_install(&log->image, marker);
	struct record *record = mem_zalloc(sizeof(*record));
	record->index = marker->index;
	record_install(&record->bytes, marker);
	enqueue_marker(log, record);
}

size_t log_store_fit(const struct log_store *log, const struct entry *entries, size_t count)
{
	struct log_position at = log->projected;
	for (size_t i = 0; i < count; i++) {
		project(log, &at, RECORD_ENTRY_OVERHEAD + entries[i].payload.len);
		uint64_t reserved = entries[i].is_roster || entries[i].payload.len == 0 ? 1 : 2;
		if (at.generation - log->oldest_synced + reserved >=
		    log->files.identity.segment_count)
			return i;
	}
	return count;
}

uint64_t log_store_wanted_first(const struct log_store *log)
{
	uint64_t segment_count = log->files.identity.segment_count;
	if (log->next.generation - log->oldest_queued < segment_count / 2)
		return 0;
	/* A quarter of the log stays, for members that are only a little behind. */
	uint64_t low = log->image.first, high = log_image_last(&log->image) + 1;
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;
		if (generation_from(log, middle) + segment_count / 4 > log->next.generation)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

bool log_store_would_free(const struct log_store *log, uint64_t first)
{
	return generation_from(log, first) > log->oldest_queued;
}

static void read_work(void *arg)
{
	struct log_store *log = arg;
	struct window *window = &log->read.window;
	struct env_file *file =
		log->files.segments[log_segment_of(&log->files, window->generation)];
	struct error error;
	size_t got;
	if (env_file_read(file, window->offset, window->bytes.data, window->bytes.len, &got,
			  &error) != PT_OK)
		disk_fault_stop(log->files.parent, &error);
	memset(window->bytes.data + got, 0, window->bytes.len - got); /* Fails its checksum. */
}

static void read_done(void *arg)
{
	struct log_store *log = arg;
	buf_free(&log->window.bytes);
	log->window = log->read.window;
	log->read.window = (struct window){ 0 };
	log->read.busy = false;
	log->options.fetched(log->options.arg);
}

/* Reads the entry and the durable ones that follow it closely. */
static void read_from(struct log_store *log, uint64_t index)
{
	const struct log_slot *first = log_image_slot(&log->image, index), *last = first;
	for (; index < log->synced; index++, last++)
		if (last[1].generation != first->generation ||
		    last[1].offset + last[1].len - first->offset > READ_BYTES)
			break;
	struct window *window = &log->read.window;
	size_t len = last->offset + last->len - first->offset;
	window->generation = first->generation;
	window->offset = first->offset;
	buf_reserve(&window->bytes, len);
	window->bytes.len = len;
	log->read.busy = true;
	env_work(log->reader, read_work, read_done, log);
}

bool log_store_get(struct log_store *log, uint64_t index, struct entry *entry)
{
	const struct log_slot *slot = log_image_slot(&log->image, index);
	INVARIANT(slot);
	*entry = (struct entry){ slot->term, slot->is_roster, slice_of(slot->cached, slot->len) };
	if (slot->cached || slot->len == 0)
		return true;
	const struct window *window = &log->window;
	if (slot->generation != window->generation || slot->offset < window->offset ||
	    slot->offset + slot->len > window->offset + window->bytes.len) {
		if (!log->read.busy)
			read_from(log, index);
		return false;
	}
	entry->payload.data = window->bytes.data + (slot->offset - window->offset);
	if (XXH3_64bits(entry->payload.data, slot->len) != slot->checksum)
		fatal("the Raft log in %s is damaged: entry %" PRIu64
		      " fails its checksum. " LOG_REMEDY,
		      log->files.dir, index);
	return true;
}

static struct log_identity new_identity(struct env *env, const struct log_store_options *options)
{
	struct log_identity identity = { .node_id = options->node_id };
	memcpy(identity.cluster_id, options->cluster_id, sizeof(identity.cluster_id));
	env_random(env, &identity.incarnation, sizeof(identity.incarnation));
	env_random(env, &identity.salt, sizeof(identity.salt));
	for (size_t i = 0; i < options->founders->count; i++) {
		uint8_t id[8];
		store_u64(id, options->founders->seats[i].member.id);
		identity.origin = XXH3_64bits_withSeed(id, sizeof(id), identity.origin) | 1;
	}
	uint64_t least_segment = REPLICA_MIN_LOG_BYTES_FOR(options->max_entry_bytes) / 8;
	identity.segment_count = MAX(MIN(USUAL_SEGMENT_COUNT, options->log_bytes / least_segment),
				     options->log_bytes / LARGE_SEGMENT_BYTES);
	identity.segment_bytes =
		options->log_bytes / identity.segment_count / LOG_BLOCK_BYTES * LOG_BLOCK_BYTES;
	return identity;
}

static pt_err create(struct log_store *log, struct error *error)
{
	const struct roster *founders = log->options.founders;
	struct buf body = { 0 }, roster = { 0 };
	record_state(&body, &(struct hard_state){ .term = founders->count > 0 });
	record_trim(&body, &(struct marker){ 0 }, 1);
	if (founders->count > 0) {
		roster_encode(&roster, founders);
		record_entry(&body, 1, &(struct entry){ 1, true, buf_slice(&roster) });
	}
	struct log_identity identity = new_identity(log->files.env, &log->options);
	pt_err err = log_files_create(&log->files, &identity, buf_slice(&body), error);
	buf_free(&body);
	buf_free(&roster);
	return err;
}

static pt_err check_identity(const struct log_store *log, struct error *error)
{
	const struct log_identity *identity = &log->files.identity;
	const struct log_store_options *options = &log->options;
	if (memcmp(identity->cluster_id, options->cluster_id, sizeof(identity->cluster_id)) != 0)
		return error_set(
			error, PT_ERR_CONFLICT,
			"the Raft log in %s belongs to another cluster. Nothing was "
			"changed. Correct the cluster or the data directory in this node's "
			"configuration",
			log->files.dir);
	if (identity->node_id != options->node_id)
		return error_set(error, PT_ERR_CONFLICT,
				 "the Raft log in %s belongs to node %" PRIu64
				 ", not to node %" PRIu64
				 ". Nothing was changed. Correct the node or the data directory in "
				 "this node's configuration",
				 log->files.dir, identity->node_id, options->node_id);
	if (options->max_entry_bytes + 4 * OPENING_BYTES > identity->segment_bytes)
		return error_set(error, PT_ERR_CONFLICT,
				 "the Raft log in %s was made for smaller entries. Nothing was "
				 "changed. Use the earlier limit on entries",
				 log->files.dir);
	uint64_t bytes = identity->segment_bytes * identity->segment_count;
	if (bytes > options->log_bytes || bytes + MIB < options->log_bytes)
		log_warn("the Raft log in %s keeps the size that it was made with, %" PRIu64 " MiB",
			 log->files.dir, bytes / MIB);
	return PT_OK;
}

static pt_err load(struct log_store *log, struct env *env, struct error *error)
{
	bool exists;
	TRY(log_files_lock(&log->files, env, log->options.dir, &exists, error));
	if (!exists && !log->options.may_create)
		return error_set(error, PT_ERR_NOT_FOUND,
				 "the Raft log %s is missing, though the store has data. Put it "
				 "back if it was moved. " LOG_REMEDY,
				 log->files.dir);
	if (!exists)
		TRY(create(log, error));
	TRY(log_files_open(&log->files, error));
	TRY(check_identity(log, error));
	TRY(log_files_scan(&log->files, log_image_replay, &log->image, &log->next, error));
	if (!log_image_is_whole(&log->image))
		return error_set(error, PT_ERR_CORRUPT,
				 "the Raft log in %s is damaged: entries are missing. " LOG_REMEDY,
				 log->files.dir);
	return PT_OK;
}

pt_err log_store_open(struct env *env, const struct log_store_options *options,
		      struct log_store **opened, struct error *error)
{
	struct log_store *log = mem_zalloc(sizeof(*log));
	log->options = *options;
	STAILQ_INIT(&log->queue);
	pt_err err = load(log, env, error);
	if (err != PT_OK) {
		log_store_close(log);
		return disk_fault_explain(options->dir, err, error);
	}
	log->projected = log->next;
	log->oldest_synced = log->oldest_queued = log->next.oldest;
	log->synced = log_image_last(&log->image);
	record_state(&log->opening_state, &log->image.state);
	record_trim(&log->opening_marker, &log->image.marker, log->image.first);
	log->writer = env_worker_new(env, "raft-write");
	log->reader = env_worker_new(env, "raft-read");
	log->write_timer = env_timer_new(env, write_next, log);
	log->fill_timer = env_timer_new(env, fill_one, log);
	env_timer_start(log->fill_timer, FILL_PAUSE_MS);
	*opened = log;
	return PT_OK;
}

void log_store_close(struct log_store *log)
{
	if (!log)
		return;
	env_worker_free(log->writer);
	env_worker_free(log->reader);
	env_timer_free(log->write_timer);
	env_timer_free(log->fill_timer);
	struct record *record;
	while ((record = STAILQ_FIRST(&log->queue))) {
		STAILQ_REMOVE_HEAD(&log->queue, link);
		record_free(record);
	}
	env_file_close(log->fill.file);
	log_files_close(&log->files);
	log_image_free(&log->image);
	buf_free(&log->opening_state);
	buf_free(&log->opening_marker);
	buf_free(&log->window.bytes);
	buf_free(&log->read.window.bytes);
	buf_free(&log->write.bytes);
	free(log);
}

const char *log_store_parent(const struct log_store *log)
{
	return log->files.parent;
}

const struct log_identity *log_store_identity(const struct log_store *log)
{
	return &log->files.identity;
}

const struct log_image *log_store_image(const struct log_store *log)
{
	return &log->image;
}

uint64_t log_store_synced(const struct log_store *log)
{
	return log->synced;
}

uint64_t log_store_states_queued(const struct log_store *log)
{
	return log->states_queued;
}

uint64_t log_store_states_synced(const struct log_store *log)
{
	return log->states_synced;
}

struct log_timing log_store_timing(const struct log_store *log)
{
	struct log_timing timing = log->timing;
	if (log->write.busy)
		timing.pending_us = env_now_us(log->files.env) - log->write.started_us;
	return timing;
}

uint64_t log_store_bytes_written(const struct log_store *log)
{
	return log->bytes_written;
}
