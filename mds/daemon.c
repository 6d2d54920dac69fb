#include "mds/daemon.h"

#include "common/env_uv.h"
#include "common/self_fault.h"
#include "common/supervisor.h"
#include "mds/control/census.h"
#include "mds/control/control.h"
#include "mds/control/http.h"
#include "mds/ha/keeper.h"
#include "mds/lookout.h"
#include "mds/renewal.h"

#define WATCH_MS LOOKOUT_INTERVAL_MS
#define STOPPING_WATCH_MS 5
#define HAND_OVER_TIMEOUTS 10 /* Election timeouts, after which we stop regardless. */

struct daemon {
	struct env *env;
	const struct mds_config *config;
	struct control control;
	struct keeper *keeper;
	struct http *http;
	struct env_timer *watch;
	struct lookout lookout;
	uint64_t stop_by_ms; /* 0 until SIGTERM. */
	const char *refusal;
	bool superseded;
};

static struct replica *replica_of(const struct daemon *daemon)
{
	return core_replica(node_mds(daemon->control.node)->core);
}

static bool others_can_serve(const struct replica_status *raft, uint64_t self)
{
	size_t voters = 0, others = 0;
	for (size_t i = 0; i < raft->member_count; i++) {
		const struct member_status *each = &raft->members[i];
		voters += each->voter;
		others +=
			each->voter && each->member.id != self && each->role != MEMBER_UNREACHABLE;
	}
	return 2 * others > voters;
}

/* Returns whether there is no more reason to stay. An election may still want our vote. */
static bool hand_over(struct daemon *daemon, const struct replica_status *raft)
{
	uint64_t self = daemon->config->node.self.id;
	if ((raft->leader_id && raft->leader_id != self) || !others_can_serve(raft, self))
		return true;
	if (env_now_ms(daemon->env) >= daemon->stop_by_ms) {
		log_warn("no other member took over in time");
		return true;
	}
	if (replica_transfer(replica_of(daemon), 0, NULL, NULL, NULL) == PT_OK)
		log_info("handing leadership over before stopping");
	return false;
}

static void watch(void *arg)
{
	struct daemon *daemon = arg;
	struct replica_status raft;
	replica_status(replica_of(daemon), &raft);
	daemon->refusal = raft.refusal;
	renewal_look(daemon->config->renewal, node_mds(daemon->control.node)->core);
	if (!daemon->stop_by_ms)
		lookout_look(&daemon->lookout, node_mds(daemon->control.node)->core, &raft,
			     daemon->config->node.data_dir);
	if (raft.refusal || (daemon->stop_by_ms && hand_over(daemon, &raft)))
		env_uv_stop(daemon->env);
	else
		env_timer_start(daemon->watch, daemon->stop_by_ms ? STOPPING_WATCH_MS : WATCH_MS);
}

/* A second signal does not wait. */
static void terminate(void *arg)
{
	struct daemon *daemon = arg;
	if (daemon->stop_by_ms) {
		env_uv_stop(daemon->env);
		return;
	}
	daemon->stop_by_ms = env_now_ms(daemon->env) +
			     HAND_OVER_TIMEOUTS * daemon->config->node.election_timeout_ms;
	watch(daemon);
}

/* At once, and with no hand-over: any leader of this cluster would do harm. */
static void stop_for_good(void *arg)
{
	struct daemon *daemon = arg;
	daemon->superseded = true;
	env_uv_stop(daemon->env);
}

static void describe_member(const void *config, const struct member *member, const char *data_dir,
			    bool with_secrets, struct buf *out)
{
	mds_config_describe_member(config, member, data_dir, with_secrets, out);
}

static pt_err serve(struct daemon *daemon, struct error *error)
{
	const struct mds_config *config = daemon->config;
	const struct member *self = &config->node.self;
	struct node *node = daemon->control.node;
	if (config->floating_address.base.version) {
		TRY(keeper_open(node_mds(node)->core, &config->floating_address,
				config->floating_interface, &daemon->keeper, error));
		node_watch_nfs(node, &keeper_watcher, daemon->keeper);
	}
	TRY(http_open(daemon->env, &self->api, config->node.tls, control_handle, control_body_limit,
		      &daemon->control, &daemon->http, error));
	log_info("%s of cluster %s has started, with its API on %s", self->name,
		 config->cluster_name, address_format(&self->api).text);
	env_timer_start(daemon->watch, WATCH_MS);
	fleet_on_superseded(node_mds(node)->fleet, stop_for_good, daemon);
	struct census *census = census_new(node, config->data_dir);
	daemon->control.census = census;
	struct supervisor *supervisor = supervisor_ready(daemon->env);
	env_uv_run(daemon->env);
	supervisor_stopping(supervisor);
	daemon->control.census = NULL;
	census_free(census);
	log_info("%s is stopping", self->name);
	if (daemon->superseded) {
		if (node_put_marker(daemon->env, config->data_dir, NODE_SUPERSEDED_MARKER, error) !=
		    PT_OK)
			log_warn("%s", error->message);
		return node_explain_superseded(error);
	}
	return daemon->refusal ? error_set(error, NODE_SHUT_OUT, "%s", daemon->refusal) : PT_OK;
}

static void ignore(void *arg UNUSED)
{
}

static const struct drill_hooks drill_hooks = { .die = self_kill, .freeze = self_freeze };

pt_err daemon_run(struct env *env, const struct mds_config *config, struct error *error)
{
	struct daemon daemon = {
		.env = env,
		.config = config,
		.control = { .options = &config->node,
			     .admin_token = config->admin_token,
			     .drill_hooks = config->allow_drills ? &drill_hooks : NULL,
			     .describe_member = describe_member,
			     .arg = config },
	};
	daemon.watch = env_timer_new(env, watch, &daemon);
	env_uv_on_terminate(env, terminate, &daemon);
	/* The node comes first: a second process must hear of the lock before it touches a port or
	 * the floating address. */
	pt_err err = node_open(env, &config->node, &daemon.control.node, error);
	if (err == PT_OK) {
		err = serve(&daemon, error);
		node_close(daemon.control.node); /* This answers the requests that still wait. */
	}
	env_uv_on_terminate(env, ignore, NULL);
	control_close(&daemon.control);
	http_close(daemon.http);
	keeper_close(daemon.keeper);
	env_timer_free(daemon.watch);
	return err;
}
