/* local_dir.c: the files of a local cluster. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/local.h"
#include "common/cert.h"
#include "common/config.h"

#define SETTINGS_FILE "local.conf"
#define SETTINGS_FORMAT 1
#define TEXT_SIZE 2048
#define ALLOW_DRILLS "allow_drills = true\n"
#define FIELD(member) CONFIG_FIELD(struct local_settings, member), .required = true

static const struct config_key settings_keys[] = {
	{ "format", CONFIG_NUMBER, FIELD(format), .min = 1, .max = SETTINGS_FORMAT },
	{ "nodes", CONFIG_NUMBER, FIELD(nodes), .min = 1, .max = LOCAL_MAX_NODES },
	{ "data_servers", CONFIG_NUMBER, FIELD(data_servers), .max = LOCAL_MAX_DATA_SERVERS },
	{ "port", CONFIG_NUMBER, FIELD(port), .min = 1, .max = 65536 - LOCAL_PORT_SPAN },
	{ "cluster_name", CONFIG_TEXT, FIELD(cluster_name) },
	{ "secret", CONFIG_TEXT, FIELD(secret) },
	{ "token", CONFIG_TEXT, FIELD(token) },
	{ "tls", CONFIG_BOOL, CONFIG_FIELD(struct local_settings, tls) },
	{ "dir", CONFIG_TEXT, CONFIG_FIELD(struct local_settings, dir) },
};

static pt_err failed_to(const char *verb, const char *path, struct error *error)
{
	return error_set(error, error_from_errno(errno), "cannot %s %s: %s", verb, path,
			 strerror(errno));
}

struct local_path local_path(const struct local *local, const char *name, const char *file)
{
	struct local_path path;
	text_format(path.text, sizeof(path.text), "%s/%s%s%s", local->dir, name, file ? "/" : "",
		    file ? file : "");
	return path;
}

size_t local_process_count(const struct local *local)
{
	return local->settings.data_servers + local->settings.nodes;
}

struct local_process local_process_at(const struct local *local, size_t index)
{
	struct local_process process = { .is_node = index >= local->settings.data_servers };
	process.number =
		(unsigned)(index + 1 - (process.is_node ? local->settings.data_servers : 0));
	text_format(process.name, sizeof(process.name), "%s%u", process.is_node ? "mds" : "ds",
		    process.number);
	return process;
}

unsigned local_port(const struct local *local, unsigned kind, unsigned number)
{
	return (unsigned)local->settings.port + kind + number;
}

/* With its parents, as mkdir -p does. */
static pt_err make_dirs(const char *dir, bool *made, struct error *error)
{
	char path[PATH_MAX];
	if (!text_format(path, sizeof(path), "%s", dir))
		return error_set(error, PT_ERR_NAME_TOO_LONG,
				 "the path given to --dir is too long");
	for (char *slash = strchr(path + 1, '/'); slash && slash[strspn(slash, "/")];
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		(void)mkdir(path, 0777); /* The last mkdir reports what matters. */
		*slash = '/';
	}
	*made = mkdir(path, 0777) == 0;
	return *made || errno == EEXIST ? PT_OK : failed_to("create", dir, error);
}

