/* The parent and the child share a socket. The parent sends one byte when the child's ids are
 * mapped. The child answers with an error's text, or with nothing when exec closes the socket, so a
 * failure to set up never passes for the program's own. */
#include "jail/jail.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "jail/outer_container.h"
#include "jail/rootless.h"
#include "jail/userns.h"

#include <assert.h>
#include <grp.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* The cgroup namespace follows once the child is in its cgroup, which then becomes its root. */
#define NAMESPACES \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)
/* Longer than a whole container run on an idle host. */
#define SET_UP_MS 50

static char *const no_environment[] = {NULL};

static int become_jail_root(void)
{
    return setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 ? -1 : setresuid(0, 0, 0);
}

/* Leaves nothing of the caller's to inherit: no terminal or signal state, and no descriptor but
 * `fds`, numbered from 0. The descriptor at `report_fd` moves out of their way. */
static int shed_inheritance(int *fds, int count, int *report_fd)
{
    struct rlimit files;

    if (report_fd && (*report_fd = fcntl(*report_fd, F_DUPFD_CLOEXEC, count)) < 0)
        return -1;
    for (int i = 0; i < count; i++) {
        if (fds[i] < count && (fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, count)) < 0)
            return -1;
    }
    for (int i = 0; i < count; i++) {
        if (dup2(fds[i], i) < 0)
            return -1;
    }
    if (close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0 || setsid() < 0)
        return -1;
    process_reset_signals();

    /* A core limit of exactly 1 also keeps dumps from a handler that the host pipes them to. */
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) < 0 && errno != EPERM))
        return -1;
    files.rlim_cur = MIN(files.rlim_max, 65536);
    return setrlimit(RLIMIT_NOFILE, &files);
}

static int drop_privileges(const struct jail_spec *spec)
{
    if (process_bound_privileges(spec->capabilities) < 0 ||
        (!spec->allows_setuid && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0))
        return -1;
    return spec->seccomp ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, spec->seccomp) : 0;
}

/* Which user may change this setting differs between kernels, so both the jail's root and the
 * host's try. */
static void free_unused_segments(void)
{
    write_text_at(AT_FDCWD, "/proc/sys/kernel/shm_rmid_forced", "1");
}

static int free_unused_segments_of(const struct jail *jail, struct error *err)
{
    AUTO_CLOSE int own = open("/proc/self/ns/ipc", O_RDONLY | O_CLOEXEC);

    if (own < 0 || rootless_is_active()) /* there would be no way back, and no right to do it */
        return 0;
    if (setns(jail->pidfd, CLONE_NEWIPC) < 0)
        return err_sys(err, "enter the jail's IPC namespace (in a container, this tier needs "
                            "--cap-add=SYS_PTRACE)");
    free_unused_segments();
    return setns(own, CLONE_NEWIPC) < 0 ? err_sys(err, "leave the jail's IPC namespace") : 0;
}

/* Returns only on failure. */
static int enter_jail(const struct jail_spec *spec, struct mount_plan *plan, int *parent_fd,
                      struct error *err)
{
    int fds[3 + JAIL_MAX_MORE_FDS] = {spec->channel_fd, spec->channel_fd, spec->log_fd};
    int fd_count = 3;
    char mapped;

    assert(spec->more_fd_count <= JAIL_MAX_MORE_FDS);
    for (size_t i = 0; i < spec->more_fd_count; i++)
        fds[fd_count++] = spec->more_fds[i];
    /* Here: the device serves the network of whoever opens it, and may be for root alone. */
    if (spec->network == JAIL_NETWORK_TUN) {
        int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
        fds[fd_count++] = tun >= 0 ? tun : open("/dev/null", O_RDONLY | O_CLOEXEC);
    }

    /* First, while this process still has the host user that owns the cgroup's files. */
    if ((spec->cgroup && !spec->cgroup->host.v2 && cgroup_join(spec->cgroup) < 0) ||
        unshare(CLONE_NEWCGROUP) < 0)
        return err_sys(err, "enter the cgroup");
    if (read(*parent_fd, &mapped, 1) != 1 || become_jail_root() < 0)
        return err_sys(err, "take the jail's ids");
    if (spec->frees_segments)
        free_unused_segments();

