#include "mds/fs/access.h"

#include "mds/fs/acl.h"

bool cred_in_group(const struct rpc_cred *cred, uint32_t gid)
{
	for (size_t i = 0; i < cred->group_count; i++)
		if (cred->groups[i] == gid)
			return true;
	size_t low = 0, high = cred->found_group_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (cred->found_groups[middle] == gid)
			return true;
		if (cred->found_groups[middle] < gid)
			low = middle + 1;
		else
			high = middle;
	}
	return cred->gid == gid;
}

static bool is_about(const struct ace *ace, const struct rpc_cred *cred, const struct inode *inode)
{
	switch (ace->who) {
	case WHO_OWNER:
		return cred->uid == inode->uid;
	case WHO_OWNING_GROUP:
		return cred_in_group(cred, inode->gid);
	case WHO_USER:
		return cred->uid == ace->id;
	case WHO_GROUP:
		return cred_in_group(cred, ace->id);
	default:
		return true;
	}
}

/* The rights of which an inode's ACL speaks to the caller. The first entry with one decides. */
struct verdict {
	uint32_t allowed, denied;
};

static struct verdict judge(const struct rpc_cred *cred, const struct inode *inode)
{
	struct verdict verdict = { 0, 0 };
	for (size_t i = 0; i < inode->acl.len / ACE_BYTES; i++) {
		struct ace ace = ace_at(inode->acl, i);
		if ((ace.flags & ACE_INHERIT_ONLY) || !is_about(&ace, cred, inode))
			continue;
		if (ace.denies)
			verdict.denied |= ace.rights & ~verdict.allowed;
		else
			verdict.allowed |= ace.rights & ~verdict.denied;
	}
	return verdict;
}

static bool acl_lets_anyone_execute(const struct inode *inode)
{
	for (size_t i = 0; i < inode->acl.len / ACE_BYTES; i++) {
		struct ace ace = ace_at(inode->acl, i);
		if (!ace.denies && (ace.rights & ACE_EXECUTE))
			return true;
	}
	return false;
}

unsigned access_granted(const struct rpc_cred *cred, const struct inode *inode)
{
	if (cred->uid == 0) {
		bool executable = inode->type == INODE_DIRECTORY || (inode->mode & 0111) ||
				  acl_lets_anyone_execute(inode);
		return MAY_READ | MAY_WRITE | (executable ? MAY_EXECUTE : 0);
	}
	if (inode->acl.len)
		return rights_to_mode(judge(cred, inode).allowed);
	if (cred->uid == inode->uid)
		return inode->mode >> 6 & 7;
	return cred_in_group(cred, inode->gid) ? inode->mode >> 3 & 7 : inode->mode & 7;
}

pt_err access_check(const struct rpc_cred *cred, const struct inode *inode, unsigned wanted)
{
	return (access_granted(cred, inode) & wanted) == wanted ? PT_OK : PT_ERR_ACCESS;
}

pt_err access_check_io(const struct rpc_cred *cred, const struct inode *inode, bool writing)
{
	unsigned enough = writing ? MAY_WRITE : MAY_READ | MAY_EXECUTE;
	return cred->uid == inode->uid || (access_granted(cred, inode) & enough) ? PT_OK
										 : PT_ERR_ACCESS;
}

pt_err access_check_adding(const struct rpc_cred *cred, const struct inode *directory,
			   enum inode_type type)
{
	if (directory->acl.len == 0 || cred->uid == 0)
		return access_check(cred, directory, MAY_WRITE);
	uint32_t right = type == INODE_DIRECTORY ? ACE_APPEND_DATA : ACE_WRITE_DATA;
	return judge(cred, directory).allowed & right ? PT_OK : PT_ERR_ACCESS;
}

