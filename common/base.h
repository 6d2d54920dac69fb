/* base.h: invariants, allocation and small macros that every module uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN and MAX */

#define KIB ((uint64_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define UNUSED __attribute__((unused))

/* Checks one of our own invariants, in release builds too. Never use it on input. */
#define INVARIANT(condition)                                                                       \
	((condition) ? (void)0 : invariant_failed(#condition, __FILE__, __LINE__))
_Noreturn void invariant_failed(const char *condition, const char *file, int line);

/* Logs the message and exits with status 1, from any thread, running no clean-up. For faults
 * after which going on could lose data, such as a failed sync. */
_Noreturn void fatal(const char *format, ...) PRINTF_LIKE(1, 2);

/* These end the process when memory runs out, so they never return NULL. Release with free. */
void *mem_alloc(size_t size) __attribute__((malloc, returns_nonnull));
void *mem_zalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *mem_resize(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
void *mem_copy(const void *data, size_t size) __attribute__((malloc, returns_nonnull));
/* Zeroed and aligned memory for a large table that is read at random: in huge pages, where the
 * kernel has them. */
void *mem_table_new(size_t size) __attribute__((returns_nonnull));
void mem_table_free(void *table, size_t size);
/* For a process that moves bulk data: keeps up to 64 MiB of freed memory, where malloc would give
 * each large buffer back to the kernel and fault the next one in. */
void mem_keep_large_blocks(void);
char *text_copy(const char *text) __attribute__((malloc, returns_nonnull));

/* Formats into `out`, cutting the text to fit. Returns whether all of it did. */
bool text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
