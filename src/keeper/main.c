/* cloche-keeper: the one process that owns a sandbox.
 *
 *     client or server ── control socket ── keeper ── link ── relay ══ channel ══ agent
 *
 * The keeper has the privileges: it holds the cgroup, the deadline, the tier, the proxy and the
 * log. It leaves the guest's bytes to the relay, a jailed fork of itself; see
 * keeper/relay_protocol.h.
 *
 * Standard input is the control socket. The keeper stays outside the sandbox's cgroup, so it lives
 * through an out-of-memory kill, and in a session of its own, so it lives through its caller's
 * death and can clean up after it.
 */
#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "client/keeper_spawn.h"
#include "client/spec.h"
#include "egress/keyring.h"
#include "keeper/calls.h"
#include "keeper/machine_folders.h"
#include "keeper/machine_save.h"
#include "keeper/session.h"
#include "keeper/start.h"
#include "tiers/runtime_copy.h"
#include "wire/control.h"

#include <signal.h>

#define CONTROL_FD STDIN_FILENO
/* With fewer, a runtime can crash as it starts, and a good snapshot would get the blame. */
#define FEWEST_FILES 256

struct keeper {
    struct sandbox_spec spec; /* what the claim adds to it lasts only while that is handled */
    struct order order;
    struct machine machine;
    struct calls calls;
    struct network network;
    struct session session;
    struct log log;
    struct digest_hex runtime_copy;
    struct packet first_packet; /* the order and the ceiling point into it */
    const char *ceiling;
    int runtime_copy_fd; /* keeps a sweep from taking it while the session may yet be saved */
    bool claimed;
    bool is_let_go; /* it is detached, and its client has gone */
    enum ending ending;
};

static int open_runtime_and_image(struct order *order, const struct sandbox_spec *spec,
                                  struct error *err)
{
    const struct home *home = &order->home;
    int r;

    if (spec->runtime_copy)
        r = runtime_copy_use(home, order->tier, spec->runtime_copy, &order->runtime, err);
    else
        r = tier_require(order->tier, home, &order->runtime, err);
    if (r < 0)
        return r;
    if (spec->image)
        return image_open(home, spec->image, &order->image, err);
    return template_open(home, spec->template, &order->image, err);
}

static int take_order(struct keeper *keeper, struct error *err)
{
    struct order *order = &keeper->order;
    struct cursor *body = &keeper->first_packet.body;
    struct home *home = &order->home;
    struct sandbox_spec *spec = &keeper->spec;

    int r = control_expect(CONTROL_FD, CONTROL_START, &keeper->first_packet, err);
    if (r < 0)
        return r;
    uint32_t version = cursor_u32(body);
    uint32_t need = cursor_u32(body);
    order->background = need != NEED_NOW;
    order->is_spare = need == NEED_SPARE;
    if (version != CONTROL_VERSION)
        return err_set(err, -EPROTO, "cloche has been upgraded; restart 'cloche serve'");
    keeper->ceiling = cursor_str(body);

    r = sandbox_spec_take(body, spec, err);
    if (r < 0)
        return r;
    order->tier = spec->tier;
    order->limits = spec->limits;
    order->shape = limits_shape(&spec->limits, spec->tier);
    order->cold = spec->cold;
    order->expects_session = spec->is_session;
    r = machine_folders_open(order, spec, err);
    if (r < 0)
        return r;

    r = home_open(home, err);
    if (r < 0)
        return r;
    r = open_runtime_and_image(order, spec, err);
    if (r < 0)
        return r;
    if (spec->saved &&
        path_format(order->saved, "%s/" IMAGE_SAVED "/%s", order->image.path, spec->saved) < 0)
        return err_sys(err, "find the saved sandbox");
    snprintf(keeper->runtime_copy.text, sizeof(keeper->runtime_copy.text), "%s",
             spec->runtime_copy ?: "");
    /* The state folder is opened again later, and may have been named from the caller's. */
    if (setenv("CLOCHE_HOME", home->path, true) < 0 || chdir("/") < 0)
        return err_sys(err, "leave the caller's folder");
    return 0;
}

