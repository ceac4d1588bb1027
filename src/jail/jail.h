/* A process tree in namespaces of its own, with no privilege on the host.
 *
 * The jail is the whole of the container tier, and the outer wall around the other tiers' runtimes.
 * Its first process is PID 1 there and dies with the caller, taking every other along.
 */
#pragma once

#include "jail/cgroup.h"
#include "jail/ids.h"
#include "jail/mounts.h"

#include <linux/filter.h>
#include <sys/types.h>

#define JAIL_ALL_CAPABILITIES UINT64_MAX
#define JAIL_MAX_MORE_FDS 56

enum jail_network {
    JAIL_NETWORK_NONE,
    /* Loopback, and /dev/net/tun in place of `more_fds`: /dev/null if the host has no such device.
     */
    JAIL_NETWORK_TUN,
    JAIL_NETWORK_HOST,
};

struct jail_spec {
    const struct jail_mount *mounts;
    size_t mount_count;
    const struct cgroup *cgroup; /* NULL, to stay in ours, only if nothing hostile will run */
    const char *const *argv;
    const char *const *env; /* NULL for an empty one */
    int channel_fd;         /* becomes standard input and output */
    int log_fd;             /* becomes standard error */
    const int *more_fds;    /* become descriptors 3 and up */
    size_t more_fd_count;
    uint64_t capabilities; /* a mask; they count only inside the jail */
    /* NULL for a runtime that loads its own. */
    const struct sock_fprog *seccomp;
    bool allows_setuid;  /* the program then decides on no_new_privs; it needs CAP_SYS_ADMIN */
    bool frees_segments; /* System V shared memory goes with the last process that uses it */
    /* Of what the kernel counts for each user, such as inotify instances. Only root can give that.
     */
    bool has_own_allowances;
    enum jail_network network;
};

struct jail {
    int pidfd; /* -1 when nothing runs */
};

/* Returns once the program has been executed. The caller must have one thread. */
int jail_start(struct jail *jail, const struct jail_spec *spec, struct error *err);

/* Runs a program in a new jail and waits for it. What it prints is the error if it fails, and the
 * spec's own channel and log are not used. -ETIMEDOUT if it takes longer than `timeout_ms`; -EPIPE
 * if it fails; and `ret_status` is then its exit status, or 128 and its signal. */
int jail_complete(const struct jail_spec *spec, int timeout_ms, int *ret_status, struct error *err);

#define JAIL_RUN_FOLDER "/proc/self/fd/3"

struct jail_command {
    const char *const *argv;
    int log_fd;
    const char *folder; /* NULL, or one that it finds at JAIL_RUN_FOLDER */
    uint64_t deadline_ms;
};

/* Runs one more program in the jail, as its root, and waits for it to succeed. At the deadline it
 * is killed, which is -ETIMEDOUT. */
int jail_run(const struct jail *jail, const struct jail_command *command, struct error *err);

void jail_kill(const struct jail *jail);
/* Returns whether the last of its processes has gone. */
bool jail_wait(const struct jail *jail, int timeout_ms);
/* Kills the jail and waits until the last of its processes has gone. */
void jail_destroy(struct jail *jail);

/* Checks what can be checked without starting one. It may also enter the namespaces of
 * jail/rootless.h or jail/outer_container.h, so the first caller must have one thread. */
int jail_prepare(struct error *err);
