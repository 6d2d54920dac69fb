#include "mds/blobs/server.h"

#include "mds/core/row.h"

static void decode(uint64_t id, struct reader *row, struct server *server)
{
	*server = (struct server){ .id = id };
	read_text(row, server->name, sizeof(server->name));
	read_text(row, server->url, sizeof(server->url));
	server->label_count = row_read_count(row, SERVER_MAX_LABELS);
	for (size_t i = 0; i < server->label_count; i++) {
		read_text(row, server->labels[i].key, LABEL_SIZE);
		read_text(row, server->labels[i].value, LABEL_SIZE);
	}
	server->duty = row_read_count(row, DUTY_GIVEN_UP);
	server->local_count = row_read_count(row, SERVER_MAX_LOCAL_NETWORKS);
	for (size_t i = 0; i < server->local_count; i++) {
		address_decode(row, &server->local_to[i].base);
		server->local_to[i].prefix_bits = read_u8(row);
	}
	server->addresses.count = row_read_count(row, ENGINE_MAX_ADDRESSES);
	for (size_t i = 0; i < server->addresses.count; i++)
		address_decode(row, &server->addresses.tcp[i]);
	server->addresses.max_read_bytes = read_u32(row);
	server->addresses.max_write_bytes = read_u32(row);
	server->device = read_varint(row);
	server->issue = read_varint(row);
	server->advertised_count = row_read_count(row, SERVER_MAX_ADVERTISED);
	for (size_t i = 0; i < server->advertised_count; i++) {
		address_decode(row, &server->advertised[i].address);
		server->advertised[i].rdma = read_u8(row);
	}
	server->source = row->rest.len && read_u8(row);
	row_close(row, "data server");
}

bool server_is_cold(struct task *task, uint64_t id)
{
	struct slice value;
	return txn_get(task->txn, KEY(TABLE_STORE_ACCESS, id), &value);
}

bool server_access_get(struct task *task, uint64_t id, struct engine_access *access)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_STORE_ACCESS, id), &row))
		return false;
	read_text(&row, access->key_id, sizeof(access->key_id));
	read_text(&row, access->secret, sizeof(access->secret));
	access->authorities = read_sized(&row, SERVER_MAX_AUTHORITY_BYTES);
	row_close(&row, "access to a store");
	return true;
}

void server_access_put(struct task *task, uint64_t id, const struct engine_access *access)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(access->key_id));
	buf_put_sized(row, slice_of_text(access->secret));
	buf_put_sized(row, access->authorities);
	row_put(task, KEY(TABLE_STORE_ACCESS, id));
}

bool server_get(struct task *task, uint64_t id, struct server *server)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_SERVER, id), &row))
		return false;
	decode(id, &row, server);
	return true;
}

bool server_next(struct task *task, uint64_t after, struct server *server)
{
	struct slice key, value;
	if (!row_first(task, KEY(TABLE_SERVER), KEY(TABLE_SERVER, after + 1), &key, &value))
		return false;
	struct reader row = row_open(value);
	decode(key_part(key, 0), &row, server);
	return true;
}

void servers_visit(struct task *task,
		   void (*visit)(struct task *task, const struct server *server, void *arg),
		   void *arg)
{
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_SERVER), KEY(TABLE_SERVER));
	for (struct slice key, value; cursor_next(cursor, &key, &value);) {
		struct reader row = row_open(value);
		struct server server;
		decode(key_part(key, 0), &row, &server);
		visit(task, &server, arg);
	}
	cursor_close(cursor);
}