static int begin_session(struct keeper *keeper, const struct network_order *network,
                         struct error *err)
{
    const struct order *order = &keeper->order;

    int r = *order->saved ? machine_resume(&keeper->machine, keeper->spec.is_clone, err) : 0;
    if (r < 0)
        return r;
    r = session_open(&keeper->session, keeper->spec.name, network, err);
    if (r < 0)
        return r;
    if (!*keeper->runtime_copy.text)
        r = runtime_copy_keep(&order->home, order->tier, &order->runtime, &keeper->runtime_copy,
                              err);
    keeper->runtime_copy_fd = runtime_copy_hold(&order->home, keeper->runtime_copy.text);
    return r;
}

static int apply_claim(struct keeper *keeper, struct error *err)
{
    AUTO_BUFFER struct buffer for_guest = {0};
    const struct sandbox_spec *spec = &keeper->spec;
    const struct network_order network = {
        .policy = spec->policy,
        .ceiling = keeper->ceiling,
        .cpu_milli = spec->limits.cpu_milli,
        .public_only = spec->public_only,
        .may_change = spec->is_session,
        .may_get_rules = spec->lifetime == LIFETIME_DETACHED,
    };

    labels_page_raise(&keeper->network.labels_page, spec->labels);
    keeper->network.labels_page.first_transferred_bytes = spec->transferred_bytes;
    secrets_holder_set(&keeper->network.secrets, spec->keyring);
    buffer_put_u32(&for_guest,
                   (spec->is_session ? CLAIM_SESSION : 0) | (spec->sudo ? CLAIM_SUDO : 0));
    buffer_put_str(&for_guest, spec->step_mounts ?: "");
    int r = network_open(&keeper->network, &keeper->machine.link, &network, &for_guest, err);
    if (r < 0)
        return r;
    r = machine_claim(&keeper->machine, &spec->limits, spec->is_session,
                      *keeper->order.saved ? NULL : &for_guest, err);
    if (r < 0 || !spec->is_session)
        return r;
    return begin_session(keeper, &network, err);
}

static int on_claim(struct keeper *keeper, struct packet *packet, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct cursor *body = &packet->body;
    struct sandbox_spec *spec = &keeper->spec;

    int r = sandbox_claim_take(body, spec, err);
    if (r < 0)
        return r;
    const char *task = cursor_str(body), *id = cursor_str(body);
    size_t logs = *task != '\0';
    if (!cursor_finished(body) || packet->fd_count != logs + spec->has_secrets)
        return err_set(err, -EINVAL, "the claim is malformed");
    if (*task) {
        r = log_open(&keeper->log, packet->fds[0], task, id, err);
        if (r < 0)
            return r;
        keeper->network.log = &keeper->log;
        log_refresh(&keeper->log, err); /* for the budget, which goes by its size */
    }
    if (spec->is_session) {
        r = machine_folders_label(&keeper->order, spec, keeper->network.log, &spec->labels, err);
        if (r < 0)
            return r;
    }
    if (spec->has_secrets)
        secrets_holder_adopt(&keeper->network.secrets, take_fd(&packet->fds[logs]));
    r = apply_claim(keeper, err);
    if (r < 0)
        return r;
    keeper->claimed = true;
    buffer_put_str(&answer, keeper->order.image.id.text);
    buffer_put_str(&answer, keeper->runtime_copy.text);
    buffer_put_u32(&answer, keeper->machine.launch.disk.kind == DISK_IN_MEMORY &&
                                !keeper->order.is_first_release);
    /* If nobody hears of a session, nobody will end it. */
    if (packet_send(CONTROL_FD, CONTROL_CLAIMED, &answer, NULL, 0) < 0)
        return err_sys(err, "answer the claim");
    return 0;
}

