#include "client/keeper_spawn.h"

#include "base/io.h"
#include "base/process.h"
#include "jail/rootless.h"
#include "wire/control.h"

#include <sys/socket.h>

#define SCOPE_DIGITS 16
/* The packaged unit's own name. systemd ends all that is in a unit whose main process has died, so
 * under that one each keeper gets a scope. The scope stops after the unit, which saves it first. */
#define UNIT_VARIABLE "CLOCHE_UNIT"

/* A login session's cgroup is shared with its shell, so on version 2 it cannot be our parent.
 * Nor can that of any unit without Delegate=yes. systemd owns that tree, and the way to get a part
 * of it is to ask for a delegated scope. */
static bool needs_own_scope(void)
{
    AUTO(cgroup_host_close) struct cgroup_host host = {.fds = {-1, -1, -1}};
    struct error ignored;

    /* Only the unified hierarchy has this file at its top. */
    if (access("/sys/fs/cgroup/cgroup.controllers", F_OK) < 0)
        return false;
    int r = cgroup_host_open(&host, &ignored);
    return (r == -EBUSY || r == -EACCES) && access("/run/systemd/system", F_OK) == 0 &&
           (!rootless_is_active() || getenv("XDG_RUNTIME_DIR"));
}

/* `service` is the unit whose sandbox it is, or NULL. */
static int start_in_scope(const char *keeper, const char *service, const int stdio[3],
                          pid_t *ret_pid, struct error *err)
{
    char unit[64] = "--unit=" CGROUP_SCOPE_PREFIX, order[PATH_MAX];
    const char *argv[16] = {
        "systemd-run",
        rootless_is_active() ? "--user" : "--system",
        "--scope",
        unit,
        "--quiet",
        "--collect",
        "--property=Delegate=yes",
        "--description=Cloche sandbox",
    };
    size_t count = 8;

    if (random_hex(unit + strlen(unit), SCOPE_DIGITS + 1) < 0)
        return err_sys(err, "draw a name");
    if (service) {
        path_format(order, "--property=Before=%s", service);
        argv[count++] = order;
        argv[count++] = "--property=TasksMax=infinity";
        argv[count++] = "--slice-inherit";
    }
    argv[count++] = "--";
    argv[count] = keeper;
    return process_start(argv, stdio, PROCESS_DETACH, ret_pid, err);
}

int keeper_spawn(const struct sandbox_spec *spec, enum keeper_need need, const char *ceiling,
                 pid_t *ret_pid, struct error *err)
{
    AUTO(close_pair) int control[2] = {-1, -1};
    AUTO_BUFFER struct buffer order = {0};
    char keeper[PATH_MAX];

    int r = helper_path("cloche-keeper", keeper, err);
    if (r < 0)
        return r;

    buffer_put_u32(&order, CONTROL_VERSION);
    buffer_put_u32(&order, need);
    buffer_put_str(&order, ceiling);
    sandbox_spec_put(&order, spec);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0 ||
        packet_send(control[0], CONTROL_START, &order, NULL, 0) < 0)
        return err_sys(err, "create a control socket");

    const int stdio[] = {control[1], -1, STDERR_FILENO};
    const char *service = getenv(UNIT_VARIABLE);
    if (service || needs_own_scope())
        r = start_in_scope(keeper, service, stdio, ret_pid, err);
    else
        r = process_start((const char *const[]){keeper, NULL}, stdio, PROCESS_DETACH, ret_pid, err);
    return r < 0 ? r : take_fd(&control[0]);
}