    /* After the change of user, which clears it. The poll catches a parent that died before. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || poll(&(struct pollfd){.fd = *parent_fd}, 1, 0) != 0)
        return err_sys(err, "tie the jail to its keeper");

    umask(022);
    int r = mounts_enter(plan, err);
    if (r < 0)
        return r;
    if (sethostname("cloche", strlen("cloche")) < 0 || setdomainname("", 0) < 0 ||
        (spec->network == JAIL_NETWORK_TUN && raise_loopback() < 0))
        return err_sys(err, "set up the jail's network");
    if (shed_inheritance(fds, fd_count, parent_fd) < 0)
        return err_sys(err, "close the host's descriptors");
    if (drop_privileges(spec) < 0)
        return err_sys(err, "drop privileges");
    execve(spec->argv[0], (char *const *)spec->argv,
           spec->env ? (char *const *)spec->env : no_environment);
    return err_sys(err, "run %s (every user must be allowed to read and run it)", spec->argv[0]);
}

static int map_ids(pid_t pid, struct error *err)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d", pid);
    AUTO_CLOSE int proc = open_dir_at(AT_FDCWD, path);
    if (proc < 0 || write_text_at(proc, "uid_map", "0 %u %u", JAIL_FIRST_ID, JAIL_ID_COUNT) < 0 ||
        write_text_at(proc, "gid_map", "0 %u %u", JAIL_FIRST_ID, JAIL_ID_COUNT) < 0)
        return err_sys(err, "map the host's ids from %u into the jail", JAIL_FIRST_ID);
    /* If the host itself runs out of memory, sandboxes should go before anything else does. */
    write_text_at(proc, "oom_score_adj", "500");
    return 0;
}

static int await_exec(int child_fd, const struct cgroup *cgroup, struct error *err)
{
    send(child_fd, "m", 1, MSG_NOSIGNAL);
    /* In the background of a busy host, the child might get no CPU for minutes. */
    if (cgroup && poll(&(struct pollfd){.fd = child_fd, .events = POLLIN}, 1, SET_UP_MS) <= 0)
        cgroup_set_background(cgroup, false);
    ssize_t n = read(child_fd, err->text, sizeof(err->text) - 1);
    if (n < 0 && errno == ECONNRESET) /* it left without our byte; its reason comes next */
        n = read(child_fd, err->text, sizeof(err->text) - 1);
    if (n < 0)
        return err_sys(err, "hear from the jail");
    err->text[n] = '\0';
    return n > 0 ? -EIO : 0;
}

