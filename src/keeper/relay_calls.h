/* The relay's side of calls. It joins a client's pipes to the guest's streams, and has no clock. */
#pragma once

#include "base/packet.h"
#include "wire/protocol.h"

struct relay_calls {
    struct mux *mux;
    int link_fd;
    size_t count;
    struct relay_call {
        uint32_t id;
        bool answered; /* the guest has sent its result, or never will */
        bool is_whole; /* the guest was not lost before that and its output had left */
    } table[CALLS_MAX];
};

void relay_calls_init(struct relay_calls *calls, struct mux *mux, int link_fd);

/* Takes the lanes of a RELAY_CALL, whose cursor is at the message's body and stays there. */
int relay_calls_open(struct relay_calls *calls, uint32_t id, struct packet *order,
                     struct error *err);
/* Handles MSG_RESULT. */
int relay_calls_on_result(struct relay_calls *calls, uint32_t id, struct cursor *body,
                          struct error *err);
/* Before mux_hang_up(), which ends every stream. */
void relay_calls_cut(struct relay_calls *calls);
bool relay_calls_any_answered(const struct relay_calls *calls);
/* Tells the keeper of the calls whose output has all been delivered. */
void relay_calls_advance(struct relay_calls *calls);
