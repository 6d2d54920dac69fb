#include "cli/apart.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/buf.h"

#define CHUNK_BYTES 4096

uint64_t monotonic_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* One that cannot be killed must not keep our output open, or a pipeline would wait for it. */
static _Noreturn void be_child(json_t *(*work)(void *arg), void *arg, int out)
{
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(nothing, fd);
	_exit(json_dumpfd(work(arg), out, JSON_COMPACT) != 0);
}

/* False if the time ran out first. */
static bool read_to_end(int fd, uint64_t deadline_ms, struct buf *text)
{
	for (uint64_t now_ms; (now_ms = monotonic_ms()) < deadline_ms;) {
		struct pollfd watch = { .fd = fd, .events = POLLIN };
		if (poll(&watch, 1, (int)(deadline_ms - now_ms)) <= 0)
			continue;
		ssize_t got = read(fd, buf_reserve(text, CHUNK_BYTES), CHUNK_BYTES);
		if (got == 0)
			return true;
		text->len += (size_t)MAX(got, 0);
	}
	return false;
}

json_t *run_apart(json_t *(*work)(void *arg), void *arg, uint64_t limit_ms)
{
	int ends[2];
	pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
	if (child < 0)
		fatal("cannot start a process: %s", strerror(errno));
	if (child == 0)
		be_child(work, arg, ends[1]);
	close(ends[1]);
	struct buf text = { 0 };
	json_t *result = NULL;
	if (read_to_end(ends[0], monotonic_ms() + limit_ms, &text))
		result = json_loadb((const char *)text.data, text.len, 0, NULL);
	else
		kill(child, SIGKILL);
	waitpid(child, NULL, WNOHANG);
	close(ends[0]);
	buf_free(&text);
	return result;
}
