/* A process of the host gives up what it does not need, before it reads hostile bytes.
 *
 * privilege_drop() takes these stages in order, and none can be undone:
 *
 *     root          a mount namespace that holds only the listed paths      optional
 *     Landlock      is prepared, with the same paths                        if the kernel has it
 *     identity      an id of its own, and no groups                         optional
 *     capabilities  none, and no_new_privs
 *     Landlock      takes effect; from version 6 it also keeps signals and abstract sockets in
 *     seccomp       an allowlist
 *
 * Landlock is only a second wall: some kernels lack it, and it covers neither chmod() nor connect()
 * to a socket's file. User 0 owns the host's files even without capabilities. So a process needs a
 * root of its own, an id of its own, or a filter that allows no call which takes a path.
 */
#pragma once

#include "base/error.h"

#include <linux/filter.h>
#include <sys/types.h>

#define PRIVILEGE_MAX_PATHS 32

enum privilege_user {
    PRIVILEGE_CALLER,
    PRIVILEGE_API,
    PRIVILEGE_GATEWAY,
    PRIVILEGE_KEEPER, /* its jailed half */
    PRIVILEGE_STORE,  /* the confined half of cloche-s3 */
    PRIVILEGE_REMOTE,
    PRIVILEGE_EXPORT,
};

enum privilege_access {
    PRIVILEGE_READ,  /* and run */
    PRIVILEGE_WRITE, /* and read; make files, folders, links and sockets; but not run */
};

/* A file or a folder, and all beneath it. It must exist. */
struct privilege_path {
    enum privilege_access access;
    int fd;           /* a folder, if `path` is NULL; it keeps its number */
    const char *path; /* absolute, unless `at` is given */
    const char *at;   /* where `path` is found in a root of its own; NULL for the same place */
};

struct privilege_spec {
    enum privilege_user user;
    /* With no paths, the root is empty. Of two nested paths, list the outer one first. An open
     * folder would lead back out through "..", so each that is not listed is replaced by the new
     * root. A folder that arrives later over a socket does lead out. */
    bool has_own_root;
    /* Adds /usr, the libraries, /etc and the resolver's settings for reading, as name lookups and
     * TLS need. Only for a user of its own, to whom the secrets in /etc are closed. */
    bool reads_system;
    /* Adds /proc/self/fd, through which a file that has no name gets one. Not without Landlock,
     * since nothing else keeps a file that is open for reading from being opened again to write. */
    bool links_files;
    bool has_devices; /* adds /dev/null and /dev/urandom */
    const struct privilege_path *paths;
    size_t path_count;
    /* A mask of those to keep, if the caller has them. Only with PRIVILEGE_CALLER. */
    uint64_t capabilities;
    bool forgets_environment; /* which often holds credentials; its strings are overwritten */
    const struct sock_fprog *seccomp;
    /* For a client of another host's server, which may run where namespaces are refused. If it can
     * have no root or id of its own, it does without both. */
    bool makes_do;
};

/* For a process that needs only the descriptors that it has, or is sent. */
extern const struct privilege_spec privilege_only_descriptors;

/* The user and group id that `user` gets, for the files that it is to own. Only root has ids to
 * give, be it the root of jail/rootless.h; anyone else keeps their own. */
uid_t privilege_id(enum privilege_user user);

/* The caller must have one thread, and must exit if this fails. A parent-death signal stays set.
 * Closing the descriptors that it should not keep is up to the caller. */
int privilege_drop(const struct privilege_spec *spec, struct error *err);

/* Tries it in a child process. */
bool privilege_can_drop(const struct privilege_spec *spec);

/* 0 if the kernel has no Landlock. */
int privilege_landlock_version(void);
