#include "common/user_groups.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>

#define MAX_ENTRY_BYTES (64 * KIB)
#define USUAL_GROUPS 256
#define MAX_GROUPS 65536 /* As in Linux. */

static pt_err list_groups(const struct passwd *user, uint32_t **groups, size_t *count)
{
	for (int room = USUAL_GROUPS, found; room <= MAX_GROUPS; room = MAX(found, room + 1)) {
		found = room;
		*groups = mem_resize(*groups, (size_t)room, sizeof(**groups));
		if (getgrouplist(user->pw_name, user->pw_gid, *groups, &found) >= 0) {
			*count = (size_t)found;
			return PT_OK;
		}
	}
	free(*groups);
	*groups = NULL;
	return PT_ERR_TOO_BIG;
}

pt_err user_groups_find(uint32_t uid, uint32_t **groups, size_t *count)
{
	struct passwd entry, *user = NULL;
	char *text = mem_alloc(MAX_ENTRY_BYTES);
	int number = getpwuid_r(uid, &entry, text, MAX_ENTRY_BYTES, &user);
	*groups = NULL;
	*count = 0;
	pt_err err = PT_OK;
	if (user)
		err = list_groups(user, groups, count);
	else if (number && number != ENOENT && number != ESRCH)
		err = error_from_errno(number);
	free(text);
	return err;
}
