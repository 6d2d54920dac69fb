/* metrics.c: /metrics. It reads only what is in memory, and needs no token, so it names no volume,
 * file or client. */
#include "mds/control/metrics.h"

#include "mds/control/call.h"
#include "mds/core/events.h"
#include "mds/nfs/compound.h"

static void put_members(struct metrics *m, const struct replica_status *raft)
{
	uint64_t voters = 0, unreachable = 0, behind = 0;
	for (const struct member_status *each = raft->members;
	     each < raft->members + raft->member_count; each++) {
		voters += each->voter;
		unreachable += each->voter && each->role == MEMBER_UNREACHABLE;
		behind += each->voter && each->role != MEMBER_UNREACHABLE && each->behind;
	}
	metrics_single(m, "pontoon_voters", voters, "Voting metadata servers");
	metrics_single(m, "pontoon_voters_unreachable", unreachable,
		       "Voters that this node does not hear from");
	metrics_single(m, "pontoon_voters_behind", behind,
		       "Voters that answer, but have long failed to apply what has committed");
}

static void put_raft(struct metrics *m, struct core *core)
{
	struct replica_status raft;
	replica_status(core_replica(core), &raft);
	struct log_timing disk = replica_log_timing(core_replica(core));
	put_members(m, &raft);
	metrics_single(m, "pontoon_raft_term", raft.term, "The current Raft term");
	metrics_single(m, "pontoon_raft_first_index", raft.first_index,
		       "The oldest entry in the log");
	metrics_single(m, "pontoon_raft_commit_index", raft.commit_index,
		       "The newest committed entry");
	metrics_single(m, "pontoon_raft_applied_index", raft.applied_index,
		       "The newest applied entry");
	metrics_single(m, "pontoon_raft_log_written_bytes_total", raft.log_bytes_written,
		       "Bytes appended to the log");
	metrics_begin_histogram(m, "pontoon_raft_log_sync_seconds", NULL,
				"How long the disk takes to write and sync the log");
	metrics_put_histogram(m, NULL, &disk.syncs);
	metrics_single(m, "pontoon_raft_log_sync_pending_seconds", disk.pending_us,
		       "The age of the write to the log that is under way, or 0");
	metrics_begin_histogram(m, "pontoon_raft_commit_seconds", NULL,
				"From an entry's submission until this leader has applied it");
	metrics_put_histogram(m, NULL, &core_meters(core)->commits);
}

static void put_rocksdb(struct metrics *m, const struct kv_figures *figures)
{
	metrics_single(m, "pontoon_rocksdb_file_bytes", figures->file_bytes,
		       "The size of RocksDB's table files");
	metrics_single(m, "pontoon_rocksdb_keys", figures->keys, "Keys, by RocksDB's estimate");
	metrics_single(m, "pontoon_rocksdb_memtable_bytes", figures->memtable_bytes,
		       "Memory in memtables");
	metrics_single(m, "pontoon_rocksdb_block_cache_bytes", figures->block_cache_bytes,
		       "Memory in the block cache");
	metrics_single(m, "pontoon_rocksdb_compactions_running", figures->compactions,
		       "Compactions under way");
	metrics_single(m, "pontoon_rocksdb_compaction_pending_bytes", figures->compaction_bytes,
		       "What compactions have yet to rewrite");
	metrics_single(m, "pontoon_rocksdb_write_stalled", figures->stalled,
		       "1 while RocksDB slows or stops writes");
}

static void put_store(struct metrics *m, const struct control *control)
{
	struct kv *kv = core_store(node_mds(control->node)->core);
	struct kv_stats stats = kv_stats(kv);
	struct kv_figures figures;
	uint64_t free_bytes;
	metrics_single(m, "pontoon_store_keys_applied_total", stats.keys_applied,
		       "Keys in applied entries");
	metrics_single(m, "pontoon_store_keys_stored_total", stats.keys_stored,
		       "Keys written to RocksDB");
	if (census_free_bytes(control->census, &free_bytes))
		metrics_single(m, "pontoon_store_disk_free_bytes", free_bytes,
			       "Free space on the disk of the data directory");
	if (kv_figures(kv, &figures))
		put_rocksdb(m, &figures);
}

/* Every name is there from the start, since a counter that first shows as 1 has no increase. */
static void put_by_operation(struct metrics *m, const uint64_t counts[METERED_OPERATIONS])
{
	uint64_t others = 0;
	for (uint32_t number = 0; number < METERED_OPERATIONS; number++) {
		if (operation_name(number))
			metrics_put(m, operation_name(number), counts[number]);
		else
			others += counts[number];
	}
	metrics_put(m, "other", others);
}

