/* The file system of a jail. */
#pragma once

#include "base/error.h"

#define JAIL_MAX_MOUNTS 40

enum jail_mount_kind {
    JAIL_BIND,       /* read-only; `source` is a path of the host */
    JAIL_BIND_TREE,  /* the same, with all that is mounted beneath it */
    JAIL_BIND_OWNED, /* as the first, and its owner's files are the guest user's, if the host can do
                        that */
    JAIL_BIND_WRITE, /* writable, with nothing executable */
    JAIL_BIND_WRITE_TREE, /* the same, with all that is mounted beneath it */
    JAIL_BIND_DISK,       /* writable, and what is in it can be mapped as code */
    JAIL_MOUNT,           /* `fd` is a mount that is attached nowhere */
    JAIL_COVER,           /* a read-only file that holds the text `source`, over one that exists */
    JAIL_EMPTY,           /* a folder for later entries to fill, read-only from then on */
    JAIL_SCRATCH,         /* a small writable folder */
    JAIL_FILE,            /* a file that holds the text `source`, in an earlier JAIL_EMPTY */
    JAIL_DEV,             /* null, zero, full, random, urandom, tty and private terminals */
    JAIL_PROC,            /* for a runtime that mounts /proc again, which masks would prevent */
    JAIL_PROC_MASKED,     /* without what tells of, or acts on, the host */
};

/* `target` is relative to the jail's root. The first entry is that root, with the target "". */
struct jail_mount { /* NOLINT(*.Padding): its initialisers read best in this order */
    enum jail_mount_kind kind;
    const char *target;
    const char *source;
    int fd; /* only for JAIL_MOUNT; it stays the caller's */
};

struct mount_plan {
    const struct jail_mount *mounts;
    size_t count;
    int fds[JAIL_MAX_MOUNTS];
};

/* Returns a mount that is attached nowhere, or -1. `options` holds names and values in turn, and
 * ends with NULL. An empty value makes its name a flag. */
int mount_new(const char *type, unsigned attributes, const char *const *options);
/* The same, of a folder, as JAIL_BIND would have it. */
int mount_copy_read_only(int dir_fd);
/* Attaches such a mount. The path must be one that nothing hostile can change. */
int mount_at(int mount_fd, const char *path);

/* On the host's side: detaches a copy of each source. The jail's user could not reach them, and
 * from here on no change to a path can redirect them. Needs mounts_done() whatever it returns. */
int mounts_prepare(struct mount_plan *plan, const struct jail_mount *mounts, size_t count,
                   struct error *err);
void mounts_done(struct mount_plan *plan);

/* In the jail's mount namespace: assembles the tree, makes it the root and drops the host's. */
int mounts_enter(struct mount_plan *plan, struct error *err);

/* Without root, a folder cannot be bound apart from the mounts beneath it. */
bool mounts_can_bind_alone(const char *path);
