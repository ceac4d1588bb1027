#include "keeper/relay_jail.h"

#include "jail/privilege.h"
#include "jail/seccomp.h"
#include "keeper/relay.h"
#include "keeper/relay_requests.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define LEAST_MEMORY_BYTES (64 * MIB)
/* The keeper makes the sockets of connections, so the relay must not be able to hoard them. */
#define MAX_FILES (MUX_MAX_STREAMS + CONNECTIONS_MAX + 16)

#define LINK_FD STDIN_FILENO
#define CHANNEL_FD STDOUT_FILENO
#define FD_COUNT 3

#ifdef __SANITIZE_ADDRESS__
/* By default the sanitizer keeps more freed memory than a relay may have. */
const char *__asan_default_options(void); /* NOLINT(*-reserved-identifier,cert-dcl*) */
const char *__asan_default_options(void)  /* NOLINT(*-reserved-identifier,cert-dcl*) */
{
    return "quarantine_size_mb=8";
}
#endif

/* Numbers `fds` from 0, and closes all others. */
static int keep_only(int fds[FD_COUNT])
{
    for (int i = 0; i < FD_COUNT; i++) {
        fds[i] = fcntl(fds[i], F_DUPFD, FD_COUNT);
        if (fds[i] < 0)
            return -1;
    }
    for (int i = 0; i < FD_COUNT; i++) {
        if (dup2(fds[i], i) < 0)
            return -1;
    }
    return close_range(FD_COUNT, ~0U, 0);
}

static int limit_resources(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return -1;
    files.rlim_cur = files.rlim_max = MIN(files.rlim_max, MAX_FILES);
    return setrlimit(RLIMIT_NOFILE, &files);
}

static int confine(const struct cgroup *cgroup, int fds[FD_COUNT], struct error *err)
{
    const struct privilege_spec privileges = {
        .user = PRIVILEGE_KEEPER,
        .has_own_root = true,
        .seccomp = &seccomp_relay,
    };

    /* Version 2 has put it there already. */
    if (!cgroup->host.v2 && cgroup_join(cgroup) < 0)
        return err_sys(err, "enter the cgroup");
    if (keep_only(fds) < 0)
        return err_sys(err, "close the keeper's descriptors");
    fds[LINK_FD] = LINK_FD;
    if (limit_resources() < 0)
        return err_sys(err, "limit its descriptors");
    /* If the keeper has died already, the relay finds the link closed. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_NAME, "cloche-relay") < 0)
        return err_sys(err, "tie it to the keeper");
    /* The caller's variables are the only secrets in a keeper that has not been claimed. */
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    return privilege_drop(&privileges, err);
}

static _Noreturn void become_relay(const struct cgroup *cgroup, int fds[FD_COUNT])
{
    struct error err;

    int r = confine(cgroup, fds, &err);
    if (r < 0) {
        relay_request_loss(fds[LINK_FD], err_wrap(&err, -ECONNRESET, "start its relay"), &err);
        _exit(EXIT_FAILURE);
    }
    relay_main(LINK_FD, CHANNEL_FD);
    _exit(EXIT_SUCCESS);
}

int relay_jail_limit(const struct relay_jail *relay, uint64_t guest_bytes, struct error *err)
{
    if (cgroup_limit_memory(&relay->cgroup, MAX(guest_bytes, LEAST_MEMORY_BYTES)) < 0)
        return err_sys(err, "limit the memory of the sandbox's relay");
    return 0;
}

int relay_jail_start(struct relay_jail *relay, const struct cgroup *sandbox, int channel_fd,
                     int log_fd, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};

    int r = cgroup_create_leaf(&relay->cgroup, sandbox, "relay", err);
    if (r < 0)
        return r;
    r = relay_jail_limit(relay, 0, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, link) < 0)
        return err_sys(err, "create the relay's socket");

    bool v2 = relay->cgroup.host.v2;
    struct clone_args args = {
        .flags = CLONE_PIDFD | (v2 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)&relay->jail.pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = v2 ? (uint64_t)relay->cgroup.fds[0] : 0,
    };
    long pid = syscall(SYS_clone3, &args, sizeof(args));
    if (pid < 0) {
        relay->jail.pidfd = -1;
        return err_sys(err, "start its relay");
    }
    if (pid == 0)
        become_relay(&relay->cgroup, (int[]){link[1], channel_fd, log_fd});
    return take_fd(&link[0]);
}

void relay_jail_stop(struct relay_jail *relay)
{
    jail_destroy(&relay->jail);
    cgroup_destroy(&relay->cgroup);
}
