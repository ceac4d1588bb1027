/* What the agent knows about the sandbox that it is PID 1 of. */
#pragma once

#include "base/users.h"
#include "wire/protocol.h"

#include <sched.h>

enum kernel {
    KERNEL_HOST,
    KERNEL_GVISOR,
    KERNEL_VM, /* Linux, with RAM, a clock and a random generator that the host does not manage */
};

enum writable_dir {
    DIR_HOME,
    DIR_SHM,
    DIR_VAR_TMP,
    DIR_TMP,
    DIR_COUNT,
};

struct guest {
    enum kernel kernel;
    bool is_session; /* it runs envd, serves many commands and may be saved */
    bool sudo;       /* its processes may gain privileges */
    const char **template_env;
    const char *workdir; /* the template's, or "" */
    struct user user;    /* the template's, or else `user` */
    bool names_user;
    gid_t groups[USER_MAX_GROUPS];
    size_t group_count;
    /* The image's own folder beneath each writable one, or -1 if it has nothing there. */
    int seed_fds[DIR_COUNT];
    /* The working folder without links, if that is writable when the system is not; or NULL. */
    char *own_workdir;
    int tools_fd;
    char *mount_points[FOLDERS_MAX + 1]; /* of the host's folders, without links; ends with NULL */
    int copies_fd;                       /* where their copies can be written, if they are copied */
    bool has_folders;                    /* of the host's */
    bool needs_overlay;                  /* even if the workload's system is not to be writable */
    const char **claim_env;              /* placeholders and trust; NULL before the claim */
    const char *authority;               /* the proxy's certificate, or ""; NULL before the claim */
    /* Of a build's step: its mounts, and the folders that were made above them. These paths have no
     * links in them, and each ends with a NUL. */
    struct buffer step_mount_points, step_folders;
    struct error refusal; /* if it has a text, why no command may start */
    char host_name[64];
    int own_files_fd; /* a folder that the workload cannot reach, outside the disk limit */
    int tun_fd;       /* -1 until it is known, or where there is no such device */

    /* Set for a likely claim at boot, and again by the real one. */
    struct guest_limits limits;
    uid_t uid; /* who runs the workload */
    gid_t gid;
    struct {
        char home[sizeof("HOME=") + PATH_MAX], user[80], login[80];
    } identity; /* as variables */
    bool has_writable_dirs, has_overlay;
    bool has_draft;   /* of the overlay; see system_draft() */
    const char *root; /* the workload's root, as a process from before the claim sees it */
    cpu_set_t cpus;
    int scratch_fd;  /* the disk, which holds all that the workload writes */
    int landlock_fd; /* the workload's ruleset, or -1 where the kernel has no Landlock */
    int pids_fd;     /* the workload's cgroup in a kernel of our own, or -1 */
    int memory_fd;   /* its cgroup for memory, which in a container is read-only; -1 on gVisor */
    /* Each one's list of members, which is all that a process needs in order to join. */
    int pids_members_fd, memory_members_fd;
    uint64_t major_faults; /* a container's, at the last look */
    int freezer_fd;        /* on gVisor, its cgroup.freeze */
    int pressure_fd;       /* gives POLLPRI while that cgroup is short of memory, or -1 */
    int kills_fd; /* has a line "oom_kill N", which counts the kills for memory; read-only */
};
