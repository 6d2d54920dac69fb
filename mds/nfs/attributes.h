/* attributes.h: file attributes on the wire (RFC 8881 section 5). */
#pragma once

#include "mds/nfs/compound.h"

#define ATTRIBUTE_WORDS 3

struct attribute_set {
	uint32_t words[ATTRIBUTE_WORDS];
};

static inline bool attribute_set_has(struct attribute_set set, unsigned number)
{
	return set.words[number / 32] >> (number % 32) & 1;
}

static inline void attribute_set_add(struct attribute_set *set, unsigned number)
{
	set->words[number / 32] |= 1U << (number % 32);
}

void attribute_set_put(struct buf *out, struct attribute_set set);

/* The attributes of the bitmap that we have. Asking for one that can only be set is an error. */
nfs_status attributes_wanted(const struct compound *c, const bitmap4 *bitmap,
			     struct attribute_set *set);
/* Those that may be shown to a caller who can list a directory but not search it. */
struct attribute_set attributes_without_search(struct attribute_set set);
/* Fails if the bitmap has an attribute that we do not. */
nfs_status attributes_all_known(const struct compound *c, const bitmap4 *bitmap,
				struct attribute_set *set);

/* Appends an fattr4, after asking the data servers for whatever only they know. */
nfs_status attributes_put(struct compound *c, struct buf *out, struct inode *inode,
			  struct attribute_set wanted);

/* Parses attributes to be set. `given` lists them. */
nfs_status attributes_decode_change(const struct compound *c, const fattr4 *attributes,
				    struct attribute_change *change, struct attribute_set *given);

void change_info_put(struct buf *out, uint64_t before, uint64_t after);

/* With AUTH_SYS, users and groups travel as decimal numbers. */
void owner_put(struct buf *out, uint32_t id);
nfs_status owner_parse(struct slice text, uint32_t *id);
