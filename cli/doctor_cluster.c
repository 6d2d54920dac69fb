/* doctor_cluster.c: reaches the cluster, and judges its quorum and its health. */
#include <inttypes.h>
#include <time.h>

#include "cli/apart.h"
#include "cli/doctor.h"

#define NAMES_SIZE 512
/* A read without a lease commits an empty entry, which has even an idle cluster's disks write. */
#define TRIAL_READS 9
#define TRIAL_PAUSE_NS 120000000
#define TRIAL_LIMIT_MS 4000

static json_t *try_config(void *cli)
{
	struct api *api;
	struct error error;
	if (cli_api(cli, &api, &error) == PT_OK)
		cli_try_authority(cli);
	return json_object();
}

/* A home directory may well be on the mount that hangs. A pipe can be read only once. */
static bool config_is_readable(struct doctor *doctor)
{
	const char *path = cli_value(doctor->cli, "config");
	if (path && (strncmp(path, "/dev/fd/", 8) == 0 || strcmp(path, "/dev/stdin") == 0))
		return true;
	json_t *done = run_apart(try_config, doctor->cli, doctor->file_limit_ms);
	bool readable = done != NULL;
	json_decref(done);
	return readable;
}

static bool connect_to_cluster(struct doctor *doctor)
{
	struct error error;
	if (!config_is_readable(doctor)) {
		doctor_find(doctor, SEVERITY_PROBLEM, "config", "client.conf",
			    "client.conf or its `ca` cannot be read: their file system hangs");
		doctor_cure(doctor, "copy them to a local disk, and name that with --config");
		return false;
	}
	if (cli_api(doctor->cli, &doctor->api, &error) == PT_OK)
		return true;
	doctor_find(doctor, SEVERITY_PROBLEM, "config", "client.conf", "%s", error.message);
	doctor_cure(doctor, "name the cluster's client.conf with --config or PONTOON_CONFIG");
	return false;
}

static void explain_silence(struct doctor *doctor, pt_err err, const char *cause)
{
	if (err == PT_ERR_UNREACHABLE) {
		doctor_find(doctor, SEVERITY_PROBLEM, "quorum", "cluster",
			    "there is no quorum, or none that this host can reach: %s", cause);
		doctor_cure(doctor, "start the metadata servers. If they run, check `endpoints` in "
				    "client.conf, and open their API port to this host");
	} else {
		doctor_find(doctor, SEVERITY_PROBLEM, "config", "client.conf",
			    "the cluster cannot be asked: %s", cause);
		doctor_cure(doctor, "correct `endpoints`, `ca` or `token` in client.conf");
	}
}

/* Returns how many voters are unreachable. */
static size_t list_missing(const json_t *status, char names[NAMES_SIZE], size_t *voters)
{
	size_t i, missing = 0;
	json_t *member;
	names[0] = '\0';
	*voters = 0;
	json_array_foreach(json_object_get(status, "members"), i, member) {
		*voters += field_is_true(member, "voter");
		if (field_is_true(member, "voter") &&
		    strcmp(field_text(member, "role"), "unreachable") == 0)
			text_format(names + strlen(names), NAMES_SIZE - strlen(names), "%s%s",
				    missing++ ? ", " : "", field_text(member, "name"));
	}
	return missing;
}

static void judge_quorum(struct doctor *doctor)
{
	const json_t *status = doctor->status;
	const char *leader = field_text(status, "leader");
	char names[NAMES_SIZE];
	size_t voters, missing = list_missing(status, names, &voters);
	if (!leader[0] && missing && !field_is_true(status, "majority")) {
		doctor_find(
			doctor, SEVERITY_PROBLEM, "quorum", names,
			"the quorum is lost: %s cannot reach %s, and a majority is %zu of the %zu "
			"metadata servers",
			field_text(status, "node"), names, voters / 2 + 1, voters);
		doctor_cure(
			doctor,
			"start %s or, if they run, open the Raft port between the nodes. Service "
			"then resumes by itself, with nothing lost. Only if their disks are gone, "
			"run `pontoon-mds recover --force-new-cluster` on a survivor",
			names);
	} else if (!leader[0]) {
		const char *reason =
			json_string_value(json_array_get(json_object_get(status, "reasons"), 0));
		doctor_find(doctor, SEVERITY_PROBLEM, "leader", "cluster", "no node serves: %s",
			    reason ? reason : "no reason given");
		doctor_cure(doctor,
			    "read the nodes' logs. A disk that hangs, or lost packets between "
			    "the nodes, can keep an election from ending");
	} else if (missing) {
		doctor_find(doctor, SEVERITY_PROBLEM, "member", names,
			    "%s leads, but cannot reach %s", leader, names);
		doctor_cure(
			doctor,
			"start %s, or open the Raft port to it. If its disk is gone, use `pontoon "
			"member replace`. Stop no other node meanwhile",
			names);
	} else {
		doctor_find(doctor, SEVERITY_OK, "quorum", leader,
			    "%s leads, and reaches every voter", leader);
	}
}

static void judge_health(struct doctor *doctor)
{
	size_t i;
	json_t *text;
	json_array_foreach(json_object_get(doctor->status, "reasons"), i, text) {
		const char *reason = json_is_string(text) ? json_string_value(text) : "";
		/* These have findings of their own. */
		if (strstr(reason, " unreachable, which leaves ") || strstr(reason, " is down ("))
			continue;
		doctor_find(doctor, SEVERITY_PROBLEM, "health", "cluster", "%s", reason);
		doctor_cure(doctor, "cure any other problem first. Repairs then run by themselves, "
				    "and `pontoon job list` shows those that fail");
	}
}

static void try_commits(struct doctor *doctor)
{
	struct error error;
	uint64_t stop_ms = monotonic_ms() + TRIAL_LIMIT_MS;
	for (size_t n = 0; n < TRIAL_READS && monotonic_ms() < stop_ms; n++) {
		json_t *reply;
		pt_err err =
			api_ask(doctor->api, NULL, "/v1/config", TRIAL_LIMIT_MS, &reply, &error);
		json_decref(reply);
		if (err == PT_ERR_TIMEOUT) {
			doctor_find(doctor, SEVERITY_PROBLEM, "commit", "cluster",
				    "nothing has committed for %d s, so requests wait",
				    TRIAL_LIMIT_MS / 1000);
			doctor_cure(doctor,
				    "a majority of the nodes must answer and write to their "
				    "disks: check those, and the network between them");
		}
		if (err != PT_OK)
			return;
		nanosleep(&(struct timespec){ .tv_nsec = TRIAL_PAUSE_NS }, NULL);
	}
}

void doctor_check_cluster(struct doctor *doctor)
{
	struct error error;
	json_t *status;
	cli_progress("Asking the metadata servers");
	if (!connect_to_cluster(doctor))
		return;
	pt_err err = api_status(doctor->api, &status, &error);
	if (err != PT_OK) {
		explain_silence(doctor, err, error.message);
		return;
	}
	json_object_set_new(doctor->facts, "status", status);
	doctor->status = status;
	judge_quorum(doctor);
	if (!field_is_true(status, "serving"))
		return;
	judge_health(doctor);
	try_commits(doctor);
}
