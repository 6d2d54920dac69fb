/* attributes.c: one user's extended attributes, modes, ACLs, symbolic links and holes. Nobody
 * else touches them, so the model knows every reply. */
#include "client/xattrs.h"
#include "mds/fs/acl.h"
#include "tests/sim/cluster/workload.h"

#define XATTRS 3
#define SEGMENTS 3
#define STRANGER 1001
#define FILE_NAME "sparse"

static struct model {
	struct user *user;
	struct client_handle directory, handle, guarded;
	uint32_t reader; /* Whom the ACL of `guarded` names, or 0. */
	struct client_file *file;
	uint64_t xattrs[XATTRS]; /* 0 if there is none. */
	uint32_t mode;
	uint64_t size;
	uint64_t stamps[SEGMENTS]; /* At the start of each; 0 for zeros. */
	uint64_t judged;
} model;

static const char *const xattr_names[XATTRS] = { "a", "b", "c" };

static struct slice bytes_of(const uint64_t *number)
{
	return slice_of(number, sizeof(*number));
}

static struct compound about(const struct client_handle *handle)
{
	struct compound compound = { 0 };
	compound_put_handle(&compound, handle);
	return compound;
}

static void expect(struct compound *compound, nfsstat4 status, const char *what, struct buf *data)
{
	user_expect(model.user, compound, status, what, data);
}

static void set_xattr(void)
{
	size_t i = random_below(XATTRS);
	model.xattrs[i] = tick();
	DO(model.user, client_set_xattr, model.user->client, &model.handle, xattr_names[i],
	   bytes_of(&model.xattrs[i]));
}

static void remove_xattr(void)
{
	size_t i = random_below(XATTRS);
	struct outcome outcome = { 0 };
	pt_err err = CALL(model.user, &outcome, client_remove_xattr, model.user->client,
			  &model.handle, xattr_names[i]);
	CHECK(err == (model.xattrs[i] ? PT_OK : PT_ERR_NOT_FOUND), "removing an xattr gives: %s",
	      error_text(err));
	model.xattrs[i] = 0;
}

static void check_xattrs(void)
{
	struct buf data = { 0 };
	struct outcome outcome = { .data = &data };
	size_t count = 0, chosen = random_below(XATTRS);
	MUST(model.user, &outcome, client_list_xattrs, model.user->client, &model.handle, 0);
	for (size_t i = 0; i < XATTRS; i++)
		count += model.xattrs[i] != 0;
	CHECK(data.len == 2 * count, "%zu xattrs are listed, not %zu", data.len / 2, count);
	data.len = 0;
	pt_err err = CALL(model.user, &outcome, client_get_xattr, model.user->client, &model.handle,
			  xattr_names[chosen]);
	CHECK(model.xattrs[chosen] ? slice_equal(buf_slice(&data), bytes_of(&model.xattrs[chosen]))
				   : err == PT_ERR_NOT_FOUND,
	      "an xattr is not as it was left");
	buf_free(&data);
}

static void put_mode(struct compound *compound, nfs_opnum4 op, uint32_t mode)
{
	struct buf *out = compound_op(compound, op);
	if (op == OP_SETATTR)
		XDR_PUT(out, stateid4, &(stateid4){ 0 });
	attrs_put_new(out, &(struct client_new_attrs){ .set_mode = true, .mode = mode });
}

/* Run twice, it would fail. */
static void compare_and_swap_mode(void)
{
	uint32_t mode = model.mode ^ (1 + random_below(077));
	struct compound compound = about(&model.handle);
	put_mode(&compound, OP_VERIFY, model.mode);
	put_mode(&compound, OP_NVERIFY, mode);
	put_mode(&compound, OP_SETATTR, mode);
	expect(&compound, NFS4_OK, "swap the mode", NULL);
	compound = about(&model.handle);
	put_mode(&compound, OP_VERIFY, model.mode);
	expect(&compound, NFS4ERR_NOT_SAME, "compare with the old mode", NULL);
	model.mode = mode;
}