static void put_operations(struct metrics *m, const struct nfs_meters *meters)
{
	metrics_begin(m, "pontoon_nfs_operations_total", "operation", "NFS operations run");
	put_by_operation(m, meters->operations);
	metrics_begin(m, "pontoon_nfs_errors_total", "operation",
		      "Operations with any other status than OK, such as a name not found");
	put_by_operation(m, meters->errors);
	metrics_single(m, "pontoon_nfs_delays_total", meters->delays,
		       "Operations whose client was told to ask again later");
	metrics_begin_histogram(m, "pontoon_nfs_request_seconds", "operation",
				"From a COMPOUND's arrival to its reply, by its main operation");
	for (uint32_t number = 0; number < METERED_OPERATIONS; number++)
		if (meters->requests[number].count && operation_name(number))
			metrics_put_histogram(m, operation_name(number), &meters->requests[number]);
}

static void put_clients(struct metrics *m, const struct mds *mds)
{
	struct detours position = mds->detours;
	struct detour detour;
	uint64_t fallen_back = 0, now_ms = env_now_ms(core_env(mds->core));
	while (detours_next(&position, now_ms, &detour))
		fallen_back += detour_is_fallback(&detour);
	metrics_single(m, "pontoon_clients", presence_client_count(mds->presence),
		       "Clients that have renewed their lease with this leader");
	metrics_single(m, "pontoon_client_connections", presence_connection_count(mds->presence),
		       "NFS connections");
	metrics_single(m, "pontoon_clients_fallen_back", fallen_back,
		       "Clients that send their file data through this leader, not under layouts");
	metrics_single(m, "pontoon_nfs_read_bytes_total", mds->bytes_read,
		       "File data read through this node");
	metrics_single(m, "pontoon_nfs_written_bytes_total", mds->bytes_written,
		       "File data written through this node");
	metrics_single(m, "pontoon_nfs_relayed_bytes_total", mds->bytes_relayed,
		       "Of the data written, the tails of mirrored segments");
}

static void put_events(struct metrics *m, struct core *core)
{
	metrics_begin(m, "pontoon_events_total", "kind", "Events that this node has recorded");
	for (unsigned kind = 0; event_kind_name(kind); kind++)
		metrics_put(m, event_kind_name(kind), core_meters(core)->events[kind]);
}

static void put_data(struct metrics *m, const struct census_result *census)
{
	metrics_single(m, "pontoon_data_servers", census->server_count, "Data servers");
	metrics_single(m, "pontoon_data_used_bytes", census->total.bytes,
		       "Bytes in all copies of segments");
	metrics_single(m, "pontoon_stale_copies", census->total.stale_copies,
		       "Copies that have missed writes");
	metrics_single(m, "pontoon_missing_copies", census->total.missing_copies,
		       "Copies that are wanted and not made");
	metrics_single(m, "pontoon_unverified_copies", census->total.unverified_copies,
		       "Copies that are being written, or have yet to be compared");
	metrics_single(m, "pontoon_tier0_only_segments", census->total.awaiting_copies,
		       "Segments that are yet to be copied off Tier 0");
	metrics_single(m, "pontoon_unmet_segments", census->unmet,
		       "Segments that cannot meet their objective; 0 except on the leader");
	metrics_single(m, "pontoon_unavailable_segments", census->unavailable,
		       "Segments found to have no usable copy, up to 1000");
	metrics_single(m, "pontoon_segments_to_repair", census->to_repair,
		       "Repairs in the queue, counted up to 1000");
	metrics_single(m, "pontoon_segments_to_move", census->to_move,
		       "Moves in the queue, counted up to 1000");
}

static void put_replication(struct metrics *m, const struct replication_summary *summary)
{
	metrics_single(m, "pontoon_replications_late", summary->late,
		       "Sources and replicas that keep failing, or have missed two rounds");
	metrics_single(m, "pontoon_replication_lag_seconds", summary->longest_lag_ms * 1000,
		       "The age of the oldest snapshot that a replica shows");
}

void metrics_write(const struct control *control, struct buf *out)
{
	struct metrics m = { .out = out };
	const struct mds *mds = node_mds(control->node);
	const struct census_result *census = census_result(control->census);
	metrics_begin(&m, "pontoon_build_info", "version", "1, under this node's version");
	metrics_put(&m, PONTOON_VERSION, 1);
	metrics_single(&m, "pontoon_leader", node_is_serving(control->node),
		       "1 if this node leads and serves NFS");
	put_raft(&m, mds->core);
	put_store(&m, control);
	put_operations(&m, node_nfs_meters(control->node));
	put_clients(&m, mds);
	put_events(&m, mds->core);
	if (!census)
		return;
	put_data(&m, census);
	put_replication(&m, &census->replication);
	metrics_put_servers(&m, mds, census);
	metrics_put_process(&m);
}

pt_err get_metrics(struct control_call *call, struct error *error UNUSED)
{
	metrics_write(call->control, &call->text);
	return PT_OK;
}