/* PT_WAIT if the directory is locked, or was removed by whoever had locked it. */
static pt_err try_lock(struct local *local, const char *dir, struct error *error)
{
	struct stat held, named;
	if (!realpath(dir, local->dir))
		return failed_to("open", dir, error);
	local->lock = open(local->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (local->lock < 0)
		return failed_to("open", dir, error);
	if (flock(local->lock, LOCK_EX | LOCK_NB) != 0)
		return errno == EWOULDBLOCK ? PT_WAIT : failed_to("lock", dir, error);
	if (fstat(local->lock, &held) != 0 || stat(local->dir, &named) != 0)
		return PT_WAIT;
	return held.st_ino == named.st_ino ? PT_OK : PT_WAIT;
}

pt_err local_open(struct local *local, const char *dir, bool create, uint64_t timeout_ms,
		  struct error *error)
{
	*local = (struct local){ .lock = -1 };
	for (uint64_t deadline = local_now_ms() + timeout_ms;; local_pause()) {
		if (create)
			TRY(make_dirs(dir, &local->made_dir, error));
		pt_err err = try_lock(local, dir, error);
		if (err == PT_OK)
			break;
		if (err != PT_WAIT)
			return err;
		local_close(local);
		if (local_now_ms() >= deadline)
			return error_set(
				error, PT_ERR_TIMEOUT,
				"gave up waiting for another `pontoon local` command on %s; "
				"try again when it has finished",
				dir);
	}
	struct local_path path = local_path(local, SETTINGS_FILE, NULL);
	if (access(path.text, F_OK) != 0)
		return errno == ENOENT ? PT_OK : failed_to("read", path.text, error);
	local->exists = true;
	return config_load(path.text, settings_keys, ARRAY_LEN(settings_keys), &local->settings,
			   error);
}

void local_close(struct local *local)
{
	if (local->lock >= 0)
		close(local->lock);
	local->lock = -1;
}

/* Whole or not at all, and private: most of these files hold a secret. */
pt_err local_write_file(const char *path, const char *text, struct error *error)
{
	struct local_path draft;
	text_format(draft.text, sizeof(draft.text), "%s.new", path);
	int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0)
		return failed_to("write", path, error);
	bool ok = dprintf(fd, "%s", text) >= 0 && fsync(fd) == 0 && rename(draft.text, path) == 0;
	pt_err err = ok ? PT_OK : failed_to("write", path, error);
	close(fd);
	if (!ok)
		unlink(draft.text);
	return err;
}

static pt_err check_empty(const struct local *local, struct error *error)
{
	DIR *dir = opendir(local->dir);
	if (!dir)
		return failed_to("read", local->dir, error);
	pt_err err = PT_OK;
	for (struct dirent *entry; err == PT_OK && (entry = readdir(dir));) {
		const char *name = entry->d_name;
		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
		    strcmp(name, "lost+found") != 0 && strcmp(name, SETTINGS_FILE ".new") != 0)
			err = error_set(
				error, PT_ERR_NOT_EMPTY,
				"%s holds other files (such as %s) and no local cluster; name a "
				"new or empty directory",
				local->dir, name);
	}
	closedir(dir);
	return err;
}

static pt_err check_dir_name(const char *dir, struct error *error)
{
	if (strlen(dir) > LOCAL_MAX_DIR_LEN)
		return error_set(error, PT_ERR_NAME_TOO_LONG,
				 "name a directory whose path has at most %d bytes, unlike %s",
				 LOCAL_MAX_DIR_LEN, dir);
	if (strpbrk(dir, ";#\"\r\n"))
		return error_set(
			error, PT_ERR_INVALID,
			"name a directory whose path has no ; # \" or line break, unlike %s", dir);
	return PT_OK;
}

static void random_hex(char *out, size_t bytes)
{
	uint8_t random[LOCAL_SECRET_SIZE / 2];
	if (getrandom(random, bytes, 0) != (ssize_t)bytes)
		fatal("cannot get random bytes from the kernel");
	for (size_t i = 0; i < bytes; i++)
		text_format(out + 2 * i, 3, "%02x", random[i]);
}

static pt_err write_settings(struct local *local, struct error *error)
{
	struct local_settings *settings = &local->settings;
	char text[TEXT_SIZE];
	text_format(settings->dir, sizeof(settings->dir), "%s", local->dir);
	text_format(text, sizeof(text),
		    "# A cluster made by `pontoon local up`. Do not edit.\n"
		    "format = %d\nnodes = %" PRIu64 "\ndata_servers = %" PRIu64 "\n"
		    "port = %" PRIu64
		    "\ncluster_name = %s\nsecret = %s\ntoken = %s\ndir = \"%s\"\n%s",
		    SETTINGS_FORMAT, settings->nodes, settings->data_servers, settings->port,
		    settings->cluster_name, settings->secret, settings->token, settings->dir,
		    settings->tls ? "tls = true\n" : "");
	TRY(local_write_file(local_path(local, SETTINGS_FILE, NULL).text, text, error));
	return fsync(local->lock) == 0 ? PT_OK : failed_to("sync", local->dir, error);
}

