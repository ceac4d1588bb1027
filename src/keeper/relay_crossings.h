/* The relay's side of the guest's connections. It parses the guest's requests for them, and joins
 * each that the proxy accepts to two streams. */
#pragma once

#include "base/packet.h"
#include "keeper/relay_protocol.h"

struct crossing {
    enum {
        CROSSING_FREE,
        CROSSING_WANTED,   /* the keeper has not answered */
        CROSSING_ASKED,    /* the proxy has given no verdict */
        CROSSING_ACCEPTED, /* the guest has not opened its streams */
        CROSSING_OPEN,
    } state;
    uint32_t id;
    int fd; /* to the proxy, until the streams take it */
};

struct relay_crossings {
    struct mux *mux;
    int link_fd;
    bool reports_cuts; /* the agent knows MSG_CUT */
    uint32_t unlisted; /* refusals of which the keeper has not been told */
    size_t end;        /* no slot from here on is in use, or even initialised */
    struct crossing table[CONNECTIONS_MAX];
};

void relay_crossings_init(struct relay_crossings *crossings, struct mux *mux, int link_fd);
/* For a guest that has dropped its streams, and will not finish opening any. */
void relay_crossings_forget(struct relay_crossings *crossings);

/* Handles MSG_CONNECT, MSG_OPENED and MSG_DATAGRAM. */
int relay_crossings_on_message(struct relay_crossings *crossings, uint32_t type, uint32_t id,
                               struct cursor *body, struct error *err);
/* Handles RELAY_CROSSING, RELAY_VERDICT and RELAY_PROXY_GONE. */
void relay_crossings_on_order(struct relay_crossings *crossings, struct packet *order);
/* Tells the guest if the stream is a connection's, and the proxy has not ended it cleanly. */
void relay_crossings_on_source_end(struct relay_crossings *crossings,
                                   const struct mux_stream *source);
/* Tells the keeper the count of `unlisted`, if the link has room or `waits` is set. */
void relay_crossings_report(struct relay_crossings *crossings, bool waits);