static nfsstat4 read_as(uint32_t uid, const struct client_handle *handle)
{
	struct outcome outcome = { 0 };
	struct rpc_cred cred = { .flavor = RPC_FLAVOR_SYS, .uid = uid, .gid = uid };
	struct compound compound = about(handle);
	compound.cred = &cred;
	COMPOUND_ADD(&compound, READ, .count = 1);
	user_compound(model.user, &outcome, &compound);
	return outcome.status;
}

/* The directory passes one stranger's right to read on to new files. */
static void set_acl(void)
{
	char who[16];
	model.reader = STRANGER + random_below(2);
	text_format(who, sizeof(who), "%u", model.reader);
	struct buf acl = { 0 };
	buf_put_u32(&acl, 1);
	XDR_PUT(&acl, nfsace4,
		(&(nfsace4){ 0 /* Allow. */, ACE_FILE_INHERIT, ACE_READ_DATA,
			     compound_text(who) }));
	struct compound compound = about(&model.guarded);
	COMPOUND_ADD(&compound, SETATTR,
		     .obj_attributes = { { 1, (uint32_t[]){ 1U << FATTR4_ACL } },
					 { acl.len, (char *)acl.data } });
	buf_free(&acl);
	expect(&compound, NFS4_OK, "set an ACL", NULL);
}

static void check_inherited_acl(void)
{
	struct user *user = model.user;
	struct outcome made = { 0 };
	MUST(user, &made, client_open, user->client, &model.guarded, "heir",
	     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0640);
	DO(user, client_close, made.file);
	for (uint32_t uid = STRANGER; uid <= STRANGER + 1; uid++)
		CHECK(read_as(uid, &made.handle) ==
			      (uid == model.reader ? NFS4_OK : NFS4ERR_ACCESS),
		      "an ACL that names user %u misjudges user %u", model.reader, uid);
	DO(user, client_remove, user->client, &model.guarded, "heir");
}

static void follow_symlink(void)
{
	struct user *user = model.user;
	struct buf data = { 0 };
	struct outcome made = { 0 }, read = { .data = &data };
	char target[24];
	text_format(target, sizeof(target), "to%" PRIu64, tick());
	MUST(user, &made, client_symlink, user->client, &model.directory, "link", target);
	MUST(user, &read, client_readlink, user->client, &made.handle);
	CHECK(slice_equal(buf_slice(&data), slice_of_text(target)), "a link has another target");
	DO(user, client_remove, user->client, &model.directory, "link");
	buf_free(&data);
}

/* Only the right way leads to the file. */
static void wander(void)
{
	struct compound compound = { 0 };
	compound_op(&compound, OP_PUTPUBFH);
	COMPOUND_ADD(&compound, LOOKUP, .objname = compound_text(VOLUME_NAME));
	compound_op(&compound, OP_SAVEFH);
	COMPOUND_ADD(&compound, SECINFO, .name = compound_text("attributes"));
	compound_op(&compound, OP_RESTOREFH);
	buf_put_u32(compound_op(&compound, OP_SECINFO_NO_NAME), SECINFO_STYLE4_CURRENT_FH);
	compound_put_handle(&compound, &model.directory);
	compound_op(&compound, OP_LOOKUPP);
	COMPOUND_ADD(&compound, LOOKUP, .objname = compound_text("attributes"));
	COMPOUND_ADD(&compound, LOOKUP, .objname = compound_text(FILE_NAME));
	COMPOUND_ADD(&compound, ACCESS, .access = ACCESS4_READ);
	COMPOUND_ADD(&compound, COMMIT, .count = 0);
	put_mode(&compound, OP_VERIFY, model.mode);
	expect(&compound, NFS4_OK, "walk to the file", NULL);
}

