/* mutate.c: changes that keep an input's parts apart, and know the words of XDR. */
#include "tests/fuzz/fuzz.h"

static size_t below(unsigned *seed, size_t bound)
{
	return (size_t)rand_r(seed) % bound;
}

/* Limits tend to lie at powers of two. */
static uint64_t edge_number(unsigned *seed, unsigned bits)
{
	if (below(seed, 3) == 0)
		return below(seed, 12) - 3;
	return ((uint64_t)1 << (below(seed, 4) ? below(seed, bits) : bits - 1)) + below(seed, 3) -
	       1;
}

static void change_word(struct buf *body, unsigned *seed)
{
	size_t at = below(seed, body->len / 4) * 4;
	uint8_t *word = body->data + at;
	switch (below(seed, 4)) {
	case 0:
		store_u32(word, load_u32(word) + below(seed, 9) - 4);
		break;
	case 1:
		store_u32(word, (uint32_t)edge_number(seed, 32));
		break;
	case 2:
		store_u32(word, load_u32(word) ^ 1u << below(seed, 32));
		break;
	default:
		if (at + 8 <= body->len)
			store_u64(word, edge_number(seed, 64));
	}
}

static void append_changed(struct buf *out, struct part part, unsigned *seed, byte_mutator *mutate)
{
	struct buf body = { 0 };
	buf_put(&body, part.body.data, part.body.len);
	size_t choice = below(seed, 16);
	if (choice == 0) {
		part.kind ^= 1u << below(seed, 8);
	} else if (choice < 9 && body.len >= 4 && memchr(body.data, 0, body.len)) {
		change_word(&body, seed);
	} else {
		size_t room = below(seed, 8) ? 16 : 2 * KIB;
		buf_reserve(&body, room);
		body.len = mutate(body.data, body.len, body.len + room);
	}
	input_append(out, (struct part){ part.kind, buf_slice(&body) });
	buf_free(&body);
}

static void append_from_seed(struct buf *out, unsigned *seed)
{
	struct input other = input_parse(seed_at(below(seed, seed_count())));
	input_append(out, other.parts[below(seed, other.count)]);
	input_free(&other);
}

size_t fuzz_mutate(uint8_t *data, size_t len, size_t max_len, unsigned seed, byte_mutator *mutate)
{
	enum { DROP, REPEAT, BORROW, BORROW_AFTER, CHOICES = 16 };
	struct input input = input_parse(slice_of(data, len));
	struct buf out = { 0 };
	size_t chosen = below(&seed, MAX(input.count, 1)), choice = below(&seed, CHOICES);
	for (size_t i = 0; i < input.count; i++) {
		if (i == chosen && choice == REPEAT)
			input_append(&out, input.parts[below(&seed, input.count)]);
		if (i == chosen && choice == BORROW)
			append_from_seed(&out, &seed);
		if (i == chosen && choice > BORROW_AFTER)
			append_changed(&out, input.parts[i], &seed, mutate);
		else if (i != chosen || choice != DROP)
			input_append(&out, input.parts[i]);
	}
	if (choice == BORROW_AFTER || out.len == 0)
		append_from_seed(&out, &seed);
	len = MIN(out.len, max_len);
	memcpy(data, out.data, len);
	buf_free(&out);
	input_free(&input);
	return len;
}

/* A seed, or a few parts in a row, since one often prepares for the next. */
static void append_piece(struct buf *out, const struct input *input, unsigned *seed)
{
	if (input->count == 0 || below(seed, 2)) {
		struct slice whole = seed_at(below(seed, seed_count()));
		buf_put(out, whole.data, whole.len);
		return;
	}
	size_t first = below(seed, input->count), end = first + 1 + below(seed, 3);
	for (size_t i = first; i < MIN(end, input->count); i++)
		input_append(out, input->parts[i]);
}

size_t fuzz_mutate_batch(uint8_t *data, size_t len, size_t max_len, unsigned seed,
			 byte_mutator *mutate)
{
	struct input input = input_parse(slice_of(data, len));
	struct buf out = { 0 };
	buf_reserve(&out, max_len);
	size_t wanted = 1 + below(&seed, FUZZ_MAX_PARTS);
	for (size_t count = 0; count < wanted && out.len < max_len;) {
		struct buf piece = { 0 };
		append_piece(&piece, &input, &seed);
		buf_reserve(&piece, max_len);
		for (size_t changes = 1 + below(&seed, 2); changes > 0; changes--)
			piece.len = fuzz_mutate(piece.data, piece.len, max_len,
						below(&seed, RAND_MAX), mutate);
		struct input changed = input_parse(buf_slice(&piece));
		for (size_t i = 0; i < changed.count; i++, count++)
			input_append(&out, changed.parts[i]);
		input_free(&changed);
		buf_free(&piece);
	}
	len = MIN(out.len, max_len);
	memcpy(data, out.data, len);
	buf_free(&out);
	input_free(&input);
	return len;
}
