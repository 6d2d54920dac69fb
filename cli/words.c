#include "cli/words.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>

#define MAX_FILE_BYTES (16 * MIB)

static pt_err read_bytes_of(const char *path, struct buf *bytes, struct error *error)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
	if (!file)
		return error_set(error, PT_ERR_IO, "cannot read %s: %s", path, strerror(errno));
	char chunk[4096];
	while (bytes->len <= MAX_FILE_BYTES && !feof(file) && !ferror(file))
		buf_put(bytes, chunk, fread(chunk, 1, sizeof(chunk), file));
	pt_err err = PT_OK;
	if (ferror(file))
		err = error_set(error, PT_ERR_IO, "cannot read %s: %s", path, strerror(errno));
	else if (bytes->len > MAX_FILE_BYTES)
		err = error_set(error, PT_ERR_TOO_BIG, "%s is too large to be a list", path);
	if (file != stdin)
		(void)fclose(file);
	return err;
}

/* As PowerShell saves it. What cannot be converted is left as it is. */
static void convert_utf16(struct buf *bytes)
{
	if (!slice_starts_with(buf_slice(bytes), slice_of_text("\xff\xfe")) &&
	    !slice_starts_with(buf_slice(bytes), slice_of_text("\xfe\xff")))
		return;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	if ((intptr_t)converter == -1)
		return;
	size_t left = bytes->len, room = 2 * bytes->len;
	char *text = mem_alloc(room), *in = (char *)bytes->data, *out = text;
	if (iconv(converter, &in, &left, &out, &room) == 0) {
		bytes->len = 0;
		buf_put(bytes, text, (size_t)(out - text));
	}
	iconv_close(converter);
	free(text);
}

/* The next byte, with what editors put in place of plain characters changed back. */
static char take(const char **at)
{
	static const struct {
		const char *saved;
		char meant;
	} forms[] = {
		{ "\r\n", '\n' },  { "\r", '\n' },    { "\t", ' ' },	 { "\u00a0", ' ' },
		{ "\ufeff", ' ' }, { "\u201c", '"' }, { "\u201d", '"' },
	};
	for (size_t i = 0; i < ARRAY_LEN(forms); i++)
		if (strncmp(*at, forms[i].saved, strlen(forms[i].saved)) == 0) {
			*at += strlen(forms[i].saved);
			return forms[i].meant;
		}
	return *(*at)++;
}

static char peek(const char *at)
{
	return take(&at);
}

static bool add_word(json_t *words, const struct buf *word)
{
	return json_array_append_new(
		       words, json_stringn(word->len ? (char *)word->data : "", word->len)) == 0;
}

/* Returns what is wrong, or NULL. `number` counts the line ends that it passes. */
static const char *split_line(const char **at, size_t *number, json_t *words)
{
	struct buf word = { 0 };
	bool in_word = false, in_comment = false, is_utf8 = true;
	char quote = 0;
	for (char next = ' '; next != '\n';) {
		next = '\n';
		if (**at)
			next = take(at);
		if (next == '\\' && !quote && !in_comment && peek(*at) == '\n') {
			take(at);
			++*number;
			next = ' ';
		}
		in_comment |= next == '#' && !in_word;
		if (in_comment)
			continue;
		if (!quote && (next == ' ' || next == '\n')) {
			is_utf8 &= !in_word || add_word(words, &word);
			word.len = 0;
			in_word = false;
			continue;
		}
		in_word = true;
		if (next == quote)
			quote = 0;
		else if (!quote && (next == '"' || next == '\''))
			quote = next;
		else
			buf_put_u8(&word, (uint8_t)next);
	}
	++*number;
	buf_free(&word);
	return quote	 ? "a quote is not closed"
	       : is_utf8 ? NULL
			 : "it is not UTF-8; save it as that";
}

static pt_err split_lines(struct cli *cli, const char *path, struct buf *text, json_t *lines,
			  struct error *error)
{
	convert_utf16(text);
	buf_put_u8(text, 0);
	const char *at = (char *)text->data;
	if (strlen(at) + 1 != text->len)
		return cli_misuse(cli, error, "%s is not plain text; save it as UTF-8", path);
	for (size_t number = 1; *at;) {
		size_t first = number;
		json_t *words = json_array();
		const char *fault = split_line(&at, &number, words);
		if (json_array_size(words))
			json_array_append_new(lines, json_pack("{s:I, s:O}", "number",
							       (json_int_t)first, "words", words));
		json_decref(words);
		if (fault)
			return cli_misuse(cli, error, "%s, line %zu: %s", path, first, fault);
	}
	return PT_OK;
}

pt_err words_read(struct cli *cli, const char *path, json_t *lines, struct error *error)
{
	struct buf text = { 0 };
	pt_err err = read_bytes_of(path, &text, error);
	if (err == PT_OK)
		err = split_lines(cli, path, &text, lines, error);
	buf_free(&text);
	return err;
}