static void write_stamp(void)
{
	size_t i = random_below(SEGMENTS);
	model.stamps[i] = tick();
	model.size = MAX(model.size, i * MIB + sizeof(uint64_t));
	DO(model.user, client_write, model.file, i * MIB, bytes_of(&model.stamps[i]));
	DO(model.user, client_sync, model.file);
}

static void punch(void)
{
	size_t i = random_below(SEGMENTS);
	model.stamps[i] = 0;
	DO(model.user, client_deallocate, model.file, i * MIB, chance(50) ? MIB : KIB);
}

static void allocate(void)
{
	uint64_t end = random_below(SEGMENTS) * MIB + KIB;
	struct compound compound = about(&model.handle);
	COMPOUND_ADD(&compound, ALLOCATE, .aa_stateid = file_stateid(model.file), .aa_length = end);
	expect(&compound, NFS4_OK, "allocate", NULL);
	model.size = MAX(model.size, end);
}

/* A hole may be called data, but never data a hole. */
static void seek_data(size_t segment)
{
	struct buf data = { 0 };
	struct compound compound = about(&model.handle);
	COMPOUND_ADD(&compound, SEEK, .sa_stateid = file_stateid(model.file),
		     .sa_offset = segment * MIB, .sa_what = NFS4_CONTENT_DATA);
	expect(&compound, NFS4_OK, "seek", &data);
	CHECK(load_u64(data.data + data.len - 8) == segment * MIB, "SEEK passes over data");
	buf_free(&data);
}

static void check_segment(size_t i)
{
	struct buf data = { 0 };
	struct outcome outcome = { .data = &data };
	MUST(model.user, &outcome, client_getattr, model.user->client, &model.handle);
	CHECK(outcome.attrs.size == model.size && outcome.attrs.mode == model.mode,
	      "the sparse file has size %" PRIu64 ", not %" PRIu64 ", or another mode",
	      outcome.attrs.size, model.size);
	MUST(model.user, &outcome, client_read, model.file, i * MIB, sizeof(uint64_t));
	CHECK(i * MIB < model.size ? slice_equal(buf_slice(&data), bytes_of(&model.stamps[i]))
				   : data.len == 0,
	      "segment %zu of the sparse file is not as it was left", i);
	if (model.stamps[i])
		seek_data(i);
	buf_free(&data);
}

static void check_some_segment(void)
{
	check_segment(random_below(SEGMENTS));
}

static void work(void *user)
{
	static void (*const operations[])(void) = {
		set_xattr,
		remove_xattr,
		check_xattrs,
		compare_and_swap_mode,
		follow_symlink,
		wander,
		write_stamp,
		punch,
		allocate,
		check_some_segment,
		check_some_segment,
		set_acl,
		check_inherited_acl,
	};
	for (; user == user_at(0) && model.user && keeps_working(model.user); model.judged++)
		operations[random_below(ARRAY_LEN(operations))]();
	if (user != user_at(0) || !model.user)
		return;
	for (size_t i = 0; i < SEGMENTS; i++)
		check_segment(i);
	DO(model.user, client_close, model.file);
}

static void prepare(struct user *first UNUSED)
{
	if (!chance(40))
		return;
	struct outcome made = { 0 }, opened = { 0 };
	struct user *user = model.user = user_new((struct client_options){
		.minor_version = 2, .silence_ms = 600, .no_layouts = chance(30) });
	user->spared = true;
	user->repeat_percent = 5;
	model.mode = 0644;
	MUST(user, &made, client_mkdir, user->client, &user->root, "attributes", 0755);
	MUST(user, &opened, client_open, user->client, &made.handle, FILE_NAME,
	     CLIENT_OPEN_READ | CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, model.mode);
	model.directory = made.handle;
	MUST(user, &made, client_mkdir, user->client, &model.directory, "guarded", 0755);
	model.guarded = made.handle;
	model.handle = opened.handle;
	model.file = opened.file;
}

static uint64_t verify(struct user *user UNUSED)
{
	if (model.user)
		check_xattrs();
	return model.judged;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload attributes_workload = { prepare, work, verify, release };