/* RFC 8881 section 6.2.1.3.2. */
pt_err access_check_removal(const struct rpc_cred *cred, const struct inode *directory,
			    const struct inode *inode)
{
	struct verdict own = inode ? judge(cred, inode) : (struct verdict){ 0, 0 };
	struct verdict above = judge(cred, directory);
	if (cred->uid == 0 || (own.allowed & ACE_DELETE))
		return PT_OK;
	if (!(above.allowed & ACE_DELETE_CHILD)) {
		if ((own.denied & ACE_DELETE) || (above.denied & ACE_DELETE_CHILD))
			return PT_ERR_ACCESS;
		TRY(access_check_adding(cred, directory, INODE_FILE));
	}
	if (inode && (directory->mode & MODE_STICKY) && cred->uid != directory->uid &&
	    cred->uid != inode->uid)
		return PT_ERR_PERMISSION;
	return PT_OK;
}

/* Without group execute, the set-group-id bit grants nothing. */
static uint32_t privilege_bits(const struct inode *inode)
{
	return inode->mode & (MODE_SET_UID | (inode->mode & MODE_GROUP_EXECUTE ? MODE_SET_GID : 0));
}

uint32_t access_bits_cleared_by_write(const struct rpc_cred *cred, const struct inode *inode)
{
	return cred->uid == 0 ? 0 : privilege_bits(inode);
}

pt_err attributes_check(const struct rpc_cred *cred, const struct inode *inode,
			const struct attribute_change *change)
{
	if (cred->uid == 0)
		return PT_OK;
	bool owner = cred->uid == inode->uid;
	uint32_t rights = judge(cred, inode).allowed;
	/* Nobody may give a file away. */
	bool may_take = owner || (rights & ACE_WRITE_OWNER);
	if (change->has_uid &&
	    (!may_take || (change->uid != inode->uid && change->uid != cred->uid)))
		return PT_ERR_PERMISSION;
	if (change->has_gid &&
	    (!may_take || (change->gid != inode->gid && !cred_in_group(cred, change->gid))))
		return PT_ERR_PERMISSION;
	if (owner)
		return PT_OK;
	if ((change->has_mode || change->has_acl) && !(rights & ACE_WRITE_ACL))
		return PT_ERR_PERMISSION;
	if (rights & ACE_WRITE_ATTRIBUTES)
		return PT_OK;
	if (change->atime == TIME_GIVEN || change->mtime == TIME_GIVEN)
		return PT_ERR_PERMISSION;
	/* A truncation stamps the file by the right of its open. */
	if ((change->atime == TIME_NOW || change->mtime == TIME_NOW) && !change->has_size)
		return access_check(cred, inode, MAY_WRITE);
	return PT_OK;
}

static int64_t changed_time(const struct task *task, enum time_change change, int64_t given,
			    int64_t old)
{
	return change == TIME_KEEP ? old : change == TIME_NOW ? task->now_ns : given;
}

void attributes_apply(struct task *task, const struct rpc_cred *cred, struct inode *inode,
		      const struct attribute_change *change)
{
	if ((change->has_uid || change->has_gid) && inode->type != INODE_DIRECTORY)
		inode->mode &= ~privilege_bits(inode);
	if (change->has_uid)
		inode->uid = change->uid;
	if (change->has_gid)
		inode->gid = change->gid;
	if (change->has_mode) {
		inode->mode = change->mode & MODE_ALL;
		if (cred->uid != 0 && !cred_in_group(cred, inode->gid))
			inode->mode &= ~(uint32_t)MODE_SET_GID;
		if (cred->uid != 0 && cred->uid != inode->uid)
			inode->mode &= ~(uint32_t)MODE_SET_UID;
		acl_follow_mode(task, inode);
	}
	if (change->has_acl)
		acl_set(task, inode, change->acl);
	inode->atime_ns = changed_time(task, change->atime, change->atime_ns, inode->atime_ns);
	inode->mtime_ns = changed_time(task, change->mtime, change->mtime_ns, inode->mtime_ns);
	inode_mark_changed(task, inode);
}
