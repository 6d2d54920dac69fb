#include "kv/entry.h"

void entry_put_header(struct buf *entry, unsigned format, uint32_t write_count)
{
	buf_put_u8(entry, (uint8_t)format);
	buf_put_u32(entry, write_count);
}

unsigned entry_format(struct slice entry)
{
	return entry.len ? entry.data[0] : 0;
}

/* 0 for a deletion, else one more than the value's length. */
static uint64_t value_tag(const struct kv_write *write)
{
	return write->is_deletion ? 0 : write->value.len + 1;
}

void entry_put_write(struct buf *entry, const struct kv_write *write)
{
	buf_put_sized(entry, write->key);
	buf_put_varint(entry, value_tag(write));
	buf_put(entry, write->value.data, write->value.len);
}

static size_t varint_bytes(uint64_t number)
{
	size_t bytes = 1;
	for (; number >= 0x80; number >>= 7)
		bytes++;
	return bytes;
}

size_t entry_write_bytes(const struct kv_write *write)
{
	return varint_bytes(write->key.len) + write->key.len + varint_bytes(value_tag(write)) +
	       write->value.len;
}

bool entry_next(struct reader *writes, struct kv_write *write)
{
	if (writes->rest.len == 0)
		return false;
	write->key = read_sized(writes, KV_MAX_KEY_BYTES);
	uint64_t tag = read_varint(writes);
	write->is_deletion = tag == 0;
	write->value = read_bytes(writes, tag ? tag - 1 : 0);
	if (write->key.len == 0 || write->key.data[0] == LOCAL_TABLE ||
	    write->value.len > KV_MAX_TXN_BYTES)
		writes->failed = true;
	return !writes->failed;
}

pt_err entry_open(struct slice entry, struct reader *writes, struct error *error)
{
	*writes = reader_of(entry);
	if (entry.len == 0)
		return PT_OK;
	uint8_t format = read_u8(writes);
	if (format > KV_NEWEST_FORMAT)
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "the entry has format %u, and this version of Pontoon reads up to "
				 "format %u. Upgrade this node",
				 format, KV_NEWEST_FORMAT);
	uint32_t expected = read_u32(writes);

	struct reader check = *writes;
	struct kv_write write;
	uint64_t count = 0;
	while (entry_next(&check, &write))
		count++;
	if (format == 0 || !reader_done(&check) || count != expected)
		return error_set(error, PT_ERR_CORRUPT, "the entry of %zu bytes is malformed",
				 entry.len);
	return PT_OK;
}
