/* local.c: `pontoon local up|down|destroy`. */
#include "cli/local.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"

#define MAX_PROCESSES (LOCAL_MAX_NODES + LOCAL_MAX_DATA_SERVERS)

struct launch {
	struct cli *cli;
	struct local *local;
	size_t count;
	struct local_process processes[MAX_PROCESSES];
};

static void find_all(struct launch *launch)
{
	launch->count = local_process_count(launch->local);
	for (size_t i = 0; i < launch->count; i++) {
		launch->processes[i] = local_process_at(launch->local, i);
		process_find(launch->local, &launch->processes[i]);
	}
}

static pt_err read_numbers(struct cli *cli, struct local_settings *settings, struct error *error)
{
	TRY(cli_number(cli, "nodes", 1, LOCAL_MAX_NODES, &settings->nodes, error));
	if (settings->nodes % 2 == 0)
		return cli_misuse(cli, error,
				  "--nodes must be 1, 3 or 5: an even number survives no more "
				  "failures than one fewer");
	TRY(cli_number(cli, "data-servers", 0, LOCAL_MAX_DATA_SERVERS, &settings->data_servers,
		       error));
	return cli_number(cli, "port", 1, 65536 - LOCAL_PORT_SPAN, &settings->port, error);
}

static pt_err check_same_numbers(struct cli *cli, const struct local *local, struct error *error)
{
	const struct local_settings *have = &local->settings;
	struct local_settings want = *have;
	TRY(read_numbers(cli, &want, error));
	if (have->tls && cli_has(cli, "no-tls"))
		return error_set(error, PT_ERR_CONFLICT,
				 "the cluster in %s was made with TLS; leave --no-tls out, or "
				 "destroy it first",
				 local->dir);
	if (want.nodes == have->nodes && want.data_servers == have->data_servers &&
	    want.port == have->port)
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT,
			 "the cluster in %s was made with --nodes %" PRIu64
			 " --data-servers %" PRIu64 " --port %" PRIu64
			 "; leave those options out, or destroy it first",
			 local->dir, have->nodes, have->data_servers, have->port);
}

static pt_err check_ports(const struct launch *launch, struct error *error)
{
	const struct local *local = launch->local;
	bool a_node_runs = false;
	for (size_t i = 0; i < launch->count; i++) {
		const struct local_process *process = &launch->processes[i];
		a_node_runs |= process->is_node && process->pid != 0;
		if (process->pid != 0)
			continue;
		if (!process->is_node) {
			TRY(port_check_free(local_port(local, PORT_DATA, process->number), error));
			continue;
		}
		TRY(port_check_free(local_port(local, PORT_API, process->number), error));
		TRY(port_check_free(local_port(local, PORT_PEER, process->number), error));
		TRY(port_check_free(local_port(local, PORT_OWN_NFS, process->number), error));
	}
	return a_node_runs ? PT_OK : port_check_free(local_port(local, 0, 0), error);
}

static bool was_started(const struct local_process *process)
{
	return process->is_child && !process->is_shut_out;
}

/* A test of readiness. Returns PT_WAIT, with what it waits for in `error`, until it holds. */
typedef pt_err readiness(struct launch *launch, struct error *error);

static pt_err all_listen(struct launch *launch, struct error *error)
{
	for (size_t i = 0; i < launch->count; i++) {
		const struct local_process *process = &launch->processes[i];
		unsigned kind = process->is_node ? PORT_API : PORT_DATA;
		if (was_started(process) &&
		    !port_accepts(local_port(launch->local, kind, process->number)))
			return error_set(error, PT_WAIT, "%s to listen", process->name);
	}
	return PT_OK;
}

static pt_err ask_status(struct launch *launch, json_t **status, struct error *error)
{
	struct api *api;
	TRY(cli_api(launch->cli, &api, error));
	pt_err err = api_status(api, status, error);
	return err == PT_ERR_UNREACHABLE ? error_set(error, PT_WAIT, "a node to answer") : err;
}

