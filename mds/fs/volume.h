/* volume.h: volumes, and who may mount them. */
#pragma once

#include "kv/versioned.h"
#include "mds/core/core.h"

#define VOLUME_NAME_SIZE 64
#define VOLUME_MAX_RULES 64
#define VOLUME_MAX_KEPT_VERSIONS 1000
#define DEFAULT_COPIES 2
#define SEGMENT_MIN_BYTES MIB
#define SEGMENT_DEFAULT_BYTES (256 * MIB)
#define SEGMENT_MAX_BYTES (64 * GIB)

enum export_flag {
	EXPORT_READ_ONLY = 1,
	EXPORT_TRUST_ROOT = 2, /* Root is not squashed. */
	EXPORT_ANY_PORT = 4,   /* Also from ports that any user can bind. */
};

struct export_rule {
	struct network network;
	unsigned flags;
};

struct volume {
	uint64_t id;
	char name[VOLUME_NAME_SIZE];
	uint64_t branch;
	uint64_t root; /* Inode number. */
	int64_t created_ns;
	uint64_t segment_bytes;	   /* For new files. */
	uint32_t copies;	   /* 0 until set: see volume_copies. */
	bool has_objectives;	   /* Or has had. */
	uint32_t keep_versions;	   /* Of each name. */
	uint64_t keep_versions_ms; /* 0 for no limit. */
	uint64_t least_change; /* No change attribute is below it, so a rollback raises them all. */
	char origin[2 * VOLUME_NAME_SIZE]; /* The snapshot that `branch` began as, for people. */
	uint64_t snapshot_count, held_count;
	uint64_t snapshots_change; /* These two move with the list of snapshots. */
	int64_t snapshots_changed_ns;
	bool is_clone;			   /* And not split since. Never before FORMAT_GUARDS. */
	uint64_t quota_bytes, quota_files; /* 0 for no limit. */
	/* Added to new inodes' numbers, to keep them clear of those that another site gave out. */
	uint64_t inode_base;
	/* A replica shows this snapshot, while the next is built in its branch. 0 for others. */
	uint64_t shown;
	struct view shown_view;
	size_t rule_count;
	struct export_rule rules[VOLUME_MAX_RULES];
};

static inline bool volume_is_replica(const struct volume *volume)
{
	return volume->shown != 0;
}

/* The default gives way where there is only one server. */
static inline uint32_t volume_copies(const struct volume *volume)
{
	return volume->copies ? volume->copies : DEFAULT_COPIES;
}

static inline bool volume_has_quota(const struct volume *volume)
{
	return volume->quota_bytes || volume->quota_files;
}

bool volume_get(struct task *task, uint64_t id, struct volume *volume);
bool volume_find(struct task *task, struct slice name, struct volume *volume);
/* Finds the volume with the lowest id above `after`. */
bool volume_next(struct task *task, uint64_t after, struct volume *volume);
void volume_put(struct task *task, const struct volume *volume);
/* Call before the volume is stored under another name. */
void volume_free_name(struct task *task, const struct volume *volume);
void volume_delete(struct task *task, const struct volume *volume);
/* Rises whenever a volume's name or rules may have changed. */
uint64_t volumes_change(struct task *task);

/* The rule with the longest prefix that covers the address; the first of equals. NULL if none. */
const struct export_rule *export_match(const struct export_rule *rules, size_t count,
				       const struct address *address);
/* Whether there is a rule, and it takes the address's port. */
bool export_admits(const struct export_rule *rule, const struct address *address);
