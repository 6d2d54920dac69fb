#include "mds/blobs/fleet.h"

#include <xxhash.h>

#include "common/log.h"
#include "mds/blobs/probe.h"
#include "mds/core/events.h"

#define MAX_CALLS_PER_SERVER 128
#define MAX_PROBE_TIMEOUT_MS 5000
#define DOWN_PROBE_MS 200
/* Members are probed in groups, this far apart. A group shares one waking of the loop, and is too
 * small to hold up requests. */
#define PROBE_TICK_MS 50
/* To connect to a thousand servers in one turn of the loop would hold up heartbeats. */
#define FIRST_PROBES_PER_TURN 32
#define EMPTY_PROBES_PER_MOUNT 25
/* A store may charge for each request, so it is probed this many times less often. */
#define STORE_PROBE_FACTOR 5

TAILQ_HEAD(call_list, call);

struct call {
	struct calls *owner; /* NULL once it has forgotten the call. */
	struct link *link;
	enum { CALL_UNSENT, CALL_QUEUED, CALL_SENT, CALL_DONE } state;
	struct engine_request request;
	struct engine_result result;
	void *result_data;
	char *message;
	uint64_t sent_ms;
	struct call *next_unsent;
	TAILQ_ENTRY(call) in_link;
};

struct link {
	struct fleet *fleet;
	uint64_t id, device;
	char name[SERVER_NAME_SIZE], url[SERVER_URL_SIZE];
	struct placement_label labels[SERVER_MAX_LABELS];
	struct network local_to[SERVER_MAX_LOCAL_NETWORKS];
	const struct engine *engine; /* NULL if its URL no longer opens. */
	void *connection;
	struct env_timer *probe_timer;
	struct probe probe;
	bool member, down, probing, given_up;
	uint64_t empty_probes; /* In a row. */
	bool probed;	       /* Until then a member gets no call: it may bear our stamp. */
	size_t position;       /* Among the members. */
	uint64_t down_since_ms, shunned_until_ms;
	char problem[256];
	struct engine_space space;
	struct call_list queued, sent;
	size_t sent_count;
	/* Answered calls that wait for the next probe, and for the one under way. */
	struct call_list doubted, checking;
	TAILQ_ENTRY(link) in_newcomers;
	SLIST_ENTRY(link) in_stores;
};

struct fleet {
	struct core *core;
	struct env *env;
	struct fleet_options options;
	struct map links;
	struct placement_server *members;
	size_t member_count;
	uint64_t changes;
	unsigned write_order;
	bool knows_write_order;
	uint64_t announced_ms;	      /* When a probe last woke those who wait for a server. */
	TAILQ_HEAD(, link) newcomers; /* Their first probe has yet to start. */
	struct env_timer *newcomer_timer;
	SLIST_HEAD(, link) stores; /* Also those that are members no more. */
	uint64_t guest_in_turn;
	env_callback *superseded;
	void *superseded_arg;
};

static struct link *find(const struct fleet *fleet, uint64_t id)
{
	return map_get(&fleet->links, MAP_KEY(id));
}

static void call_free(struct call *call)
{
	free(call->result_data);
	free(call->message);
	free(call);
}

static void complete(struct call *call, const struct engine_result *result)
{
	if (!call->owner) {
		call_free(call);
		return;
	}
	call->state = CALL_DONE;
	call->result = *result;
	if (result->data.len)
		call->result.data.data = call->result_data =
			mem_copy(result->data.data, result->data.len);
	if (result->err != PT_OK)
		call->result.message = call->message =
			text_copy(result->message ? result->message : error_text(result->err));
	if (--call->owner->outstanding == 0)
		task_wake(call->owner->task);
}

static void send_queued(struct link *link);

/* A disk may be unmounted between two probes. A file that is missing then is not lost, and one that
 * is made then is in the wrong place. So these results count once the marker is seen again. */
