#include "tests/sim/cluster/store.h"

#include "mds/ops/enrol.h"
#include "tests/sim/cluster/api.h"

#define STORE_IP "10.0.4.1"

static void authorize(void *link UNUSED, const struct engine_access *access)
{
	CHECK(strcmp(access->secret, "unseen") == 0, "the store is called with the wrong keys");
}

struct engine store_engine(struct sim_world *world)
{
	struct engine engine = sim_engine(world);
	engine.scheme = "store";
	engine.part_bytes = STORE_PART_BYTES;
	engine.authorize = authorize;
	return engine;
}

static void note_id(struct task *task, void *arg UNUSED)
{
	struct server server;
	INVARIANT(admin_server_find(task, "store", &server, NULL) == PT_OK);
	cluster.store_id = server.id;
}

void store_add(void)
{
	data_server_init(&cluster.store, cluster.world,
			 sim_host_new(cluster.world, "store", STORE_IP));
	cluster.store.is_store = true;
	cluster.store.space = (struct engine_space){ 0 };
	API_MUST(NULL, "POST /v1/data-servers {'name':'store','url':'store://" STORE_IP "',"
		       "'labels':{'tier':'ice'},"
		       "'credentials':{'access_key_id':'id','secret_access_key':'unseen'}}");
	leader_peek(note_id, NULL);
}

void store_heal(void)
{
	struct data_server *store = &cluster.store;
	if (!store->host)
		return;
	store->lost_percent = store->lost_reply_percent = store->late_percent = 0;
	store->ops_to_hold = store->ops_to_fail = store->damage_percent = 0;
	if (!sim_host_is_up(store->host))
		data_server_restart(store);
	data_server_release(store);
}

static struct data_file *replace(struct data_server *store, struct map *in, const char *name,
				 bool is_late)
{
	struct data_file *file = mem_zalloc(sizeof(*file));
	text_format(file->name, sizeof(file->name), "%s", name);
	file->serial = ++store->last_serial;
	file->created_late = is_late && map_get(&store->removed_early, slice_of_text(name));
	data_file_free(map_remove(in, slice_of_text(name)));
	map_put(in, slice_of_text(name), file);
	return file;
}

static void write_durably(struct data_file *file, uint64_t offset, struct slice bytes)
{
	data_file_write(file, offset, bytes);
	data_file_sync(file);
}

static void put(struct data_server *store, const struct engine_request *request, struct slice bytes,
		bool is_late)
{
	struct data_file *object = replace(store, &store->files, request->name, is_late);
	write_durably(object, request->offset, bytes);
	object->damaged = sim_world_chance(store->world, store->damage_percent);
	store->bytes_written += bytes.len;
}

/* A receipt is one byte. */
static pt_err end_upload(struct data_server *store, const struct engine_request *request,
			 bool is_late)
{
	struct data_file *upload = map_remove(&store->uploads, slice_of_text(request->name));
	struct buf bytes = { 0 };
	if (!upload)
		return PT_ERR_CONFLICT;
	CHECK(request->data.len == howmany(upload->stat.size, STORE_PART_BYTES),
	      "an upload ends with the wrong receipts");
	data_file_read(upload, 0, upload->stat.size, &bytes);
	put(store, request, buf_slice(&bytes), is_late);
	buf_free(&bytes);
	data_file_free(upload);
	return PT_OK;
}

static pt_err look_at(const struct data_file *object, const struct engine_request *request,
		      struct buf *data)
{
	bool verifies = request->op == ENGINE_VERIFY;
	if (!object)
		return PT_ERR_STALE;
	if ((object->damaged && (verifies || request->op == ENGINE_READ)) ||
	    (verifies && request->offset + request->length > object->stat.size))
		return PT_ERR_CORRUPT;
	if (request->op == ENGINE_READ)
		data_file_read(object, request->offset, request->length, data);
	return PT_OK;
}

static pt_err act(struct data_server *store, const struct engine_request *request, bool is_late,
		  struct buf *data)
{
	struct slice name = slice_of_text(request->name);
	struct data_file *upload = map_get(&store->uploads, name);
	CHECK(request->data.len <= STORE_PART_BYTES, "a part is too large");
	switch (request->op) {
	case ENGINE_PROBE:
		return PT_OK;
	case ENGINE_REMOVE:
		if (!map_get(&store->removed_early, name))
			map_put(&store->removed_early, name, store);
		data_file_free(map_remove(&store->uploads, name));
		data_file_free(map_remove(&store->files, name));
		return PT_OK;
	case ENGINE_PUT:
		put(store, request, request->data, is_late);
		return PT_OK;
	case ENGINE_BEGIN_UPLOAD:
		replace(store, &store->uploads, request->name, is_late);
		buf_put_u8(data, 1);
		return PT_OK;
	case ENGINE_PUT_PART:
		if (upload)
			write_durably(upload, request->offset, request->data);
		buf_put_u8(data, 1);
		return upload ? PT_OK : PT_ERR_CONFLICT;
	case ENGINE_END_UPLOAD:
		return end_upload(store, request, is_late);
	case ENGINE_LOOKUP:
	case ENGINE_STAT:
	case ENGINE_READ:
	case ENGINE_VERIFY:
		return look_at(map_get(&store->files, name), request, data);
	default:
		cluster_fail("the store gets call %d, which is for data files", request->op);
	}
}

struct engine_result store_execute(struct data_server *store, const struct engine_request *request,
				   bool is_late, struct buf *data)
{
	struct engine_result result = { .err = store->ops_to_fail & OP_BIT(request->op)
						       ? PT_ERR_BUSY
						       : act(store, request, is_late, data) };
	const struct data_file *object = map_get(&store->files, slice_of_text(request->name));
	result.stat.size = object ? object->stat.size : 0;
	result.data = buf_slice(data);
	return result;
}

const struct data_file *store_object(const struct copy *copy)
{
	char name[ENGINE_NAME_SIZE];
	copy_name(copy, name);
	const struct data_file *object = map_get(&cluster.store.files, slice_of_text(name));
	CHECK(object && !object->damaged, "object %s is %s", name, object ? "damaged" : "missing");
	return object;
}

static size_t count_timely(struct map position)
{
	size_t count = 0;
	for (const struct data_file *file; (file = map_next(&position));)
		count += !file->created_late;
	return count;
}

void store_audit(const struct server_usage *stored, const struct server_usage *counted)
{
	CHECK(memcmp(stored, counted, sizeof(*stored)) == 0,
	      "the totals of the store differ from a recount");
	CHECK(count_timely(cluster.store.files) == counted->copies, "an object has leaked");
	CHECK(count_timely(cluster.store.uploads) == 0, "an upload is left unfinished");
}
