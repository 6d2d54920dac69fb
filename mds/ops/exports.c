#include "mds/ops/exports.h"

#include "mds/ops/admin.h"
#include "mds/ops/recall.h"
#include "mds/state/client.h"

#define STATES_PER_STEP 128

static bool is_same_network(const struct network *a, const struct network *b)
{
	return a->prefix_bits == b->prefix_bits && network_contains(a, &b->base);
}

/* Returns whether there was any. */
static bool drop_rules(struct volume *volume, const struct network *network)
{
	size_t count = volume->rule_count;
	volume->rule_count = 0;
	for (size_t i = 0; i < count; i++)
		if (!is_same_network(&volume->rules[i].network, network))
			volume->rules[volume->rule_count++] = volume->rules[i];
	return volume->rule_count < count;
}

pt_err admin_export_add(struct task *task, const char *volume_name, const struct export_rule *rule,
			struct volume *volume, struct error *error)
{
	TRY(admin_volume_find(task, volume_name, volume, error));
	drop_rules(volume, &rule->network);
	if (volume->rule_count == VOLUME_MAX_RULES)
		return error_set(error, PT_ERR_INVALID,
				 "a volume takes up to %d networks: join some into wider ones",
				 VOLUME_MAX_RULES);
	volume->rules[volume->rule_count++] = *rule;
	volume_put(task, volume);
	exports_enforce(task, volume);
	return PT_OK;
}

pt_err admin_export_remove(struct task *task, const char *volume_name,
			   const struct network *network, struct volume *volume,
			   struct error *error)
{
	TRY(admin_volume_find(task, volume_name, volume, error));
	if (!drop_rules(volume, network))
		return error_set(
			error, PT_ERR_NOT_FOUND,
			"volume '%s' has no rule for %s: 'pontoon export list %s' shows them",
			volume->name, network_format(network).text, volume->name);
	volume_put(task, volume);
	exports_enforce(task, volume);
	return PT_OK;
}

void exports_enforce(struct task *task, const struct volume *volume)
{
	job_add(task, JOB_ENFORCE_EXPORTS, (struct job_subject){ .first = volume->id }, 0);
}

struct enforcing {
	struct job job;
	struct state next; /* Only its place: in the volume, then in each of its snapshots. */
};

/* A client that may have it after all, through the node's open networks, simply asks again. */
static bool is_surely_allowed(struct task *task, const struct volume *volume,
			      const struct state *layout)
{
	struct client client;
	if (layout->client == WRITER_SELF || !client_get(task, layout->client, &client))
		return true; /* It is ours, or is being taken away. */
	const struct export_rule *rule =
		export_match(volume->rules, volume->rule_count, &client.address);
	return export_admits(rule, &client.address) &&
	       (range_is_empty(layout->writable) || !(rule->flags & EXPORT_READ_ONLY));
}

static pt_err enforce(struct job *job)
{
	struct state *next = &CONTAINER_OF(job, struct enforcing, job)->next;
	struct task *task = &job->task;
	struct volume volume;
	if (!volume_get(task, job->subject.first, &volume))
		return PT_OK;
	next->file.volume = MAX(next->file.volume, volume.id);
	for (size_t done = 0; done < STATES_PER_STEP; done++) {
		struct state_cursor cursor = states_scan_from(task, next);
		struct state state;
		struct snapshot snapshot;
		bool found = states_next(&cursor, &state) && state.file.volume == next->file.volume;
		states_close(&cursor);
		if (found) {
			/* A client has one layout of a file, whose key has no id. */
			*next = (struct state){ .file = state.file,
						.kind = state.kind,
						.client =
							state.client + (state.kind == STATE_LAYOUT),
						.id = state.id + 1 };
			if (state.kind == STATE_LAYOUT && !is_surely_allowed(task, &volume, &state))
				layout_recall(task, &state);
		} else if (snapshot_next(task, volume.id, next->file.volume, &snapshot)) {
			*next = (struct state){ .file.volume = snapshot.id };
		} else {
			return PT_OK;
		}
	}
	return task_yield(task);
}

const struct job_class enforce_exports_job = {
	.name = "enforce export rules",
	.size = sizeof(struct enforcing),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = enforce,
};
