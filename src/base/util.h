/* Scope-bound ownership and the few macros that every module uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(fmt, args) __attribute__((format(printf, fmt, args)))

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_CLOSE AUTO(close_fd)
#define AUTO_FREE AUTO(free_pointer)
#define AUTO_FCLOSE AUTO(close_stream)

/* Keeps errno, so that a clean-up never hides the failure that caused it. */
static inline void close_fd(int *fd)
{
    if (*fd >= 0) {
        int saved = errno;
        close(*fd);
        errno = saved;
        *fd = -1;
    }
}

static inline void close_fds(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        close_fd(&fds[i]);
}

static inline void close_pair(int (*fds)[2])
{
    close_fds(*fds, 2);
}

/* Moves a descriptor to a new owner. */
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_pointer(void *address)
{
    free(*(void **)address);
}

static inline void close_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
    *stream = NULL;
}

static inline bool str_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* `words` ends with NULL. */
static inline bool str_is_among(const char *word, const char *const *words)
{
    while (*words && !str_equal(word, *words))
        words++;
    return *words != NULL;
}

static inline bool str_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
