/* How a filter of seccomp.h says what it allows. Only the build's seccomp-compile links this.
 *
 * A new filter is a file with a FILTER(), and that file's line in meson.build.
 */
#pragma once

#include "base/util.h"

#include <seccomp.h>

/* The kernel ignores the upper half of an int argument, so a rule must ignore it too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)

/* Begins the function that adds the rules of `const struct sock_fprog name` to `filter`, and
 * returns 0 on success. `otherwise` is the action for every other call. */
#define FILTER(name, otherwise)                                    \
    static int allow_##name(scmp_filter_ctx filter);               \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        filter_register(#name, otherwise, allow_##name);           \
    }                                                              \
    static int allow_##name(scmp_filter_ctx filter)

void filter_register(const char *name, uint32_t otherwise, int (*allow)(scmp_filter_ctx filter));

/* For the filters that privilege_drop() loads. No group lets a process start a program, reach
 * another process, change its ids or namespaces, or give a file an owner or a set-id bit. */
enum call_group {
    /* Memory, clocks, waiting, signals to itself, pipes, and the descriptors that it has or is
     * sent. None of these takes a path but fstatat(), which the C library's fstat() uses. */
    CALLS_BASIC = 1 << 0,
    CALLS_THREADS = 1 << 1,
    /* Opening and listing. The root, the user and Landlock decide what may be opened, and how. */
    CALLS_READ_FILES = 1 << 2,
    CALLS_WRITE_FILES = 1 << 3, /* making, renaming and removing; modes, times and attributes */
    CALLS_INTERNET = 1 << 4,    /* connecting over IP, and the resolver's needs */
    CALLS_UNIX = 1 << 5,        /* connecting to Unix sockets */
    CALLS_ACCEPT = 1 << 6,      /* on sockets that already listen */
};

/* Each returns 0 on success. `names` is separated by spaces. */
int allow_by_name(scmp_filter_ctx filter, const char *names);
int allow_groups(scmp_filter_ctx filter, unsigned groups);
/* Allows `call` when its int argument at `index` is `value`. */
int allow_if(scmp_filter_ctx filter, int call, unsigned index, uint32_t value);
