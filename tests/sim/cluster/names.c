/* names.c: the namespace. Each name is changed by one user only, so the model knows every reply,
 * and a request that ran twice, or not at all, gives another. Anyone looks names up, and must find
 * them at least as new as the last acknowledged change. */
#include "common/log.h"
#include "tests/sim/cluster/workload.h"

#define DIRECTORIES 2
#define NAMES_PER_USER 6

struct object {
	struct object *next;
	bool is_directory;
	struct client_handle handle; /* Empty until its creation is acknowledged. */
	unsigned links;
};

struct name {
	const struct client_handle *directory;
	char text[16];
	/* All that it has stood for, with NULL for nothing. The last may be on its way still. */
	struct object **versions;
	size_t count;
	size_t seen; /* The newest that was acknowledged, or found by anyone. */
};

static struct {
	struct client_handle directories[DIRECTORIES];
	struct name names[MAX_USERS][NAMES_PER_USER];
	struct object *objects;
	uint64_t judged;
} model;

static struct object *meaning(const struct name *name)
{
	return name->versions[name->count - 1];
}

static void foresee(struct name *name, struct object *object)
{
	if (name->count && meaning(name))
		meaning(name)->links--;
	if (object)
		object->links++;
	name->versions = mem_resize(name->versions, name->count + 1, sizeof(struct object *));
	name->versions[name->count++] = object;
}

static struct object *object_new(bool is_directory)
{
	struct object *object = mem_alloc(sizeof(*object));
	*object = (struct object){ .next = model.objects, .is_directory = is_directory };
	return model.objects = object;
}

static struct name *name_of(const struct user *user)
{
	return &model.names[user->number - 1][random_below(NAMES_PER_USER)];
}

/* Returns whether the change was made. */
static bool judge(const struct user *user, const struct outcome *outcome, nfsstat4 expected,
		  const char *what, struct name *name)
{
	log_debug("user %zu: %s %s: status %d", user->number, what, name->text, outcome->status);
	if (user->doomed)
		return false;
	nfsstat4 status = outcome->err ? outcome->status : NFS4_OK;
	CHECK(status == expected, "user %zu: %s %s gives NFS status %d, not %d", user->number, what,
	      name->text, status, expected);
	model.judged++;
	name->seen = name->count - 1;
	return status == NFS4_OK;
}

static void create_file(struct user *user)
{
	struct name *name = name_of(user);
	struct outcome opened = { 0 }, outcome = { 0 };
	bool exists = meaning(name) != NULL;
	if (!exists)
		foresee(name, object_new(false));
	unsigned flags = CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE | CLIENT_OPEN_EXCLUSIVE;
	CALL(user, &opened, client_open, user->client, name->directory, name->text,
	     flags | (chance(30) ? CLIENT_OPEN_LAYOUT : 0), 0644);
	if (!judge(user, &opened, exists ? NFS4ERR_EXIST : NFS4_OK, "create", name))
		return;
	meaning(name)->handle = opened.handle;
	/* Some get data, and some lose their name while open: neither may leak a data file. */
	if (chance(15)) {
		foresee(name, NULL);
		CALL(user, &outcome, client_remove, user->client, name->directory, name->text);
		judge(user, &outcome, NFS4_OK, "remove the open", name);
	}
	if (chance(40)) {
		CALL(user, &outcome, client_write, opened.file, 0, slice_of_text(name->text));
		succeeded(user, &outcome, "write a new file");
	}
	CALL(user, &outcome, client_close, opened.file);
	succeeded(user, &outcome, "close a new file");
}

static void make_directory(struct user *user)
{
	struct name *name = name_of(user);
	struct outcome outcome = { 0 };
	bool exists = meaning(name) != NULL;
	if (!exists)
		foresee(name, object_new(true));
	CALL(user, &outcome, client_mkdir, user->client, name->directory, name->text, 0755);
	if (judge(user, &outcome, exists ? NFS4ERR_EXIST : NFS4_OK, "mkdir", name))
		meaning(name)->handle = outcome.handle;
}

