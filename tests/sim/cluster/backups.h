/* backups.h: takes backups through the API, and restores them onto the first node's host. */
#pragma once

#include "mds/revival.h"
#include "tests/sim/cluster/cluster.h"

struct backup {
	char name[ARCHIVE_NAME_SIZE];
	struct buf file;
	struct map digests; /* Of every data file's bytes, as the backup was announced. */
};

/* From a fiber too. It fails, and leaves no hold, if a data server or a failover is in the way. */
bool backup_try(struct backup *backup, uint64_t hold_ms);
void backup_take(struct backup *backup);
void backup_free(struct backup *backup);
void backups_release_all(void);

/* Every node and user vanishes, and what they had sent takes effect. So whatever changes a data
 * server from then on is the next cluster's doing. */
void cluster_stop_and_await_its_calls(void);
/* Every node and user vanishes. The cluster then consists of the restored node, which serves. With
 * `cut_short`, its host first loses power in the middle of the restore. */
void backup_restore(const struct backup *backup, enum rebirth_cause cause, bool cut_short);
/* The first copy of each of the leader's blobs has the bytes that it had then. Returns their
 * number. */
uint64_t backup_check_data(const struct backup *backup);

/* Of the names, owners, times and bytes of all files on all data servers. */
uint64_t data_servers_digest(void);
/* Purges, takes the stamps away, and audits. */
void audit_restored_cluster(void);