pt_err local_create(struct local *local, struct error *error)
{
	struct local_settings *settings = &local->settings;
	TRY(check_dir_name(local->dir, error));
	TRY(check_empty(local, error));
	text_format(settings->cluster_name, sizeof(settings->cluster_name), "local-");
	random_hex(settings->cluster_name + strlen("local-"), 4);
	random_hex(settings->secret, 32);
	random_hex(settings->token, 24);
	return write_settings(local, error);
}

/* Appends to a string in an array of TEXT_SIZE. */
#define APPEND(text, ...) text_format((text) + strlen(text), TEXT_SIZE - strlen(text), __VA_ARGS__)

static void describe_node(const struct local *local, const struct local_process *node, char *text)
{
	const struct local_settings *settings = &local->settings;
	APPEND(text, "name = %s\ndata_dir = %s\n", node->name,
	       local_path(local, node->name, "data").text);
	APPEND(text, "cluster_name = %s\nsecret = %s\nadmin_token = %s\n", settings->cluster_name,
	       settings->secret, settings->token);
	if (settings->tls)
		APPEND(text, "tls_ca = ../" CERT_AUTHORITY_FILE
			     "\ntls_ca_key = ../" CERT_AUTHORITY_KEY_FILE "\n");
	APPEND(text, "nfs = 127.0.0.1:%u\nown_nfs = 127.0.0.1:%u\n", local_port(local, 0, 0),
	       local_port(local, PORT_OWN_NFS, node->number));
	APPEND(text, "open_networks = 127.0.0.0/8\n\n[members]\n");
	for (unsigned n = 1; n <= settings->nodes; n++)
		APPEND(text, "mds%u = 127.0.0.1:%u, 127.0.0.1:%u\n", n,
		       local_port(local, PORT_PEER, n), local_port(local, PORT_API, n));
}

static void describe_client(const struct local *local, char *text)
{
	APPEND(text, "endpoints = ");
	for (unsigned n = 1; n <= local->settings.nodes; n++)
		APPEND(text, "%shttp://127.0.0.1:%u", n > 1 ? ", " : "",
		       local_port(local, PORT_API, n));
	APPEND(text, "\ntoken = %s\nnfs = 127.0.0.1:%u", local->settings.token,
	       local_port(local, 0, 0));
	/* A frozen leader keeps the shared port, so the next one is found on its own. */
	for (unsigned n = 1; n <= local->settings.nodes; n++)
		APPEND(text, ", 127.0.0.1:%u", local_port(local, PORT_OWN_NFS, n));
	APPEND(text, "\n");
}

static pt_err write_if_missing(const char *path, const char *text, struct error *error)
{
	return access(path, F_OK) == 0 ? PT_OK : local_write_file(path, text, error);
}

static pt_err make_dir(const char *path, mode_t mode, struct error *error)
{
	return mkdir(path, mode) == 0 || errno == EEXIST ? PT_OK : failed_to("create", path, error);
}

/* `*text` is NULL if the file is empty or missing. Release it with free. */
static pt_err read_whole(const char *path, char **text, struct error *error)
{
	size_t size = 0;
	*text = NULL;
	FILE *file = fopen(path, "re");
	if (!file)
		return errno == ENOENT ? PT_OK : failed_to("read", path, error);
	bool has_text = getdelim(text, &size, '\0', file) > 0;
	pt_err err = ferror(file) ? failed_to("read", path, error) : PT_OK;
	(void)fclose(file);
	if (!has_text || err != PT_OK) {
		free(*text);
		*text = NULL;
	}
	return err;
}

/* For a file from before there were drills. One that names the key at all is left alone. */
static pt_err allow_drills(const char *path, struct error *error)
{
	static const char mark[] = "\xef\xbb\xbf";
	char *text, *changed = NULL;
	pt_err err = read_whole(path, &text, error);
	/* Text that starts with a NUL, or with 0xfe or 0xff, is UTF-16. */
	if (text && text[0] && (uint8_t)text[0] < 0xfe && !strcasestr(text, "allow_drills")) {
		size_t skip = strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
		if (asprintf(&changed, ALLOW_DRILLS "%s", text + skip) < 0)
			fatal("out of memory");
		err = local_write_file(path, changed, error);
	}
	free(changed);
	free(text);
	return err;
}