static void link_file(struct user *user)
{
	struct object *file = meaning(name_of(user));
	struct name *name = name_of(user);
	struct outcome outcome = { 0 };
	bool exists = meaning(name) != NULL;
	if (!file || file->is_directory)
		return;
	if (!exists)
		foresee(name, file);
	CALL(user, &outcome, client_link, user->client, &file->handle, name->directory, name->text);
	judge(user, &outcome, exists ? NFS4ERR_EXIST : NFS4_OK, "link", name);
}

static void rename_any(struct user *user)
{
	struct name *from = name_of(user), *to = name_of(user);
	struct object *moved = meaning(from), *replaced = meaning(to);
	struct outcome outcome = { 0 };
	if (moved && replaced && moved->is_directory != replaced->is_directory)
		return;
	if (moved && moved != replaced) {
		foresee(to, moved);
		foresee(from, NULL);
	}
	CALL(user, &outcome, client_rename, user->client, from->directory, from->text,
	     to->directory, to->text);
	if (judge(user, &outcome, moved ? NFS4_OK : NFS4ERR_NOENT, "rename", from))
		to->seen = to->count - 1;
}

static void remove_any(struct user *user)
{
	struct name *name = name_of(user);
	struct outcome outcome = { 0 };
	bool exists = meaning(name) != NULL;
	if (exists)
		foresee(name, NULL);
	CALL(user, &outcome, client_remove, user->client, name->directory, name->text);
	judge(user, &outcome, exists ? NFS4_OK : NFS4ERR_NOENT, "remove", name);
}

static bool may_be(const struct object *object, const struct outcome *found)
{
	if (!object || found->err)
		return !object && found->err;
	return !object->handle.len || handles_equal(&object->handle, &found->handle);
}

static void look_up(struct user *user, struct name *name, struct outcome *found)
{
	size_t version = name->seen;
	if (CALL(user, found, client_lookup, user->client, name->directory, name->text) !=
		    PT_ERR_NOT_FOUND &&
	    !succeeded(user, found, "look up"))
		return;
	while (version < name->count && !may_be(name->versions[version], found))
		version++;
	CHECK(version < name->count, "user %zu finds %s as it was before an acknowledged change",
	      user->number, name->text);
	name->seen = MAX(name->seen, version);
	model.judged++;
}

static void look_up_any(struct user *user)
{
	look_up(user, name_of(user_at(random_below(user_count()))), &(struct outcome){ 0 });
}

/* Appends a short page's names, and returns whether there may be more. */
static bool list_page(struct user *user, const struct client_handle *directory, READDIR4args *args,
		      struct buf *names)
{
	struct buf data = { 0 };
	struct outcome outcome = { .data = &data };
	struct compound compound = { 0 };
	compound_put_handle(&compound, directory);
	XDR_PUT(compound_op(&compound, OP_READDIR), READDIR4args, args);
	user_compound(user, &outcome, &compound);
	bool more = succeeded(user, &outcome, "list a directory");
	struct reader in = reader_of(buf_slice(&data));
	if (more) {
		read_bytes(&in, 16); /* Two operations, each with its status. */
		memcpy(args->cookieverf, read_bytes(&in, NFS4_VERIFIER_SIZE).data,
		       NFS4_VERIFIER_SIZE);
		while (read_u32(&in)) {
			args->cookie = read_u64(&in);
			buf_put_sized(names, codec_read_opaque(&in, NFS4_MAX_NAME_BYTES));
			read_bytes(&in, 4 * (size_t)read_u32(&in));
			codec_read_opaque(&in, 0);
		}
		more = !read_u32(&in);
		CHECK(reader_done(&in), "a READDIR's reply is malformed");
	}
	buf_free(&data);
	return more;
}

static size_t times_listed(const struct buf *names, const struct name *name)
{
	size_t times = 0;
	for (struct reader in = reader_of(buf_slice(names)); in.rest.len;)
		times += slice_equal(read_sized(&in, NFS4_MAX_NAME_BYTES),
				     slice_of_text(name->text));
	return times;
}

