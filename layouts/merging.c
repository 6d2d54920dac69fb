#include "layouts/merging.h"

struct release {
	unsigned long major, minor, patch;
};

static bool parse_release(const char *text, struct release *release)
{
	unsigned long *parts[] = { &release->major, &release->minor, &release->patch };
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		char *end;
		if (*text < '0' || *text > '9')
			return false;
		*parts[i] = strtoul(text, &end, 10);
		if (i + 1 < ARRAY_LEN(parts) && *end++ != '.')
			return false;
		text = end;
	}
	return true;
}

static bool has_fix(struct release release)
{
	if (release.major != 6)
		return release.major > 6;
	return release.minor >= 17 || (release.minor == 12 && release.patch >= 48) ||
	       (release.minor == 1 && release.patch >= 153);
}

static bool is_ours(struct slice implementation)
{
	return slice_starts_with(implementation, slice_of_text("pontoon"));
}

bool client_crosses_soundly(struct slice implementation)
{
	return is_ours(implementation);
}

static bool linux_release(struct slice implementation, struct release *release)
{
	static const char linux_mark[] = "Linux ", debian_mark[] = " Debian ";
	if (!slice_starts_with(implementation, slice_of_text(linux_mark)))
		return false;
	char name[256] = { 0 };
	memcpy(name, implementation.data, MIN(implementation.len, sizeof(name) - 1));
	struct release built;
	if (!parse_release(name + strlen(linux_mark), release))
		return false;
	/* Debian calls every 6.1 kernel 6.1.0, and gives the patch level in the build string. */
	const char *debian = strstr(name, debian_mark);
	if (debian && parse_release(debian + strlen(debian_mark), &built) &&
	    built.major == release->major && built.minor == release->minor)
		*release = built;
	return true;
}

bool client_can_relay(struct slice implementation)
{
	struct release release;
	return linux_release(implementation, &release) && has_fix(release);
}

bool client_merges_soundly(struct slice implementation)
{
	return is_ours(implementation) || client_can_relay(implementation);
}

bool client_may_be_linux(struct slice implementation)
{
	/* Linux can be told to give no name. */
	return implementation.len == 0 || linux_release(implementation, &(struct release){ 0 });
}

bool client_drops_direct_writes(struct slice implementation)
{
	struct release release;
	if (!linux_release(implementation, &release))
		return client_may_be_linux(implementation);
	return release.major < 6 || (release.major == 6 && release.minor < 6);
}

bool client_hides_layout_errors(struct slice implementation)
{
	return implementation.len == 0 || (linux_release(implementation, &(struct release){ 0 }) &&
					   !client_drops_direct_writes(implementation));
}

struct range grantable_range(struct range segment, bool merges_soundly)
{
	INVARIANT(segment.end - segment.start > MERGE_GAP_BYTES);
	if (!merges_soundly)
		segment.end -= MERGE_GAP_BYTES;
	return segment;
}