void server_put(struct task *task, const struct server *server)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(server->name));
	buf_put_sized(row, slice_of_text(server->url));
	buf_put_varint(row, server->label_count);
	for (size_t i = 0; i < server->label_count; i++) {
		buf_put_sized(row, slice_of_text(server->labels[i].key));
		buf_put_sized(row, slice_of_text(server->labels[i].value));
	}
	buf_put_varint(row, server->duty);
	buf_put_varint(row, server->local_count);
	for (size_t i = 0; i < server->local_count; i++) {
		address_encode(row, &server->local_to[i].base);
		buf_put_u8(row, server->local_to[i].prefix_bits);
	}
	buf_put_varint(row, server->addresses.count);
	for (size_t i = 0; i < server->addresses.count; i++)
		address_encode(row, &server->addresses.tcp[i]);
	buf_put_u32(row, server->addresses.max_read_bytes);
	buf_put_u32(row, server->addresses.max_write_bytes);
	buf_put_varint(row, server->device);
	buf_put_varint(row, server->issue);
	buf_put_varint(row, server->advertised_count);
	for (size_t i = 0; i < server->advertised_count; i++) {
		address_encode(row, &server->advertised[i].address);
		buf_put_u8(row, server->advertised[i].rdma);
	}
	if (server->source)
		buf_put_u8(row, true);
	row_put(task, KEY(TABLE_SERVER, server->id));
}

void server_delete(struct task *task, uint64_t id)
{
	txn_delete(task->txn, KEY(TABLE_SERVER, id));
	txn_delete(task->txn, KEY(TABLE_SERVER_USAGE, id));
	txn_delete(task->txn, KEY(TABLE_STORE_ACCESS, id));
}

const char *server_label(const struct server *server, const char *key)
{
	for (size_t i = 0; i < server->label_count; i++)
		if (strcmp(server->labels[i].key, key) == 0)
			return server->labels[i].value;
	return NULL;
}

size_t server_paths(const struct server *server, struct flex_path paths[FLEX_MAX_ADDRESSES])
{
	_Static_assert(SERVER_MAX_ADVERTISED + ENGINE_MAX_ADDRESSES <= FLEX_MAX_ADDRESSES,
		       "a device lists every address");
	size_t count = 0;
	for (size_t i = 0; i < server->advertised_count; i++)
		if (server->advertised[i].rdma)
			paths[count++] = server->advertised[i];
	if (count == server->advertised_count)
		for (size_t i = 0; i < server->addresses.count; i++)
			paths[count++] = (struct flex_path){ server->addresses.tcp[i], false };
	for (size_t i = 0; i < server->advertised_count; i++)
		if (!server->advertised[i].rdma)
			paths[count++] = server->advertised[i];
	return count;
}

struct server_usage server_usage_get(struct task *task, uint64_t id)
{
	struct server_usage usage = { 0 };
	struct reader row;
	if (row_get(task, KEY(TABLE_SERVER_USAGE, id), &row)) {
		usage.copies = read_varint(&row);
		usage.bytes = read_varint(&row);
		usage.stale_copies = read_varint(&row);
		usage.unverified_copies = read_varint(&row);
		usage.missing_copies = read_varint(&row);
		usage.dead_copies = read_varint(&row);
		usage.cached_copies = read_varint(&row);
		usage.awaiting_copies = read_varint(&row);
		row_close(&row, "server usage");
	}
	return usage;
}

void server_usage_add(struct server_usage *sum, const struct server_usage *more)
{
	sum->copies += more->copies;
	sum->bytes += more->bytes;
	sum->stale_copies += more->stale_copies;
	sum->unverified_copies += more->unverified_copies;
	sum->missing_copies += more->missing_copies;
	sum->dead_copies += more->dead_copies;
	sum->cached_copies += more->cached_copies;
	sum->awaiting_copies += more->awaiting_copies;
}

void server_usage_put(struct task *task, uint64_t id, const struct server_usage *usage)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, usage->copies);
	buf_put_varint(row, usage->bytes);
	buf_put_varint(row, usage->stale_copies);
	buf_put_varint(row, usage->unverified_copies);
	buf_put_varint(row, usage->missing_copies);
	buf_put_varint(row, usage->dead_copies);
	buf_put_varint(row, usage->cached_copies);
	buf_put_varint(row, usage->awaiting_copies);
	row_put(task, KEY(TABLE_SERVER_USAGE, id));
}
