/* recover_owner.c: keeps a data directory its service's, after root has worked in it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mds/recover.h"

#define MAX_DEPTH 4

struct directory_owner directory_owner_of(const char *dir)
{
	struct stat status;
	char *copy = text_copy(dir);
	bool found = stat(dir, &status) == 0 || stat(dirname(copy), &status) == 0;
	free(copy);
	return found ? (struct directory_owner){ status.st_uid, status.st_gid }
		     : (struct directory_owner){ 0 };
}

/* The owner can change names meanwhile, so this goes by descriptors and follows no link. A file
 * with a second name may lie anywhere, so it is left alone. */
static bool give_tree(int parent_fd, const char *name, struct directory_owner owner, unsigned depth)
{
	struct stat status;
	int fd = openat(parent_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT || (errno == ELOOP && depth > 0);
	bool given = fstat(fd, &status) == 0;
	bool is_directory = given && S_ISDIR(status.st_mode);
	if (given && status.st_uid == 0 && (is_directory || status.st_nlink == 1))
		given = fchown(fd, owner.uid, owner.gid) == 0;
	DIR *listing = is_directory && depth < MAX_DEPTH ? fdopendir(fd) : NULL;
	if (!listing) {
		close(fd);
		return given;
	}
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0)
			given &= give_tree(fd, entry->d_name, owner, depth + 1);
	closedir(listing);
	return given;
}

void directory_hand_back(const char *dir, struct directory_owner owner)
{
	if (geteuid() == 0 && owner.uid != 0 && !give_tree(AT_FDCWD, dir, owner, 0))
		log_warn("some files in %s still belong to root. Give them to user %u before the "
			 "service starts",
			 dir, (unsigned)owner.uid);
}