static pt_err leader_serves(struct launch *launch, struct error *error)
{
	json_t *status;
	TRY(ask_status(launch, &status, error));
	bool serving = json_is_true(json_object_get(status, "serving"));
	json_decref(status);
	if (!serving)
		return error_set(error, PT_WAIT, "the nodes to elect a leader");
	unsigned port = local_port(launch->local, 0, 0);
	return port_accepts(port) ? PT_OK : error_set(error, PT_WAIT, "NFS on port %u", port);
}

static bool has_entry(const json_t *list, const char *name, const char *key, const char *value)
{
	size_t i;
	json_t *entry;
	json_array_foreach(list, i, entry)
		if (strcmp(field_text(entry, "name"), name) == 0 &&
		    strcmp(field_text(entry, key), value) == 0)
			return true;
	return false;
}

/* So that `status` right after `up` does not call the restarted processes missing. */
static pt_err all_joined(struct launch *launch, struct error *error)
{
	json_t *status;
	TRY(ask_status(launch, &status, error));
	const json_t *members = json_object_get(status, "members");
	const json_t *servers = json_object_get(status, "data_servers");
	pt_err err = PT_OK;
	for (size_t i = 0; i < launch->count && err == PT_OK; i++) {
		const char *name = launch->processes[i].name;
		if (was_started(&launch->processes[i]) &&
		    (has_entry(members, name, "role", "unreachable") ||
		     (has_entry(servers, name, "state", "down") &&
		      !has_entry(servers, name, "duty", "lost"))))
			err = error_set(error, PT_WAIT, "the leader to hear from %s", name);
	}
	json_decref(status);
	return err;
}

static pt_err wait_until(struct launch *launch, readiness *is_ready, struct error *error)
{
	for (uint64_t deadline = local_now_ms() + launch->cli->timeout_ms;; local_pause()) {
		struct error awaited = { 0 };
		pt_err err = is_ready(launch, &awaited);
		for (size_t i = 0; i < launch->count; i++)
			TRY(process_check(launch->local, &launch->processes[i], error));
		if (err != PT_WAIT) {
			*error = awaited;
			return err;
		}
		if (local_now_ms() >= deadline)
			return error_set(error, PT_ERR_TIMEOUT,
					 "gave up waiting for %s; see the logs in %s/*/log",
					 awaited.message, launch->local->dir);
	}
}

/* An earlier `up` that was cut short may have got this far. */
static pt_err ensure(struct cli *cli, const char *path, json_t *body, struct error *error)
{
	pt_err err = cli_call(cli, "POST", path, body, NULL, error);
	return err == PT_ERR_EXISTS ? PT_OK : err;
}

/* Once only: a volume or data server that the user has since removed stays removed. */
static pt_err furnish(struct launch *launch, struct error *error)
{
	const struct local *local = launch->local;
	struct local_path ready = local_path(local, "ready", NULL);
	if (access(ready.text, F_OK) == 0)
		return PT_OK;
	for (size_t i = 0; i < local->settings.data_servers; i++) {
		const struct local_process *server = &launch->processes[i];
		char url[64];
		text_format(url, sizeof(url), "pontoon://127.0.0.1:%u",
			    local_port(local, PORT_DATA, server->number));
		TRY(ensure(launch->cli, "/v1/data-servers",
			   json_pack("{s:s, s:s, s:{s:s}}", "name", server->name, "url", url,
				     "labels", "host", server->name),
			   error));
	}
	TRY(ensure(launch->cli, "/v1/volumes",
		   json_pack("{s:s, s:s}", "name", "data", "mode", "1777"), error));
	return local_write_file(ready.text, "", error);
}

