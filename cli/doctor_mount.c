/* doctor_mount.c: judges a mount. Only another process touches it; this one reads what the kernel
 * says of it in /proc, which asks no server. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cli/apart.h"
#include "cli/doctor.h"

#define FIELD_SIZE 1024

struct mount {
	char point[PATH_MAX];
	char source[FIELD_SIZE], type[FIELD_SIZE], options[FIELD_SIZE];
	char layouts[FIELD_SIZE]; /* The driver in use. */
};

/* Unlike stat, statfs is never answered from the client's cache. */
static json_t *touch(void *dir)
{
	char path[PATH_MAX];
	struct statfs figures;
	if (!realpath(dir, path) || statfs(path, &figures) != 0)
		return json_pack("{s:i}", "errno", errno);
	return json_pack("{s:o*}", "path", json_string(path));
}

/* Without following links, which could hang. */
static void make_absolute(const char *dir, char path[PATH_MAX])
{
	char *parts = text_copy(dir), *rest = NULL;
	if (dir[0] == '/' || !getcwd(path, PATH_MAX) || strcmp(path, "/") == 0)
		path[0] = '\0';
	for (char *part = strtok_r(parts, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		if (strcmp(part, "..") == 0 && strrchr(path, '/'))
			*strrchr(path, '/') = '\0';
		else if (strcmp(part, ".") != 0 && strcmp(part, "..") != 0)
			text_format(path + strlen(path), PATH_MAX - strlen(path), "/%s", part);
	}
	free(parts);
}

/* The kernel writes a space as "\040". */
static void undo_escapes(char *text)
{
	char *out = text;
	for (const char *at = text; *at; at++) {
		bool escaped = at[0] == '\\' && strspn(at + 1, "01234567") >= 3;
		*out++ = (char)(escaped ? (at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0')
					: *at);
		at += escaped ? 3 : 0;
	}
	*out = '\0';
}

static bool is_under(const char *path, const char *point)
{
	size_t len = strcmp(point, "/") == 0 ? 0 : strlen(point);
	return strncmp(path, point, len) == 0 && (path[len] == '/' || path[len] == '\0');
}

static void read_detail(const char *line, struct mount *mount)
{
	const char *driver = strstr(line, "pnfs=");
	if (strncmp(line, "\topts:\t", 7) == 0)
		text_format(mount->options, FIELD_SIZE, ",%.*s,", (int)strcspn(line + 7, "\n"),
			    line + 7);
	else if (strncmp(line, "\tnfsv4:", 7) == 0 && driver)
		text_format(mount->layouts, FIELD_SIZE, "%.*s", (int)strcspn(driver + 5, ",\n"),
			    driver + 5);
}

/* The deepest one that holds the path, and of those the last. */
static bool find_mount(const char *path, struct mount *found)
{
	FILE *file = fopen("/proc/self/mountstats", "re");
	char *line = NULL;
	size_t size = 0;
	bool is_ours = false;
	*found = (struct mount){ .point = "" };
	while (file && getline(&line, &size, file) > 0) {
		struct mount next = { .point = "" };
		if (sscanf(line, "device %1023s mounted on %4095s with fstype %1023s", next.source,
			   next.point, next.type) == 3) {
			undo_escapes(next.point);
			is_ours = is_under(path, next.point) &&
				  strlen(next.point) >= strlen(found->point);
			if (is_ours)
				*found = next;
		} else if (is_ours) {
			read_detail(line, found);
		}
	}
	free(line);
	if (file)
		(void)fclose(file);
	return found->point[0] != '\0';
}

static void judge_answer(struct doctor *doctor, const char *dir, const json_t *answer)
{
	int cause = (int)field_number(answer, "errno");
	if (!answer) {
		doctor_find(doctor, SEVERITY_PROBLEM, "mount-hangs", dir,
			    "%s hangs: it has not answered for %g s", dir,
			    (double)doctor->file_limit_ms / 1000);
		doctor_cure(doctor,
			    "cure any other problem first, and the mount carries on by itself. "
			    "If there is none, open the NFS port to this host, and see "
			    "`pontoon ops --older 5s`");
	} else if (cause) {
		doctor_find(doctor, SEVERITY_PROBLEM, "mount", dir, "%s cannot be used: %s", dir,
			    strerror(cause));
		doctor_cure(doctor, "%s",
			    cause == ESTALE
				    ? "its volume or directory is gone: unmount it"
				    : "check the path, its mode, and the volume's export rules");
	}
}

static void judge_options(struct doctor *doctor, const struct mount *mount)
{
	if (strcmp(mount->layouts, "LAYOUT_FLEX_FILES") == 0) {
		doctor_find(doctor, SEVERITY_OK, "layouts", mount->point,
			    "%s is %s, with Flex Files layouts", mount->point, mount->source);
	} else {
		doctor_find(doctor, SEVERITY_PROBLEM, "fallback", mount->point,
			    "%s has no Flex Files layouts, so this client has fallen back to I/O "
			    "through the MDS",
			    mount->point);
		doctor_cure(
			doctor,
			"take nfs_layout_flexfiles out of /etc/modprobe.d, check that `modprobe "
			"nfs_layout_flexfiles` works, and mount %s again with vers=4.2",
			mount->source);
	}
	if (strstr(mount->options, ",soft,") || strstr(mount->options, ",softerr,")) {
		doctor_find(doctor, SEVERITY_WARNING, "soft-mount", mount->point,
			    "%s is a soft mount, so an outage can fail writes and lose them",
			    mount->point);
		doctor_cure(doctor, "mount it with `hard`, which is the default");
	}
}

void doctor_check_mount(struct doctor *doctor, const char *dir)
{
	char path[PATH_MAX];
	struct mount mount;
	cli_progress("Trying the mount");
	json_t *answer = run_apart(touch, (void *)dir, doctor->file_limit_ms);
	bool works = answer && !field_number(answer, "errno");
	judge_answer(doctor, dir, answer);
	make_absolute(field_text(answer, "path")[0] ? field_text(answer, "path") : dir, path);
	json_decref(answer);
	bool is_nfs = find_mount(path, &mount) && strncmp(mount.type, "nfs", 3) == 0;
	if (is_nfs) {
		judge_options(doctor, &mount);
		json_object_set_new(doctor->facts, "mount",
				    json_pack("{s:o, s:o, s:o}", "source",
					      doctor_text(mount.source), "options",
					      doctor_text(mount.options), "layouts",
					      doctor_text(mount.layouts)));
	} else if (works) {
		doctor_find(
			doctor, SEVERITY_PROBLEM, "mount", dir,
			"%s is not on an NFS mount, so what is written there stays on this host",
			dir);
		doctor_cure(doctor, "mount -t nfs -o vers=4.2 ADDRESS:/VOLUME %s", dir);
	}
}
