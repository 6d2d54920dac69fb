/* Messages from another site to a real replica. A part is records, or a whole message. Whatever
 * they say, the replica must show a sound tree, and be fit to promote. */
#include "mds/fs/acl.h"
#include "mds/ops/replication_stream.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stage.h"

enum flag { THEN_FINISH = 1, IS_WHOLE = 2, THEN_RESTART = 4, ABANDONS = 8, PLAIN = '@' };
enum number { ROOT = 16, DIRECTORY, INNER, DATA, SYMLINK, DEVICE, HOLDER };

#define JOBS_MS 200

static struct stream_message next;
static bool accepted, answered;

static void respond(void *arg UNUSED, const struct control_response *response)
{
	struct standing standing;
	answered = true;
	accepted &= response->status == 200;
	if (cluster.verbose && response->status != 200)
		print_message("%.*s", (int)response->body.len, (const char *)response->body.data);
	if (response->status != 200)
		return;
	CHECK(standing_decode(response->body, &standing), "an answer does not decode");
	next.turn = standing.turn;
	next.base = standing.common;
}

static void send_bytes(struct slice bytes)
{
	answered = false;
	control_handle(&cluster.nodes[0].control,
		       &(struct control_request){ "POST", "/v1/replicas/twin",
						  "Bearer " ADMIN_TOKEN, NULL, bytes },
		       respond, NULL);
	wait_for(&answered);
}

static void send_message(enum message_kind kind, struct slice records)
{
	struct buf bytes = { 0 };
	next.kind = kind;
	text_format(next.name, sizeof(next.name), "s%" PRIu64, next.stamp);
	message_encode(&bytes, &next);
	buf_put(&bytes, records.data, records.len);
	send_bytes(buf_slice(&bytes));
	buf_free(&bytes);
}

static const struct stream_message first = {
	.lineage = 7, .root = ROOT, .segment_bytes = MIB, .every_ms = 1000, .keep = 9, .stamp = 1
};

bool fuzz_run(const struct input *input)
{
	struct standing ignored;
	cluster_start((struct cluster_shape){ .seed = 1, .node_count = 1, .copies = 2 });
	accepted = true;
	next = first;
	send_message(MESSAGE_OPEN, slice_of("", 0));
	for (const struct part *part = input->parts; part < input->parts + input->count; part++) {
		standing_decode(part->body, &ignored);
		send_message(MESSAGE_ASK, slice_of("", 0));
		if (part->kind & IS_WHOLE)
			send_bytes(part->body);
		else
			send_message(MESSAGE_RECORDS, part->body);
		if (part->kind & THEN_FINISH)
			send_message(MESSAGE_FINISH, slice_of("", 0));
		next.stamp += (part->kind & (THEN_FINISH | ABANDONS)) != 0;
		if (part->kind & THEN_RESTART)
			stage_restart();
	}
	API(NULL, "POST /v1/volumes/twin/replication/promote");
	API_MUST(NULL, "GET /v1/volumes/twin");
	API(NULL, "PATCH /v1/volumes/twin {'mode':'0700'}");
	sleep_ms(JOBS_MS);
	stage_close();
	return accepted;
}

static struct buf records;

#define PUT(...) stream_record_encode(&records, &(struct record){ __VA_ARGS__ })
#define PUT_INODE(number_, ...) PUT(RECORD_INODE, number_, .inode = { __VA_ARGS__ })
#define TEXT(text) .bytes = slice_of_text(text)

static void seed_tree(void)
{
	static const uint8_t acl[ACE_BYTES] = {
		ACE_FILE_INHERIT, WHO_USER, 0, 0, 0, 9, 0, 0, 0, 3
	};
	PUT_INODE(ROOT, .type = INODE_DIRECTORY, .mode = 0755, .acl = { acl, sizeof(acl) });
	PUT_INODE(DIRECTORY, .type = INODE_DIRECTORY);
	PUT_INODE(INNER, .type = INODE_DIRECTORY);
	PUT_INODE(DATA, .type = INODE_FILE, .size = MIB + 9, .segment_bytes = MIB);
	PUT_INODE(SYMLINK, .type = INODE_SYMLINK, .size = 1, .target = slice_of_text("x"));
	PUT_INODE(DEVICE, .type = INODE_BLOCK_DEVICE, .device_major = 8);
	PUT_INODE(HOLDER, .type = INODE_DIRECTORY, .role = ROLE_HOLDER);
	seed_take(PLAIN, &records);
	PUT(RECORD_ADD_NAME, INNER, DIRECTORY, TEXT("inner"));
	PUT(RECORD_ADD_NAME, DIRECTORY, ROOT, TEXT("dir"));
	PUT(RECORD_ADD_NAME, DATA, ROOT, TEXT("file"));
	PUT(RECORD_ADD_NAME, DATA, INNER, TEXT("link"));
	PUT(RECORD_ADD_NAME, SYMLINK, ROOT, TEXT("symlink"));
	PUT(RECORD_ADD_NAME, DEVICE, HOLDER, TEXT("device"));
	PUT(RECORD_XATTRS, DATA, TEXT("\3key\5value"));
	PUT(RECORD_PIECE, DATA, .offset = 0, .length = 100, TEXT("first"));
	seed_take(PLAIN, &records);
	PUT(RECORD_PIECE, DATA, .offset = 100, .length = MIB - 100, TEXT("second"));
	PUT(RECORD_PIECE, DATA, .offset = MIB, .length = 9, TEXT("third"));
	seed_take(PLAIN | THEN_FINISH, &records);
}

void fuzz_add_seeds(void)
{
	seed_tree();
	PUT(RECORD_END_HOLDER, HOLDER);
	PUT_INODE(DATA, .type = INODE_FILE, .size = MIB, .segment_bytes = MIB);
	PUT(RECORD_REMOVE_NAME, DEVICE, HOLDER, TEXT("device"));
	PUT(RECORD_REMOVE_NAME, DATA, ROOT, TEXT("file"));
	PUT(RECORD_REMOVE_NAME, INNER, DIRECTORY, TEXT("inner"));
	PUT(RECORD_REMOVE_NAME, DIRECTORY, ROOT, TEXT("dir"));
	PUT(RECORD_ADD_NAME, DIRECTORY, INNER, TEXT("dir"));
	PUT(RECORD_ADD_NAME, INNER, ROOT, TEXT("inner"));
	PUT(RECORD_HOLE, DATA, .offset = 0);
	seed_take(PLAIN | THEN_FINISH, &records);
	seed_end();

	seed_tree();
	PUT(RECORD_PIECE, DATA, .offset = 0, .length = 100, TEXT("again"));
	seed_take(PLAIN | ABANDONS, &records);
	PUT(RECORD_REMOVE_NAME, SYMLINK, ROOT, TEXT("symlink"));
	seed_take(PLAIN, &records);
	for (enum message_kind kind = MESSAGE_ASK; kind <= MESSAGE_FINISH; kind++) {
		next = first;
		next.kind = kind;
		next.name[0] = 's';
		message_encode(&records, &next);
		seed_take(PLAIN | IS_WHOLE, &records);
	}
	seed_end();
}
