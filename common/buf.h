/* buf.h: byte strings that are borrowed (slice), built (buf) and parsed (reader).
 * Fixed-size integers are big-endian, so that keys sort by number. */
#pragma once

#include <endian.h>

#include "common/base.h"

struct slice {
	const uint8_t *data;
	size_t len;
};

static inline struct slice slice_of(const void *data, size_t len)
{
	return (struct slice){ data, len };
}

static inline struct slice slice_of_text(const char *text)
{
	return slice_of(text, strlen(text));
}

static inline int slice_compare(struct slice a, struct slice b)
{
	size_t shared = MIN(a.len, b.len);
	int order = shared ? memcmp(a.data, b.data, shared) : 0;
	return order ? order : (a.len > b.len) - (a.len < b.len);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

bool slice_starts_with(struct slice whole, struct slice prefix);

static inline void store_u32(uint8_t *at, uint32_t value)
{
	value = htobe32(value);
	memcpy(at, &value, sizeof(value));
}

static inline void store_u64(uint8_t *at, uint64_t value)
{
	value = htobe64(value);
	memcpy(at, &value, sizeof(value));
}

static inline uint32_t load_u32(const uint8_t *at)
{
	uint32_t value;
	memcpy(&value, at, sizeof(value));
	return be32toh(value);
}

static inline uint64_t load_u64(const uint8_t *at)
{
	uint64_t value;
	memcpy(&value, at, sizeof(value));
	return be64toh(value);
}

/* Grows as needed. All zeros is an empty buffer. */
struct buf {
	uint8_t *data;
	size_t len;
	size_t capacity;
};

static inline struct slice buf_slice(const struct buf *buf)
{
	return slice_of(buf->data, buf->len);
}

void buf_free(struct buf *buf);
/* Removes the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);
/* The slow half of buf_reserve. */
void buf_grow(struct buf *buf, size_t len);

/* Makes room for `len` more bytes and returns where they go. The length does not change. */
static inline uint8_t *buf_reserve(struct buf *buf, size_t len)
{
	if (!buf->data || len > buf->capacity - buf->len)
		buf_grow(buf, len);
	return buf->data + buf->len;
}

static inline void buf_put(struct buf *buf, const void *data, size_t len)
{
	if (len == 0)
		return;
	memcpy(buf_reserve(buf, len), data, len);
	buf->len += len;
}

static inline void buf_put_u8(struct buf *buf, uint8_t value)
{
	buf_put(buf, &value, 1);
}

static inline void buf_put_u32(struct buf *buf, uint32_t value)
{
	store_u32(buf_reserve(buf, 4), value);
	buf->len += 4;
}

static inline void buf_put_u64(struct buf *buf, uint64_t value)
{
	store_u64(buf_reserve(buf, 8), value);
	buf->len += 8;
}

static inline void buf_put_varint(struct buf *buf, uint64_t value)
{
	buf_reserve(buf, 10);
	for (; value >= 0x80; value >>= 7)
		buf->data[buf->len++] = (uint8_t)(value | 0x80);
	buf->data[buf->len++] = (uint8_t)value;
}

/* The length as a varint, then the bytes. */
void buf_put_sized(struct buf *buf, struct slice bytes);

/* A read past the end gives zeros and sets `failed`, so a parser checks once, at its end. */
struct reader {
	struct slice rest;
	bool failed;
};

static inline struct reader reader_of(struct slice bytes)
{
	return (struct reader){ .rest = bytes };
}

/* Whether every read succeeded and no byte is left. */
static inline bool reader_done(const struct reader *reader)
{
	return !reader->failed && reader->rest.len == 0;
}

static inline struct slice read_bytes(struct reader *reader, size_t len)
{
	if (len > reader->rest.len)
		reader->failed = true;
	if (reader->failed || len == 0)
		return slice_of("", 0);
	struct slice bytes = slice_of(reader->rest.data, len);
	reader->rest.data += len;
	reader->rest.len -= len;
	return bytes;
}

static inline uint8_t read_u8(struct reader *reader)
{
	struct slice bytes = read_bytes(reader, 1);
	return bytes.len ? bytes.data[0] : 0;
}

static inline uint32_t read_u32(struct reader *reader)
{
	struct slice bytes = read_bytes(reader, 4);
	return bytes.len ? load_u32(bytes.data) : 0;
}

static inline uint64_t read_u64(struct reader *reader)
{
	struct slice bytes = read_bytes(reader, 8);
	return bytes.len ? load_u64(bytes.data) : 0;
}

/* The slow half of read_varint. */
uint64_t read_long_varint(struct reader *reader);

static inline uint64_t read_varint(struct reader *reader)
{
	if (reader->rest.len > 0 && reader->rest.data[0] < 0x80)
		return read_u8(reader);
	return read_long_varint(reader);
}

/* The counterpart of buf_put_sized. Fails on more than `max_len` bytes. */
struct slice read_sized(struct reader *reader, size_t max_len);
/* Reads a sized string into `out`, with a closing NUL. Fails if it does not fit. */
void read_text(struct reader *reader, char *out, size_t size);