static bool needs_marker(const struct call *call, const struct engine_result *result)
{
	return result->err == PT_ERR_STALE ||
	       (result->err == PT_OK && call->request.op == ENGINE_CREATE);
}

static void release_checked(struct link *link)
{
	for (struct call *call = TAILQ_FIRST(&link->checking), *next; call; call = next) {
		struct engine_result result = call->result;
		next = TAILQ_NEXT(call, in_link);
		TAILQ_REMOVE(&link->checking, call, in_link);
		if (link->down)
			result = (struct engine_result){ .err = PT_ERR_DISCONNECTED,
							 .message = link->problem };
		complete(call, &result);
	}
}

static void call_done(void *arg, const struct engine_result *result)
{
	struct call *call = arg;
	struct link *link = call->link;
	TAILQ_REMOVE(&link->sent, call, in_link);
	link->sent_count--;
	if (link->member && needs_marker(call, result)) {
		call->result = *result;
		call->result.message = "the data file is gone";
		TAILQ_INSERT_TAIL(&link->doubted, call, in_link);
		if (!link->probing)
			env_timer_start(link->probe_timer, 0);
	} else {
		complete(call, result);
	}
	send_queued(link);
}

static void send_queued(struct link *link)
{
	for (struct call *call = TAILQ_FIRST(&link->queued), *next; call; call = next) {
		bool may_send = link->probed || !link->member;
		if (!link->down && (!may_send || link->sent_count == MAX_CALLS_PER_SERVER))
			return;
		next = TAILQ_NEXT(call, in_link);
		TAILQ_REMOVE(&link->queued, call, in_link);
		if (link->given_up) {
			pt_err err = call->request.op == ENGINE_REMOVE ? PT_OK : PT_ERR_STALE;
			complete(call,
				 &(struct engine_result){ .err = err, .message = link->problem });
			continue;
		}
		if (link->down) {
			complete(call, &(struct engine_result){ .err = PT_ERR_UNREACHABLE,
								.message = link->problem });
			continue;
		}
		call->state = CALL_SENT;
		call->sent_ms = env_now_ms(link->fleet->env);
		TAILQ_INSERT_TAIL(&link->sent, call, in_link);
		link->sent_count++;
		link->engine->submit(link->connection, &call->request, call_done, call);
	}
}

static void send_unsent(void *arg)
{
	struct calls *calls = arg;
	while (calls->unsent) {
		struct call *call = calls->unsent;
		calls->unsent = call->next_unsent;
		call->state = CALL_QUEUED;
		TAILQ_INSERT_TAIL(&call->link->queued, call, in_link);
		send_queued(call->link);
	}
}

const struct engine_result *calls_get(struct calls *calls, struct fleet *fleet, struct task *task,
				      struct call_tag tag, uint64_t server,
				      const struct engine_request *request)
{
	struct call *call = map_get(&calls->by_tag, MAP_KEY(tag));
	if (call)
		return call->state == CALL_DONE ? &call->result : NULL;
	call = mem_zalloc(sizeof(*call));
	call->owner = calls;
	call->link = find(fleet, server);
	INVARIANT(call->link);
	call->request = *request;
	call->request.timeout_ms = fleet->options.call_timeout_ms *
				   (request->op >= ENGINE_PUT ? FLEET_PART_TIMEOUTS : 1);
	map_put(&calls->by_tag, MAP_KEY(tag), call);
	*(calls->unsent ? &calls->last_unsent->next_unsent : &calls->unsent) = call;
	calls->last_unsent = call;
	calls->task = task;
	calls->outstanding++;
	task_after_commit(task, send_unsent, calls);
	return NULL;
}

bool calls_has(const struct calls *calls, struct call_tag tag)
{
	return map_get(&calls->by_tag, MAP_KEY(tag)) != NULL;
}

