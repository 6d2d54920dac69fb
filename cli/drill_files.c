#include "cli/drill_files.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/frame.h"

/* Our client has no floating address to tell it of a frozen leader, so it must not wait long. */
#define SILENCE_MS 200
#define FILE_MODE 0600

pt_err drill_files_begin(struct drill_files *files, const struct cli *cli, struct error *error)
{
	struct fs *fs = &files->fs;
	struct cli_nfs_addresses listed;
	*files = (struct drill_files){ .cli = *cli };
	files->cli.conf = NULL;
	files->cli.api = NULL;
	pt_err err = cli_service_addresses(&files->cli, &listed, error);
	if (err == PT_OK)
		err = fs_begin(fs, &files->cli, error);
	if (err != PT_OK) {
		cli_disconnect(&files->cli);
		return err;
	}
	if (listed.count > 0) {
		fs->options.servers.count = MIN(listed.count, CLIENT_MAX_SERVERS);
		memcpy(fs->options.servers.addresses, listed.addresses,
		       fs->options.servers.count * sizeof(struct address));
		fs->options.refresh = NULL;
	}
	fs->options.silence_ms = SILENCE_MS;
	client_free(fs->client); /* It has not connected yet. */
	fs->client = client_new(fs->env, &fs->options);
	return PT_OK;
}

void drill_files_end(struct drill_files *files)
{
	fs_end(&files->fs);
	cli_disconnect(&files->cli);
}

struct kernel_path {
	char text[PATH_MAX + NAME_MAX + 1];
};

static struct kernel_path kernel_path(const struct drill_files *files, const char *name)
{
	struct kernel_path path;
	text_format(path.text, sizeof(path.text), "%s/%s", files->kernel_dir, name);
	return path;
}

static pt_err outcome(int result)
{
	return result < 0 ? error_from_errno(errno) : PT_OK;
}

pt_err drill_create(struct drill_files *files, const char *name, struct drill_file *file)
{
	struct fs *fs = &files->fs;
	*file = (struct drill_file){ .fd = -1 };
	if (files->kernel_dir[0]) {
		file->fd = open(kernel_path(files, name).text,
				O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
		return outcome(file->fd);
	}
	TRY(FS_CALL(fs, client_open, fs->client, &files->dir, name,
		    CLIENT_OPEN_READ | CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE |
			    CLIENT_OPEN_EXCLUSIVE,
		    FILE_MODE));
	file->open = fs->result.file;
	return PT_OK;
}

pt_err drill_write_and_sync(struct drill_files *files, struct drill_file file, uint64_t offset,
			    struct slice data)
{
	if (file.open) {
		TRY(FS_CALL(&files->fs, client_write, file.open, offset, data));
		return FS_CALL(&files->fs, client_sync, file.open);
	}
	ssize_t written = pwrite(file.fd, data.data, data.len, (off_t)offset);
	if (written >= 0 && (size_t)written < data.len)
		return PT_ERR_IO;
	return outcome(written < 0 ? -1 : fsync(file.fd));
}

pt_err drill_lock(struct drill_files *files, struct drill_file file)
{
	if (file.open)
		return FS_CALL(&files->fs, client_lock, file.open, 0, CLIENT_TO_END, true);
	return outcome(fcntl(file.fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }));
}

pt_err drill_close(struct drill_files *files, struct drill_file file)
{
	return file.open ? FS_CALL(&files->fs, client_close, file.open) : outcome(close(file.fd));
}

pt_err drill_rename(struct drill_files *files, const char *from, const char *to)
{
	struct fs *fs = &files->fs;
	if (files->kernel_dir[0])
		return outcome(rename(kernel_path(files, from).text, kernel_path(files, to).text));
	return FS_CALL(fs, client_rename, fs->client, &files->dir, from, &files->dir, to);
}

pt_err drill_locate_mount(const char *dir, char path[PATH_MAX], struct error *error)
{
	char real[PATH_MAX];
	FILE *mounts = realpath(dir, real) ? setmntent("/proc/self/mounts", "re") : NULL;
	if (!mounts)
		return error_set(error, error_from_errno(errno), "cannot use %s: %s", dir,
				 strerror(errno));
	size_t longest = 0;
	bool is_nfs = false;
	for (const struct mntent *mount; (mount = getmntent(mounts));) {
		size_t len = strcmp(mount->mnt_dir, "/") == 0 ? 0 : strlen(mount->mnt_dir);
		if (len < longest || strncmp(real, mount->mnt_dir, len) != 0 ||
		    (real[len] && real[len] != '/'))
			continue;
		longest = len;
		const char *export = strstr(mount->mnt_fsname, ":/");
		is_nfs = export && strcmp(mount->mnt_type, "nfs4") == 0 &&
			 text_format(path, PATH_MAX, "%s%s", export[2] ? export + 1 : "",
				     real + len);
	}
	endmntent(mounts);
	if (is_nfs)
		return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "%s is not on an NFSv4 mount; mount the cluster there first, as in `mount "
			 "-t nfs -o vers=4.2 ADDRESS:/ %s`",
			 dir, dir);
}
