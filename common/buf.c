#include "common/buf.h"

bool slice_starts_with(struct slice whole, struct slice prefix)
{
	return whole.len >= prefix.len && slice_equal(slice_of(whole.data, prefix.len), prefix);
}

void buf_free(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}

void buf_grow(struct buf *buf, size_t len)
{
	INVARIANT(len <= SIZE_MAX / 4 - buf->len);
	buf->capacity = MAX(buf->len + len, MAX(2 * buf->capacity, 128));
	buf->data = mem_resize(buf->data, buf->capacity, 1);
}

void buf_consume(struct buf *buf, size_t len)
{
	INVARIANT(len <= buf->len);
	buf->len -= len;
	if (len && buf->len)
		memmove(buf->data, buf->data + len, buf->len);
}

void buf_put_sized(struct buf *buf, struct slice bytes)
{
	buf_put_varint(buf, bytes.len);
	buf_put(buf, bytes.data, bytes.len);
}

uint64_t read_long_varint(struct reader *reader)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = read_u8(reader);
		if (reader->failed || (shift == 63 && byte > 1))
			break;
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	reader->failed = true;
	return 0;
}

struct slice read_sized(struct reader *reader, size_t max_len)
{
	uint64_t len = read_varint(reader);
	if (len > max_len)
		reader->failed = true;
	return read_bytes(reader, len);
}

void read_text(struct reader *reader, char *out, size_t size)
{
	struct slice bytes = read_sized(reader, size - 1);
	memcpy(out, bytes.data, bytes.len);
	out[bytes.len] = '\0';
}
