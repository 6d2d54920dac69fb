#include "cli/drill_reviver.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAME_SIZE 64
#define STRIKE_WAIT_MS 4000 /* A round that was asked for may yet be granted. */

/* PT_WAIT if it runs. A cluster of which nothing runs has been stopped, and stays so. */
static pt_err start_if_dead(const struct local *local, const char *name, struct error *error)
{
	struct local_process victim = { 0 };
	bool others_run = false;
	for (size_t i = 0; i < local_process_count(local); i++) {
		struct local_process process = local_process_at(local, i);
		process_find(local, &process);
		if (strcmp(process.name, name) == 0)
			victim = process;
		else
			others_run |= process.pid != 0;
	}
	if (victim.pid != 0)
		return PT_WAIT;
	return victim.name[0] && others_run ? process_start(local, &victim, error) : PT_OK;
}

static pt_err try_to_revive(const struct reviver *reviver, const char *name, struct error *error)
{
	struct local local;
	pt_err err = local_open(&local, reviver->dir, false, reviver->timeout_ms, error);
	if (err == PT_OK && local.exists)
		err = start_if_dead(&local, name, error);
	local_close(&local);
	return err;
}

/* Detached, so that neither the terminal's signals nor a reader of our output meets it. */
static _Noreturn void stand_by(const struct reviver *reviver, int pipe)
{
	char name[NAME_SIZE] = "";
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	setsid();
	(void)signal(SIGINT, SIG_DFL);
	(void)signal(SIGTERM, SIG_DFL);
	dup2(pipe, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(null, STDERR_FILENO);
	closefrom(STDERR_FILENO + 1);
	while (read(STDIN_FILENO, name, sizeof(name)) > 0)
		;
	struct error error;
	uint64_t deadline = local_now_ms() + STRIKE_WAIT_MS;
	while (name[0] && try_to_revive(reviver, name, &error) == PT_WAIT &&
	       local_now_ms() < deadline)
		local_pause();
	_exit(0);
}

/* One whose settings we may not read is taken to be. */
static bool is_cluster(const struct reviver *reviver, const char *cluster)
{
	struct local local;
	struct error error;
	pt_err err = local_open(&local, reviver->dir, false, reviver->timeout_ms, &error);
	bool is =
		local.exists && (err != PT_OK || strcmp(local.settings.cluster_name, cluster) == 0);
	local_close(&local);
	return is;
}

pt_err reviver_open(struct reviver *reviver, const char *data_dir, const char *cluster,
		    uint64_t timeout_ms, struct error *error)
{
	struct stat info;
	int ends[2];
	*reviver = (struct reviver){ .timeout_ms = timeout_ms, .pipe = -1 };
	char path[PATH_MAX];
	text_format(path, sizeof(path), "%s", data_dir); /* DIR/NAME/data */
	text_format(reviver->dir, PATH_MAX, "%s", dirname(dirname(path)));
	if (!is_cluster(reviver, cluster))
		return PT_OK;
	if (stat(reviver->dir, &info) != 0 || info.st_uid != geteuid())
		return error_set(error, PT_ERR_ACCESS,
				 "this local cluster is another user's, so what the drill kills "
				 "could not be started again; run it as that user");
	if (pipe2(ends, O_CLOEXEC) != 0)
		fatal("cannot make a pipe: %s", strerror(errno));
	reviver->understudy = fork();
	if (reviver->understudy < 0)
		fatal("cannot start a process: %s", strerror(errno));
	if (reviver->understudy == 0)
		stand_by(reviver, ends[0]);
	close(ends[0]);
	reviver->pipe = ends[1];
	return PT_OK;
}

void reviver_expect(const struct reviver *reviver, const char *name)
{
	char record[NAME_SIZE] = "";
	text_format(record, sizeof(record), "%s", name);
	/* It fails only if the understudy has been killed, and then we are still here. */
	ssize_t written UNUSED = reviver->pipe < 0 ? 0 : write(reviver->pipe, record, NAME_SIZE);
}

pt_err reviver_revive(const struct reviver *reviver, const char *name, struct error *error)
{
	if (reviver->pipe < 0)
		return PT_OK;
	pt_err err = try_to_revive(reviver, name, error);
	if (err == PT_OK)
		reviver_expect(reviver, "");
	return err == PT_WAIT ? PT_OK : err;
}

void reviver_close(struct reviver *reviver)
{
	if (reviver->pipe < 0)
		return;
	close(reviver->pipe);
	reviver->pipe = -1;
	waitpid(reviver->understudy, NULL, 0);
}
