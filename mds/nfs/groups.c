#include "mds/nfs/groups.h"

#include "common/log.h"

#define MAX_BYTES (32 * MIB)
#define USER_OVERHEAD_BYTES 256
#define MAX_QUESTIONS 256
#define RETRY_MS 1000

struct user {
	uint32_t uid;
	bool known, failing;
	uint64_t answered_ms; /* Or failed. */
	uint32_t *groups;
	size_t count;
};

struct question {
	struct groups *owner;
	uint32_t uid;
	pt_err err;
	uint32_t *groups;
	size_t count;
};

struct groups {
	struct core *core;
	group_finder *find;
	struct env_worker *worker;
	struct map users, questions; /* By uid. The user who was answered longest ago is first. */
	size_t bytes;
};

struct groups *groups_new(struct core *core, group_finder *find)
{
	struct groups *groups = mem_alloc(sizeof(*groups));
	*groups = (struct groups){ .core = core,
				   .find = find,
				   .worker = env_worker_new(core_env(core), "groups") };
	return groups;
}

static size_t weight_of(const struct user *user)
{
	return USER_OVERHEAD_BYTES + user->count * sizeof(*user->groups);
}

static void forget_oldest(struct groups *groups)
{
	struct user *user = map_pop(&groups->users);
	groups->bytes -= weight_of(user);
	free(user->groups);
	free(user);
}

void groups_free(struct groups *groups)
{
	if (!groups)
		return;
	env_worker_free(groups->worker);
	for (struct question *question; (question = map_pop(&groups->questions)); free(question))
		free(question->groups);
	while (map_count(&groups->users))
		forget_oldest(groups);
	free(groups);
}

static struct topic topic_of(uint32_t uid)
{
	return (struct topic){ .kind = TOPIC_GROUPS, .first = uid };
}

static uint64_t clock_ms(const struct groups *groups)
{
	return env_now_ms(core_env(groups->core));
}

static int compare_ids(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	return (a > b) - (a < b);
}

static void ask(void *arg)
{
	struct question *question = arg;
	question->err = question->owner->find(question->uid, &question->groups, &question->count);
	if (question->err == PT_OK && question->count)
		qsort(question->groups, question->count, sizeof(*question->groups), compare_ids);
}

static void take_answer(void *arg)
{
	struct question *question = arg;
	struct groups *groups = question->owner;
	struct user *user = map_remove(&groups->users, MAP_KEY(question->uid));
	if (user)
		groups->bytes -= weight_of(user);
	else
		user = mem_copy(&(struct user){ .uid = question->uid }, sizeof(*user));
	if (question->err == PT_OK) {
		free(user->groups);
		user->groups = question->groups;
		user->count = question->count;
		user->known = true;
	} else if (!user->failing) {
		log_warn("cannot look up the groups of user %u: %s. Check this host's name service",
			 user->uid, error_text(question->err));
	}
	user->failing = question->err != PT_OK;
	user->answered_ms = clock_ms(groups);
	map_put(&groups->users, MAP_KEY(user->uid), user);
	core_notify(groups->core, topic_of(user->uid));
	free(map_remove(&groups->questions, MAP_KEY(user->uid)));
	for (groups->bytes += weight_of(user); groups->bytes > MAX_BYTES;)
		forget_oldest(groups);
}

pt_err groups_await(struct groups *groups, struct task *task, uint32_t uid)
{
	const struct user *user = map_get(&groups->users, MAP_KEY(uid));
	uint64_t age_ms = user ? clock_ms(groups) - user->answered_ms : UINT64_MAX;
	if (age_ms >= (user && user->failing ? RETRY_MS : GROUPS_FRESH_MS) &&
	    !map_get(&groups->questions, MAP_KEY(uid)) &&
	    map_count(&groups->questions) < MAX_QUESTIONS) {
		struct question *question = mem_alloc(sizeof(*question));
		*question = (struct question){ .owner = groups, .uid = uid };
		map_put(&groups->questions, MAP_KEY(uid), question);
		env_work(groups->worker, ask, take_answer, question);
	}
	if (user && user->known && (user->failing || age_ms / 2 < GROUPS_FRESH_MS))
		return PT_OK;
	task_wait_for(task, topic_of(uid));
	return task_sleep(task, RETRY_MS);
}

void groups_apply(const struct groups *groups, struct rpc_cred *cred)
{
	const struct user *user = map_get(&groups->users, MAP_KEY(cred->uid));
	cred->group_count = 0;
	cred->found_groups = user ? user->groups : NULL;
	cred->found_group_count = user ? user->count : 0;
}