/* No name is listed twice, and one that was left alone meanwhile is listed if it exists. */
static void list_under_change(struct user *user)
{
	size_t seen[MAX_USERS][NAMES_PER_USER];
	const struct client_handle *directory = &model.directories[random_below(DIRECTORIES)];
	READDIR4args args = { .dircount = 128, .maxcount = 128 };
	struct buf names = { 0 };
	for (size_t owner = 0; owner < MAX_USERS; owner++)
		for (size_t i = 0; i < NAMES_PER_USER; i++)
			seen[owner][i] = model.names[owner][i].seen;
	while (list_page(user, directory, &args, &names))
		sleep_ms(random_below(30));
	for (size_t owner = 0; owner < MAX_USERS && !user->doomed; owner++)
		for (size_t i = 0; i < NAMES_PER_USER; i++) {
			const struct name *name = &model.names[owner][i];
			size_t times = times_listed(&names, name);
			bool is_here = name->directory == directory && meaning(name);
			CHECK(seen[owner][i] == name->count - 1 ? times == is_here : times <= 1,
			      "user %zu finds %s listed %zu times", user->number, name->text,
			      times);
		}
	model.judged++;
	buf_free(&names);
}

static void check_links(struct user *user, const struct object *object)
{
	struct outcome outcome = { 0 };
	CALL(user, &outcome, client_getattr, user->client, &object->handle);
	if (succeeded(user, &outcome, "get attributes"))
		CHECK(outcome.attrs.links == object->links + object->is_directory,
		      "an object with %u names has %u links", object->links, outcome.attrs.links);
}

static void check_own_links(struct user *user)
{
	const struct object *object = meaning(name_of(user));
	if (object)
		check_links(user, object);
}

static void work(void *user)
{
	static void (*const operations[])(struct user *) = {
		create_file, create_file,     make_directory,	 link_file,   rename_any,
		rename_any,  remove_any,      remove_any,	 look_up_any, look_up_any,
		look_up_any, check_own_links, list_under_change,
	};
	while (keeps_working(user))
		operations[random_below(ARRAY_LEN(operations))](user);
}

static void prepare(struct user *user)
{
	for (size_t i = 0; i < DIRECTORIES; i++) {
		struct outcome made = { 0 };
		char text[16];
		text_format(text, sizeof(text), "names%zu", i);
		CALL(user, &made, client_mkdir, user->client, &user->root, text, 0755);
		succeeded(user, &made, "mkdir");
		model.directories[i] = made.handle;
	}
	for (size_t owner = 0; owner < MAX_USERS; owner++)
		for (size_t i = 0; i < NAMES_PER_USER; i++) {
			struct name *name = &model.names[owner][i];
			name->directory = &model.directories[i % DIRECTORIES];
			text_format(name->text, sizeof(name->text), "u%zu-%zu", owner + 1, i);
			foresee(name, NULL);
		}
}

static uint64_t verify(struct user *user)
{
	struct outcome outcome = { 0 };
	size_t present = 0, listed = 0;
	for (size_t owner = 0; owner < user_count(); owner++)
		for (size_t i = 0; i < NAMES_PER_USER; i++) {
			struct name *name = &model.names[owner][i];
			look_up(user, name, &outcome);
			present += outcome.err == PT_OK;
			if (meaning(name) && !user_at(owner)->doomed)
				check_links(user, meaning(name));
		}
	for (size_t i = 0; i < DIRECTORIES; i++) {
		CALL(user, &outcome, client_readdir, user->client, &model.directories[i], 0, 0);
		succeeded(user, &outcome, "list a directory");
		listed += outcome.entry_count;
	}
	CHECK(listed == present, "%zu names are listed, and %zu found", listed, present);
	return model.judged;
}

static void release(void)
{
	for (size_t owner = 0; owner < MAX_USERS; owner++)
		for (size_t i = 0; i < NAMES_PER_USER; i++)
			free(model.names[owner][i].versions);
	for (struct object *object; (object = model.objects); free(object))
		model.objects = object->next;
	memset(&model, 0, sizeof(model));
}

const struct workload names_workload = { prepare, work, verify, release };
