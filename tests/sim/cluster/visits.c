/* visits.c: a client that comes, takes opens, locks and a layout, and goes again: in order, by a
 * reboot, or by eviction. What it wrote must stay, and what it held must come free. */
#include "client/inode.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/workload.h"

#define READ_AND_WRITE (CLIENT_OPEN_READ | CLIENT_OPEN_WRITE)

static struct model {
	struct user *user;
	struct client_handle handle;
	struct client_file *file; /* Open and locked throughout a visit. */
	uint64_t stamp;
	uint64_t judged;
} model;

static struct compound about_the_file(void)
{
	struct compound compound = { 0 };
	compound_put_handle(&compound, &model.handle);
	return compound;
}

static struct client_file *open_file(void)
{
	struct user *user = model.user;
	struct outcome opened = { 0 };
	MUST(user, &opened, client_open, user->client, &user->root, "visited",
	     READ_AND_WRITE | CLIENT_OPEN_CREATE, 0644);
	model.handle = opened.handle;
	return opened.file;
}

static void write_stamp(void)
{
	model.stamp = tick();
	DO(model.user, client_write, model.file, 0, slice_of(&model.stamp, sizeof(model.stamp)));
	DO(model.user, client_sync, model.file);
}

static void arrive(void)
{
	struct buf data = { 0 };
	struct outcome outcome = { .data = &data };
	model.file = open_file();
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     CALL(model.user, &outcome, client_lock, model.file, 0, 1, true) == PT_ERR_CONFLICT;
	     sleep_ms(300))
		CHECK(now_ms() < deadline_ms, "the lock of a client that has gone is still held");
	succeeded(model.user, &outcome, "lock");
	MUST(model.user, &outcome, client_read, model.file, 0, sizeof(model.stamp));
	CHECK(slice_equal(buf_slice(&data),
			  slice_of(&model.stamp, model.stamp ? sizeof(model.stamp) : 0)),
	      "what the last visitor synced is gone");
	buf_free(&data);
	write_stamp();
}

static void expect_stateid(stateid4 stateid, nfsstat4 expected)
{
	struct buf data = { 0 };
	struct compound compound = { 0 };
	COMPOUND_ADD(&compound, TEST_STATEID, .ts_stateids = { 1, &stateid });
	user_expect(model.user, &compound, NFS4_OK, "test a stateid", &data);
	uint32_t status = load_u32(data.data + data.len - 4);
	CHECK(status == expected, "a stateid tests as %u, not %d", status, expected);
	buf_free(&data);
}

/* Run twice, it would raise the stateid twice. */
static void downgrade_an_open(void)
{
	struct client_file *file = open_file();
	struct compound compound = about_the_file();
	stateid4 before = file->stateid;
	COMPOUND_ADD(&compound, OPEN_DOWNGRADE, .open_stateid = before,
		     .share_access = OPEN4_SHARE_ACCESS_READ);
	user_expect(model.user, &compound, NFS4_OK, "downgrade", NULL);
	file->stateid.seqid++;
	expect_stateid(file->stateid, NFS4_OK);
	expect_stateid(before, NFS4ERR_OLD_STATEID);
	DO(model.user, client_close, file);
	expect_stateid(before, NFS4ERR_BAD_STATEID);
}

/* The server is to call back once the lock is free. */
static void wait_for_own_lock(void)
{
	struct compound compound = about_the_file();
	lock_owner4 owner = { model.user->client->id, { 6, (char[]){ "waiter" } } };
	COMPOUND_ADD(&compound, LOCK, .locktype = WRITEW_LT, .length = 1,
		     .locker = { true,
				 { .open_owner = { .open_stateid = model.file->stateid,
						   .lock_owner = owner } } });
	user_expect(model.user, &compound, NFS4ERR_DENIED, "take a lock that is held", NULL);
	struct client_file *other = open_file();
	struct outcome outcome = { 0 };
	CHECK(CALL(model.user, &outcome, client_test_lock, other, 0, 1, false) == PT_ERR_CONFLICT,
	      "LOCKT does not see a lock");
	DO(model.user, client_test_lock, other, 1, 1, true);
	DO(model.user, client_close, other);
}

