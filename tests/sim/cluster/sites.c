/* sites.c: a volume is changed at random and replicated, over a link that loses and delays
 * messages. Its replica is promoted, and the two change places. */
#include "client/xattrs.h"
#include "tests/sim/cluster/twins.h"
#include "tests/sim/cluster/workload.h"

#define CONFLICT 409
#define NOT_FOUND 404

static struct model {
	struct user *user;
	const char *source, *replica;
	char mark[24]; /* A snapshot of the source's own, or empty. */
	uint64_t judged;
} model;

struct place {
	struct client_handle directory;
	char name[2];
	struct outcome found;
};

static struct client_handle root_of(const char *volume)
{
	struct outcome root = { 0 };
	MUST(model.user, &root, client_lookup, model.user->client, NULL, volume);
	return root.handle;
}

static struct place pick(const char *volume)
{
	struct place place = { .directory = root_of(volume) };
	for (;;) {
		place.name[0] = (char)('a' + random_below(4));
		if (CALL(model.user, &place.found, client_lookup, model.user->client,
			 &place.directory, place.name) != PT_OK ||
		    place.found.attrs.type != NF4DIR || chance(35))
			return place;
		place.directory = place.found.handle;
	}
}

static uint64_t pick_offset(void)
{
	return chance(75) ? random_below(20) : (1 + random_below(2)) * MIB - 10 + random_below(20);
}

static void write_file(const struct place *place)
{
	struct user *user = model.user;
	struct outcome opened = { 0 };
	uint64_t stamp = tick();
	if (CALL(user, &opened, client_open, user->client, &place->directory, place->name,
		 CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644) != PT_OK)
		return;
	DO(user, client_write, opened.file, pick_offset(), slice_of(&stamp, sizeof(stamp)));
	if (chance(10)) { /* A snapshot may catch it without a name. */
		DO(user, client_remove, user->client, &place->directory, place->name);
		sleep_ms(random_below(1200));
	}
	DO(user, client_close, opened.file);
}

/* Many of these are refused, which does no harm. */
static void change_something(const char *volume)
{
	struct user *user = model.user;
	struct place place = pick(volume);
	const struct client_handle *handle = &place.found.handle;
	struct client_new_attrs attrs = { .size = pick_offset(),
					  .mode = 0700 + random_below(0100) };
	struct outcome ignored = { 0 };
	uint64_t choice = random_below(10), stamp = tick();
	if (choice < 3) {
		write_file(&place);
	} else if (place.found.err != PT_OK && choice < 8) {
		DO(user, client_mkdir, user->client, &place.directory, place.name, 0755);
	} else if (place.found.err != PT_OK) {
		DO(user, client_symlink, user->client, &place.directory, place.name, volume);
	} else if (choice < 6) {
		struct place to = pick(volume);
		if (choice == 3)
			CALL(user, &ignored, client_link, user->client, handle, &to.directory,
			     to.name);
		else
			CALL(user, &ignored, client_rename, user->client, &place.directory,
			     place.name, &to.directory, to.name);
	} else if (choice == 6) {
		CALL(user, &ignored, client_remove, user->client, &place.directory, place.name);
	} else if (choice == 7 && chance(30)) {
		CALL(user, &ignored, client_remove_xattr, user->client, handle, "x");
	} else if (choice == 7) {
		CALL(user, &ignored, client_set_xattr, user->client, handle, chance(50) ? "x" : "y",
		     slice_of(&stamp, sizeof(stamp)));
	} else {
		attrs.set_size = place.found.attrs.type == NF4REG;
		attrs.set_mode = chance(50);
		CALL(user, &ignored, client_setattr, user->client, handle, &attrs);
	}
}

static void change_source(void)
{
	for (uint64_t left = 1 + random_below(6); left > 0; left--)
		change_something(model.source);
	if (chance(50))
		API_MUST(NULL, "POST " REPLICATION "/sync", model.source);
}

static bool hold(const char *volume, const char *snapshot, const char *held)
{
	unsigned status =
		API(NULL, "PATCH /v1/volumes/%s/snapshots/%s {'held':%s}", volume, snapshot, held);
	CHECK(status < 300 || status == NOT_FOUND, "a hold gets %u", status);
	return status < 300;
}

static void compare_snapshot(const char *volume, const char *snapshot, const char *other)
{
	char path[128];
	text_format(path, sizeof(path), "%s/.snapshot/%s", volume, snapshot);
	twins_compare(model.user, path, other);
	model.judged++;
}

/* Whatever it shows now, while rounds go on. */
static void check_shown(void)
{
	json_t *status;
	char path[128];
	API_MUST(&status, "GET " REPLICATION, model.replica);
	const char *name = text_in(status, "snapshot");
	text_format(path, sizeof(path), "%s/.snapshot/%s", model.replica, name);
	if (hold(model.source, name, "true") && hold(model.replica, name, "true"))
		compare_snapshot(model.source, name, path);
	hold(model.source, name, "false");
	hold(model.replica, name, "false");
	json_decref(status);
}

