#include "mds/nfs/attributes.h"

#include "mds/core/format.h"
#include "mds/fs/handle.h"
#include "mds/fs/objective.h"
#include "mds/fs/quota.h"
#include "mds/nfs/acl_wire.h"
#include "mds/ops/sizes.h"

#define NS_PER_SECOND 1000000000
#define BLOCK_BYTES 4096
#define MAX_ID_DIGITS 10
/* Without a quota inodes have no limit, but `df -i` wants a total. */
#define NOMINAL_FILES ((uint64_t)1 << 48)

enum attribute_trait {
	GET = 1,
	SET = 2,
	FROM_DATA = 4, /* Moves with writes that go straight to the data servers. */
	SINCE_4_2 = 8,
	OF_ENTRY = 16, /* Says no more than a directory's own contents. */
};

static const uint8_t traits[32 * ATTRIBUTE_WORDS] = {
	[FATTR4_SUPPORTED_ATTRS] = GET,
	[FATTR4_TYPE] = GET | OF_ENTRY,
	[FATTR4_FH_EXPIRE_TYPE] = GET,
	[FATTR4_CHANGE] = GET | FROM_DATA,
	[FATTR4_SIZE] = GET | SET | FROM_DATA,
	[FATTR4_LINK_SUPPORT] = GET,
	[FATTR4_SYMLINK_SUPPORT] = GET,
	[FATTR4_NAMED_ATTR] = GET,
	[FATTR4_FSID] = GET,
	[FATTR4_UNIQUE_HANDLES] = GET,
	[FATTR4_LEASE_TIME] = GET,
	[FATTR4_RDATTR_ERROR] = GET | OF_ENTRY,
	[FATTR4_ACL] = GET | SET,
	[FATTR4_ACLSUPPORT] = GET,
	[FATTR4_CANSETTIME] = GET,
	[FATTR4_CASE_INSENSITIVE] = GET,
	[FATTR4_CASE_PRESERVING] = GET,
	[FATTR4_CHOWN_RESTRICTED] = GET,
	[FATTR4_FILEHANDLE] = GET,
	[FATTR4_FILEID] = GET | OF_ENTRY,
	[FATTR4_FILES_AVAIL] = GET,
	[FATTR4_FILES_FREE] = GET,
	[FATTR4_FILES_TOTAL] = GET,
	[FATTR4_HOMOGENEOUS] = GET,
	[FATTR4_MAXFILESIZE] = GET,
	[FATTR4_MAXLINK] = GET,
	[FATTR4_MAXNAME] = GET,
	[FATTR4_MAXREAD] = GET,
	[FATTR4_MAXWRITE] = GET,
	[FATTR4_MODE] = GET | SET,
	[FATTR4_NO_TRUNC] = GET,
	[FATTR4_NUMLINKS] = GET,
	[FATTR4_OWNER] = GET | SET,
	[FATTR4_OWNER_GROUP] = GET | SET,
	[FATTR4_RAWDEV] = GET,
	[FATTR4_SPACE_AVAIL] = GET,
	[FATTR4_SPACE_FREE] = GET,
	[FATTR4_SPACE_TOTAL] = GET,
	[FATTR4_SPACE_USED] = GET | FROM_DATA,
	[FATTR4_TIME_ACCESS] = GET,
	[FATTR4_TIME_ACCESS_SET] = SET,
	[FATTR4_TIME_CREATE] = GET,
	[FATTR4_TIME_DELTA] = GET,
	[FATTR4_TIME_METADATA] = GET | FROM_DATA,
	[FATTR4_TIME_MODIFY] = GET | FROM_DATA,
	[FATTR4_TIME_MODIFY_SET] = SET,
	[FATTR4_MOUNTED_ON_FILEID] = GET | OF_ENTRY,
	[FATTR4_FS_LAYOUT_TYPES] = GET,
	[FATTR4_SUPPATTR_EXCLCREAT] = GET,
	[FATTR4_FS_CHARSET_CAP] = GET,
	[FATTR4_CHANGE_ATTR_TYPE] = GET | SINCE_4_2,
	[FATTR4_MODE_UMASK] = SET | SINCE_4_2,
	[FATTR4_XATTR_SUPPORT] = GET | SINCE_4_2,
};