static pt_err bring_up(struct launch *launch, struct error *error)
{
	const struct local *local = launch->local;
	TRY(check_ports(launch, error));
	TRY(local_follow_move(launch->local, error));
	TRY(local_write_configs(local, error));
	TRY(cli_use_config(launch->cli, local_path(local, "client.conf", NULL).text, error));
	for (size_t i = 0; i < launch->count; i++)
		if (launch->processes[i].pid == 0)
			TRY(process_start(local, &launch->processes[i], error));
	TRY(wait_until(launch, all_listen, error));
	TRY(wait_until(launch, leader_serves, error));
	TRY(furnish(launch, error));
	return wait_until(launch, all_joined, error);
}

/* Stops what this run started, and only that. The logs stay. */
static void undo(struct launch *launch)
{
	struct local_process children[MAX_PROCESSES];
	size_t count = 0;
	for (size_t i = 0; i < launch->count; i++)
		if (launch->processes[i].is_child)
			children[count++] = launch->processes[i];
	(void)processes_stop(launch->local, children, count, launch->cli->timeout_ms, NULL);
}

static void print_export(const char *path)
{
	bool plain = !strpbrk(path, " \t'\\$`&|<>()*?[]{}!~");
	printf("export PONTOON_CONFIG=%s", plain ? "" : "'");
	for (; *path; path++)
		if (*path == '\'')
			printf("'\\''");
		else
			putchar(*path);
	printf("%s\n", plain ? "" : "'");
}

static void print_welcome(const struct launch *launch)
{
	const struct local *local = launch->local;
	struct local_path config = local_path(local, "client.conf", NULL);
	json_t *started = json_array();
	for (size_t i = 0; i < launch->count; i++)
		if (was_started(&launch->processes[i]))
			json_array_append_new(started, json_string(launch->processes[i].name));
	json_t *summary =
		json_pack("{s:o, s:i}", "started", started, "port", local_port(local, 0, 0));
	json_object_set_new(summary, "dir", json_string(local->dir));
	json_object_set_new(summary, "config", json_string(config.text));
	if (launch->cli->json) {
		cli_print_json(summary);
	} else {
		printf("The cluster in %s is up.", local->dir);
		for (size_t i = 0; i < json_array_size(started); i++)
			printf("%s%s", i ? ", " : " Started ",
			       json_string_value(json_array_get(started, i)));
		printf("%s\n\nTo use it with `pontoon status`, `pontoon fs` and the rest:\n",
		       json_array_size(started) ? "." : " There was nothing to start.");
		print_export(config.text);
		printf("\nTo mount it, as root:\nmount -t nfs -o vers=4.2,port=%u 127.0.0.1:/data "
		       "/mnt\n",
		       local_port(local, 0, 0));
	}
	json_decref(summary);
}

static pt_err up(struct launch *launch, struct error *error)
{
	struct local *local = launch->local;
	if (local->exists)
		TRY(check_same_numbers(launch->cli, local, error));
	find_all(launch);
	if (!local->exists) {
		/* Before anything is written, so that the next try may choose another port. */
		pt_err err = check_ports(launch, error);
		if (err == PT_OK)
			err = local_create(local, error);
		if (err != PT_OK && local->made_dir)
			rmdir(local->dir);
		TRY(err);
	}
	pt_err err = bring_up(launch, error);
	if (err == PT_OK)
		print_welcome(launch);
	else
		undo(launch);
	return err;
}

static pt_err stop_all(struct launch *launch, struct error *error)
{
	uint64_t timeout_ms = launch->cli->timeout_ms;
	size_t servers = launch->local->settings.data_servers;
	find_all(launch);
	/* The nodes go first, so that they do not record the data servers as down. */
	TRY(processes_stop(launch->local, launch->processes + servers, launch->count - servers,
			   timeout_ms, error));
	return processes_stop(launch->local, launch->processes, servers, timeout_ms, error);
}