static void check_caught_up(void)
{
	struct client_handle root = root_of(model.replica);
	struct outcome made = { 0 };
	twins_sync(model.source);
	twins_compare(model.user, model.source, model.replica);
	CHECK(CALL(model.user, &made, client_mkdir, model.user->client, &root, "new", 0755) ==
		      PT_ERR_READ_ONLY,
	      "a replica can be written");
	model.judged++;
}

static void use_mark(void)
{
	if (!model.mark[0] || chance(20)) {
		text_format(model.mark, sizeof(model.mark), "mark%" PRIu64, tick());
		API_INSIST("POST /v1/volumes/%s/snapshots {'name':'%s'}", model.source, model.mark);
	} else if (chance(50)) {
		API_INSIST("POST /v1/volumes/%s/snapshots/%s/rollback", model.source, model.mark);
	} else {
		API(NULL, "POST /v1/volumes/%s/snapshots/%s/restore {'path':'/a','replace':true}",
		    model.source, model.mark);
	}
}

static void change_settings(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':%d,'quota_files':%d}",
		 chance(50) ? model.source : model.replica, chance(60) ? 2 : 0,
		 chance(50) ? 100000 : 0);
}

static void pause_a_while(void)
{
	API_MUST(NULL, "POST " REPLICATION "/pause", model.source);
	change_something(model.source);
	API_MUST(NULL, "POST " REPLICATION "/resume", model.source);
}

static void reverse(bool discards)
{
	const char *former = model.source;
	API_INSIST("POST " REPLICATION "/reverse {%s,'volume':'%s','discard':%s}", model.replica,
		   other_site(), former, discards ? "true" : "false");
	model.source = model.replica;
	model.replica = former;
	model.mark[0] = '\0';
}

static void switch_over(void)
{
	twins_sync(model.source);
	API_MUST(NULL, "POST " REPLICATION "/promote", model.replica);
	change_something(model.replica);
	reverse(false);
	check_caught_up();
}

/* At any moment, and with changes at both sites. */
static void fail_over_to_replica(void)
{
	struct client_handle root = root_of(model.source);
	json_t *promoted;
	unsigned status;
	change_source();
	sleep_ms(random_below(100));
	API_MUST(&promoted, "POST " REPLICATION "/promote", model.replica);
	compare_snapshot(model.replica, text_in(promoted, "snapshot"), model.replica);
	json_decref(promoted);
	change_something(model.replica);
	if (chance(30)) {
		twins_await_state(model.source, "refused");
		API_INSIST("POST " REPLICATION "/resume {'discard':true}", model.source);
	} else {
		DO(model.user, client_mkdir, model.user->client, &root, "diverged", 0755);
		while ((status = API(NULL, "POST " REPLICATION "/reverse {%s,'volume':'%s'}",
				     model.replica, other_site(), model.source)) == API_OBSTRUCTED)
			sleep_ms(200);
		CHECK(status == CONFLICT, "reversing diverged sites gets %u", status);
		reverse(true);
	}
	check_caught_up();
}

static void work(void *user)
{
	static void (*const operations[])(void) = {
		change_source,	      change_source, change_source,
		change_source,	      change_source, check_shown,
		check_caught_up,      use_mark,	     use_mark,
		change_settings,      pause_a_while, switch_over,
		fail_over_to_replica,
	};
	if (user != user_at(0) || !model.user)
		return;
	while (keeps_working(model.user))
		operations[random_below(ARRAY_LEN(operations))]();
	check_caught_up();
	API_MUST(NULL, "DELETE /v1/volumes/%s?recursive=true", model.replica);
	API_MUST(NULL, "DELETE /v1/volumes/%s?recursive=true", model.source);
}

void sites_set_up(void)
{
	model = (struct model){ .source = "east", .replica = "west" };
	model.user = user_new((struct client_options){ .silence_ms = 600, .minor_version = 2 });
	model.user->spared = true;
	API_MUST(NULL, "POST /v1/volumes {'name':'east','segment_size':%d,'copies':%u}", (int)MIB,
		 cluster.shape.copies);
	for (size_t i = 0; i < 6; i++)
		change_something(model.source);
	API_INSIST("POST " REPLICATION " {%s,'volume':'west','every_ms':1000,'keep':%d}",
		   model.source, other_site(), 1 + (int)random_below(3));
	twins_sync(model.source);
	couriers.lost_percent = chance(50) ? 4 : 0;
	couriers.lost_reply_percent = chance(50) ? 4 : 0;
	couriers.late_percent = chance(50) ? 4 : 0;
}

static void prepare(struct user *user UNUSED)
{
	if (chance(30))
		sites_set_up();
}

static uint64_t verify(struct user *user UNUSED)
{
	return model.judged;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload sites_workload = { prepare, work, verify, release };