#define FOR_EACH_ATTRIBUTE(number, set)                                                            \
	for (unsigned number = next_in(set, 0); (number) < ARRAY_LEN(traits);                      \
	     (number) = next_in(set, (number) + 1))

static unsigned next_in(struct attribute_set set, unsigned from)
{
	for (; from < ARRAY_LEN(traits); from = (from / 32 + 1) * 32) {
		uint32_t rest = set.words[from / 32] >> (from % 32);
		if (rest)
			return from + (unsigned)__builtin_ctz(rest);
	}
	return ARRAY_LEN(traits);
}

static struct attribute_set keep_with(struct attribute_set set, unsigned any_trait,
				      uint32_t minor_version)
{
	struct attribute_set kept = { 0 };
	FOR_EACH_ATTRIBUTE(number, set)
		if ((traits[number] & any_trait) &&
		    (minor_version >= 2 || !(traits[number] & SINCE_4_2)))
			attribute_set_add(&kept, number);
	return kept;
}

static bool sets_equal(struct attribute_set a, struct attribute_set b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

static struct attribute_set set_of(const bitmap4 *bitmap)
{
	struct attribute_set set = { 0 };
	for (size_t i = 0; i < MIN(bitmap->bitmap4_len, ATTRIBUTE_WORDS); i++)
		set.words[i] = bitmap->bitmap4_val[i];
	return set;
}

void attribute_set_put(struct buf *out, struct attribute_set set)
{
	uint32_t count = ATTRIBUTE_WORDS;
	while (count && !set.words[count - 1])
		count--;
	buf_put_u32(out, count);
	for (size_t i = 0; i < count; i++)
		buf_put_u32(out, set.words[i]);
}

nfs_status attributes_wanted(const struct compound *c, const bitmap4 *bitmap,
			     struct attribute_set *set)
{
	struct attribute_set asked = set_of(bitmap);
	*set = keep_with(asked, GET, c->minor_version);
	bool only_set = attribute_set_has(asked, FATTR4_TIME_ACCESS_SET) ||
			attribute_set_has(asked, FATTR4_TIME_MODIFY_SET) ||
			(c->minor_version >= 2 && attribute_set_has(asked, FATTR4_MODE_UMASK));
	return NFS_STATUS(only_set ? NFS4ERR_INVAL : NFS4_OK);
}

struct attribute_set attributes_without_search(struct attribute_set set)
{
	return keep_with(set, OF_ENTRY, 1);
}

nfs_status attributes_all_known(const struct compound *c, const bitmap4 *bitmap,
				struct attribute_set *set)
{
	*set = keep_with(set_of(bitmap), GET | SET, c->minor_version);
	bool known = sets_equal(*set, set_of(bitmap));
	for (size_t i = ATTRIBUTE_WORDS; i < bitmap->bitmap4_len; i++)
		known &= bitmap->bitmap4_val[i] == 0;
	return NFS_STATUS(known ? NFS4_OK : NFS4ERR_ATTRNOTSUPP);
}

static void put_time(struct buf *out, int64_t ns)
{
	int64_t seconds = ns / NS_PER_SECOND, rest = ns % NS_PER_SECOND;
	buf_put_u64(out, (uint64_t)(rest < 0 ? seconds - 1 : seconds));
	buf_put_u32(out, (uint32_t)(rest < 0 ? rest + NS_PER_SECOND : rest));
}

void owner_put(struct buf *out, uint32_t id)
{
	char digits[MAX_ID_DIGITS];
	size_t start = sizeof(digits);
	do
		digits[--start] = (char)('0' + id % 10);
	while (id /= 10);
	codec_put_opaque(out, slice_of(digits + start, sizeof(digits) - start));
}

static uint64_t size_of(const struct inode *inode)
{
	if (inode->type == INODE_DIRECTORY)
		return BLOCK_BYTES;
	return inode->type == INODE_SYMLINK ? inode->target.len : inode->size;
}

/* It is 0 only for a file without data, which tar relies on. */
static uint64_t space_of(const struct inode *inode)
{
	uint64_t bytes = inode->type == INODE_FILE ? inode_data_bytes(inode) : size_of(inode);
	return (bytes + 511) / 512 * 512;
}

/* A snapshot shares its volume's fsid, and tools take equal numbers for the same file. An odd
 * factor gives each snapshot its own shift. */
static uint64_t fileid_of(const struct inode *inode)
{
	static const uint64_t in_snapshot = (uint64_t)1 << 62;
	if (!is_snapshot_id(inode->id.volume))
		return inode->id.inode;
	return in_snapshot |
	       (inode->id.inode + inode->id.volume * 0x9e3779b97f4a7c15) % in_snapshot;
}

/* Returns false if the attribute is not the inode's own. */
static bool put_inode_value(struct buf *out, const struct inode *inode, unsigned number)
{
	struct handle handle;
	switch (number) {
	case FATTR4_TYPE:
		buf_put_u32(out, inode->type);
		break;
	case FATTR4_CHANGE:
		buf_put_u64(out, inode->change);
		break;
	case FATTR4_SIZE:
		buf_put_u64(out, size_of(inode));
		break;
	case FATTR4_FSID:
		buf_put_u64(out, inode->home);
		buf_put_u64(out, 1);
		break;
	case FATTR4_ACL:
		acl_wire_put(out, inode);
		break;
	case FATTR4_FILEHANDLE:
		handle = handle_encode(inode->id, handle_anchor(inode));
		codec_put_opaque(out, slice_of(handle.bytes, sizeof(handle.bytes)));
		break;
	case FATTR4_FILEID:
		buf_put_u64(out, fileid_of(inode));
		break;
	case FATTR4_MOUNTED_ON_FILEID: /* A volume covers a directory of the root. */
		buf_put_u64(out, inode->home && !inode->parent && !inode_is_of_snapshots(inode)
					 ? inode->home + 1
					 : fileid_of(inode));
		break;
	case FATTR4_MODE:
		buf_put_u32(out, inode->mode);
		break;
	case FATTR4_NUMLINKS:
		buf_put_u32(out, inode->links);
		break;
	case FATTR4_OWNER:
		owner_put(out, inode->uid);
		break;
	case FATTR4_OWNER_GROUP:
		owner_put(out, inode->gid);
		break;
	case FATTR4_RAWDEV:
		buf_put_u32(out, inode->device_major);
		buf_put_u32(out, inode->device_minor);
		break;
	case FATTR4_SPACE_USED:
		buf_put_u64(out, space_of(inode));
		break;
	case FATTR4_TIME_ACCESS:
		put_time(out, inode->atime_ns);
		break;
	case FATTR4_TIME_CREATE:
		put_time(out, inode->birth_ns);
		break;
	case FATTR4_TIME_METADATA:
		put_time(out, inode->ctime_ns);
		break;
	case FATTR4_TIME_MODIFY:
		put_time(out, inode->mtime_ns);
		break;
	default:
		return false;
	}
	return true;
}

/* `df` shows what is not free as used. */
struct capacity {
	uint64_t total_bytes, free_bytes, available_bytes;
	uint64_t total_files, free_files;
};

/* The volume's quota, or what files can use at the number of copies that its root asks for. */
static struct capacity capacity_of(struct compound *c, const struct inode *inode)
{
	struct mds *mds = c->request.mds;
	struct engine_space space = fleet_space(mds->fleet);
	struct objective objective = { .copies = 1 };
	struct volume volume = { .id = 0 };
	if (volume_get(c->task, inode->home, &volume))
		objective_resolve(c->task, &volume, NULL, &objective);
	size_t copies = objective_goal(&objective, mds->fleet, 0).copies;
	struct usage room = volume_has_quota(&volume) ? quota_room(c->task, &volume)
						      : (struct usage){ UINT64_MAX, UINT64_MAX };
	uint64_t free_files = NOMINAL_FILES - counter_floor(mds->core, COUNTER_INODE);
	return (struct capacity){
		.total_bytes = volume.quota_bytes ? volume.quota_bytes : space.total_bytes / copies,
		.free_bytes = volume.quota_bytes ? room.bytes : space.free_bytes / copies,
		.available_bytes = MIN(room.bytes, space.free_bytes / copies),
		.total_files = volume.quota_files ? volume.quota_files : NOMINAL_FILES,
		.free_files = volume.quota_files ? room.files : free_files,
	};
}

/* A client that has once been offered the umask sends it for good, and 0.1 would refuse that. */
static struct attribute_set on_offer(const struct compound *c, unsigned uses)
{
	struct attribute_set all = { { UINT32_MAX, UINT32_MAX, UINT32_MAX } };
	if (!format_allows(c->task->core, FORMAT_GUARDS))
		all.words[FATTR4_MODE_UMASK / 32] &= ~(1U << FATTR4_MODE_UMASK % 32);
	return keep_with(all, uses, c->minor_version);
}

static void put_server_value(struct compound *c, struct buf *out, const struct inode *inode,
			     unsigned number)
{
	struct mds *mds = c->request.mds;
	switch (number) {
	case FATTR4_SUPPORTED_ATTRS:
		attribute_set_put(out, on_offer(c, GET | SET));
		break;
	case FATTR4_SUPPATTR_EXCLCREAT:
		attribute_set_put(out, on_offer(c, SET));
		break;
	case FATTR4_LINK_SUPPORT:
	case FATTR4_SYMLINK_SUPPORT:
	case FATTR4_CANSETTIME:
	case FATTR4_CASE_PRESERVING:
	case FATTR4_CHOWN_RESTRICTED:
	case FATTR4_HOMOGENEOUS:
	case FATTR4_NO_TRUNC:
	case FATTR4_XATTR_SUPPORT:
		buf_put_u32(out, true);
		break;
	case FATTR4_UNIQUE_HANDLES: /* See handle_anchor. */
	case FATTR4_NAMED_ATTR:
	case FATTR4_CASE_INSENSITIVE:
	case FATTR4_RDATTR_ERROR:     /* NFS4_OK */
	case FATTR4_FH_EXPIRE_TYPE:   /* FH4_PERSISTENT */
	case FATTR4_CHANGE_ATTR_TYPE: /* NFS4_CHANGE_TYPE_IS_MONOTONIC_INCR */
		buf_put_u32(out, 0);
		break;
	case FATTR4_ACLSUPPORT:
		buf_put_u32(out, ACL_SUPPORT);
		break;
	case FATTR4_FS_CHARSET_CAP:
		buf_put_u32(out, FSCHARSET_CAP4_CONTAINS_NON_UTF8);
		break;
	case FATTR4_LEASE_TIME:
		buf_put_u32(out, MAX(presence_lease_ms(mds->presence) / 1000, 1));
		break;
	case FATTR4_FILES_AVAIL:
	case FATTR4_FILES_FREE:
		buf_put_u64(out, capacity_of(c, inode).free_files);
		break;
	case FATTR4_FILES_TOTAL:
		buf_put_u64(out, capacity_of(c, inode).total_files);
		break;
	case FATTR4_MAXFILESIZE:
		buf_put_u64(out, FILE_MAX_BYTES);
		break;
	case FATTR4_MAXLINK:
		buf_put_u32(out, INODE_MAX_LINKS);
		break;
	case FATTR4_MAXNAME:
		buf_put_u32(out, NAME_MAX_BYTES);
		break;
	case FATTR4_MAXREAD:
	case FATTR4_MAXWRITE:
		buf_put_u64(out, IO_MAX_BYTES);
		break;
	case FATTR4_SPACE_AVAIL:
		buf_put_u64(out, capacity_of(c, inode).available_bytes);
		break;
	case FATTR4_SPACE_FREE:
		buf_put_u64(out, capacity_of(c, inode).free_bytes);
		break;
	case FATTR4_SPACE_TOTAL:
		buf_put_u64(out, capacity_of(c, inode).total_bytes);
		break;
	case FATTR4_TIME_DELTA:
		put_time(out, 1);
		break;
	default:
		INVARIANT(number == FATTR4_FS_LAYOUT_TYPES);
		buf_put_u32(out, 1);
		buf_put_u32(out, LAYOUT4_FLEX_FILES);
	}
}

nfs_status attributes_put(struct compound *c, struct buf *out, struct inode *inode,
			  struct attribute_set wanted)
{
	pt_err err = PT_OK;
	if (inode->segment_count && next_in(keep_with(wanted, FROM_DATA, 1), 0) < ARRAY_LEN(traits))
		err = sizes_refresh(&c->request, inode);
	attribute_set_put(out, wanted);
	buf_put_u32(out, 0);
	size_t start = out->len;
	FOR_EACH_ATTRIBUTE(number, wanted)
		if (!put_inode_value(out, inode, number))
			put_server_value(c, out, inode, number);
	store_u32(out->data + start - 4, out->len - start);
	return nfs_status_from(err);
}

nfs_status owner_parse(struct slice text, uint32_t *id)
{
	uint64_t number = 0;
	if (text.len == 0)
		return NFS_STATUS(NFS4ERR_INVAL);
	for (size_t i = 0; i < text.len; i++) {
		number = number * 10 + (uint64_t)(text.data[i] - '0');
		if (text.data[i] < '0' || text.data[i] > '9' || number >= UINT32_MAX)
			return NFS_STATUS(NFS4ERR_BADOWNER);
	}
	*id = number;
	return NFS_OK;
}

static nfs_status read_id(struct reader *in, uint32_t *id)
{
	struct slice text = codec_read_opaque(in, NFS4_OPAQUE_LIMIT);
	return in->failed ? NFS_STATUS(NFS4ERR_BADXDR) : owner_parse(text, id);
}

/* RFC 8275. */
static nfs_status read_mode_and_umask(struct reader *in, struct attribute_change *change)
{
	change->mode_before_umask = read_u32(in);
	uint32_t umask = read_u32(in);
	if (change->has_mode || umask > 0777)
		return NFS_STATUS(NFS4ERR_INVAL);
	change->has_mode = true;
	change->mode = change->mode_before_umask & ~umask;
	return NFS_OK;
}

/* Times beyond the years 1678 to 2262 are clamped, as Linux does for a file system's range. */
static nfs_status read_time(struct reader *in, enum time_change *change, int64_t *ns)
{
	static const int64_t max_seconds = INT64_MAX / NS_PER_SECOND - 1;
	*change = read_u32(in) == SET_TO_CLIENT_TIME4 ? TIME_GIVEN : TIME_NOW;
	if (*change == TIME_NOW)
		return NFS_OK;
	int64_t seconds = (int64_t)read_u64(in);
	uint32_t rest = read_u32(in);
	if (rest >= NS_PER_SECOND)
		return NFS_STATUS(NFS4ERR_INVAL);
	*ns = MAX(MIN(seconds, max_seconds), -max_seconds) * NS_PER_SECOND + rest;
	return NFS_OK;
}

nfs_status attributes_decode_change(const struct compound *c, const fattr4 *attributes,
				    struct attribute_change *change, struct attribute_set *given)
{
	struct reader in = reader_of(XDR_SLICE(attrlist4, attributes->attr_vals));
	CHECK(attributes_all_known(c, &attributes->attrmask, given));
	if (!sets_equal(*given, keep_with(*given, SET, c->minor_version)))
		return NFS_STATUS(NFS4ERR_INVAL);
	*change = (struct attribute_change){
		.has_size = attribute_set_has(*given, FATTR4_SIZE),
		.has_acl = attribute_set_has(*given, FATTR4_ACL),
		.has_umask = attribute_set_has(*given, FATTR4_MODE_UMASK),
		.has_mode = attribute_set_has(*given, FATTR4_MODE),
		.has_uid = attribute_set_has(*given, FATTR4_OWNER),
		.has_gid = attribute_set_has(*given, FATTR4_OWNER_GROUP),
	};
	if (change->has_size)
		change->size = read_u64(&in);
	if (change->has_acl)
		CHECK(acl_wire_read(c->task, &in, &change->acl));
	if (change->has_mode)
		change->mode = read_u32(&in);
	if (change->has_uid)
		CHECK(read_id(&in, &change->uid));
	if (change->has_gid)
		CHECK(read_id(&in, &change->gid));
	if (attribute_set_has(*given, FATTR4_TIME_ACCESS_SET))
		CHECK(read_time(&in, &change->atime, &change->atime_ns));
	if (attribute_set_has(*given, FATTR4_TIME_MODIFY_SET))
		CHECK(read_time(&in, &change->mtime, &change->mtime_ns));
	if (change->has_umask)
		CHECK(read_mode_and_umask(&in, change));
	if (!reader_done(&in))
		return NFS_STATUS(NFS4ERR_BADXDR);
	return NFS_STATUS(change->mode > MODE_ALL ? NFS4ERR_INVAL : NFS4_OK);
}

void change_info_put(struct buf *out, uint64_t before, uint64_t after)
{
	buf_put_u32(out, true); /* Atomic. */
	buf_put_u64(out, before);
	buf_put_u64(out, after);
}
