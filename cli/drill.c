/* drill.c: `pontoon drill`, from the question to the clearing up. */
#include "cli/drill.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/address_socket.h"

#define USUAL_ROUNDS 3
#define MAX_ROUNDS 1000
#define USUAL_MAX_STALL_MS 1000
/* Writers wait 5 s for a silent mirror before they leave it. */
#define USUAL_DATA_MAX_STALL_MS 10000
#define MIN_DURATION_MS 100
#define MAX_DURATION_MS 60000
#define LAPSE_WAIT_MS 7000 /* Longer than the lease of a drill that was killed. */
#define LAPSE_POLL_MS 250
#define NOBODY 65534
#define SUMMARY_SIZE 400

static pt_err read_flags(struct drill *drill, struct error *error)
{
	struct cli *cli = drill->cli;
	drill->kind = strchr(cli->command->name, ' ') + 1;
	drill->rounds = USUAL_ROUNDS;
	drill->max_stall_ms =
		drill_is(drill, "data-server") ? USUAL_DATA_MAX_STALL_MS : USUAL_MAX_STALL_MS;
	drill->mount = cli_value(cli, "mount");
	TRY(cli_number(cli, "rounds", 1, MAX_ROUNDS, &drill->rounds, error));
	TRY(cli_duration(cli, "max-stall", &drill->max_stall_ms, error));
	TRY(cli_duration(cli, "duration", &drill->duration_ms, error));
	if (cli_has(cli, "duration") &&
	    (drill->duration_ms < MIN_DURATION_MS || drill->duration_ms > MAX_DURATION_MS))
		return cli_misuse(cli, error, "--duration must be from 100ms to 60s");
	struct network network;
	const char *text;
	for (size_t i = 0; (text = cli_nth_value(cli, "allow", i)); i++)
		if (!network_parse(text, &network))
			return cli_misuse(cli, error,
					  "--allow takes a network such as 10.0.1.0/24, not '%s'",
					  text);
	return drill->mount ? drill_locate_mount(drill->mount, drill->mounted_path, error) : PT_OK;
}

static pt_err confirm(const struct drill *drill, struct error *error)
{
	static const char *const actions[][2] = {
		{ "transfer", "Hand leadership over" },
		{ "kill", "Kill the leader, for its supervisor to restart" },
		{ "pause", "Freeze the leader" },
		{ "partition", "Cut the leader off from the other members" },
		{ "data-server",
		  "Kill a data server, for its supervisor to restart, or cut it off" },
	};
	size_t i = 0;
	while (i + 1 < ARRAY_LEN(actions) && !drill_is(drill, actions[i][0]))
		i++;
	return cli_confirm_in_cluster(drill->cli, error, "%s (rounds: %" PRIu64 ")", actions[i][1],
				      drill->rounds);
}