static int on_keyring(struct keeper *keeper, struct packet *packet, struct error *err)
{
    struct secrets_holder *secrets = &keeper->network.secrets;
    struct cursor keyring = keyring_take(&packet->body);
    bool needs_proxy = false;

    if (!cursor_finished(&packet->body) || secrets->is_clients)
        return err_set(err, -EINVAL, "the keyring is malformed");
    secrets_holder_set(secrets, keyring);
    int r = network_load_keyring(&keeper->network, &needs_proxy, err);
    if (r == 0 && needs_proxy)
        return err_set(err, -EINVAL, "only the values of a run's secrets can change");
    return r;
}

/* A failure ends the sandbox. So does the client's leaving, which is -ECONNRESET. */
static int on_packet(struct keeper *keeper, struct error *err)
{
    AUTO_PACKET struct packet packet = {0};

    int r =
        control_expect(CONTROL_FD, keeper->claimed ? CONTROL_CALL : CONTROL_CLAIM, &packet, err);
    if (r == -EPROTO && keeper->claimed && packet.type == CONTROL_KEYRING)
        return on_keyring(keeper, &packet, err);
    if (r == -EPROTO && keeper->claimed && packet.type == CONTROL_MASKS)
        return network_log_take_masks(&keeper->network.entries, &packet.body, err);
    if (r < 0)
        return r;
    if (keeper->claimed)
        return calls_open(&keeper->calls, &packet, err);
    return on_claim(keeper, &packet, err);
}

/* The link has checked that the request is allowed in this phase. */
static int on_request(void *context, enum relay_request type, struct cursor *body,
                      struct error *err)
{
    struct keeper *keeper = context;

    switch (type) {
    case RELAY_ANSWERED:
    case RELAY_FINISHED:
        return calls_on_request(&keeper->calls, type, body, err);
    case RELAY_CONNECT:
    case RELAY_REFUSED:
    case RELAY_UNLISTED:
        /* What was on its way when a session was cut off, both sides forget. */
        return keeper->session.is_cut ? 0 : network_on_request(&keeper->network, type, body, err);
    case RELAY_DIALS_CLOSED:
        return session_on_dials_closed(&keeper->session, body, err);
    default:
        return machine_on_request(&keeper->machine, type, body, err);
    }
}

/* Keeps the guest to its limits, and says when to come back. A failure is the guest's. */
static int advance(struct keeper *keeper, uint64_t *ret_next_ms, struct error *err)
{
    uint64_t for_calls = calls_advance(&keeper->calls);
    uint64_t for_network = network_advance(&keeper->network), for_guards = NO_DEADLINE;

    int r = keeper->calls.loss_code < 0 ? 0 : machine_guard(&keeper->machine, &for_guards, err);
    *ret_next_ms = MIN(MIN(for_calls, for_network), for_guards);
    return r;
}

/* Returns 0 if the keeper must stay, to report the guest's end to its calls. */
static int on_guest_lost(struct keeper *keeper, int code, struct error *err)
{
    if (code == -ENOMEM || machine_died_of_memory(&keeper->machine))
        keeper->ending = ENDING_MEMORY;
    if (!keeper->claimed || keeper->session.listen_fd >= 0)
        return machine_explain(&keeper->machine, code, err);
    if (keeper->calls.loss_code < 0) /* the guest has gone, so this would recur */
        return code;
    calls_lose_guest(&keeper->calls, code, err);
    return 0;
}

