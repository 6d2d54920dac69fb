/* Stateids (RFC 8881 section 8.2). */
#include "layouts/merging.h"
#include "mds/nfs/compound.h"

/* A fence can take as long as a data server is down, and a try for a lock must not. */
#define OUTWAIT_MS 5000

static bool is_special(const stateid4 *stateid, uint32_t seqid, uint8_t filler)
{
	for (size_t i = 0; i < sizeof(stateid->other); i++)
		if ((uint8_t)stateid->other[i] != filler)
			return false;
	return stateid->seqid == seqid;
}

nfs_status compound_client(struct compound *c, struct client *client)
{
	return NFS_STATUS(client_get(c->task, c->session.id.client, client) ? NFS4_OK
									    : NFS4ERR_EXPIRED);
}

nfs_status compound_outwait(struct compound *c, const struct state *obstacle)
{
	struct client holder;
	uint64_t age_ms = env_now_ms(core_env(c->task->core)) - c->started_ms;
	if (age_ms >= OUTWAIT_MS || client_get(c->task, obstacle->client, &holder))
		return NFS_OK;
	task_wait_for(c->task, file_topic(obstacle->file));
	return nfs_status_from(task_sleep(c->task, OUTWAIT_MS - age_ms));
}

nfs_status stateid_check_sequence(const stateid4 *stateid, const struct state *state,
				  enum sequence_rule rule)
{
	uint32_t ahead = stateid->seqid - state->sequence;
	if (stateid->seqid == 0 || ahead == 0)
		return NFS_OK;
	if (ahead <= INT32_MAX)
		return NFS_STATUS(NFS4ERR_BAD_STATEID);
	return NFS_STATUS(rule == SEQUENCE_ANY_PAST ? NFS4_OK : NFS4ERR_OLD_STATEID);
}

static nfs_status find(struct compound *c, const stateid4 **stateid, struct state *state)
{
	struct client client;
	CHECK(compound_client(c, &client));
	if (is_special(*stateid, 1, 0) && c->current.has_stateid)
		*stateid = &c->current.stateid;
	return NFS_STATUS(stateid_find(c->task, client.id, *stateid, state) ? NFS4_OK
									    : NFS4ERR_BAD_STATEID);
}

nfs_status stateid_resolve(struct compound *c, const stateid4 *stateid, enum sequence_rule rule,
			   struct state *state)
{
	CHECK(find(c, &stateid, state));
	if (!file_id_equal(state->file, c->current.file))
		return NFS_STATUS(NFS4ERR_BAD_STATEID);
	return stateid_check_sequence(stateid, state, rule);
}

nfs_status compound_check_not_rolled_back(struct compound *c)
{
	const struct object *object = c->object;
	if (!object->volume.least_change)
		return NFS_OK;
	struct state_cursor cursor =
		states_scan(c->task, object->inode.id, STATE_OPEN, c->session.id.client);
	struct state open;
	bool stale = false;
	while (!stale && states_next(&cursor, &open))
		stale = (open.access & SHARE_WRITE) && open.branch != object->volume.branch;
	states_close(&cursor);
	return NFS_STATUS(stale ? NFS4ERR_STALE : NFS4_OK);
}

nfs_status stateid_check_io(struct compound *c, const stateid4 *stateid, bool writing)
{
	const struct object *object = c->object;
	if (writing)
		CHECK(compound_check_not_rolled_back(c));
	bool bypass = is_special(stateid, UINT32_MAX, 0xff);
	if (bypass || is_special(stateid, 0, 0)) {
		CHECK_ERR(access_check_io(&object->cred, &object->inode, writing));
		bool denied = (writing || !bypass) &&
			      share_conflicts(c->task, object->inode.id, NULL,
					      writing ? SHARE_WRITE : SHARE_READ, 0);
		return NFS_STATUS(denied ? NFS4ERR_LOCKED : NFS4_OK);
	}
	struct state state;
	/* An operation that has waited may be overtaken by a change to its own stateid. */
	CHECK(stateid_resolve(c, stateid, c->resumed ? SEQUENCE_ANY_PAST : SEQUENCE_CURRENT,
			      &state));
	if (state.kind == STATE_LAYOUT)
		return NFS_STATUS(NFS4ERR_BAD_STATEID);
	if (state.kind == STATE_LOCK)
		INVARIANT(state_get(c->task, state.client, STATE_OPEN, state.open_id, &state));
	/* Root may have opened it before the rules came to squash root. */
	if (object->cred.uid != c->cred.uid)
		CHECK_ERR(access_check_io(&object->cred, &object->inode, writing));
	if (state.access & (writing ? SHARE_WRITE : SHARE_READ))
		return NFS_OK;
	if (writing)
		return NFS_STATUS(NFS4ERR_OPENMODE);
	/* A client fills partly written pages under a write-only open (RFC 8881 section 9.1.2). */
	CHECK_ERR(access_check_io(&object->cred, &object->inode, false));
	bool denied = share_conflicts(c->task, state.file, &state, SHARE_READ, 0);
	return NFS_STATUS(denied ? NFS4ERR_LOCKED : NFS4_OK);
}

void stateid_reply(struct compound *c, const struct state *state)
{
	c->current.has_stateid = true;
	c->current.stateid = stateid_of(state);
	XDR_PUT(&c->reply, stateid4, &c->current.stateid);
}

nfs_status op_test_stateid(struct compound *c, const TEST_STATEID4args *args)
{
	buf_put_u32(&c->reply, args->ts_stateids.ts_stateids_len);
	for (size_t i = 0; i < args->ts_stateids.ts_stateids_len; i++) {
		const stateid4 *stateid = &args->ts_stateids.ts_stateids_val[i];
		struct state state;
		buf_put_u32(&c->reply,
			    stateid_find(c->task, c->session.id.client, stateid, &state)
				    ? stateid_check_sequence(stateid, &state, SEQUENCE_CURRENT).code
				    : NFS4ERR_BAD_STATEID);
	}
	return NFS_OK;
}

nfs_status op_free_stateid(struct compound *c, const FREE_STATEID4args *args)
{
	const stateid4 *stateid = &args->fsa_stateid;
	struct state state;
	CHECK(find(c, &stateid, &state));
	CHECK(stateid_check_sequence(stateid, &state, SEQUENCE_CURRENT));
	if (state.kind != STATE_LOCK || state.lock_count)
		return NFS_STATUS(NFS4ERR_LOCKS_HELD);
	state_delete(c->task, &state);
	return NFS_OK;
}