/* Connecting a datagram socket sends nothing. */
static void add_own_address(json_t *allow, const struct address *server)
{
	union socket_address socket_address;
	struct address own;
	socklen_t len = address_to_socket(server, &socket_address);
	int fd = socket(socket_address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	if (connect(fd, &socket_address.any, len) == 0 &&
	    getsockname(fd, &socket_address.any, &len) == 0) {
		own = address_from_socket(&socket_address.any);
		json_array_append_new(allow, json_string(address_format_ip(&own).text));
	}
	close(fd);
}

static json_t *networks_to_allow(const struct drill *drill)
{
	const struct client_servers *servers = &drill->checker.fs.options.servers;
	json_t *allow = json_array();
	const char *text;
	for (size_t i = 0; (text = cli_nth_value(drill->cli, "allow", i)); i++)
		json_array_append_new(allow, json_string(text));
	for (size_t i = 0; i < servers->count; i++)
		add_own_address(allow, &servers->addresses[i]);
	return allow;
}

/* How many copies the scratch volume can have, up to two. */
static int count_hosts(const json_t *servers)
{
	const char *first = NULL;
	for (size_t i = 0; i < json_array_size(servers); i++) {
		const json_t *server = json_array_get(servers, i);
		const char *host = field_text(json_object_get(server, "labels"), "host");
		if (strcmp(field_text(server, "state"), "up") != 0 ||
		    json_is_true(json_object_get(server, "source")) ||
		    json_is_true(json_object_get(server, "object_store")) ||
		    json_array_size(json_object_get(server, "local_to")) > 0)
			continue;
		if (first && (!host[0] || strcmp(host, first) != 0))
			return 2;
		first = host;
	}
	return first != NULL;
}

/* Another drill is given the time to show that it was not killed. */
static pt_err register_drill(struct drill *drill, json_t **reply, struct error *error)
{
	int copies = count_hosts(json_object_get(drill->status, "data_servers"));
	if (copies == 0)
		return error_set(error, PT_ERR_CONFLICT,
				 "a drill needs a data server that is up; see `pontoon ds list`");
	/* clang-format off */
	json_t *body = json_pack("{s:s, s:o*, s:i, s:I, s:I, s:s, s:o}",
		"kind", drill->kind,
		"parent", drill->mounted_path[0] ? json_string(drill->mounted_path) : NULL,
		"copies", copies,
		"uid", (json_int_t)(geteuid() ? geteuid() : NOBODY),
		"gid", (json_int_t)(getegid() ? getegid() : NOBODY),
		"mode", "0700",
		"allow", networks_to_allow(drill));
	/* clang-format on */
	pt_err err;
	for (uint64_t deadline = local_now_ms() + LAPSE_WAIT_MS;;) {
		bool is_last = local_now_ms() >= deadline;
		err = cli_call(drill->cli, "POST", "/v1/drills", json_incref(body), reply, error);
		if (err != PT_ERR_CONFLICT || is_last)
			break;
		cli_progress("Waiting to see whether another drill is still under way");
		err = drill_sleep(drill, LAPSE_POLL_MS, error);
		if (err != PT_OK)
			break;
	}
	cli_progress_end();
	json_decref(body);
	return err;
}

static pt_err remove_directory(struct drill *drill, const char *path, struct error *error)
{
	struct fs *fs = &drill->checker.fs;
	struct fs_node parent;
	char name[NAME_MAX + 1];
	fs->interrupted = false; /* Another signal cuts this short, too. */
	pt_err err = fs_explain(error, fs_find_parent(fs, path, &parent, name), "remove", path);
	if (err == PT_OK)
		err = fs_remove_tree(fs, &parent.handle, name, path, error);
	return err == PT_ERR_NOT_FOUND ? PT_OK : err;
}

static pt_err enter_scratch(struct drill *drill, struct error *error)
{
	struct fs *fs = &drill->checker.fs;
	struct fs_node node;
	pt_err err = fs_find(fs, NULL, drill->mounted_path[0] ? drill->mounted_path : drill->path,
			     &node);
	if (err == PT_OK && drill->mounted_path[0])
		err = FS_CALL(fs, client_mkdir, fs->client, &node.handle,
			      field_text(drill->report, "name"), 0700);
	drill->checker.dir = fs->result.handle;
	drill->has_directory = err == PT_OK && drill->mounted_path[0];
	if (err != PT_ERR_ACCESS && err != PT_ERR_NOT_FOUND)
		return fs_explain(error, err, "enter", drill->path);
	return error_set(error, err, "cannot enter %s: %s; %s", drill->path, error_text(err),
			 drill->mounted_path[0]
				 ? "run the drill as root, in a directory that it may write to, or "
				   "mount the top of the cluster, ADDRESS:/"
				 : "check `nfs` in client.conf; behind a proxy or NAT, give "
				   "--allow the address that the servers see");
}

static pt_err set_up(struct drill *drill, const json_t *registered, struct error *error)
{
	const char *name = field_text(registered, "name");
	const char *leftover = field_text(registered, "leftover");
	char kernel_dir[PATH_MAX];
	struct error left;
	text_format(drill->route, sizeof(drill->route), "/v1/drills/%s", name);
	text_format(drill->path, sizeof(drill->path), "%s", field_text(registered, "path"));
	json_object_set_new(drill->report, "name", json_string(name));
	drill_report_save_draft(drill);
	if (leftover[0] && remove_directory(drill, leftover, &left) != PT_OK)
		(void)fprintf(stderr, "An earlier drill's files stay: %s\n", left.message);
	if (drill_is(drill, "kill") || drill_is(drill, "data-server"))
		TRY(reviver_open(&drill->reviver, field_text(registered, "data_dir"),
				 field_text(drill->status, "cluster"), drill->cli->timeout_ms,
				 error));
	TRY(enter_scratch(drill, error));
	if (drill->mount)
		TRY(path_join(kernel_dir, drill->mount, name, error));
	return workload_start(&drill->checker, drill->path, drill->mount ? kernel_dir : NULL,
			      &drill->workload, error);
}

static bool is_unharmed(const struct drill *drill)
{
	struct workload_counts counts = workload_counts(drill->workload);
	return counts.errors == 0 && counts.lost == 0;
}

static pt_err exercise(struct drill *drill, struct error *error)
{
	json_t *registered = NULL;
	TRY(register_drill(drill, &registered, error));
	pt_err err = set_up(drill, registered, error);
	json_decref(registered);
	TRY(err);
	err = drill_await_work(drill, error);
	for (uint64_t i = 0; i < drill->rounds && err == PT_OK && is_unharmed(drill); i++)
		err = drill_run_round(drill, error);
	workload_stop(drill->workload);
	if (err == PT_OK && is_unharmed(drill))
		err = workload_check_all(drill->workload, drill_pulse, drill, error);
	return err;
}

/* Records the verdict in the cluster, which removes the scratch volume. */
static pt_err clear_up(struct drill *drill, struct error *error)
{
	char route[sizeof(drill->route) + sizeof("/end")], summary[SUMMARY_SIZE];
	const char *failure = field_text(drill->report, "failure");
	if (drill->has_directory)
		TRY(remove_directory(drill, drill->path, error));
	text_format(route, sizeof(route), "%s/end", drill->route);
	text_format(summary, sizeof(summary), "%s%s%s", field_text(drill->report, "summary"),
		    failure[0] ? "; " : "", failure);
	for (char *at = summary; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	json_t *body = json_pack("{s:O, s:s}", "passed", json_object_get(drill->report, "passed"),
				 "summary", summary);
	return cli_call(drill->cli, "POST", route, body, NULL, error);
}

static void note_health(struct drill *drill)
{
	json_t *status;
	struct error error;
	if (cli_call(drill->cli, "GET", "/v1/status", NULL, &status, &error) != PT_OK)
		return;
	json_object_set(drill->report, "health_after", json_object_get(status, "health"));
	json_decref(status);
}

static pt_err conduct(struct drill *drill, struct error *error)
{
	struct error cause = { 0 }, left;
	drill_report_begin(drill);
	if (exercise(drill, &cause) == PT_OK)
		cause.code = PT_OK;
	pt_err err = drill_report_judge(drill, &cause, error);
	if (drill->route[0] && clear_up(drill, &left) != PT_OK && err == PT_OK) {
		error_prefix(&left, "%s stays until the next drill", drill->path);
		err = drill_report_judge(drill, &left, error);
	}
	reviver_close(&drill->reviver);
	if (drill->route[0])
		note_health(drill);
	if (drill->workload)
		workload_free(drill->workload);
	if (drill->cli->json)
		cli_print_json(drill->report);
	else if (drill->workload)
		printf("%s %s in %s: %s\n", field_text(drill->report, "name"),
		       err == PT_OK ? "passed" : "failed", field_text(drill->report, "cluster"),
		       field_text(drill->report, "summary"));
	return err;
}

static pt_err cannot_write(const char *path, struct error *error)
{
	return error_set(error, error_from_errno(errno), "cannot write %s: %s", path,
			 strerror(errno));
}

/* The file is opened first, so that a bad name costs no failover. */
static pt_err conduct_and_record(struct drill *drill, struct error *error)
{
	const char *path = cli_value(drill->cli, "report");
	FILE *file = drill->report_file = path ? fopen(path, "we") : NULL;
	if (path && !file)
		return cannot_write(path, error);
	pt_err err = conduct(drill, error);
	if (!file)
		return err;
	bool written = drill_report_save(drill);
	written &= fclose(file) == 0;
	return written || err != PT_OK ? err : cannot_write(path, error);
}

/* A slip of the hand must not leave a failed drill on the record. */
static pt_err check_target(const struct drill *drill, struct error *error)
{
	const char *name = cli_value(drill->cli, "data-server");
	const json_t *servers = json_object_get(drill->status, "data_servers");
	if (!name)
		return PT_OK;
	for (size_t i = 0; i < json_array_size(servers); i++)
		if (strcmp(field_text(json_array_get(servers, i), "name"), name) == 0)
			return PT_OK;
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no data server '%.64s'; see `pontoon ds list`", name);
}

static pt_err run_drill(struct cli *cli, struct error *error)
{
	struct drill drill = { .cli = cli, .reviver.pipe = -1 };
	struct api *api;
	TRY(read_flags(&drill, error));
	TRY(confirm(&drill, error));
	TRY(cli_api(cli, &api, error));
	TRY(api_status(api, &drill.status, error));
	pt_err err = PT_OK;
	if (!json_is_true(json_object_get(drill.status, "serving")))
		err = error_set(error, PT_ERR_CONFLICT,
				"a drill needs a leader that serves; see `pontoon status`");
	if (err == PT_OK)
		err = check_target(&drill, error);
	if (err == PT_OK)
		err = drill_files_begin(&drill.checker, cli, error);
	if (err == PT_OK) {
		err = conduct_and_record(&drill, error);
		drill_files_end(&drill.checker);
	}
	json_decref(drill.status);
	json_decref(drill.report);
	return err;
}

/* clang-format off */
#define FLAGS(stall) \
	{ "rounds", "N", "how many faults, one after another (default: 3)", 0 }, \
	{ "max-stall", "TIME", "fail if a call takes longer (default: " stall ")", 0 }, \
	{ "mount", "DIR", "work through this kernel mount of the cluster", 0 }, \
	{ "report", "FILE", "also write the report there, as JSON", 0 }, \
	{ "allow", "CIDR", "open the scratch volume to this network too, as for a proxy", 0 }
/* clang-format on */

static const struct cli_flag flags[] = { FLAGS("1s"), { 0 } };

static const struct cli_flag expiring_flags[] = {
	FLAGS("1s"),
	{ "duration", "TIME", "how long the fault lasts, up to 60s (default: 2s)", 0 },
	{ 0 },
};

static const struct cli_flag server_flags[] = {
	FLAGS("10s"),
	{ "data-server", "NAME", "which one (default: any that holds no last copy)", 0 },
	{ "duration", "TIME", "how long a stock server is cut off, up to 60s (default: 2s)", 0 },
	{ 0 },
};

#define DETAILS                                                                                    \
	"A checked workload with open files and locks runs in a scratch volume meanwhile.\n"       \
	"Every client feels the fault. One that would cost the quorum or a last copy is\n"         \
	"refused. The servers need `allow_drills = true`; a local cluster has it."

const struct cli_command drill_commands[] = {
	{
		.name = "drill transfer",
		.summary = "Prove that clients ride out a planned hand-over",
		.details = DETAILS,
		.example = "pontoon drill transfer --rounds 5",
		.flags = flags,
		.run = run_drill,
	},
	{
		.name = "drill kill",
		.summary = "Prove that clients ride out the leader's death",
		.details = DETAILS "\nOutside a local cluster, a supervisor must restart the node.",
		.example = "pontoon drill kill --mount /mnt --report drill.json",
		.flags = flags,
		.run = run_drill,
	},
	{
		.name = "drill pause",
		.summary = "Prove that clients ride out a frozen leader",
		.details = DETAILS,
		.example = "pontoon drill pause --duration 5s",
		.flags = expiring_flags,
		.run = run_drill,
	},
	{
		.name = "drill partition",
		.summary = "Prove that clients ride out a leader cut off from its peers",
		.details = DETAILS,
		.example = "pontoon drill partition --max-stall 2s",
		.flags = expiring_flags,
		.run = run_drill,
	},
	{
		.name = "drill data-server",
		.summary = "Prove that clients ride out the loss of a data server",
		.details = DETAILS
		"\nA pontoon-ds is killed. Any other server runs on, but the leader "
		"treats it as down.",
		.example = "pontoon drill data-server --data-server ds2",
		.flags = server_flags,
		.run = run_drill,
	},
	{ 0 },
};
