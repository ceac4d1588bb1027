/* A keeper and its relay in one process, with no guest, jail or cgroup behind them. */
#pragma once

#include "base/clock.h"
#include "keeper/calls.h"
#include "keeper/relay.h"
#include "tiers/engine.h"

#include <signal.h>
#include <sys/socket.h>

struct halves {
    struct machine machine;
    struct calls calls;
    struct network network;
    struct relay relay;
    int agent; /* the guest's end of the channel */
};

static inline int halves_on_request(void *context, enum relay_request type, struct cursor *body,
                                    struct error *err)
{
    struct halves *halves = context;

    if (type == RELAY_ANSWERED || type == RELAY_FINISHED)
        return calls_on_request(&halves->calls, type, body, err);
    if (type >= RELAY_CONNECT && type <= RELAY_UNLISTED)
        return network_on_request(&halves->network, type, body, err);
    return machine_on_request(&halves->machine, type, body, err);
}

/* They are serving, and report to `client_fd`. */
static inline void halves_init(struct halves *halves, int client_fd)
{
    struct machine *machine = &halves->machine;
    int channel[2], link[2];

    signal(SIGPIPE, SIG_IGN);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, channel) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, link) < 0)
        abort();
    *machine = (struct machine){
        .tier = &tier_container, .cgroup = CGROUP_NONE, .jail.pidfd = -1, .log_fd = -1};
    relay_link_init(&machine->link, halves_on_request, halves);
    machine->link.fd = link[0];
    machine->link.phase = PHASE_SERVING;
    halves->network = (struct network){.link = &machine->link};
    calls_init(&halves->calls, machine, &halves->network, client_fd);
    relay_init(&halves->relay, link[1], channel[0]);
    halves->agent = channel[1];
}

static inline void halves_done(struct halves *halves)
{
    network_close(&halves->network);
    relay_link_close(&halves->machine.link);
    relay_done(&halves->relay);
    close_fd(&halves->agent);
}

/* Turns the relay's loop and then the keeper's, without waiting. Returns the link's failure. */
static inline int halves_turn(struct halves *halves, struct error *err)
{
    if (halves->relay.link_fd >= 0 && !relay_turn(&halves->relay, 0))
        relay_done(&halves->relay);
    halves->machine.link.requests_in_period = 0; /* or the relay, which waits, would never go on */
    return relay_link_poll(&halves->machine.link, NULL, 0, 0, err);
}
