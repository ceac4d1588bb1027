#include "jail/userns.h"

#include "base/io.h"
#include "base/process.h"
#include "jail/ids.h"

#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define MAX_NUMBERS 12

static int ask_helper(const char *program, pid_t holder, const char *map, struct error *err)
{
    AUTO_FREE char *text = NULL;
    const char *argv[3 + MAX_NUMBERS] = {program};
    char *rest;
    pid_t pid;

    if (asprintf(&text, "%d %s", holder, map) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 1; i < ARRAY_LEN(argv) - 1; i++)
        argv[i] = strtok_r(i == 1 ? text : NULL, " \n", &rest);
    int r = process_start(argv, (const int[]){-1, -1, STDERR_FILENO}, 0, &pid, err);
    if (r == -ENOENT)
        return err_set(err, r, "%s is missing; run: sudo apt install uidmap", program);
    return r < 0 ? r : process_finish(pid, program, err);
}

static int write_maps(pid_t holder, int proc, const char *uid_map, const char *gid_map,
                      bool by_helper, struct error *err)
{
    if (by_helper) {
        int r = ask_helper("newuidmap", holder, uid_map, err);
        if (r < 0)
            return r;
        return ask_helper("newgidmap", holder, gid_map, err);
    }
    if (write_text_at(proc, "uid_map", "%s", uid_map) < 0 ||
        write_text_at(proc, "gid_map", "%s", gid_map) < 0)
        return err_sys(err, "map a user namespace's ids");
    return 0;
}

static int map_and_open(pid_t holder, const char *uid_map, const char *gid_map, bool by_helper,
                        struct error *err)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d", holder);
    AUTO_CLOSE int proc = open_dir_at(AT_FDCWD, path);
    if (proc < 0)
        return err_sys(err, "open %s", path);
    int r = write_maps(holder, proc, uid_map, gid_map, by_helper, err);
    if (r < 0)
        return r;
    int fd = openat(proc, "ns/user", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? err_sys(err, "open a user namespace") : fd;
}

int userns_create(const char *uid_map, const char *gid_map, bool by_helper, struct error *err)
{
    AUTO(close_pair) int tie[2] = {-1, -1};
    char nothing;

    pid_t holder = pipe2(tie, O_CLOEXEC) < 0
                       ? -1
                       : (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    if (holder < 0)
        return err_sys(err, "create a user namespace");
    if (holder == 0) {
        close(tie[1]);
        _exit(read(tie[0], &nothing, 1) != 0);
    }
    int fd = map_and_open(holder, uid_map, gid_map, by_helper, err);
    close_fd(&tie[1]);
    TEMP_FAILURE_RETRY(waitpid(holder, NULL, 0));
    return fd;
}

static int raise_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(sets); i++)
        sets[i].effective = sets[i].permitted;
    return (int)syscall(SYS_capset, &header, sets);
}

pid_t userns_clone_as_stranger(struct clone_args *args)
{
    /* A keeper has one such namespace at a time. */
    uid_t stranger = JAIL_FIRST_OWNER_ID + (uid_t)getpid(), real = getuid();

    if (setresuid(stranger, stranger, 0) < 0)
        return (pid_t)syscall(SYS_clone3, args, sizeof(*args));
    /* The child still has to join its cgroup, and a host may keep namespaces for the capable. */
    setfsuid(0);
    pid_t pid = raise_capabilities() < 0 ? -1 : (pid_t)syscall(SYS_clone3, args, sizeof(*args));
    int number = errno;
    if (pid != 0 && (setresuid(real, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0))
        abort();
    errno = number;
    return pid;
}
