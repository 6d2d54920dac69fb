#include "cli/fs_session.h"

#include <poll.h>
#include <unistd.h>

#include "common/env_uv.h"

#define REFRESH_PERIOD_MS 250
#define NAP_MS 1
#define NFS_PORT 2049

static pt_err list_servers(struct cli *cli, struct client_servers *servers, struct error *error)
{
	struct cli_nfs_addresses nfs;
	TRY(cli_nfs_addresses(cli, &nfs, error));
	servers->count = MIN(nfs.count, CLIENT_MAX_SERVERS);
	memcpy(servers->addresses, nfs.addresses, servers->count * sizeof(struct address));
	return PT_OK;
}

static void refresh_servers(void *arg, struct client_servers *servers)
{
	struct fs *fs = arg;
	struct error error;
	if (env_now_ms(fs->env) - fs->refreshed_ms >= REFRESH_PERIOD_MS) {
		list_servers(fs->cli, &fs->options.servers, &error); /* Or keep the old list. */
		fs->refreshed_ms = env_now_ms(fs->env);
	}
	*servers = fs->options.servers;
}

static void end_nap(void *arg)
{
	env_uv_stop(((struct fs *)arg)->env);
}

/* The first signal lets the command clean up. */
static void on_signal(void *arg)
{
	struct fs *fs = arg;
	if (fs->interrupted)
		fatal("interrupted");
	fs->interrupted = true;
}

static struct rpc_cred own_credential(void)
{
	struct rpc_cred cred = { .uid = geteuid(), .gid = getegid() };
	int count = getgroups(0, NULL);
	gid_t *groups = mem_zalloc(((size_t)MAX(count, 0) + 1) * sizeof(*groups));
	count = getgroups(count, groups);
	for (int i = 0; i < MIN(count, RPC_MAX_GROUPS); i++)
		cred.groups[cred.group_count++] = groups[i];
	free(groups);
	return cred;
}

pt_err fs_begin(struct fs *fs, struct cli *cli, struct error *error)
{
	*fs = (struct fs){ .cli = cli,
			   .options = { .cred = own_credential(), .give_up_ms = cli->timeout_ms } };
	const char *server = cli_value(cli, "server");
	if (server) {
		if (!address_parse(server, NFS_PORT, &fs->options.servers.addresses[0]))
			return cli_misuse(
				cli, error,
				"--server takes a numeric address such as 10.0.0.1:2049, not '%s'",
				server);
		fs->options.servers.count = 1;
	} else if (!cli_has(cli, "direct")) {
		TRY(list_servers(cli, &fs->options.servers, error));
		fs->options.refresh = refresh_servers;
		fs->options.refresh_arg = fs;
	}
	mem_keep_large_blocks();
	fs->env = env_uv_new();
	env_uv_on_terminate(fs->env, on_signal, fs);
	fs->nap_timer = env_timer_new(fs->env, end_nap, fs);
	fs->client = client_new(fs->env, &fs->options);
	return PT_OK;
}

void fs_end_client(struct fs *fs, struct client *client)
{
	FS_CALL(fs, client_shut_down, client); /* Failing that, the lease runs out. */
	client_free(client);
}

void fs_end(struct fs *fs)
{
	fs_end_client(fs, fs->client);
	env_timer_free(fs->nap_timer);
	env_uv_free(fs->env);
	buf_free(&fs->data);
}

void fs_note_result(void *arg, const struct client_result *result)
{
	struct fs *fs = arg;
	fs->result = *result;
	fs->data.len = 0;
	buf_put(&fs->data, result->data.data, result->data.len);
	*buf_reserve(&fs->data, 1) = '\0';
	fs->result.data = buf_slice(&fs->data);
	fs->answered = true;
	env_uv_stop(fs->env);
}

pt_err fs_wait(struct fs *fs)
{
	while (!fs->answered)
		env_uv_run(fs->env);
	fs->answered = false;
	return fs->result.err;
}

pt_err fs_wait_for_fd(struct fs *fs, int fd, short events)
{
	struct pollfd wanted = { .fd = fd, .events = events };
	while (!fs->interrupted && poll(&wanted, 1, NAP_MS) <= 0) {
		env_timer_start(fs->nap_timer, NAP_MS);
		env_uv_run(fs->env);
	}
	return fs->interrupted ? PT_WAIT : PT_OK;
}

static bool has_dots(const char *path)
{
	for (size_t len; *path; path += len + strspn(path + len, "/")) {
		len = strcspn(path, "/");
		if (len > 0 && len <= 2 && strspn(path, ".") == len)
			return true;
	}
	return false;
}

static const char *remedy_for(pt_err err, const char *path)
{
	const char *rest = path + strspn(path, "/");
	rest += strcspn(rest, "/");
	bool is_at_top = !rest[strspn(rest, "/")];
	if (err == PT_ERR_TIMEOUT)
		return " waiting for NFS. See `pontoon status`, or raise --timeout";
	if (err == PT_ERR_INVALID && has_dots(path))
		return ". Write the path without . and ..";
	if (err == PT_ERR_READ_ONLY && is_at_top)
		return ". The top holds only volumes (`pontoon volume list`); write /VOLUME/NAME";
	if (err == PT_ERR_ACCESS && is_at_top)
		return ". Is it open to this host? See `pontoon export list`";
	if (err == PT_ERR_CROSS_VOLUME)
		return ". Copy it with `fs get` and `fs put`";
	return "";
}

