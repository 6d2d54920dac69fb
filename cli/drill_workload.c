#include "cli/drill_workload.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "cli/local.h"
#include "common/config.h"

#define FILE_BYTES 4096
#define RECORD_BYTES 64
#define MAX_PROBLEMS 20
#define NAME_SIZE 32
#define HELD WORKLOAD_HELD_FILE

struct actor {
	struct drill_files files;
	pthread_t thread;
	bool running, stop;
};

struct workload {
	struct drill_files *checker;
	char path[PATH_MAX];
	uint64_t checked; /* Steps. */
	struct actor writer, rival;

	pthread_mutex_t mutex; /* For the rest, and each actor's `stop`. */
	struct workload_counts counts;
	uint64_t call_began_ms; /* 0 between the writer's calls. */
	json_t *problems;
};

struct step {
	char draft[NAME_SIZE], name[NAME_SIZE];
	char content[FILE_BYTES]; /* Its start is also the step's record. */
};

static void describe_step(const struct workload *workload, uint64_t number, struct step *step)
{
	text_format(step->draft, NAME_SIZE, "%" PRIu64 ".new", number);
	text_format(step->name, NAME_SIZE, "%" PRIu64 ".done", number);
	memset(step->content, '.', FILE_BYTES);
	for (size_t at = 0; at < FILE_BYTES; at += RECORD_BYTES)
		text_format(step->content + at, RECORD_BYTES, "%s step %" PRIu64 " at %zu\n",
			    strrchr(workload->path, '/') + 1, number, at);
}

static PRINTF_LIKE(3, 4) void note(struct workload *workload, uint64_t *count, const char *format,
				   ...)
{
	char text[256];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	pthread_mutex_lock(&workload->mutex);
	++*count;
	if (json_array_size(workload->problems) < MAX_PROBLEMS)
		json_array_append_new(workload->problems, json_string(text));
	pthread_mutex_unlock(&workload->mutex);
}

#define NOTE_LOSS(workload, ...) note(workload, &(workload)->counts.lost, __VA_ARGS__)

static pt_err note_error(struct workload *workload, pt_err err, const char *verb, const char *name)
{
	if (err != PT_OK)
		note(workload, &workload->counts.errors, "cannot %s %s: %s", verb, name,
		     error_text(err));
	return err;
}

/* Counts one more of something, pauses, and says whether the actor should go on. */
static bool go_on(struct workload *workload, const struct actor *actor, uint64_t *count)
{
	pthread_mutex_lock(&workload->mutex);
	++*count;
	bool stop = actor->stop;
	pthread_mutex_unlock(&workload->mutex);
	local_pause();
	return !stop;
}

static void update_stall(struct workload *workload)
{
	if (workload->call_began_ms)
		workload->counts.stall_ms =
			MAX(workload->counts.stall_ms, local_now_ms() - workload->call_began_ms);
}

static void set_calling(struct workload *workload, bool calling)
{
	pthread_mutex_lock(&workload->mutex);
	update_stall(workload);
	workload->call_began_ms = calling ? local_now_ms() : 0;
	pthread_mutex_unlock(&workload->mutex);
}

static pt_err end_call(struct workload *workload, pt_err err, const char *verb, const char *name)
{
	set_calling(workload, false);
	return note_error(workload, err, verb, name);
}

#define TIMED(workload, verb, name, call)                                                          \
	(set_calling(workload, true), end_call(workload, call, verb, name))

/* A create or a rename that ran twice would fail the second time. */
static pt_err take_step(struct workload *workload, struct drill_file held, uint64_t number)
{
	struct drill_files *files = &workload->writer.files;
	struct drill_file file;
	struct step step;
	describe_step(workload, number, &step);
	TRY(TIMED(workload, "create", step.draft, drill_create(files, step.draft, &file)));
	pt_err err =
		TIMED(workload, "write", step.draft,
		      drill_write_and_sync(files, file, 0, slice_of(step.content, FILE_BYTES)));
	if (err != PT_OK) {
		(void)drill_close(files, file);
		return err;
	}
	TRY(TIMED(workload, "close", step.draft, drill_close(files, file)));
	TRY(TIMED(workload, "rename", step.draft, drill_rename(files, step.draft, step.name)));
	return TIMED(workload, "write", HELD,
		     drill_write_and_sync(files, held, number * RECORD_BYTES,
					  slice_of(step.content, RECORD_BYTES)));
}

/* Our client would get over a lost session by itself, but there must be none. */
static void judge_session(struct workload *workload, const struct actor *actor)
{
	const struct client_stats *stats = client_stats(actor->files.fs.client);
	if (stats->sessions_lost || stats->state_lost)
		NOTE_LOSS(workload, "a client lost its session, opens or locks");
}

