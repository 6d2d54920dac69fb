#include "tests/fuzz/stage.h"

#include "client/xattrs.h"

#define FSCK_ROWS_PER_STEP 1000
#define MAX_KEPT_OFFSET (16 * MIB)

void __real_data_file_write(struct data_file *file, uint64_t offset, struct slice data);
void __wrap_data_file_write(struct data_file *file, uint64_t offset, struct slice data);

/* A simulated data file has a pointer for each page up to its last byte, and an input may write
 * anywhere. No target checks contents, so far writes only set the size. */
void __wrap_data_file_write(struct data_file *file, uint64_t offset, struct slice data)
{
	if (offset < MAX_KEPT_OFFSET)
		__real_data_file_write(file, offset, data);
	else
		data_file_truncate(file, MAX(file->stat.size, offset + data.len));
}

struct stage stage_open(void)
{
	struct stage stage;
	struct outcome made = { 0 };
	cluster_start((struct cluster_shape){ .seed = 1, .node_count = 1, .copies = 2 });
	alice = user_new((struct client_options){ .minor_version = 2 });
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'keep_versions':2,'quota_files':1000}");
	MUST(alice, &made, client_mkdir, alice->client, &alice->root, "dir", 0777);
	stage.dir = made.handle;
	DO(alice, client_mkdir, alice->client, &stage.dir, "inner", 0700);
	MUST(alice, &made, client_symlink, alice->client, &alice->root, "link", "file");
	stage.link = made.handle;
	name_put("other", 0, "former");
	name_remove(alice, "other");
	stage.other = file_open(alice, "other");
	file_put(stage.other, 0, "shared with the snapshot");
	take_snapshot("s");
	stage.file = file_open(alice, "file");
	file_put(stage.file, 0, "its own");
	DO(alice, client_set_xattr, alice->client, &stage.file.handle, "key",
	   slice_of_text("value"));
	DO(alice, client_lock, stage.file.file, 0, 100, true);
	return stage;
}

void stage_restart(void)
{
	node_crash(&cluster.nodes[0], SIM_KILL, SIM_PEERS_SEE_RESET);
	node_restart(&cluster.nodes[0]);
	cluster_await_leader();
}

void stage_close(void)
{
	audit_fsck(FSCK_ROWS_PER_STEP);
	users_free();
	cluster_free();
}