uint64_t calls_laggard(const struct calls *calls)
{
	struct map position = calls->by_tag;
	for (const struct call *call; (call = map_next(&position));)
		if (calls->outstanding ? call->state != CALL_DONE : call->result.err != PT_OK)
			return call->link->id;
	return 0;
}

void calls_clear(struct calls *calls)
{
	for (struct call *call; (call = map_pop(&calls->by_tag));) {
		call->owner = NULL;
		if (call->state == CALL_QUEUED)
			TAILQ_REMOVE(&call->link->queued, call, in_link);
		if (call->state != CALL_SENT)
			call_free(call);
	}
	*calls = (struct calls){ 0 };
}

static void set_health(struct link *link, const char *problem)
{
	struct fleet *fleet = link->fleet;
	if (problem)
		text_format(link->problem, sizeof(link->problem), "%s", problem);
	if (link->down == (problem != NULL))
		return;
	link->down = problem != NULL;
	link->down_since_ms = env_now_ms(fleet->env);
	if (problem) {
		log_warn("data server %s is down: %s", link->name, problem);
		event_post(fleet->core, EVENT_SERVER_DOWN, "%s is down: %s", link->name, problem);
	} else {
		log_info("data server %s is up", link->name);
		event_post(fleet->core, EVENT_SERVER_UP, "%s is up", link->name);
	}
	send_queued(link);
}

static void probed(struct probe *probe, enum probe_verdict verdict, const char *problem)
{
	struct link *link = CONTAINER_OF(probe, struct link, probe);
	struct fleet *fleet = link->fleet;
	struct placement_server *member = &fleet->members[link->position];
	if (verdict == PROBE_UP && env_now_ms(fleet->env) < link->shunned_until_ms) {
		verdict = PROBE_DOWN;
		problem = "a drill has cut it off";
	}
	bool up = verdict == PROBE_UP;
	set_health(link, problem);
	link->empty_probes = verdict == PROBE_EMPTY ? link->empty_probes + 1 : 0;
	if (link->empty_probes == 1) {
		log_warn("data server %s is not trusted: %s", link->name, problem);
		event_post(fleet->core, EVENT_SERVER_EMPTY, "%s is not trusted: %s", link->name,
			   problem);
	}
	if (verdict == PROBE_SUPERSEDED && fleet->superseded)
		fleet->superseded(fleet->superseded_arg);
	link->probed = true;
	link->probing = false;
	release_checked(link);
	send_queued(link);
	bool full = up ? !member->cold && placement_is_full(probe->space.free_bytes) : member->full;
	bool changed = member->up != up || member->full != full;
	uint64_t now_ms = env_now_ms(fleet->env);
	fleet->changes += changed;
	if (changed || member->unprobed || now_ms - fleet->announced_ms >= PROBE_TICK_MS) {
		fleet->announced_ms = now_ms;
		core_notify(fleet->core, (struct topic){ .kind = TOPIC_POOLS });
	}
	if (up)
		link->space = probe->space;
	member->up = up;
	member->unprobed = false;
	member->full = full;
	member->lost &= !up;
	member->total_bytes = link->space.total_bytes;
	member->free_bytes = link->space.free_bytes;
	uint64_t pause_ms = up ? fleet->options.probe_ms : DOWN_PROBE_MS;
	pause_ms *= member->cold ? STORE_PROBE_FACTOR : 1;
	pause_ms -= (now_ms + link->position * PROBE_TICK_MS) % pause_ms;
	env_timer_start(link->probe_timer, TAILQ_EMPTY(&link->doubted) ? pause_ms : 0);
}

static pt_err link_connect(struct link *link, struct error *error)
{
	const struct engine *engine;
	void *connection;
	TRY(engine_for_url(link->fleet->options.engines, link->url, &engine, error));
	if (link->probe.is_source && !(engine = engine->as_source))
		return error_set(error, PT_ERR_INVALID,
				 "%.300s cannot be imported: give nfs://HOST[:PORT]/EXPORT",
				 link->url);
	TRY(engine->open(engine->context, link->fleet->env, link->url, &connection, error));
	if (link->engine)
		link->engine->close(link->connection);
	link->engine = engine;
	link->connection = connection;
	return PT_OK;
}