int jail_start(struct jail *jail, const struct jail_spec *spec, struct error *err)
{
    AUTO(mounts_done) struct mount_plan plan;
    AUTO(close_pair) int link[2] = {-1, -1};

    jail->pidfd = -1;
    int r = mounts_prepare(&plan, spec->mounts, spec->mount_count, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return err_sys(err, "create a socket");

    bool v2 = spec->cgroup && spec->cgroup->host.v2;
    uint64_t shared = spec->network == JAIL_NETWORK_HOST ? CLONE_NEWNET : 0;
    struct clone_args args = {
        .flags = (NAMESPACES & ~shared) | CLONE_PIDFD | (v2 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)&jail->pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = v2 ? (uint64_t)spec->cgroup->fds[0] : 0,
    };
    pid_t pid = spec->has_own_allowances ? userns_clone_as_stranger(&args)
                                         : (pid_t)syscall(SYS_clone3, &args, sizeof(args));
    if (pid < 0) {
        jail->pidfd = -1;
        return err_sys(err, "create namespaces (see user.max_user_namespaces, and any container "
                            "that cloche itself is in)");
    }
    if (pid == 0) {
        close_fd(&link[0]);
        enter_jail(spec, &plan, &link[1], err);
        write_all(link[1], err->text, strlen(err->text));
        _exit(EXIT_FAILURE);
    }

    close_fd(&link[1]);
    r = map_ids(pid, err);
    if (r == 0 && spec->frees_segments)
        r = free_unused_segments_of(jail, err);
    if (r == 0)
        r = await_exec(link[0], spec->cgroup, err);
    if (r < 0)
        jail_destroy(jail);
    return r;
}

int jail_complete(const struct jail_spec *spec, int timeout_ms, int *ret_status, struct error *err)
{
    AUTO(close_pair) int log[2] = {-1, -1};
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct jail_spec logged = *spec;
    char words[512] = {0};
    siginfo_t end = {0};
    struct jail jail;

    if (null_fd < 0 || pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return err_sys(err, "create a log");
    logged.channel_fd = null_fd;
    logged.log_fd = log[1];
    int r = jail_start(&jail, &logged, err);
    if (r < 0)
        return r;

    if (!jail_wait(&jail, timeout_ms)) {
        /* It may be stuck in the kernel, beyond even this signal. We must not wait for it. */
        jail_kill(&jail);
        if (jail_wait(&jail, 1000))
            jail_destroy(&jail);
        close_fd(&jail.pidfd);
        return err_set(err, -ETIMEDOUT, "it did not finish within %d s", timeout_ms / 1000);
    }
    waitid(P_PIDFD, (id_t)jail.pidfd, &end, WEXITED);
    close_fd(&jail.pidfd);
    *ret_status = end.si_status + (end.si_code == CLD_EXITED ? 0 : 128);
    if (*ret_status == 0)
        return 0;
    if (read(log[0], words, sizeof(words) - 1) <= 0)
        return err_set(err, -EPIPE, "it failed with status %d", *ret_status);
    return err_set(err, -EPIPE, "%.*s", (int)strcspn(words, "\n"), words);
}

static int finish_by(pid_t pid, const struct jail_command *command, struct error *err)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
    struct pollfd end = {pidfd, POLLIN, 0};

    if (pidfd < 0 || TEMP_FAILURE_RETRY(poll(&end, 1, poll_timeout(command->deadline_ms))) <= 0)
        kill(pid, SIGKILL);
    return process_finish(pid, command->argv[0], err);
}

/* Only the children of a process enter the PID namespace that it joins, hence the second fork. */
static int run_inside(const struct jail *jail, const struct jail_command *command, int folder_fd,
                      struct error *err)
{
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int pidfd = fcntl(jail->pidfd, F_DUPFD_CLOEXEC, 4);
    int fds[] = {null_fd, null_fd, command->log_fd, folder_fd};

    if (null_fd < 0 || pidfd < 0 || shed_inheritance(fds, folder_fd < 0 ? 3 : 4, NULL) < 0 ||
        setns(pidfd, NAMESPACES | CLONE_NEWCGROUP) < 0 || become_jail_root() < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_sys(err, "enter the jail");

    pid_t pid = fork();
    if (pid == 0) {
        execve(command->argv[0], (char *const *)command->argv, no_environment);
        _exit(127);
    }
    closefrom(3);
    return pid < 0 ? err_sys(err, "fork") : finish_by(pid, command, err);
}

int jail_run(const struct jail *jail, const struct jail_command *command, struct error *err)
{
    /* As a mount of its own, so that ".." leads nowhere. */
    const struct jail_mount mount = {JAIL_BIND_WRITE, "", .source = command->folder};
    AUTO(mounts_done) struct mount_plan plan;

    int r = mounts_prepare(&plan, &mount, command->folder != NULL, err);
    if (r < 0)
        return r;
    pid_t pid = fork();

    if (pid == 0) {
        r = run_inside(jail, command, command->folder ? plan.fds[0] : -1, err);
        if (r < 0)
            dprintf(STDERR_FILENO, "%s\n", err->text);
        _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    r = pid < 0 ? err_sys(err, "fork") : process_finish(pid, command->argv[0], err);
    if (r < 0 && clock_ms() >= command->deadline_ms)
        return err_set(err, -ETIMEDOUT, "it took too long");
    return r;
}

void jail_kill(const struct jail *jail)
{
    if (jail->pidfd >= 0)
        pidfd_send_signal(jail->pidfd, SIGKILL, NULL, 0);
}

bool jail_wait(const struct jail *jail, int timeout_ms)
{
    return jail->pidfd < 0 || poll(&(struct pollfd){jail->pidfd, POLLIN, 0}, 1, timeout_ms) > 0;
}

void jail_destroy(struct jail *jail)
{
    siginfo_t info;

    if (jail->pidfd < 0)
        return;
    jail_kill(jail);
    TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)jail->pidfd, &info, WEXITED));
    close_fd(&jail->pidfd);
}

int jail_prepare(struct error *err)
{
    if (syscall(SYS_mount_setattr, -1, "", 0, NULL, 0) < 0 && errno == ENOSYS)
        return err_set(err, -ENOSYS, "this kernel is too old; sandboxes need Linux 6.1 or later");
    int r = outer_container_require(err);
    if (r < 0)
        return r;
    return rootless_enter(err);
}
