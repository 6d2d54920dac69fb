/* wire.h: how clients name our sessions, states and devices. */
#pragma once

#include "mds/state/state.h"
#include "rpc/codec.h"
#include "rpc/nfs4.h"

static inline void session_id_encode(struct session_id id, char out[NFS4_SESSIONID_SIZE])
{
	store_u64((uint8_t *)out, id.client);
	store_u64((uint8_t *)out + 8, id.number);
}

static inline struct session_id session_id_decode(const char in[NFS4_SESSIONID_SIZE])
{
	return (struct session_id){ load_u64((const uint8_t *)in),
				    load_u64((const uint8_t *)in + 8) };
}

static inline void device_id_encode(const struct core *core, uint64_t device,
				    uint8_t out[NFS4_DEVICEID4_SIZE])
{
	store_u64(out, core_cluster(core)->incarnation);
	store_u64(out + 8, device);
}

static inline stateid4 stateid_of(const struct state *state)
{
	stateid4 stateid = { .seqid = state->sequence };
	store_u32((uint8_t *)stateid.other, state->kind);
	store_u64((uint8_t *)stateid.other + 4, state->id);
	return stateid;
}

static inline uint32_t stateid_kind(const stateid4 *stateid)
{
	return load_u32((const uint8_t *)stateid->other);
}

static inline uint64_t stateid_number(const stateid4 *stateid)
{
	return load_u64((const uint8_t *)stateid->other + 4);
}

/* Finds the client's state that the stateid names, whatever its sequence number. */
static inline bool stateid_find(struct task *task, uint64_t client, const stateid4 *stateid,
				struct state *state)
{
	return state_get(task, client, stateid_kind(stateid), stateid_number(stateid), state);
}
