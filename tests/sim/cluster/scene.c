#include "tests/sim/cluster/scene.h"

#include "mds/core/tables.h"

struct user *alice, *bob;

void scene_play(void **state)
{
	const struct scene *scene = *state;
	const char *seed = getenv("PONTOON_SIM_SEED");
	cluster_start((struct cluster_shape){ seed ? strtoull(seed, NULL, 10) : 1, 3, 2,
					      scene->large_entries });
	alice = user_new((struct client_options){ 0 });
	bob = user_new((struct client_options){ 0 });
	scene->play();
	cluster_heal();
	audit_cluster();
}

int scene_end(void **state UNUSED)
{
	users_free();
	cluster_free();
	return 0;
}

void fail_over(void)
{
	struct mds_host *leader = cluster_await_leader();
	node_crash(leader, SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
	cluster_await_leader();
	node_restart(leader);
}

struct open_file file_open(struct user *user, const char *name)
{
	struct outcome opened = { 0 };
	MUST(user, &opened, client_open, user->client, &user->root, name,
	     CLIENT_OPEN_READ | CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	return (struct open_file){ user, opened.file, opened.handle };
}

void file_close(struct open_file file)
{
	struct outcome outcome = { 0 };
	MUST(file.user, &outcome, client_close, file.file);
}

void file_put(struct open_file file, uint64_t offset, const char *text)
{
	struct outcome outcome = { 0 };
	MUST(file.user, &outcome, client_write, file.file, offset, slice_of_text(text));
	MUST(file.user, &outcome, client_sync, file.file);
}

void file_truncate(struct open_file file, uint64_t size)
{
	struct outcome outcome = { 0 };
	struct client_new_attrs attrs = { .set_size = true, .size = size };
	MUST(file.user, &outcome, client_setattr, file.user->client, &file.handle, &attrs);
}

void assert_file_holds(struct open_file file, uint64_t offset, struct slice expected)
{
	struct buf data = { 0 };
	struct outcome outcome = { .data = &data };
	MUST(file.user, &outcome, client_read, file.file, offset, expected.len);
	assert_int_equal(data.len, expected.len);
	assert_memory_equal(data.data, expected.data, expected.len);
	buf_free(&data);
}

uint64_t file_size(struct open_file file)
{
	struct outcome outcome = { 0 };
	MUST(file.user, &outcome, client_getattr, file.user->client, &file.handle);
	return outcome.attrs.size;
}

struct open_file path_open(struct user *user, const char *path, unsigned flags)
{
	struct outcome found = { 0 }, opened = { 0 };
	MUST(user, &found, client_lookup, user->client, NULL, path);
	MUST(user, &opened, client_open, user->client, &found.handle, NULL,
	     CLIENT_OPEN_READ | flags, 0);
	return (struct open_file){ user, opened.file, opened.handle };
}

void assert_path_holds(const char *path, uint64_t offset, const char *text)
{
	struct open_file file = path_open(bob, path, 0);
	assert_file_holds(file, offset, slice_of_text(text));
	assert_int_equal(file_size(file), offset + strlen(text));
	file_close(file);
}

void take_snapshot(const char *name)
{
	API_MUST(NULL, "POST " SNAPSHOTS " {'name':'%s'}", name);
}

size_t blobs_at_rest(void)
{
	audit_await_rest();
	return audit_count_rows(TABLE_BLOB);
}

void name_put(const char *name, uint64_t offset, const char *text)
{
	struct open_file file = file_open(alice, name);
	file_put(file, offset, text);
	file_close(file);
}

struct client_handle name_find(struct user *user, const char *name)
{
	struct outcome found = { 0 };
	if (CALL(user, &found, client_lookup, user->client, &user->root, name) == PT_ERR_NOT_FOUND)
		return (struct client_handle){ 0 };
	assert_int_equal(found.err, PT_OK);
	return found.handle;
}

struct client_handle name_create(struct user *user, const char *name)
{
	struct open_file file = file_open(user, name);
	file_close(file);
	return file.handle;
}

void name_remove(struct user *user, const char *name)
{
	struct outcome outcome = { 0 };
	MUST(user, &outcome, client_remove, user->client, &user->root, name);
}

void compound_create(struct compound *compound, const char *name)
{
	struct buf *out = compound_op(compound, OP_OPEN);
	buf_put_u32(out, 0);
	buf_put_u32(out, OPEN4_SHARE_ACCESS_BOTH | OPEN4_SHARE_ACCESS_WANT_NO_DELEG);
	buf_put_u32(out, OPEN4_SHARE_DENY_NONE);
	buf_put_u64(out, 0);
	codec_put_opaque(out, slice_of_text("an owner"));
	buf_put_u32(out, OPEN4_CREATE);
	buf_put_u32(out, GUARDED4);
	attrs_put_new(out, &(struct client_new_attrs){ .set_mode = true, .mode = 0644 });
	buf_put_u32(out, CLAIM_NULL);
	codec_put_opaque(out, slice_of_text(name));
}

nfsstat4 ask_leader(const struct buf *request, struct buf *reply)
{
	struct raw_call call;
	raw_connect(&call, cluster_await_leader());
	raw_send(&call, buf_slice(request), 0);
	wait_for(&call.done);
	assert_int_equal(call.err, PT_OK);
	if (reply)
		buf_put(reply, call.reply.data, call.reply.len);
	raw_release(&call);
	return call.status;
}

void data_servers_hold(unsigned ops)
{
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		cluster.data_servers[i].ops_to_hold = ops;
		cluster.data_servers[i].calls_held = 0;
	}
}

static bool a_call_is_held(void)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (cluster.data_servers[i].calls_held)
			return true;
	return false;
}

void await_held_call(void)
{
	run_until(a_call_is_held, "a call to a data server");
	sleep_ms(20); /* For those sent with it. */
}

void data_servers_release(void)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		data_server_release(&cluster.data_servers[i]);
}

void file_take_unused_layout(struct open_file file, layoutiomode4 mode, uint64_t offset)
{
	struct compound compound = { 0 };
	compound_put_handle(&compound, &file.handle);
	COMPOUND_ADD(&compound, LAYOUTGET, .loga_layout_type = LAYOUT4_FLEX_FILES,
		     .loga_iomode = mode, .loga_offset = offset, .loga_length = KIB,
		     .loga_stateid = file_stateid(file.file), .loga_maxcount = 4 * KIB);
	user_expect(file.user, &compound, NFS4_OK, "get a layout", NULL);
}

void assert_event(const char *kind)
{
	json_t *events;
	API_MUST(&events, "GET /v1/events");
	char *text = json_dumps(events, 0);
	assert_non_null(strstr(text, kind));
	free(text);
	json_decref(events);
}