static void probe(void *arg)
{
	struct link *link = arg;
	/* The export's handle may lead to the directory under a disk that has since been mounted.
	 */
	if ((link->empty_probes + 1) % EMPTY_PROBES_PER_MOUNT == 0 && link->sent_count == 0 &&
	    !link->engine->part_bytes)
		(void)link_connect(link, NULL);
	link->probing = true;
	TAILQ_CONCAT(&link->checking, &link->doubted, in_link);
	link->probe.engine = link->engine;
	link->probe.connection = link->connection;
	probe_start(&link->probe);
}

static void probe_newcomers(void *arg)
{
	struct fleet *fleet = arg;
	for (size_t i = 0; i < FIRST_PROBES_PER_TURN && !TAILQ_EMPTY(&fleet->newcomers); i++) {
		struct link *link = TAILQ_FIRST(&fleet->newcomers);
		TAILQ_REMOVE(&fleet->newcomers, link, in_newcomers);
		if (link->engine && !link->probing)
			env_timer_start(link->probe_timer, 0);
	}
	if (!TAILQ_EMPTY(&fleet->newcomers))
		env_timer_start(fleet->newcomer_timer, 1);
}

static void probe_soon(struct link *link)
{
	struct fleet *fleet = link->fleet;
	if (fleet->member_count < FIRST_PROBES_PER_TURN) {
		env_timer_start(link->probe_timer, 0);
		return;
	}
	TAILQ_INSERT_TAIL(&fleet->newcomers, link, in_newcomers);
	env_timer_start(fleet->newcomer_timer, 1);
}

struct placement_label label_hash(const char *key, const char *value)
{
	return (struct placement_label){ XXH3_64bits(key, strlen(key)) | 1,
					 XXH3_64bits(value, strlen(value)) | 1 };
}

static void disconnect(struct link *link, const char *problem)
{
	env_timer_stop(link->probe_timer);
	if (link->engine)
		link->engine->close(link->connection);
	link->engine = NULL;
	link->down = true;
	link->space = (struct engine_space){ 0 };
	text_format(link->problem, sizeof(link->problem), "%s", problem);
	for (struct call *call = TAILQ_FIRST(&link->sent), *next; call; call = next) {
		next = TAILQ_NEXT(call, in_link);
		call_done(call, &(struct engine_result){ .err = PT_ERR_DISCONNECTED });
	}
	TAILQ_CONCAT(&link->checking, &link->doubted, in_link);
	release_checked(link);
	send_queued(link);
}

void fleet_describe(struct fleet *fleet, const struct server *server)
{
	struct link *link = find(fleet, server->id);
	struct placement_server *member = &fleet->members[link->position];
	const char *host = server_label(server, "host");
	for (size_t i = 0; i < server->label_count; i++)
		link->labels[i] = label_hash(server->labels[i].key, server->labels[i].value);
	memcpy(link->local_to, server->local_to, sizeof(link->local_to));
	member->id = server->id;
	member->host = host ? XXH3_64bits(host, strlen(host)) : server->id;
	member->resting = server->duty == DUTY_MAINTENANCE;
	member->draining = server->duty == DUTY_DRAINING;
	member->source = server->source;
	member->max_write_bytes = server->addresses.max_write_bytes;
	fleet->knows_write_order = false;
	member->label_count = server->label_count;
	member->labels = link->labels;
	member->local_count = server->local_count;
	member->local_to = link->local_to;
	link->device = server->device;
	if (server->duty == DUTY_GIVEN_UP) {
		link->given_up = member->lost = member->draining = true;
		member->up = false;
		member->total_bytes = member->free_bytes = 0;
		disconnect(link, "it has been given up as lost");
	}
	probe_expect(&link->probe, marker_of(fleet->core, server));
	fleet->changes++;
	core_notify(fleet->core, (struct topic){ .kind = TOPIC_POOLS });
}

