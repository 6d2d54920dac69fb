/* fuzz.h: what the fuzz targets share. docs/fuzzing.md describes them.
 *
 * An input is a list of parts, such as the requests on one connection. In a file each part is a
 * byte for its kind and then its body, and a separator stands between them. */
#pragma once

#include "common/buf.h"

#define FUZZ_MAX_PARTS 64
#define FUZZ_MAX_BYTES (16 * KIB)

struct part {
	uint8_t kind;
	struct slice body; /* An allocation of just this size, so that a read beyond it is seen. */
};

struct input {
	size_t count;
	struct part parts[FUZZ_MAX_PARTS];
};

struct input input_parse(struct slice bytes);
void input_append(struct buf *bytes, struct part part);
void input_free(struct input *input);

/* Each target defines these two. fuzz_run starts from the same state for each input, and returns
 * whether the product accepted all of it, as it must every seed. */
bool fuzz_run(const struct input *input);
void fuzz_add_seeds(void);

/* For fuzz_add_seeds: a seed is the parts that were added before seed_end. */
void seed_part(uint8_t kind, struct slice body);
/* The same, and frees `body`. */
void seed_take(uint8_t kind, struct buf *body);
void seed_end(void);

/* For the programs' main functions. */
void fuzz_set_up(void);
size_t seed_count(void);
struct slice seed_at(size_t index);
bool fuzz_run_bytes(struct slice bytes);

/* Changes one part, or the list of parts, and returns the new length. */
typedef size_t byte_mutator(uint8_t *data, size_t len, size_t max_len);
size_t fuzz_mutate(uint8_t *data, size_t len, size_t max_len, unsigned seed, byte_mutator *mutate);
/* Joins many changed pieces of the input and the seeds. A target whose start costs far more than a
 * part defines fuzz_wants_batches as true, and then libFuzzer mostly uses this. */
size_t fuzz_mutate_batch(uint8_t *data, size_t len, size_t max_len, unsigned seed,
			 byte_mutator *mutate);
extern const bool fuzz_wants_batches __attribute__((weak));

/* Handles and ids differ from run to run, or from release to release, so inputs hold references to
 * them, numbered in the order in which they were added. */
void references_clear(void);
void reference_add(const void *value, size_t len);
/* Turns values into references, for a seed, and back. The length stays. */
void references_insert(struct buf *bytes);
void references_resolve(struct buf *bytes);

/* With a closing NUL. Release with free. */
char *text_of(struct slice bytes);

/* Appends XDR words. */
#define PUT_WORDS(out, ...)                                                                        \
	put_words(out, (const uint32_t[]){ __VA_ARGS__ },                                          \
		  sizeof((const uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t))
void put_words(struct buf *out, const uint32_t *words, size_t count);
