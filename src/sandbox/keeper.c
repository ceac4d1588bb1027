/* cloche-keeper: the one process that owns a sandbox, and the only one that reads its channel.
 *
 *     client or server ── control socket ── keeper ── channel ── agent
 *
 * Standard input is the control socket. The keeper stays outside the sandbox's cgroup, so it lives
 * through an out-of-memory kill, and in a session of its own, so it lives through its caller's
 * death and can clean up after it.
 */
#include "base/clock.h"
#include "base/process.h"
#include "sandbox/calls.h"
#include "sandbox/control.h"
#include "sandbox/spec.h"
#include "sandbox/start.h"

#include <signal.h>

#define CONTROL_FD STDIN_FILENO

struct keeper {
    struct order order;
    struct machine machine;
    struct calls calls;
    bool claimed;
};

static int take_order(struct order *order, struct error *err)
{
    AUTO_PACKET struct packet packet = {0};
    AUTO_HOME struct home home = {.fd = -1};
    struct sandbox_spec spec;

    int r = control_expect(CONTROL_FD, CONTROL_START, &packet, err);
    if (r < 0)
        return r;
    uint32_t version = cursor_u32(&packet.body);
    order->background = cursor_u32(&packet.body) != 0;
    if (version != CONTROL_VERSION)
        return err_set(err, -EPROTO, "cloche has been upgraded; restart 'cloche serve'");

    r = sandbox_spec_take(&packet.body, &spec, err);
    if (r < 0)
        return r;
    order->tier = spec.tier;
    order->shape = limits_shape(&spec.limits, spec.tier);
    order->cold = spec.cold;

    r = home_open(&home, err);
    if (r == 0)
        r = tier_require(order->tier, &home, &order->runtime, err);
    if (r == 0)
        r = template_open(&home, spec.template, &order->image, err);
    if (r == 0 && chdir("/") < 0)
        return err_sys(err, "leave the caller's folder");
    return r;
}

static int on_claim(struct keeper *keeper, struct cursor *body, struct error *err)
{
    struct limits limits = limits_take(body);

    if (!cursor_finished(body))
        return err_set(err, -EINVAL, "the limits are malformed");
    int r = machine_claim(&keeper->machine, &limits, err);
    if (r < 0)
        return r;
    keeper->claimed = true;
    packet_send(CONTROL_FD, CONTROL_CLAIMED, NULL, NULL, 0);
    return 0;
}

/* A failure ends the sandbox. So does the client's leaving, which is -ECONNRESET. */
static int on_packet(struct keeper *keeper, struct error *err)
{
    AUTO_PACKET struct packet packet = {0};

    int r =
        control_expect(CONTROL_FD, keeper->claimed ? CONTROL_CALL : CONTROL_CLAIM, &packet, err);
    if (r < 0)
        return r;
    return keeper->claimed ? calls_open(&keeper->calls, &packet, err)
                           : on_claim(keeper, &packet.body, err);
}

static int serve(struct keeper *keeper, int signal_fd, struct error *err)
{
    calls_init(&keeper->calls, &keeper->machine, CONTROL_FD);
    for (;;) {
        struct pollfd watched[] = {{CONTROL_FD, POLLIN, 0}, {signal_fd, POLLIN, 0}};
        int timeout = poll_timeout(calls_advance(&keeper->calls));

        int r = mux_poll(&keeper->machine.mux, watched, ARRAY_LEN(watched), timeout, err);
        if (r < 0 && !keeper->claimed)
            return machine_explain(&keeper->machine, r, err);
        if (r < 0)
            calls_lose_guest(&keeper->calls, r, err);
        if (watched[1].revents)
            return err_set(err, -ECANCELED, "the sandbox's keeper was told to stop");
        r = watched[0].revents ? on_packet(keeper, err) : 0;
        if (r < 0)
            return r;
    }
}

static int keep(struct keeper *keeper, struct error *err)
{
    AUTO_BUFFER struct buffer ready = {0};
    bool restored = false;

    signal(SIGPIPE, SIG_IGN);
    AUTO_CLOSE int signal_fd =
        process_watch_signals((const int[]){SIGTERM, SIGINT, SIGHUP, 0}, err);
    int r = signal_fd < 0 ? signal_fd : take_order(&keeper->order, err);
    if (r < 0)
        return r;
    r = start_guest(&keeper->machine, &keeper->order, &restored, err);
    if (r < 0)
        return err_wrap(err, r, "start a %s sandbox", keeper->order.tier->name);

    buffer_put_u32(&ready, restored);
    packet_send(CONTROL_FD, CONTROL_READY, &ready, NULL, 0);
    return serve(keeper, signal_fd, err);
}

int main(void)
{
    static struct keeper keeper = {.order = {.control_fd = CONTROL_FD, .image.fd = -1}};
    struct error err;

    control_send_failure(CONTROL_FD, keep(&keeper, &err), &err);
    /* A pool's client does not wait for this, and the next one may already be running. */
    if (keeper.machine.live && keeper.order.background)
        cgroup_set_background(&keeper.machine.cgroup, true);
    machine_destroy(&keeper.machine);
    image_close(&keeper.order.image);
    if (!keeper.order.background)
        cgroup_sweep();
    return EXIT_SUCCESS;
}