static struct link *link_new(struct fleet *fleet, uint64_t id, const char *url)
{
	struct link *link = mem_zalloc(sizeof(*link));
	link->fleet = fleet;
	link->id = id;
	text_format(link->url, sizeof(link->url), "%s", url);
	link->probe_timer = env_timer_new(fleet->env, probe, link);
	link->probe = (struct probe){
		.server_name = link->name,
		.incarnation = core_cluster(fleet->core)->incarnation,
		.timeout_ms = MIN(fleet->options.call_timeout_ms, MAX_PROBE_TIMEOUT_MS),
		.done = probed,
	};
	TAILQ_INIT(&link->queued);
	TAILQ_INIT(&link->sent);
	TAILQ_INIT(&link->doubted);
	TAILQ_INIT(&link->checking);
	map_put(&fleet->links, MAP_KEY(link->id), link);
	return link;
}

static void link_free(struct link *link)
{
	INVARIANT(TAILQ_EMPTY(&link->queued));
	if (link->engine)
		link->engine->close(link->connection);
	TAILQ_CONCAT(&link->sent, &link->doubted, in_link);
	TAILQ_CONCAT(&link->sent, &link->checking, in_link);
	for (struct call *call = TAILQ_FIRST(&link->sent), *next; call; call = next) {
		next = TAILQ_NEXT(call, in_link);
		INVARIANT(!call->owner);
		call_free(call);
	}
	env_timer_free(link->probe_timer);
	free(link);
}

pt_err fleet_invite(struct fleet *fleet, uint64_t guest, const char *url, struct error *error)
{
	pt_err err = link_connect(link_new(fleet, guest, url), error);
	if (err != PT_OK)
		fleet_dismiss(fleet, guest);
	return err;
}

pt_err fleet_invite_source(struct fleet *fleet, uint64_t guest, const char *url,
			   struct error *error)
{
	struct link *link = link_new(fleet, guest, url);
	link->probe.is_source = true;
	pt_err err = link_connect(link, error);
	if (err != PT_OK)
		fleet_dismiss(fleet, guest);
	return err;
}

bool fleet_take_turn(struct fleet *fleet, uint64_t guest)
{
	if (!fleet->guest_in_turn)
		fleet->guest_in_turn = guest;
	return fleet->guest_in_turn == guest;
}

void fleet_dismiss(struct fleet *fleet, uint64_t guest)
{
	struct link *link = map_remove(&fleet->links, MAP_KEY(guest));
	INVARIANT(!link->member);
	if (fleet->guest_in_turn == guest)
		fleet->guest_in_turn = 0;
	link_free(link);
}

void fleet_admit(struct fleet *fleet, const struct server *server)
{
	struct link *link = link_new(fleet, server->id, server->url);
	struct error error;
	text_format(link->name, sizeof(link->name), "%s", server->name);
	link->probe.is_source = server->source;
	if (link_connect(link, &error) == PT_OK)
		probe_soon(link);
	else
		set_health(link, error.message);
	link->member = true;
	link->position = fleet->member_count++;
	fleet->members = mem_resize(fleet->members, fleet->member_count, sizeof(*fleet->members));
	fleet->members[link->position] =
		(struct placement_server){ .id = server->id, .up = !link->down, .unprobed = true };
	fleet_describe(fleet, server);
}

void fleet_authorize(struct fleet *fleet, uint64_t server, const struct engine_access *access)
{
	struct link *link = find(fleet, server);
	if (link->engine && link->engine->authorize)
		link->engine->authorize(link->connection, access);
	if (!link->member)
		return;
	if (!fleet->members[link->position].cold)
		SLIST_INSERT_HEAD(&fleet->stores, link, in_stores);
	fleet->members[link->position].cold = true;
	if (link->engine && link->probed && !link->probing)
		env_timer_start(link->probe_timer, 0);
}