/* Each file is whole or missing, and the key comes last, so a crash leaves nothing in the way. */
static pt_err write_authority(const struct local *local, struct error *error)
{
	struct local_path key = local_path(local, CERT_AUTHORITY_KEY_FILE, NULL);
	if (!local->settings.tls || access(key.text, F_OK) == 0)
		return PT_OK;
	struct cert_pair authority =
		cert_make_authority(local->settings.cluster_name, CERT_KEY_P256, time(NULL));
	pt_err err = local_write_file(local_path(local, CERT_AUTHORITY_FILE, NULL).text,
				      authority.certificate, error);
	if (err == PT_OK)
		err = local_write_file(key.text, authority.key, error);
	cert_pair_free(&authority);
	return err;
}

pt_err local_write_configs(const struct local *local, struct error *error)
{
	char text[TEXT_SIZE];
	TRY(write_authority(local, error));
	for (size_t i = 0; i < local_process_count(local); i++) {
		struct local_process process = local_process_at(local, i);
		struct local_path data = local_path(local, process.name, "data");
		struct local_path config = local_path(local, process.name, "config");
		text_format(text, sizeof(text), ALLOW_DRILLS);
		if (process.is_node)
			describe_node(local, &process, text);
		else
			APPEND(text,
			       "listen = 127.0.0.1:%u\ndata_dir = %s\n"
			       "metadata_servers = 127.0.0.1, ::1\n",
			       local_port(local, PORT_DATA, process.number), data.text);
		TRY(make_dir(local_path(local, process.name, NULL).text, 0777, error));
		TRY(make_dir(data.text, 0700, error));
		TRY(write_if_missing(config.text, text, error));
		TRY(allow_drills(config.text, error));
	}
	text[0] = '\0';
	describe_client(local, text);
	TRY(write_if_missing(local_path(local, "client.conf", NULL).text, text, error));
	return fsync(local->lock) == 0 ? PT_OK : failed_to("sync", local->dir, error);
}

/* The user's edits stay, and so does a data_dir that the user has put elsewhere. */
static pt_err repoint(const struct local *local, const char *name, struct error *error)
{
	struct local_path path = local_path(local, name, "config");
	char old[TEXT_SIZE], *text, *changed = NULL;
	pt_err err = read_whole(path.text, &text, error);
	text_format(old, sizeof(old), "data_dir = %s/%s/data", local->settings.dir, name);
	const char *at = text ? strstr(text, old) : NULL;
	if (at) {
		if (asprintf(&changed, "%.*sdata_dir = %s%s", (int)(at - text), text,
			     local_path(local, name, "data").text, at + strlen(old)) < 0)
			fatal("out of memory");
		err = local_write_file(path.text, changed, error);
	}
	free(changed);
	free(text);
	return err;
}

pt_err local_follow_move(struct local *local, struct error *error)
{
	if (strcmp(local->settings.dir, local->dir) == 0)
		return PT_OK;
	TRY(check_dir_name(local->dir, error));
	for (size_t i = 0; i < local_process_count(local); i++)
		TRY(repoint(local, local_process_at(local, i).name, error));
	return write_settings(local, error);
}

static int remove_entry(const char *path, const struct stat *info UNUSED, int type UNUSED,
			struct FTW *walk UNUSED)
{
	return remove(path);
}

static pt_err remove_tree(const struct local *local, const char *name, struct error *error)
{
	struct local_path path = local_path(local, name, NULL);
	if (nftw(path.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) != 0 &&
	    errno != ENOENT)
		return failed_to("remove", path.text, error);
	return PT_OK;
}

pt_err local_erase(struct local *local, struct error *error)
{
	for (size_t i = 0; i < local_process_count(local); i++)
		TRY(remove_tree(local, local_process_at(local, i).name, error));
	TRY(remove_tree(local, "client.conf", error));
	TRY(remove_tree(local, "ready", error));
	if (local->settings.tls) {
		TRY(remove_tree(local, CERT_AUTHORITY_KEY_FILE, error));
		TRY(remove_tree(local, CERT_AUTHORITY_FILE, error));
	}
	/* Last, so that an interrupted destroy can be run again. */
	return remove_tree(local, SETTINGS_FILE, error);
}
