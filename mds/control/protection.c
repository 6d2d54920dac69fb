/* protection.c: /v1/protection, /v1/prefetch, and what depends on a data server. */
#include "mds/ops/protection.h"

#include "mds/control/listing.h"
#include "mds/fs/path.h"
#include "mds/ops/enrol.h"
#include "mds/ops/mend.h"

#define MAX_STOPPED_SERVERS 64
#define AWAITS_SERVER "it waits for a data server"

/* Counts the blob, and makes the first its tally's example. */
static void tally_example(struct control_call *call, const char *name, struct file_id file,
			  const struct blob *blob, const char *reason)
{
	char path[PATH_MAX], text[PATH_MAX + 512];
	json_t *tally = tally_add(call, name, blob);
	if (json_object_get(tally, "example"))
		return;
	path_of_file(&call->request.task, file, path);
	text_format(text, sizeof(text), "%s%s%s", path, reason ? ": " : "", reason ? reason : "");
	json_object_set_new(tally, "example", json_of_text(text));
}

static void judge_blob(void *arg, struct file_id file, struct blob *blob)
{
	struct control_call *call = arg;
	const struct mds *mds = call->request.mds;
	struct assessment assessment;
	enum protection protection = blob_protection(mds, &call->request.task, blob, &assessment);
	if (protection == PROTECTION_MET) {
		tally_add(call, "done", blob);
		if (assessment.goal.in_place)
			tally_example(call, "on_source", file, blob, NULL);
	} else if (protection == PROTECTION_AWAY) {
		tally_example(call, "left", file, blob, AWAITS_SERVER);
	} else if (protection == PROTECTION_COMING) {
		tally_example(call, "left", file, blob,
			      assessment.plan.action == PLAN_WAIT ? AWAITS_SERVER : NULL);
		if (call->body && plan_acts(&assessment.plan))
			blob_insist(&call->request.task, blob, &assessment);
	} else if (protection == PROTECTION_UNMET) {
		tally_example(call, "failed", file, blob,
			      explain_unmet(mds->fleet, &assessment.objective).text);
	} else {
		tally_example(call, "failed", file, blob,
			      protection == PROTECTION_LOST ? "no copy of it can be used"
							    : "its objective keeps it on Tier 0");
	}
}

/* With a body, it also starts the work that is left. */
pt_err check_protection(struct control_call *call, struct error *error)
{
	struct walk walk = { .visit = judge_blob, .arg = call };
	struct volume volume;
	struct inode top;
	struct server server;
	const char *name = json_string_value(json_object_get(call->query, "server"));
	TRY(fields_check(call->query, (const char *[]){ "path", "server", "from", NULL }, error));
	if (json_object_get(call->query, "path")) {
		if (name)
			return error_set(error, PT_ERR_INVALID,
					 "give a path or a server, not both");
		TRY(resolve_tree_in(call, call->query, &volume, &top, error));
		walk.top = &top;
	} else if (name) {
		TRY(admin_server_find(&call->request.task, name, &server, error));
		walk.server = server.id;
	}
	TRY(fleet_await_probes(call->request.mds->fleet, &call->request.task));
	return tally_page(call, &walk,
			  (const char *[]){ "done", "left", "failed", "on_source", NULL }, error);
}

struct prefetching {
	struct control_call *call;
	struct placement_label on;
};

static void prefetch_blob(void *arg, struct file_id file, struct blob *blob)
{
	static const char *const names[] = { [PREFETCH_THERE] = "done",
					     [PREFETCH_COMING] = "left",
					     [PREFETCH_BUSY] = "skipped",
					     [PREFETCH_NO_ROOM] = "failed" };
	const struct prefetching *prefetching = arg;
	struct request *request = &prefetching->call->request;
	enum prefetch outcome = blob_prefetch(request->mds, &request->task, blob, prefetching->on);
	tally_example(prefetching->call, names[outcome], file, blob,
		      outcome == PREFETCH_NO_ROOM
			      ? "no server with that label is up and has room for another copy"
			      : NULL);
}

pt_err prefetch_tree(struct control_call *call, struct error *error)
{
	char text[2 * LABEL_SIZE];
	struct label label;
	struct volume volume;
	struct inode top;
	TRY(fields_check(call->body, (const char *[]){ "path", "on", NULL }, error));
	TRY(field_get_text(call->body, "on", text, sizeof(text), error));
	if (!label_parse(text, &label))
		return error_set(error, PT_ERR_INVALID, "'on' must be KEY=VALUE, as in host=gpu7");
	TRY(resolve_tree_in(call, call->body, &volume, &top, error));
	TRY(fleet_await_probes(call->request.mds->fleet, &call->request.task));
	struct prefetching prefetching = { call, label_hash(label.key, label.value) };
	struct walk walk = { .top = &top, .visit = prefetch_blob, .arg = &prefetching };
	return tally_page(call, &walk,
			  (const char *[]){ "done", "left", "skipped", "failed", NULL }, error);
}

struct stoppage {
	struct control_call *call;
	bool for_good;
	size_t count;
	uint64_t servers[MAX_STOPPED_SERVERS]; /* The first is the one that is walked. */
};

static void note_dependent(void *arg, struct file_id file, struct blob *blob)
{
	const struct stoppage *stoppage = arg;
	struct control_call *call = stoppage->call;
	const struct fleet *fleet = call->request.mds->fleet;
	uint64_t server = stoppage->servers[0];
	if (!(stoppage->for_good ? blob_is_only_on(fleet, blob, server)
				 : blob_needs_servers(fleet, blob, server, stoppage->servers,
						      stoppage->count)))
		return;
	tally_example(call, "dependent", file, blob, NULL);
	if (stoppage->for_good)
		page_add(call, json_of_path(&call->request.task, file));
}

static pt_err add_stopped(struct stoppage *stoppage, const char *name, struct error *error)
{
	struct server server;
	if (stoppage->count == MAX_STOPPED_SERVERS)
		return error_set(error, PT_ERR_INVALID, "ask about at most %d data servers at once",
				 MAX_STOPPED_SERVERS - 1);
	TRY(admin_server_find(&stoppage->call->request.task, name, &server, error));
	stoppage->servers[stoppage->count++] = server.id;
	return PT_OK;
}

pt_err list_dependents(struct control_call *call, struct error *error)
{
	struct stoppage stoppage = { .call = call };
	const char *with = json_string_value(json_object_get(call->query, "with"));
	TRY(query_get_bool(call->query, "lost", &stoppage.for_good, error));
	TRY(add_stopped(&stoppage, call->name, error));
	while (with && *with) {
		char name[SERVER_NAME_SIZE + 1];
		size_t len = strcspn(with, ",");
		text_format(name, sizeof(name), "%.*s", (int)MIN(len, SERVER_NAME_SIZE), with);
		TRY(add_stopped(&stoppage, name, error));
		with += len + (with[len] == ',');
	}
	TRY(fleet_await_probes(call->request.mds->fleet, &call->request.task));
	struct walk walk = { .server = stoppage.servers[0],
			     .visit = note_dependent,
			     .arg = &stoppage };
	return tally_page(call, &walk, (const char *[]){ "dependent", NULL }, error);
}