uint32_t fleet_part_bytes(const struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	return link->engine ? link->engine->part_bytes : 0;
}

bool fleet_has_store(const struct fleet *fleet, struct placement_label label, bool in_use)
{
	const struct link *link;
	SLIST_FOREACH(link, &fleet->stores, in_stores)
	if (link->member && placement_has_label(&fleet->members[link->position], label) &&
	    !(in_use && fleet->members[link->position].draining))
		return true;
	return false;
}

/* The link stays until fleet_stop, since calls that wait for a commit point at it. */
void fleet_retire(struct fleet *fleet, uint64_t server)
{
	struct link *link = find(fleet, server);
	fleet->member_count--;
	for (size_t i = link->position; i < fleet->member_count; i++) {
		fleet->members[i] = fleet->members[i + 1];
		find(fleet, fleet->members[i].id)->position = i;
	}
	link->member = false;
	fleet->knows_write_order = false;
	disconnect(link, "it has been removed");
}

static void load_member(struct task *task, const struct server *server, void *fleet)
{
	struct engine_access access;
	fleet_admit(fleet, server);
	if (!server->addresses.count && server_access_get(task, server->id, &access))
		fleet_authorize(fleet, server->id, &access);
}

static void load_members(struct task *task, void *fleet)
{
	servers_visit(task, load_member, fleet);
}

void fleet_start(struct fleet *fleet)
{
	core_peek(fleet->core, load_members, fleet);
}

void fleet_stop(struct fleet *fleet)
{
	for (struct link *link; (link = map_pop(&fleet->links));)
		link_free(link);
	fleet->member_count = 0;
	SLIST_INIT(&fleet->stores);
	TAILQ_INIT(&fleet->newcomers);
}

struct fleet *fleet_new(struct core *core, const struct fleet_options *options)
{
	INVARIANT(options->id_count >= 2);
	struct fleet *fleet = mem_zalloc(sizeof(*fleet));
	fleet->core = core;
	fleet->env = core_env(core);
	fleet->options = *options;
	fleet->newcomer_timer = env_timer_new(fleet->env, probe_newcomers, fleet);
	TAILQ_INIT(&fleet->newcomers);
	return fleet;
}

void fleet_free(struct fleet *fleet)
{
	env_timer_free(fleet->newcomer_timer);
	free(fleet->members);
	free(fleet);
}

void fleet_on_superseded(struct fleet *fleet, env_callback *act, void *arg)
{
	fleet->superseded = act;
	fleet->superseded_arg = arg;
}

const struct fleet_options *fleet_options(const struct fleet *fleet)
{
	return &fleet->options;
}

struct server_health fleet_health(const struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	if (!link)
		return (struct server_health){ .problem = "only the leader probes data servers" };
	return (struct server_health){
		.up = !link->down,
		.empty = link->empty_probes > 0 || link->given_up,
		.given_up = link->given_up,
		.down_ms = link->down ? env_now_ms(fleet->env) - link->down_since_ms : 0,
		.space = link->space,
		.problem = link->down ? link->problem : NULL,
	};
}

pt_err fleet_await_probes(const struct fleet *fleet, struct task *task)
{
	for (size_t i = 0; i < fleet->member_count; i++)
		if (fleet->members[i].up && fleet->members[i].unprobed)
			return task_wait_for(task, (struct topic){ .kind = TOPIC_POOLS });
	return PT_OK;
}

uint64_t fleet_device_of(const struct fleet *fleet, uint64_t server)
{
	return find(fleet, server)->device;
}

uint64_t fleet_server_of(const struct fleet *fleet, uint64_t device)
{
	const struct link *link = find(fleet, device); /* At first the two are the same. */
	for (size_t i = 0; !link && i < fleet->member_count; i++)
		if (fleet_device_of(fleet, fleet->members[i].id) == device)
			link = find(fleet, fleet->members[i].id);
	bool is_device = link && link->member && !fleet->members[link->position].cold;
	return is_device && link->device == device ? link->id : 0;
}