static void tend_session(void)
{
	struct compound compound = { 0 };
	callback_sec_parms4 security = { .cb_secflavor = NFS4_AUTH_NONE };
	COMPOUND_ADD(&compound, BACKCHANNEL_CTL, NFS4_CALLBACK, { 1, &security });
	user_expect(model.user, &compound, NFS4_OK, "set up the back channel", NULL);
	COMPOUND_ADD(&compound, SET_SSV, .ssa_ssv = { 0 });
	user_expect(model.user, &compound, NFS4ERR_INVAL, "set an SSV", NULL);
}

/* The layout may have been taken away by then, so any answer will do. The data must not suffer. */
static void report_on_layout(void)
{
	const struct inode *inode = model.file->inode;
	if (!inode->has_layout || !inode->segments)
		return;
	uint32_t notices = 1U << NOTIFY_DEVICEID4_DELETE;
	GETDEVICEINFO4args watch = { .gdia_layout_type = LAYOUT4_FLEX_FILES,
				     .gdia_maxcount = 4 * KIB,
				     .gdia_notify_types = { 1, &notices } };
	device_error4 error = { .de_status = chance(50) ? NFS4ERR_ACCESS : NFS4ERR_NXIO,
				.de_opnum = OP_ILLEGAL };
	memcpy(watch.gdia_device_id, inode->segments->mirrors[0].device_id, sizeof(deviceid4));
	memcpy(error.de_deviceid, watch.gdia_device_id, sizeof(deviceid4));
	struct compound compound = about_the_file();
	XDR_PUT(compound_op(&compound, OP_GETDEVICEINFO), GETDEVICEINFO4args, &watch);
	COMPOUND_ADD(&compound, LAYOUTSTATS, .lsa_length = MIB,
		     .lsa_stateid = inode->layout_stateid,
		     .lsa_layoutupdate.lou_type = LAYOUT4_FLEX_FILES);
	COMPOUND_ADD(&compound, LAYOUTERROR, .lea_length = MIB,
		     .lea_stateid = inode->layout_stateid, .lea_errors = { 1, &error });
	user_compound(model.user, &(struct outcome){ 0 }, &compound);
	if (chance(30))
		readdress(random_below(DATA_SERVERS));
}

static void leave_in_order(void)
{
	DO(model.user, client_close, model.file);
	struct outcome outcome = { 0 };
	CALL(model.user, &outcome, client_shut_down, model.user->client);
}

static void evict(const struct user *user)
{
	API_MUST(NULL, "DELETE /v1/clients/%" PRIu64, user->client->id);
}

static void leave_and_return(void)
{
	const struct client_stats *stats = user_stats(model.user);
	CHECK(!stats->sessions_lost && !stats->state_lost, "the visitor has lost its state");
	if (chance(40))
		leave_in_order();
	else if (chance(50))
		evict(model.user);
	user_reboot(model.user);
	arrive();
}

/* It goes on, unaware, and must harm nothing. */
static void evict_a_worker(void)
{
	struct user *user = chance(15) ? user_doom() : NULL;
	if (user)
		evict(user);
}

static void work(void *user)
{
	static void (*const operations[])(void) = {
		write_stamp,	  downgrade_an_open, wait_for_own_lock, tend_session,
		report_on_layout, report_on_layout,  leave_and_return,	evict_a_worker,
	};
	if (user != user_at(0) || !model.user)
		return;
	for (arrive(); keeps_working(model.user); model.judged++) {
		operations[random_below(ARRAY_LEN(operations))]();
		workloads_pause(random_below(200));
	}
	DO(model.user, client_close, model.file);
}

static void prepare(struct user *user UNUSED)
{
	if (!chance(40))
		return;
	model.user = user_new((struct client_options){
		.owner = "visitor", .minor_version = 2, .silence_ms = 600 });
	model.user->spared = true;
}

static uint64_t verify(struct user *user UNUSED)
{
	return model.judged;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload visits_workload = { prepare, work, verify, release };
