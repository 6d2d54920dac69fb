/* fields.c: checked reading of queries and JSON bodies. */
#include <ctype.h>
#include <inttypes.h>

#include "mds/control/call.h"

char *unescape(const char *text, size_t len, bool plus_is_space)
{
	char *out = mem_zalloc(len + 1), *end = out;
	for (size_t i = 0; i < len; i++) {
		char byte = text[i];
		if (byte == '+' && plus_is_space) {
			byte = ' ';
		} else if (byte == '%') {
			byte = '\0';
			if (i + 2 < len && isxdigit((unsigned char)text[i + 1]) &&
			    isxdigit((unsigned char)text[i + 2]))
				byte = (char)strtol((char[]){ text[i + 1], text[i + 2], '\0' },
						    NULL, 16);
			i += 2;
		}
		if (byte == '\0') {
			free(out);
			return NULL;
		}
		*end++ = byte;
	}
	return out;
}

json_t *query_parse(const char *query)
{
	json_t *object = json_object();
	while (*query && object) {
		size_t len = strcspn(query, "&"), key_len = strcspn(query, "=&");
		size_t value_at = MIN(key_len + 1, len);
		char *key = unescape(query, key_len, true);
		char *value = unescape(query + value_at, len - value_at, true);
		if (!key || !value ||
		    json_object_set_new(object, key, json_string_nocheck(value)) != 0) {
			json_decref(object);
			object = NULL;
		}
		free(key);
		free(value);
		query += len + (query[len] == '&');
	}
	return object;
}

size_t json_text_depth(struct slice text)
{
	size_t depth = 0, deepest = 0;
	bool quoted = false;
	for (size_t i = 0; i < text.len; i++) {
		uint8_t byte = text.data[i];
		if (byte == '"')
			quoted = !quoted;
		else if (quoted)
			i += byte == '\\';
		else if (byte == '[' || byte == '{')
			depth++;
		else if ((byte == ']' || byte == '}') && depth > 0)
			depth--;
		deepest = MAX(deepest, depth);
	}
	return deepest;
}

pt_err fields_check(json_t *object, const char *const *known, struct error *error)
{
	const char *key;
	json_t *value;
	json_object_foreach(object, key, value) {
		char list[256] = "";
		size_t i = 0;
		for (; known[i] && strcmp(known[i], key) != 0; i++)
			text_format(list + strlen(list), sizeof(list) - strlen(list), "%s%s",
				    i ? ", " : "", known[i]);
		if (!known[i])
			return error_set(error, PT_ERR_INVALID,
					 "there is no field '%.64s' here; the fields are %s", key,
					 list);
	}
	return PT_OK;
}

pt_err field_get_text(const json_t *object, const char *key, char *out, size_t size,
		      struct error *error)
{
	const char *text = json_string_value(json_object_get(object, key));
	if (!text)
		return error_set(error, PT_ERR_INVALID, "'%s' must be given, as a string", key);
	if (!text_format(out, size, "%s", text))
		return error_set(error, PT_ERR_NAME_TOO_LONG,
				 "'%s' is too long: it may have %zu bytes", key, size - 1);
	return PT_OK;
}

pt_err field_get_number(const json_t *object, const char *key, uint64_t max, bool *present,
			uint64_t *number, struct error *error)
{
	const json_t *field = json_object_get(object, key);
	*present = field != NULL;
	if (!field)
		return PT_OK;
	json_int_t value = json_integer_value(field);
	if (!json_is_integer(field) || value < 0 || (uint64_t)value > max)
		return error_set(error, PT_ERR_INVALID,
				 "'%s' must be a whole number from 0 to %" PRIu64, key, max);
	*number = (uint64_t)value;
	return PT_OK;
}

pt_err field_get_bool(const json_t *object, const char *key, bool *value, struct error *error)
{
	const json_t *field = json_object_get(object, key);
	*value = json_is_true(field);
	if (field && !json_is_boolean(field))
		return error_set(error, PT_ERR_INVALID, "'%s' must be true or false", key);
	return PT_OK;
}

pt_err query_get_bool(const json_t *query, const char *key, bool *value, struct error *error)
{
	const char *text = json_string_value(json_object_get(query, key));
	*value = text && strcmp(text, "true") == 0;
	if (text && !*value && strcmp(text, "false") != 0)
		return error_set(error, PT_ERR_INVALID, "'%s' must be true or false", key);
	return PT_OK;
}

json_t *json_of_text(const char *text)
{
	json_t *string = json_string(text);
	if (string)
		return string;
	char *plain = text_copy(text);
	for (char *at = plain; *at; at++)
		if (!isascii((unsigned char)*at))
			*at = '?';
	string = json_string(plain);
	free(plain);
	return string;
}

json_t *json_of_count(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, INT64_MAX));
}

json_t *json_of_time(int64_t ns)
{
	return json_integer(ns / 1000000);
}
