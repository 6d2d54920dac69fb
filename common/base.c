#include "common/base.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/log.h"

void invariant_failed(const char *condition, const char *file, int line)
{
	log_error("bug: invariant '%s' failed at %s:%d", condition, file, line);
	abort();
}

void fatal(const char *format, ...)
{
	char message[1024];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log_error("stopping: %s", message);
	_exit(1);
}

static void *checked(void *memory)
{
	if (!memory)
		fatal("out of memory");
	return memory;
}

void *mem_alloc(size_t size)
{
	return checked(malloc(size ? size : 1));
}

void *mem_zalloc(size_t size)
{
	return checked(calloc(1, size ? size : 1));
}

void *mem_resize(void *memory, size_t count, size_t size)
{
	return checked(reallocarray(memory, count ? count : 1, size));
}

void *mem_copy(const void *data, size_t size)
{
	void *copy = mem_alloc(size);
	if (size)
		memcpy(copy, data, size);
	return copy;
}

void *mem_table_new(size_t size)
{
	void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	(void)madvise(checked(table == MAP_FAILED ? NULL : table), size, MADV_HUGEPAGE);
	return table;
}

void mem_table_free(void *table, size_t size)
{
	(void)munmap(table, size);
}

void mem_keep_large_blocks(void)
{
	(void)mallopt(M_MMAP_THRESHOLD, (int)(32 * MIB));
	(void)mallopt(M_TRIM_THRESHOLD, (int)(64 * MIB));
}

char *text_copy(const char *text)
{
	return mem_copy(text, strlen(text) + 1);
}

bool text_format(char *out, size_t size, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	int len = vsnprintf(out, size, format, args);
	va_end(args);
	return len >= 0 && (size_t)len < size;
}