uint64_t fleet_oldest_call_ms(const struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	const struct call *oldest = link ? TAILQ_FIRST(&link->sent) : NULL;
	return oldest ? env_now_ms(fleet->env) - oldest->sent_ms : 0;
}

struct engine_space fleet_space(const struct fleet *fleet)
{
	struct engine_space sum = { 0 };
	for (size_t i = 0; i < fleet->member_count; i++) {
		const struct placement_server *member = &fleet->members[i];
		if (member->local_count || member->lost)
			continue;
		sum.total_bytes += member->total_bytes;
		if (member->up && !member->draining)
			sum.free_bytes += placement_usable_bytes(member->free_bytes);
	}
	return sum;
}

bool fleet_lacks_room(const struct fleet *fleet, uint64_t bytes)
{
	bool any_lost = false, any_answers = false;
	for (size_t i = 0; i < fleet->member_count; i++) {
		const struct placement_server *member = &fleet->members[i];
		if (member->local_count || member->draining || member->source || member->cold)
			continue;
		if (!member->lost && (!member->up || member->unprobed))
			return false;
		any_lost |= member->lost;
		any_answers |= !member->lost;
	}
	if (any_lost && !any_answers)
		return false;
	struct engine_space space = fleet_space(fleet);
	return space.total_bytes && bytes > space.free_bytes;
}

const struct placement_server *fleet_members(const struct fleet *fleet, size_t *count)
{
	*count = fleet->member_count;
	return fleet->members;
}

bool fleet_has_member(const struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	return link && link->member;
}

const struct placement_server *fleet_member(const struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	INVARIANT(link && link->member);
	return &fleet->members[link->position];
}

unsigned fleet_common_write_order(struct fleet *fleet)
{
	if (fleet->knows_write_order)
		return fleet->write_order;
	uint32_t least = ENGINE_MAX_IO_BYTES, most = 0;
	for (size_t i = 0; i < fleet->member_count; i++) {
		if (fleet->members[i].source || fleet->members[i].cold)
			continue;
		least = MIN(least, fleet->members[i].max_write_bytes);
		most = MAX(most, fleet->members[i].max_write_bytes);
	}
	fleet->write_order = least < most ? 31 - (unsigned)__builtin_clz(least | 1) : 0;
	fleet->knows_write_order = true;
	return fleet->write_order;
}

void fleet_set_lost(struct fleet *fleet, uint64_t server, bool lost)
{
	struct placement_server *member = &fleet->members[find(fleet, server)->position];
	fleet->changes += member->lost != lost;
	member->lost = lost;
}

void fleet_shun(struct fleet *fleet, uint64_t server, uint64_t ms)
{
	struct link *link = find(fleet, server);
	if (!link || !link->member || !link->engine)
		return;
	link->shunned_until_ms = env_now_ms(fleet->env) + ms;
	if (!link->probing)
		env_timer_start(link->probe_timer, 0);
}

void fleet_note_full(struct fleet *fleet, uint64_t server)
{
	const struct link *link = find(fleet, server);
	if (link->member)
		fleet->members[link->position].full = true;
}

uint64_t fleet_changes(const struct fleet *fleet)
{
	return fleet->changes;
}

struct engine_ids fleet_fresh_ids(const struct fleet *fleet, struct task *task)
{
	const struct fleet_options *options = &fleet->options;
	uint32_t id = options->first_id + 1 +
		      (uint32_t)(counter_next(task, COUNTER_OWNER) % (options->id_count - 1));
	return (struct engine_ids){ id, id };
}

struct engine_ids fleet_reader_ids(const struct fleet *fleet, struct engine_ids owner)
{
	return (struct engine_ids){ fleet->options.first_id, owner.gid };
}