static void *run_writer(void *arg)
{
	struct workload *workload = arg;
	struct drill_files *files = &workload->writer.files;
	struct drill_file held;
	if (TIMED(workload, "create", HELD, drill_create(files, HELD, &held)) != PT_OK)
		return NULL;
	pt_err err = TIMED(workload, "lock", HELD, drill_lock(files, held));
	for (uint64_t number = 0; err == PT_OK; number++) {
		err = take_step(workload, held, number);
		if (err == PT_OK && !go_on(workload, &workload->writer, &workload->counts.steps))
			break;
	}
	while (err != PT_OK && go_on(workload, &workload->writer, &(uint64_t){ 0 }))
		; /* The rival must not find the lock free. */
	pt_err closed = drill_close(files, held);
	if (err == PT_OK)
		note_error(workload, closed, "close", HELD);
	judge_session(workload, &workload->writer);
	return NULL;
}

static pt_err open_existing(struct drill_files *files, const char *name, unsigned flags,
			    struct drill_file *file)
{
	struct fs *fs = &files->fs;
	TRY(FS_CALL(fs, client_open, fs->client, &files->dir, name, flags, 0));
	*file = (struct drill_file){ .open = fs->result.file };
	return PT_OK;
}

static bool awaits_writer(struct workload *workload)
{
	pthread_mutex_lock(&workload->mutex);
	bool waits = workload->counts.steps == 0 && !workload->rival.stop;
	pthread_mutex_unlock(&workload->mutex);
	return waits;
}

static void *run_rival(void *arg)
{
	struct workload *workload = arg;
	struct drill_files *files = &workload->rival.files;
	struct drill_file held;
	while (awaits_writer(workload))
		local_pause();
	if (workload_counts(workload).steps == 0 ||
	    note_error(workload, open_existing(files, HELD, CLIENT_OPEN_WRITE, &held), "open",
		       HELD) != PT_OK)
		return NULL;
	pt_err err = drill_lock(files, held);
	for (bool more = true; more && err == PT_ERR_CONFLICT; err = drill_lock(files, held))
		more = go_on(workload, &workload->rival, &workload->counts.refusals);
	if (err == PT_OK)
		NOTE_LOSS(workload, "a second client was given the lock on " HELD);
	else if (err != PT_ERR_CONFLICT)
		note_error(workload, err, "ask for the lock on", HELD);
	(void)drill_close(files, held);
	judge_session(workload, &workload->rival);
	return NULL;
}

