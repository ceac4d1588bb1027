/* The relay's loop. This file, relay_calls.c, relay_crossings.c and relay_requests.c are all of
 * this folder that runs in the jail of keeper/relay_jail.h. */
#pragma once

#include "keeper/relay_calls.h"
#include "keeper/relay_crossings.h"

struct relay {
    int link_fd;
    struct relay_calls calls;
    struct relay_crossings crossings;
    bool is_cut; /* it is paused, with its streams dropped */
    uint32_t last_dial;
    size_t dial_streams; /* as the keeper counts them */
    struct mux mux;
};

/* Takes both descriptors, which must be non-blocking. */
void relay_init(struct relay *relay, int link_fd, int channel_fd);
void relay_done(struct relay *relay);
/* Waits for the keeper, the guest or a stream, and serves them. Returns false once the keeper has
 * gone. */
bool relay_turn(struct relay *relay, int timeout_ms);

/* Where the jailed process begins. */
void relay_main(int link_fd, int channel_fd);