static void print_outcome(const struct launch *launch, const char *state, const char *remark)
{
	if (!launch->cli->json) {
		printf("The cluster in %s is %s.%s\n", launch->local->dir, state, remark);
		return;
	}
	json_t *outcome = json_pack("{s:s}", "state", state);
	json_object_set_new(outcome, "dir", json_string(launch->local->dir));
	cli_print_json(outcome);
	json_decref(outcome);
}

static pt_err down(struct launch *launch, struct error *error)
{
	TRY(stop_all(launch, error));
	print_outcome(launch, "stopped", " Its data is kept; `pontoon local up` starts it again.");
	return PT_OK;
}

static pt_err destroy(struct launch *launch, struct error *error)
{
	TRY(cli_confirm(launch->cli, error, "Destroy the cluster in %s, and every file in it?",
			launch->local->dir));
	TRY(stop_all(launch, error));
	TRY(local_erase(launch->local, error));
	bool gone = rmdir(launch->local->dir) == 0;
	print_outcome(launch, "destroyed",
		      gone ? "" : " The directory and other files there stay.");
	return PT_OK;
}

static pt_err with_cluster(struct cli *cli, pt_err (*action)(struct launch *, struct error *),
			   struct error *error)
{
	struct local_settings fresh = { .nodes = 3, .data_servers = 3, .port = 2049 };
	const char *dir = cli_value(cli, "dir");
	if (!dir)
		return cli_misuse(cli, error, "name the cluster's directory with --dir");
	TRY(read_numbers(cli, &fresh, error));
	fresh.tls = !cli_has(cli, "no-tls");
	struct local local;
	struct launch launch = { .cli = cli, .local = &local };
	pt_err err = local_open(&local, dir, action == up, cli->timeout_ms, error);
	if (!local.exists)
		local.settings = fresh;
	if (action != up && !local.exists && (err == PT_OK || err == PT_ERR_NOT_FOUND))
		err = error_set(
			error, PT_ERR_NOT_FOUND,
			"%s is not a local cluster, so nothing was changed; name the directory "
			"that `pontoon local up` was given",
			dir);
	if (err == PT_OK)
		err = action(&launch, error);
	local_close(&local);
	return err;
}

static pt_err run_up(struct cli *cli, struct error *error)
{
	return with_cluster(cli, up, error);
}

static pt_err run_down(struct cli *cli, struct error *error)
{
	return with_cluster(cli, down, error);
}

static pt_err run_destroy(struct cli *cli, struct error *error)
{
	return with_cluster(cli, destroy, error);
}

static const struct cli_flag up_flags[] = {
	{ "dir", "DIR", "where the cluster keeps everything (required)", 0 },
	{ "nodes", "N", "metadata servers: 1, 3 or 5 (default: 3)", 0 },
	{ "data-servers", "N", "data servers, up to 19 (default: 3)", 0 },
	{ "port", "PORT", "the NFS port; the next 49 are used too (default: 2049)", 0 },
	{ "no-tls", NULL, "no TLS between the metadata servers, to measure its cost", 0 },
	{ 0 },
};

static const struct cli_flag dir_flags[] = {
	{ "dir", "DIR", "the cluster's directory (required)", 0 },
	{ 0 },
};

const struct cli_command local_commands[] = {
	{
		.name = "local up",
		.summary = "Start a cluster on this machine, with a volume named data",
		.details = "It needs no root. Run again, it restarts whichever processes are dead.",
		.example = "pontoon local up --dir /tmp/pontoon --port 12049",
		.flags = up_flags,
		.run = run_up,
	},
	{
		.name = "local down",
		.summary = "Stop a local cluster and keep its data",
		.example = "pontoon local down --dir /tmp/pontoon",
		.flags = dir_flags,
		.run = run_down,
	},
	{
		.name = "local destroy",
		.summary = "Stop a local cluster and delete its data",
		.example = "pontoon local destroy --dir /tmp/pontoon --yes",
		.flags = dir_flags,
		.run = run_destroy,
	},
	{ 0 },
};
