#include "tests/sim/cluster/backups.h"

#include <openssl/evp.h>
#include <xxhash.h>

#include "mds/blobs/blob.h"
#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/audit.h"

#define BACKUP_PATH "/backup"
#define DAY_MS ((uint64_t)86400 * 1000)
#define MAX_TRANSIT_MS 250 /* Even of bytes that a cut had stalled: see sim_net_heal. */

static uint64_t digest_of(const struct data_file *file)
{
	uint64_t digest = file->stat.size;
	for (size_t i = 0; i < file->page_count; i++)
		if (file->pages[i] && !data_is_zero(slice_of(file->pages[i], DATA_PAGE_BYTES)))
			digest = XXH3_64bits_withSeed(file->pages[i], DATA_PAGE_BYTES, digest + i);
	return digest;
}

static void note_digests(struct map *digests)
{
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		struct map position = cluster.data_servers[i].files;
		for (const struct data_file *file; (file = map_next(&position));)
			map_put(digests, slice_of_text(file->name),
				mem_copy(&(uint64_t){ digest_of(file) }, sizeof(uint64_t)));
	}
}

uint64_t data_servers_digest(void)
{
	uint64_t digest = 0;
	for (size_t i = 0; i < (size_t)2 * DATA_SERVERS; i++) {
		const struct data_server *server = &cluster.data_servers[i / 2];
		struct map position = i % 2 ? server->files : server->markers;
		for (const struct data_file *file; (file = map_next(&position));) {
			uint64_t facts[] = { digest_of(file), file->serial, file->stat.ids.uid,
					     file->stat.ids.gid, (uint64_t)file->stat.mtime_ns };
			digest = XXH3_64bits_withSeed(facts, sizeof(facts), digest);
		}
	}
	return digest;
}

static void put_base64(struct buf *out, const char *text)
{
	size_t len = strlen(text);
	int count = EVP_DecodeBlock(buf_reserve(out, len), (const uint8_t *)text, (int)len);
	CHECK(count > 0, "a part of a backup is not base64");
	out->len += (size_t)count - (text[len - 1] == '=') - (text[len - 2] == '=');
}

/* Some parts are asked for twice, as after a lost reply. */
static bool fetch(struct backup *backup)
{
	for (uint64_t number = 0;;) {
		json_t *part;
		unsigned status =
			API(&part, "GET /v1/backups/%s/parts/%" PRIu64, backup->name, number);
		bool counts = status == 200 && chance(80);
		bool is_last = counts && json_is_true(json_object_get(part, "last"));
		CHECK(status == 200 || status == 404, "a part of a backup gets %u", status);
		if (counts)
			put_base64(&backup->file, text_in(part, "data"));
		json_decref(part);
		number += counts;
		if (is_last || status != 200)
			return is_last;
	}
}

bool backup_try(struct backup *backup, uint64_t hold_ms)
{
	json_t *reply;
	*backup = (struct backup){ 0 };
	unsigned status = API(&reply, "POST /v1/backups {'hold_ms':%" PRIu64 "}", hold_ms);
	CHECK(status == 201 || status == API_OBSTRUCTED, "a backup gets %u: %s", status,
	      text_in(reply, "detail"));
	if (status == 201)
		text_format(backup->name, sizeof(backup->name), "%s", text_in(reply, "name"));
	json_decref(reply);
	if (status != 201)
		return false;
	note_digests(&backup->digests);
	if (fetch(backup))
		return true;
	API(NULL, "DELETE /v1/backups/%s", backup->name);
	backup_free(backup);
	return false;
}

void backup_take(struct backup *backup)
{
	CHECK(backup_try(backup, DAY_MS), "a backup fails");
}

void backup_free(struct backup *backup)
{
	for (void *digest; (digest = map_pop(&backup->digests));)
		free(digest);
	buf_free(&backup->file);
	*backup = (struct backup){ 0 };
}

void backups_release_all(void)
{
	json_t *page, *each;
	size_t i;
	API_MUST(&page, "GET /v1/backups");
	json_array_foreach(json_object_get(page, "items"), i, each)
		API_MUST(NULL, "DELETE /v1/backups/%s", text_in(each, "name"));
	json_decref(page);
}

static void put_file(struct env *env, struct slice bytes)
{
	struct env_file *file;
	INVARIANT(env_remove(env, BACKUP_PATH, NULL) == PT_OK);
	INVARIANT(env_file_open(env, BACKUP_PATH, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, NULL) ==
		  PT_OK);
	INVARIANT(env_file_write(file, 0, bytes, NULL) == PT_OK);
	env_file_close(file);
}

static void raise_flag(void *flag)
{
	*(bool *)flag = true;
}

