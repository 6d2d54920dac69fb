/* input.c: the form of an input, and the seeds. */
#include "tests/fuzz/fuzz.h"

#include "common/log.h"

#define SEPARATOR "\n~~\n"
#define MAX_SEEDS 512

static struct buf seeds[MAX_SEEDS];
static size_t seeds_ended;

struct input input_parse(struct slice bytes)
{
	struct input input = { 0 };
	struct reader in = reader_of(bytes);
	while (in.rest.len && input.count < FUZZ_MAX_PARTS) {
		uint8_t kind = read_u8(&in);
		const uint8_t *end =
			memmem(in.rest.data, in.rest.len, SEPARATOR, strlen(SEPARATOR));
		struct slice body =
			read_bytes(&in, end ? (size_t)(end - in.rest.data) : in.rest.len);
		input.parts[input.count++] =
			(struct part){ kind, slice_of(mem_copy(body.data, body.len), body.len) };
		if (end)
			read_bytes(&in, strlen(SEPARATOR));
	}
	return input;
}

void input_append(struct buf *bytes, struct part part)
{
	if (bytes->len)
		buf_put(bytes, SEPARATOR, strlen(SEPARATOR));
	buf_put_u8(bytes, part.kind);
	buf_put(bytes, part.body.data, part.body.len);
}

void input_free(struct input *input)
{
	while (input->count)
		free((void *)input->parts[--input->count].body.data);
}

void seed_part(uint8_t kind, struct slice body)
{
	INVARIANT(seeds_ended < MAX_SEEDS);
	input_append(&seeds[seeds_ended], (struct part){ kind, body });
}

void seed_take(uint8_t kind, struct buf *body)
{
	seed_part(kind, buf_slice(body));
	buf_free(body);
}

void seed_end(void)
{
	INVARIANT(seeds[seeds_ended].len <= FUZZ_MAX_BYTES);
	seeds_ended++;
}

size_t seed_count(void)
{
	return seeds_ended;
}

struct slice seed_at(size_t index)
{
	return buf_slice(&seeds[index]);
}

static void quieten(void)
{
	log_set_level(getenv("PONTOON_SIM_LOG") ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR);
}

void fuzz_set_up(void)
{
	quieten();
	fuzz_add_seeds();
}

bool fuzz_run_bytes(struct slice bytes)
{
	struct input input = input_parse(bytes);
	quieten();
	bool accepted = input.count > 0 && fuzz_run(&input);
	input_free(&input);
	return accepted;
}

char *text_of(struct slice bytes)
{
	char *text = mem_zalloc(bytes.len + 1);
	return bytes.len ? memcpy(text, bytes.data, bytes.len) : text;
}

void put_words(struct buf *out, const uint32_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		buf_put_u32(out, words[i]);
}
