#include "sandbox/machine.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/packet.h"
#include "base/units.h"

#include <ctype.h>
#include <sys/socket.h>

/* Generous: a warm-up in the background of a busy or emulated host is slow, but it is not stuck. */
#define START_TIMEOUT_MS (UINT64_C(10) * 60 * 1000)
/* A busy host has no idle time. After this long, work in the background gets its fair share. */
#define BACKGROUND_MS 1000
#define LOG_TAIL_BYTES 600

static int on_answer(void *context, uint32_t type, uint32_t id, struct cursor *body,
                     struct error *err)
{
    struct machine *machine = context;

    if (type != MSG_READY || id != 0 || !cursor_finished(body) || machine->answers_due == 0)
        return err_set(err, -EPROTO, "message %u came out of turn", type);
    machine->answers_due--;
    return 0;
}

static int open_channel(struct machine *machine, struct error *err)
{
    int channel[2], log[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0)
        return err_sys(err, "create the channel");
    machine->mux.fd = channel[0];
    machine->launch.channel_fd = channel[1];

    /* Nobody reads the log until something has failed. The pipe's size is its bound. */
    if (pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return err_sys(err, "create the log");
    machine->log_fd = log[0];
    machine->launch.log_fd = log[1];

    /* runsc changes the owner of its stdio, and can only do so if they belong to the jail. */
    if (set_nonblocking(channel[0]) < 0 || fchown(channel[1], JAIL_FIRST_ID, JAIL_FIRST_ID) < 0 ||
        fchown(log[1], JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "give the channel to the ids from %u", JAIL_FIRST_ID);
    return 0;
}

static void put_guest_limits(struct buffer *buf, const struct limits *limits)
{
    struct guest_limits inside = {
        .disk_bytes = limits->disk_bytes,
        .inodes = limits_inodes(limits),
        .cpus = (uint32_t)howmany(limits->cpu_milli, 1000),
        .pids = (uint32_t)limits->pids,
        .writable = limits->writable,
    };

    guest_limits_put(buf, &inside);
}

static int send_greetings(struct machine *machine, const struct image *image,
                          enum machine_origin origin, struct error *err)
{
    AUTO_BUFFER struct buffer boot = {0};
    AUTO_BUFFER struct buffer wake = {0};
    int r = 0;

    if (origin != MACHINE_RESTORE) {
        buffer_put_u32(&boot, PROTOCOL_VERSION);
        buffer_put_list(&boot, image->env);
        buffer_put_str(&boot, image->warm_up);
        put_guest_limits(&boot, &(struct limits)LIMITS_DEFAULT);
        machine->answers_due++;
        r = mux_send(&machine->mux, MSG_BOOT, 0, &boot, err);
    }
    if (r == 0 && origin != MACHINE_BOOT_TO_SNAPSHOT) {
        buffer_put_str(&wake, machine->cgroup.name);
        machine->answers_due++;
        r = mux_send(&machine->mux, MSG_WAKE, 0, &wake, err);
    }
    return r;
}

static int await_answers(struct machine *machine, int control_fd, struct error *err)
{
    struct pollfd control = {.fd = control_fd, .events = POLLIN | POLLRDHUP};
    uint64_t deadline = clock_ms() + START_TIMEOUT_MS, hurry_at = clock_ms() + BACKGROUND_MS;

    while (machine->answers_due > 0) {
        if (clock_ms() >= deadline)
            return err_set(err, -ETIMEDOUT, "the guest did not answer within %s",
                           format_duration(START_TIMEOUT_MS).text);
        int r = mux_poll(&machine->mux, &control, 1, poll_timeout(MIN(hurry_at, deadline)), err);
        if (r < 0)
            return machine_explain(machine, r, err);
        if (control.revents & ~POLLIN)
            return err_set(err, -ECANCELED, "nobody wants the sandbox any more");
        if (control.revents || clock_ms() >= hurry_at) {
            cgroup_set_background(&machine->cgroup, false);
            hurry_at = NO_DEADLINE;
            control.events = POLLRDHUP; /* the packet stays where it is, for the keeper's loop */
        }
    }
    return 0;
}

static int launch(struct machine *machine, const struct order *order, enum machine_origin origin,
                  struct error *err)
{
    int r = open_channel(machine, err);
    if (r < 0)
        return r;
    if (path_format(machine->rootfs, "%s/rootfs", order->image.path) < 0)
        return err_sys(err, "find the image");
    /* Others may be waiting for a snapshot, whoever is making it. */
    if (order->background && origin != MACHINE_BOOT_TO_SNAPSHOT)
        cgroup_set_background(&machine->cgroup, true);

    r = (origin == MACHINE_RESTORE ? order->tier->restore
                                   : order->tier->boot)(&machine->jail, &machine->launch, err);
    close_fd(&machine->launch.channel_fd);
    if (r == 0)
        r = send_greetings(machine, &order->image, origin, err);
    if (r == 0)
        r = await_answers(machine, order->control_fd, err);

    uint32_t claim;
    if (r == 0 && origin == MACHINE_RESTORE && order->background &&
        packet_peek(order->control_fd, &claim) < 0) {
        machine->answers_due++;
        r = mux_send(&machine->mux, MSG_REHEARSE, 0, NULL, err);
        if (r == 0)
            r = await_answers(machine, order->control_fd, err);
    }
    return r;
}

int machine_start(struct machine *machine, const struct order *order, enum machine_origin origin,
                  const char *state_dir, struct error *err)
{
    *machine = (struct machine){
        .tier = order->tier,
        .jail.pidfd = -1,
        .launch = {&order->runtime, &machine->cgroup, machine->rootfs, state_dir, -1, -1},
        .log_fd = -1,
    };
    mux_init(&machine->mux, -1, on_answer, machine);
    if (random_hex(machine->id, sizeof(machine->id)) < 0)
        return err_sys(err, "draw an id");

    machine->live = true;
    int r = cgroup_create(&machine->cgroup, machine->id, err);
    if (r == 0)
        r = launch(machine, order, origin, err);
    if (r < 0)
        machine_destroy(machine);
    return r;
}

int machine_snapshot(struct machine *machine, struct error *err)
{
    int r = machine->tier->snapshot(&machine->jail, &machine->launch, err);

    return r < 0 ? machine_explain(machine, r, err) : 0;
}

int machine_claim(struct machine *machine, const struct limits *limits, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct cgroup_limits outside = {
        .memory_bytes = limits->memory_bytes,
        .cpu_milli = limits->cpu_milli,
        .pids = machine->tier->host_pids(limits->pids),
    };

    cgroup_set_background(&machine->cgroup, false);
    int r = limits_check(limits, err);
    if (r == 0)
        r = cgroup_limit(&machine->cgroup, &outside, err);
    if (r == -EBUSY)
        return err_set(err, r, "this template needs more than %s before any task; raise --memory",
                       format_size(limits->memory_bytes).text);
    if (r < 0)
        return r;
    put_guest_limits(&body, limits);
    return mux_send(&machine->mux, MSG_CLAIM, 0, &body, err);
}

int machine_explain(const struct machine *machine, int code, struct error *err)
{
    AUTO_BUFFER struct buffer log = {0};

    if (code == -EPROTO)
        return err_wrap(err, code, "the guest broke the protocol");
    read_all(machine->log_fd, &log, 64 * KIB);
    while (log.len > 0 && isspace(log.data[log.len - 1]))
        log.len--;
    if (log.len == 0)
        return code == -EPIPE ? err_set(err, code, "the guest stopped and gave no reason") : code;

    size_t tail = MIN(log.len, LOG_TAIL_BYTES);
    return err_set(err, code, "the guest stopped: %.*s", (int)tail, log.data + log.len - tail);
}

void machine_halt(struct machine *machine)
{
    /* Killed before it is unthrottled, so that nothing runs beyond its limit. */
    jail_kill(&machine->jail);
    cgroup_unthrottle(&machine->cgroup);
    if (!jail_wait(&machine->jail, BACKGROUND_MS))
        cgroup_set_background(&machine->cgroup, false);
    jail_destroy(&machine->jail);
    mux_hang_up(&machine->mux);
}

void machine_destroy(struct machine *machine)
{
    if (!machine->live)
        return;
    machine_halt(machine);
    cgroup_destroy(&machine->cgroup);
    mux_done(&machine->mux);
    close_fd(&machine->launch.channel_fd);
    close_fd(&machine->launch.log_fd);
    close_fd(&machine->log_fd);
    machine->live = false;
}