static void run_restore(struct mds_host *node, const struct backup *backup,
			enum rebirth_cause cause, bool cut_short)
{
	struct env *env = sim_host_restart(node->host);
	struct error error;
	bool done = false;
	struct revival revival = { .cause = cause, .done = raise_flag, .arg = &done };
	put_file(env, buf_slice(&backup->file));
	INVARIANT(env_dir_make(env, node->data_dir, NULL) == PT_OK &&
		  env_dir_sync(env, "/", NULL) == PT_OK);
	CHECK(restore_start(&revival, env, &node->options, BACKUP_PATH, &error) == PT_OK,
	      "a restore fails: %s", error.message);
	if (cut_short) {
		sleep_ms(random_below(12));
		sim_host_crash(node->host, SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
		core_close(revival.core);
		CHECK(node_open(sim_host_restart(node->host), &node->options, &node->node,
				&error) == PT_ERR_CONFLICT,
		      "a node starts though its restore was cut short");
	} else {
		wait_for(&done);
		CHECK(revival_end(&revival, &error) == PT_OK, "a restore fails: %s", error.message);
	}
	sim_host_crash(node->host, SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
}

static void stop_cluster(void)
{
	for (size_t i = 0; i < user_count(); i++)
		user_vanish(user_at(i));
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		node_retire(&cluster.nodes[i]);
}

static bool no_call_waits(void)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (!TAILQ_EMPTY(&cluster.data_servers[i].waiting))
			return false;
	return true;
}

void cluster_stop_and_await_its_calls(void)
{
	stop_cluster();
	sleep_ms(MAX_TRANSIT_MS);
	run_until(no_call_waits, "the stopped cluster's last calls");
}

void backup_restore(const struct backup *backup, enum rebirth_cause cause, bool cut_short)
{
	struct mds_host *node = &cluster.nodes[0];
	struct error error;
	stop_cluster();
	cluster.shape.node_count = 1;
	text_format(node->data_dir, sizeof(node->data_dir), "/restored%" PRIu64, tick());
	node->options.serving_changed = NULL; /* Its terms start again. */
	if (cut_short)
		run_restore(node, backup, cause, true);
	run_restore(node, backup, cause, false);

	struct env *env = sim_host_restart(node->host);
	node->options.self.id = 1;
	CHECK(restore_adopt(env, &node->options, &error) == PT_OK &&
		      node_open(env, &node->options, &node->node, &error) == PT_OK,
	      "a restored node does not start: %s", error.message);
	node->control = (struct control){ .node = node->node,
					  .options = &node->options,
					  .admin_token = ADMIN_TOKEN };
	cluster_await_leader();
}

struct inspection {
	const struct backup *backup;
	uint64_t copies;
};

static void check_copy(const struct backup *backup, const struct copy *copy)
{
	char name[ENGINE_NAME_SIZE];
	const struct data_file *file = NULL;
	copy_name(copy, name);
	for (size_t i = 0; !file && i < DATA_SERVERS; i++)
		file = map_get(&cluster.data_servers[i].files, slice_of_text(name));
	const uint64_t *digest = map_get(&backup->digests, slice_of_text(name));
	CHECK(file && digest, "data file %s of backup %s is gone", name, backup->name);
	CHECK(*digest == digest_of(file), "data file %s has changed since backup %s", name,
	      backup->name);
}

static void check_blobs(struct task *task, void *arg)
{
	struct inspection *inspection = arg;
	struct slice key, value;
	for (struct blob blob = { .id = 0 };
	     row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, blob.id + 1), &key, &value);) {
		blob_load(task, key_part(key, 0), &blob);
		if (!blob.references || (blob.flags & BLOB_FILLING))
			continue;
		check_copy(inspection->backup, &blob.copies[0]);
		inspection->copies++;
	}
}

uint64_t backup_check_data(const struct backup *backup)
{
	struct inspection inspection = { backup, 0 };
	leader_peek(check_blobs, &inspection);
	return inspection.copies;
}

static void remove_stamps(struct data_server *server)
{
	size_t stamps = 0;
	struct map position = server->files;
	for (struct data_file *file; (file = map_next(&position));) {
		if (!strstr(file->name, "superseded"))
			continue;
		data_file_free(map_remove(&server->files, slice_of_text(file->name)));
		stamps++;
	}
	CHECK(stamps > 0, "a data server is not stamped");
}

void audit_restored_cluster(void)
{
	backups_release_all();
	audit_await_rest();
	API_MUST(NULL, "POST /v1/leftovers/purge");
	for (size_t i = 0; i < DATA_SERVERS; i++)
		remove_stamps(&cluster.data_servers[i]);
	audit_cluster();
}