/* Signals are for the main thread. */
static void start_actor(struct workload *workload, struct actor *actor, void *(*run)(void *))
{
	sigset_t all, before;
	sigfillset(&all);
	actor->files.dir = workload->checker->dir;
	actor->running = true;
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&actor->thread, NULL, run, workload) != 0)
		fatal("cannot start a thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

pt_err workload_start(struct drill_files *checker, const char *path, const char *kernel_dir,
		      struct workload **out, struct error *error)
{
	struct workload *workload = mem_zalloc(sizeof(*workload));
	pt_err err = drill_files_begin(&workload->writer.files, &checker->cli, error);
	if (err == PT_OK) {
		err = drill_files_begin(&workload->rival.files, &checker->cli, error);
		if (err != PT_OK)
			drill_files_end(&workload->writer.files);
	}
	if (err != PT_OK) {
		free(workload);
		return err;
	}
	workload->checker = checker;
	workload->problems = json_array();
	pthread_mutex_init(&workload->mutex, NULL);
	text_format(workload->path, PATH_MAX, "%s", path);
	text_format(workload->writer.files.kernel_dir, PATH_MAX, "%s",
		    kernel_dir ? kernel_dir : "");
	start_actor(workload, &workload->writer, run_writer);
	start_actor(workload, &workload->rival, run_rival);
	*out = workload;
	return PT_OK;
}

struct workload_counts workload_counts(struct workload *workload)
{
	pthread_mutex_lock(&workload->mutex);
	update_stall(workload);
	struct workload_counts counts = workload->counts;
	pthread_mutex_unlock(&workload->mutex);
	return counts;
}

void workload_reset_stall(struct workload *workload)
{
	pthread_mutex_lock(&workload->mutex);
	workload->counts.stall_ms = 0;
	pthread_mutex_unlock(&workload->mutex);
}

json_t *workload_problems(struct workload *workload)
{
	pthread_mutex_lock(&workload->mutex);
	json_t *problems = json_deep_copy(workload->problems);
	pthread_mutex_unlock(&workload->mutex);
	return problems;
}

/* Reads one byte more than `wanted` if the file should end there. */
static pt_err compare(struct workload *workload, struct drill_file file, const char *name,
		      uint64_t offset, struct slice wanted, bool ends)
{
	struct fs *fs = &workload->checker->fs;
	TRY(note_error(workload, FS_CALL(fs, client_read, file.open, offset, wanted.len + ends),
		       "read", name));
	if (!slice_equal(fs->result.data, wanted))
		NOTE_LOSS(workload, "%s does not hold what was synced at offset %" PRIu64, name,
			  offset);
	return PT_OK;
}

static pt_err open_acknowledged(struct workload *workload, const char *name,
				struct drill_file *file)
{
	pt_err err = open_existing(workload->checker, name, CLIENT_OPEN_READ, file);
	if (err != PT_ERR_NOT_FOUND)
		return note_error(workload, err, "open", name);
	NOTE_LOSS(workload, "%s was acknowledged, and is gone", name);
	return err;
}

static pt_err check_step(struct workload *workload, struct drill_file held, uint64_t number)
{
	struct drill_file file;
	struct step step;
	describe_step(workload, number, &step);
	TRY(compare(workload, held, HELD, number * RECORD_BYTES,
		    slice_of(step.content, RECORD_BYTES), false));
	pt_err err = open_acknowledged(workload, step.name, &file);
	if (err != PT_OK)
		return err == PT_ERR_NOT_FOUND ? PT_OK : err;
	err = compare(workload, file, step.name, 0, slice_of(step.content, FILE_BYTES), true);
	(void)drill_close(workload->checker, file);
	return err;
}

pt_err workload_check(struct workload *workload, workload_pulse *pulse, void *arg,
		      struct error *error)
{
	uint64_t steps = workload_counts(workload).steps;
	struct drill_file held;
	if (open_acknowledged(workload, HELD, &held) != PT_OK)
		return PT_OK;
	pt_err err = PT_OK;
	while (err == PT_OK && workload->checked < steps &&
	       check_step(workload, held, workload->checked++) == PT_OK)
		err = pulse(arg, error);
	(void)drill_close(workload->checker, held);
	return err;
}

static void stop_actor(struct workload *workload, struct actor *actor)
{
	struct timespec deadline;
	pthread_mutex_lock(&workload->mutex);
	actor->stop = true;
	pthread_mutex_unlock(&workload->mutex);
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += (time_t)(workload->checker->cli.timeout_ms / 1000 + 1);
	actor->running = pthread_timedjoin_np(actor->thread, NULL, &deadline) != 0;
	if (actor->running)
		note(workload, &workload->counts.errors, "a call of the workload does not return");
	else
		drill_files_end(&actor->files);
}

void workload_stop(struct workload *workload)
{
	stop_actor(workload, &workload->rival);
	stop_actor(workload, &workload->writer);
}

static bool was_written(const char *name, uint64_t steps)
{
	char *suffix;
	uint64_t number = strtoull(name, &suffix, 10);
	return strcmp(name, HELD) == 0 ||
	       (suffix != name && strcmp(suffix, ".done") == 0 && number < steps);
}

static void check_names(struct workload *workload)
{
	struct drill_files *files = workload->checker;
	uint64_t steps = workload_counts(workload).steps;
	struct fs_listing listing;
	if (note_error(workload, fs_list(&files->fs, &files->dir, &listing), "list",
		       workload->path) != PT_OK)
		return;
	for (size_t i = 0; i < listing.count; i++)
		if (!was_written(listing.entries[i].name, steps))
			NOTE_LOSS(workload, "%.64s should not exist", listing.entries[i].name);
	if (listing.count < steps + 1)
		NOTE_LOSS(workload, "the directory lists %zu of %" PRIu64 " files", listing.count,
			  steps + 1);
	fs_listing_free(&listing);
}

/* Else the rival's refusals would prove nothing. */
static void check_lock_is_free(struct workload *workload)
{
	struct drill_file held;
	pt_err err = open_existing(workload->checker, HELD, CLIENT_OPEN_WRITE, &held);
	if (err == PT_OK) {
		err = drill_lock(workload->checker, held);
		(void)drill_close(workload->checker, held);
	}
	note_error(workload, err, "take over the lock on", HELD);
}

pt_err workload_check_all(struct workload *workload, workload_pulse *pulse, void *arg,
			  struct error *error)
{
	workload->checked = 0;
	TRY(workload_check(workload, pulse, arg, error));
	check_names(workload);
	check_lock_is_free(workload);
	return PT_OK;
}

void workload_free(struct workload *workload)
{
	if (workload->writer.running || workload->rival.running)
		return;
	pthread_mutex_destroy(&workload->mutex);
	json_decref(workload->problems);
	free(workload);
}