static int serve(struct keeper *keeper, int signal_fd, struct error *err)
{
    enum {
        CLIENT,
        SIGNALS,
        LISTENER,
        NETWORK,
        CPU_PIN,
    };

    calls_init(&keeper->calls, &keeper->machine, &keeper->network, CONTROL_FD);
    keeper->machine.link.on_request = on_request;
    keeper->machine.link.context = keeper;
    for (;;) {
        uint64_t next_ms = NO_DEADLINE;
        int r = advance(keeper, &next_ms, err);
        struct pollfd watched[] = {
            [CLIENT] = {keeper->is_let_go ? -1 : CONTROL_FD, POLLIN, 0},
            [SIGNALS] = {signal_fd, POLLIN, 0},
            [LISTENER] = {keeper->session.listen_fd, POLLIN, 0},
            [NETWORK] = {network_fd(&keeper->network), POLLIN, 0},
            [CPU_PIN] = {cpu_pin_fd(&keeper->machine.cpu_pin), POLLIN, 0},
        };

        if (r == 0)
            r = relay_link_poll(&keeper->machine.link, watched, ARRAY_LEN(watched), next_ms, err);
        if (r < 0)
            r = on_guest_lost(keeper, r, err);
        if (r < 0)
            return r;
        if (watched[NETWORK].revents)
            network_notice(&keeper->network);
        if (watched[SIGNALS].revents) {
            keeper->ending = ENDING_HOST_STOPPED;
            return err_set(err, -ECANCELED, "the sandbox's keeper was told to stop");
        }
        /* A detached one's client may make calls before it leaves, to copy its mounts in. */
        if (keeper->claimed && keeper->spec.lifetime == LIFETIME_DETACHED &&
            watched[CLIENT].revents & POLLHUP) {
            keeper->is_let_go = true;
            continue;
        }
        /* An attached session's client ends it by leaving. */
        keeper->session.was_told_to_end = (watched[CLIENT].revents & POLLHUP) != 0;
        if (watched[CLIENT].revents)
            r = on_packet(keeper, err);
        else if (watched[LISTENER].revents)
            r = session_serve(&keeper->session, err);
        if (r < 0)
            return r;
    }
}

static int keep(struct keeper *keeper, struct error *err)
{
    AUTO_BUFFER struct buffer ready = {0};
    bool restored = false;

    if (process_raise_file_limit() < FEWEST_FILES)
        return err_set(err, -EMFILE,
                       "a sandbox needs %d open files; raise the hard limit, as with 'ulimit -n'",
                       FEWEST_FILES);
    signal(SIGPIPE, SIG_IGN);
    AUTO_CLOSE int signal_fd =
        process_watch_signals((const int[]){SIGTERM, SIGINT, SIGHUP, 0}, err);
    if (signal_fd < 0)
        return signal_fd;
    int r = take_order(keeper, err);
    if (r < 0)
        return r;
    r = start_guest(&keeper->machine, &keeper->order, &restored, err);
    if (r < 0)
        return err_wrap(err, r, "start a %s sandbox", keeper->order.tier->name);

    buffer_put_u32(&ready, restored);
    packet_send(CONTROL_FD, CONTROL_READY, &ready, NULL, 0);
    return serve(keeper, signal_fd, err);
}

/* The note of an ending has only its cause. This has the guest's last words. */
static void log_loss(struct keeper *keeper, const struct error *why)
{
    struct error ignored;

    if (keeper->log.is_own && keeper->session.listen_fd >= 0 && !keeper->session.was_told_to_end)
        log_add(&keeper->log, "failure", 0, json_pack("{s:o}", "error", json_text(why->text)),
                &ignored);
}

int main(void)
{
    static struct keeper keeper;
    struct error err;

    keeper.order.control_fd = CONTROL_FD;
    keeper.order.image.fd = keeper.order.home.fd = keeper.runtime_copy_fd = -1;
    keeper.session = (struct session){.machine = &keeper.machine,
                                      .network = &keeper.network,
                                      .home = &keeper.order.home,
                                      .listen_fd = -1};
    control_send_failure(CONTROL_FD, keep(&keeper, &err), &err);
    network_flush_log(&keeper.network, true); /* before anybody can see that it has ended */
    log_loss(&keeper, &err);
    /* A pool's client does not wait for this, and the next one may already be running. */
    if (keeper.machine.live && keeper.order.background && keeper.session.listen_fd < 0)
        cgroup_set_background(&keeper.machine.cgroup, true);
    session_close(&keeper.session, keeper.ending);
    /* First, since the rest can be slow, and its template may be about to be removed. */
    close_fd(&keeper.order.image.fd);
    /* A sandbox that was saved can still use an answer when it resumes. */
    if (!keeper.session.parked)
        approvals_unlisted_abandon(&keeper.network.unlisted, keeper.network.log);
    network_close(&keeper.network);
    machine_destroy(&keeper.machine);
    image_close(&keeper.order.image);
    if (!keeper.order.background)
        cgroup_sweep();
    return EXIT_SUCCESS;
}
