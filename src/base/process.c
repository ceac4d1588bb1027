#include "base/process.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

int process_start(const char *const *argv, const int stdio[3], unsigned flags, pid_t *ret_pid,
                  struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    int code = 0;

    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3 && code == 0; fd++)
        code = stdio[fd] < 0
                   ? posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0)
                   : posix_spawn_file_actions_adddup2(&actions, stdio[fd], fd);
    if (code == 0)
        code = posix_spawn_file_actions_addclosefrom_np(&actions, 3);

    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                              (flags & PROCESS_DETACH ? POSIX_SPAWN_SETSID : 0));

    if (code == 0)
        code = posix_spawnp(ret_pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code == 0 ? 0 : err_sys(err, "run %s", argv[0]);
}

int process_finish(pid_t pid, const char *name, struct error *err)
{
    int status = 0;

    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_sys(err, "wait for %s", name);
    if (WIFSIGNALED(status))
        return err_set(err, -ECANCELED, "%s was killed by signal %d", name, WTERMSIG(status));
    if (WEXITSTATUS(status) != 0)
        return err_set(err, -EIO, "%s failed with status %d", name, WEXITSTATUS(status));
    return 0;
}

int helper_start(struct helper *helper, const char *const *argv, int in_fd, int log_fd,
                 unsigned flags, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("reason", MFD_CLOEXEC);

    int r = process_start(argv, (const int[]){in_fd, fd, log_fd}, flags, &helper->pid, err);
    helper->reason_fd = r < 0 ? -1 : take_fd(&fd);
    return r;
}

int helper_finish(struct helper *helper, const char *name, struct error *err)
{
    struct error reason = {""};

    int r = process_finish(helper->pid, name, err);
    if (r < 0 && pread(helper->reason_fd, reason.text, sizeof(reason.text) - 1, 0) > 0)
        *err = reason;
    close_fd(&helper->reason_fd);
    return r;
}

uint64_t process_raise_file_limit(void)
{
    struct rlimit files = {0};

    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return files.rlim_max;
}

void process_reset_signals(void)
{
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int process_capabilities(uint64_t *ret_mask)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    *ret_mask = (uint64_t)sets[1].effective << 32 | sets[0].effective;
    return 0;
}

int process_bound_privileges(uint64_t kept)
{
    /* Root's capabilities after exec are its bounding set. EINVAL is one that this kernel lacks. */
    for (int capability = 0; capability < 64; capability++) {
        if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0 &&
            errno != EINVAL)
            return -1;
    }
    return 0;
}

int process_watch_signals(const int *numbers, struct error *err)
{
    sigset_t set;

    sigemptyset(&set);
    for (; *numbers; numbers++)
        sigaddset(&set, *numbers);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return fd < 0 ? err_sys(err, "watch for signals") : fd;
}
