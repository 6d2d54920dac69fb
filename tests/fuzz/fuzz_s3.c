/* What an S3 store sends, and its URL. */
#include "dataplane/s3/blocks.h"
#include "dataplane/s3/reply.h"
#include "dataplane/s3/url.h"
#include "tests/fuzz/fuzz.h"

#define NAME "object"
#define CONTENT_BYTES (2 * S3_BLOCK_BYTES + 100)

enum kind { URL, REPLY, OBJECT, KINDS };

static bool parse_url(struct slice bytes)
{
	char *text = text_of(bytes);
	struct s3_url url;
	bool valid = s3_url_parse(text, &url, NULL) == PT_OK;
	INVARIANT(!valid || (!strpbrk(url.bucket, "@?#% \\") && !strpbrk(url.prefix, "@?#% \\") &&
			     !strstr(url.prefix, "/../") && url.prefix[0] != '/'));
	free(text);
	return valid;
}

static void visit(void *arg UNUSED, const char *path, const char *text)
{
	INVARIANT(strncmp(path, "ListBucketResult", strlen("ListBucketResult")) == 0 &&
		  strlen(text) <= S3_MAX_TEXT_BYTES);
}

static bool parse_reply(struct slice bytes)
{
	char code[16];
	return s3_reply_walk(bytes, "ListBucketResult", visit, NULL) ||
	       s3_reply_find(bytes, "Error/Code", code, sizeof(code));
}

/* A range, the size of the pieces in which it comes, a length, and bytes to lay over the object.
 * Whatever the reader passes on must be the content. */
static bool read_object(struct slice bytes)
{
	static uint8_t content[CONTENT_BYTES];
	static struct block_reader reader;
	struct reader in = reader_of(bytes);
	struct buf object = { 0 }, out = { 0 };
	for (size_t i = 0; i < sizeof(content); i++)
		content[i] = (uint8_t)(i % 251);
	blocks_lay_out(&object, slice_of(content, sizeof(content)));
	blocks_seal(&object, NAME, 0);
	INVARIANT(blocks_content_bytes(object.len) == sizeof(content));

	uint64_t start = read_u32(&in) % sizeof(content), first, last;
	uint64_t end = start + 1 + read_u32(&in) % (sizeof(content) - start);
	size_t piece = 1000 + read_u32(&in) % object.len;
	object.len -= read_u32(&in) % object.len;
	size_t at = read_u32(&in) % object.len;
	if (in.rest.len)
		memcpy(object.data + at, in.rest.data, MIN(in.rest.len, object.len - at));
	block_reader_start(&reader, NAME, start, end, &out, &first, &last);
	for (uint64_t stop = MIN(last + 1, object.len); first < stop; first += piece)
		block_reader_feed(&reader, slice_of(object.data + first, MIN(piece, stop - first)));
	bool whole = block_reader_finish(&reader) && out.len == end - start;
	INVARIANT(out.len == reader.good_bytes && out.len <= end - start &&
		  slice_equal(buf_slice(&out), slice_of(content + start, out.len)));
	buf_free(&object);
	buf_free(&out);
	return whole;
}

bool fuzz_run(const struct input *input)
{
	static bool (*const parsers[KINDS])(struct slice) = { parse_url, parse_reply, read_object };
	return parsers[input->parts[0].kind % KINDS](input->parts[0].body);
}

void fuzz_add_seeds(void)
{
	static const struct {
		enum kind kind;
		const char *text;
	} seeds[] = {
		{ URL, "s3://store.example/bucket" },
		{ URL, "s3://[::1]:9000/bucket/a/b.c/?region=eu-west-1&tls=off" },
		{ REPLY, " \n<?xml version=\"1.0\"?><Error><Code>NoSuchKey</Code></Error>" },
		{ REPLY, "<ListBucketResult xmlns=\"x\"><Contents><Key>a&amp;b</Key></Contents>"
			 "<IsTruncated>true</IsTruncated><![CDATA[x]]></ListBucketResult>" },
	};
	for (size_t i = 0; i < ARRAY_LEN(seeds); i++) {
		seed_part(seeds[i].kind, slice_of_text(seeds[i].text));
		seed_end();
	}
	for (uint32_t start = 0; start < CONTENT_BYTES; start += S3_BLOCK_BYTES - 1) {
		struct buf words = { 0 };
		PUT_WORDS(&words, start, CONTENT_BYTES - start - 1, start, 0, start + 9);
		seed_take(OBJECT, &words);
		seed_end();
	}
}