pt_err fs_explain(struct error *error, pt_err err, const char *verb, const char *path)
{
	if (err == PT_OK)
		return PT_OK;
	if (err == PT_WAIT)
		return error_set(error, PT_ERR_IO, "cannot %s %s: interrupted", verb, path);
	return error_set(error, err, "cannot %s %s: %s%s", verb, path, error_text(err),
			 remedy_for(err, path));
}

pt_err fs_find(struct fs *fs, const struct client_handle *start, const char *path,
	       struct fs_node *node)
{
	TRY(FS_CALL(fs, client_lookup, fs->client, start, path));
	*node = (struct fs_node){ fs->result.handle, fs->result.attrs };
	return PT_OK;
}

bool path_ends_in_slash(const char *path)
{
	return *path && path[strlen(path) - 1] == '/';
}

pt_err fs_check_slash(struct fs *fs, const char *path)
{
	struct fs_node node;
	if (!path_ends_in_slash(path))
		return PT_OK;
	TRY(fs_find(fs, NULL, path, &node));
	return node.attrs.type == NF4DIR ? PT_OK : PT_ERR_NOT_DIR;
}

pt_err path_last_name(const char *path, char *name, size_t *start)
{
	size_t end = strlen(path);
	while (end && path[end - 1] == '/')
		end--;
	for (*start = end; *start && path[*start - 1] != '/';)
		--*start;
	if (!text_format(name, NAME_MAX + 1, "%.*s", (int)(end - *start), path + *start))
		return PT_ERR_NAME_TOO_LONG;
	return *name ? PT_OK : PT_ERR_INVALID;
}

pt_err path_join(char *out, const char *dir, const char *name, struct error *error)
{
	if (text_format(out, PATH_MAX, "%s%s%s", dir, path_ends_in_slash(dir) ? "" : "/", name))
		return PT_OK;
	return error_set(error, PT_ERR_NAME_TOO_LONG, "a path is too long, under %s", dir);
}

pt_err fs_find_parent(struct fs *fs, const char *path, struct fs_node *dir, char *name)
{
	size_t start;
	TRY(path_last_name(path, name, &start));
	char *parent = text_copy(path);
	parent[start] = '\0';
	pt_err err = fs_find(fs, NULL, parent, dir);
	free(parent);
	return err;
}

struct lister {
	struct fs *fs;
	struct fs_listing *listing;
};

static void add_entries(void *arg, const struct client_result *result)
{
	struct lister *lister = arg;
	struct fs_listing *listing = lister->listing;
	listing->entries = mem_resize(listing->entries, listing->count + result->entry_count + 1,
				      sizeof(*listing->entries));
	for (size_t i = 0; i < result->entry_count; i++) {
		listing->entries[listing->count] = result->entries[i];
		listing->entries[listing->count++].name = text_copy(result->entries[i].name);
	}
	fs_note_result(lister->fs, result);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct client_entry *)a)->name,
		      ((const struct client_entry *)b)->name);
}

pt_err fs_list(struct fs *fs, const struct client_handle *dir, struct fs_listing *listing)
{
	*listing = (struct fs_listing){ 0 };
	struct lister lister = { fs, listing };
	for (struct client_result at = { 0 }; !at.eof; at = fs->result) {
		client_readdir(fs->client, dir, at.cookie, at.cookie_verifier, add_entries,
			       &lister);
		if (fs_wait(fs)) {
			fs_listing_free(listing);
			return fs->result.err;
		}
	}
	if (listing->count)
		qsort(listing->entries, listing->count, sizeof(*listing->entries), compare_names);
	return PT_OK;
}

void fs_listing_free(struct fs_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entries[i].name);
	free(listing->entries);
}

static pt_err remove_contents(struct fs *fs, const struct client_handle *dir, const char *path,
			      struct error *error)
{
	struct fs_listing listing;
	TRY(fs_explain(error, fs_list(fs, dir, &listing), "list", path));
	pt_err err = PT_OK;
	for (size_t i = 0; i < listing.count && !err; i++) {
		char inner[PATH_MAX];
		err = path_join(inner, path, listing.entries[i].name, error);
		if (!err)
			err = fs_remove_tree(fs, dir, listing.entries[i].name, inner, error);
	}
	fs_listing_free(&listing);
	return err;
}

pt_err fs_remove_tree(struct fs *fs, const struct client_handle *dir, const char *name,
		      const char *path, struct error *error)
{
	pt_err err = fs->interrupted ? PT_WAIT : FS_CALL(fs, client_remove, fs->client, dir, name);
	if (err == PT_ERR_NOT_EMPTY) {
		struct fs_node node;
		TRY(fs_explain(error, fs_find(fs, dir, name, &node), "remove", path));
		TRY(remove_contents(fs, &node.handle, path, error));
		err = FS_CALL(fs, client_remove, fs->client, dir, name);
	}
	return fs_explain(error, err, "remove", path);
}
