/* The packets between a keeper and its relay.
 *
 *     client ── control socket ── cloche-keeper ── cloche-proxy
 *        │                              │                │
 *        └──────── lanes ───────── cloche-relay ── connections
 *                                       ║ the channel
 *                                     agent
 *
 * The relay is the keeper's jailed half. It alone reads the channel, so the keeper assumes that the
 * guest has taken it over. The keeper gives orders, which may carry descriptors. The relay makes
 * requests, which are short and carry none; keeper/relay_link.c says when each is allowed.
 */
#pragma once

#include "wire/protocol.h"

/* Of any string in a request, with its NUL. A host and a port fit. */
#define RELAY_TEXT_BYTES 272
#define RELAY_REQUEST_BYTES (2 * RELAY_TEXT_BYTES + 32)

enum relay_order {
    RELAY_SEND = 1,   /* u32 enum message_type, u32 id, and a body for the guest */
    RELAY_CALL,       /* likewise; the lanes come attached */
    RELAY_DIAL,       /* the body of MSG_DIAL; a stream socket comes attached */
    RELAY_CROSSING,   /* u32 connection; the proxy has been asked, and its socket comes attached */
    RELAY_VERDICT,    /* u32 connection, u32 whether it is accepted */
    RELAY_PROXY_GONE, /* refuses those that wait for its verdict */
    /* u32 whether to keep the streams. If not, it also ignores the guest's connections until
     * RELAY_UNPAUSE. */
    RELAY_PAUSE,
    RELAY_UNPAUSE,
    RELAY_HANG_UP, /* the guest has been halted */
};

enum relay_request {
    RELAY_READY = 32, /* u32 the agent's version, or 0 if it gave none */
    RELAY_SHED_DONE,  /* as MSG_SHED_DONE */
    RELAY_ANSWERED,   /* u32 call, struct call_result */
    /* u32 call, u32 whether its result and all its output left the guest. Its lanes are closed. */
    RELAY_FINISHED,
    RELAY_CONNECT,      /* u32 connection, u32 port, str host, str the two as users see them */
    RELAY_REFUSED,      /* u32 enum relay_refusal, str target */
    RELAY_UNLISTED,     /* u32 how many more it has refused, while the link was full */
    RELAY_DIALS_CLOSED, /* u32 streams, of which each dial has two */
    RELAY_LOST,         /* u32 errno, str message; the channel has failed */
    RELAY_REQUEST_END,
};

/* Why the relay has refused a connection without asking the proxy. */
enum relay_refusal {
    REFUSAL_NO_NAME,
    REFUSAL_UDP,
    REFUSAL_TOO_MANY,
    REFUSAL_COUNT,
};
