/* What an engine is given, and the table of operations that it fills in.
 *
 * A tier that has several engines has one table for each, all with its name. Every one runs inside
 * a jail, and jail_destroy() ends it.
 */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/paths.h"
#include "jail/jail.h"
#include "template/stack.h"
#include "wire/protocol.h"

/* What a probe found on this host. */
struct runtime {
    char program[PATH_MAX];
    char kernel_dir[PATH_MAX]; /* where a guest's kernel is a file of its own */
    char tools_dir[PATH_MAX];  /* a runtime copy that has the guest's tools, or empty for our own */
    char version[64];
    char warning[320]; /* a weakness that the operator should know of, or empty */
    unsigned features; /* the tier's own business */
};

/* What is fixed when a sandbox starts. A field is 0 where the claim can still choose. */
struct shape {
    uint64_t workload_bytes; /* the largest memory limit that it serves */
    uint64_t ram_bytes;      /* of a virtual machine */
    uint64_t cpus;
    uint64_t disk_bytes;
    uint64_t inodes;
};

enum disk_kind {
    DISK_IN_MEMORY,  /* the agent makes a tmpfs */
    DISK_OF_RUNTIME, /* a file that the runtime manages */
    DISK_IMAGE,      /* a file that holds a file system; see tiers/disk_image.h */
};

/* Where the sandbox's files are. The tier fills it in, and the caller closes what it has. */
struct disk {
    enum disk_kind kind;
    int fd;        /* the file, which has no name */
    int mount_fd;  /* if the host has mounted it */
    int folder_fd; /* see tiers/disk_folder.h */
};

/* A folder of the host's, and where the workload sees it. */
struct folder {
    const char *host, *guest;
    unsigned labels; /* by what the operator has said of it; its files' marks add to them */
    uid_t owner;     /* when it was given. The workload gets that user's rights to its files */
};

struct launch {
    const struct home *home;
    const struct runtime *runtime;
    const struct cgroup *cgroup;
    const struct stack *stack; /* the image's files */
    struct shape shape;
    const int *folder_fds;
    size_t folder_count;
    /* They will be shown for long, so nothing of them may be cached. A snapshot that is to be
     * restored with this must have been made with it, though with no folder. */
    bool follows_folders;
    /* Where to restore from; or, for a boot, where a snapshot will go, if one will. */
    const char *state_dir;
    /* The first release saved it. Its files are in its memory, and it must get no disk. */
    bool is_first_release;
    bool is_session; /* known from the claim on */
    struct disk disk;
    /* The tier opens the files in one of two forms, and the caller closes them. */
    int root_fd;              /* a mount of them all */
    int layer_fds[STACK_MAX]; /* see tiers/vm_disk.h */
    size_t layer_fd_count;
    int heap_fd; /* the file to show as GUEST_HEAP, or -1 */
    int channel_fd;
    int log_fd;
    int runtime_fd; /* the tier may leave its line to the runtime here; the caller closes it */
    int shim_fd;    /* the same, for a second line */
    /* The saved memory that the runtime has mapped, which its cgroup does not count as its own. */
    uint64_t mapped_bytes;
};

typedef int (*launch_fn)(struct jail *jail, struct launch *launch, struct error *err);

struct save {
    const char *folder; /* empty so far */
    uint64_t deadline_ms;
};

typedef int (*save_fn)(const struct jail *jail, const struct launch *launch,
                       const struct save *save, struct error *err);

/* If the runtime's `words` blame a change in one of the host's folders, fails with what to do about
 * it: -ENOTSUP if that kept it from saving, and -ESTALE if from restoring. Otherwise returns 0. */
typedef int (*explain_fn)(const struct buffer *words, const struct folder *folders, size_t count,
                          struct error *err);

struct tier {
    const char *name;
    const char *engine;
    const char *summary;
    const char *caveat;   /* what to tell a user who gets this engine, or NULL */
    bool automatic;       /* "auto" may mean it */
    bool needs_self_test; /* but only once a command has run on it, on this host */
    bool slow;            /* its guest needs several times as long for everything */
    bool shares_folders;  /* the host's, without a copy */
    bool shares_heap;     /* the warm interpreter's, as a file; see keeper/heap_file.h */
    bool needs_root;
    /* Set if a process of the host's serves the guest's system calls: its first argument. */
    const char *kernel_name;

    /* Fails, and names the fix, if the tier cannot work here. */
    int (*probe)(const struct home *home, struct runtime *runtime, struct error *err);
    launch_fn boot;
    /* What the host's cgroup must allow, for a workload with these limits. */
    struct cgroup_limits (*host_limits)(struct cgroup_limits limits, const struct launch *launch);
    /* Its memory and CPUs. NULL if any sandbox can take any. */
    struct shape (*shape)(struct cgroup_limits limits);
    /* Set if the guest's kernel cannot limit memory, and would not survive the host's doing so. The
     * keeper then watches it. Returns what the runtime may use for itself. */
    uint64_t (*runtime_bytes)(const struct shape *shape);

    /* The rest is NULL in a tier that has no snapshots of memory. */
    save_fn snapshot;
    launch_fn restore;
    bool boots_sooner; /* than it restores, unless the template has a warm-up */
    /* Adds all of the runtime that a snapshot depends on. */
    int (*fingerprint)(const struct runtime *runtime, struct digest *digest, struct error *err);

    /* Optional: a restore that notes what the guest touches, and adds that to the snapshot. */
    launch_fn record;
    save_fn save_recording;

    /* Saves a parked session, and leaves it running even if that fails. */
    save_fn save;
    launch_fn resume;
    explain_fn explain_folders; /* optional */
    /* Set if what `save` writes needs this very runtime. Finds a folder that goes with its program.
     */
    bool (*companions)(const struct runtime *runtime, char path[PATH_MAX]);
};

extern const struct tier tier_container, tier_emulated, tier_gvisor, tier_kvm;
