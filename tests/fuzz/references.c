/* references.c: a reference is a tag, a number, and then a mask over the rest of the value, so that
 * a mutation can also give a value that is nearly right. */
#include "tests/fuzz/fuzz.h"

#define TAG "$rf"
#define TAG_BYTES 3
#define HEAD_BYTES 4

static struct {
	size_t len;
	uint8_t bytes[64];
} values[32];
static size_t count;

void references_clear(void)
{
	count = 0;
}

void reference_add(const void *value, size_t len)
{
	INVARIANT(count < ARRAY_LEN(values) && len >= HEAD_BYTES && len <= sizeof(values->bytes));
	memcpy(values[count].bytes, value, len);
	values[count++].len = len;
}

void references_insert(struct buf *bytes)
{
	for (size_t at = 0; at < bytes->len; at += 4) {
		uint8_t *place = bytes->data + at;
		for (size_t i = 0; i < count; i++) {
			if (!slice_starts_with(slice_of(place, bytes->len - at),
					       slice_of(values[i].bytes, values[i].len)))
				continue;
			memset(place, 0, values[i].len);
			memcpy(place, TAG, TAG_BYTES);
			place[TAG_BYTES] = (uint8_t)i;
			at += (values[i].len - 1) / 4 * 4;
			break;
		}
	}
}

void references_resolve(struct buf *bytes)
{
	for (size_t at = 0; count && at + HEAD_BYTES <= bytes->len; at += 4) {
		uint8_t *place = bytes->data + at;
		if (memcmp(place, TAG, TAG_BYTES) != 0)
			continue;
		size_t number = place[TAG_BYTES] % count;
		memset(place, 0, HEAD_BYTES);
		for (size_t i = 0; i < MIN(values[number].len, bytes->len - at); i++)
			place[i] ^= values[number].bytes[i];
	}
}
