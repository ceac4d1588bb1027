/* A WebSocket (RFC 6455) to a host that has a secret: its handshake, and the masking of what the
 * server sends. What the guest sends is not read. */
#pragma once

#include "egress/mask.h"
#include "http/head.h"

/* The subprotocols that a request offers, as one list. The caller frees it. NULL without memory. */
char *websocket_offers(const struct http_head *request);

/* Checks a server's 101 to `request`, which has had secrets put in. A subprotocol with a secret in
 * it is given back the name that it has in `guests_offers`. Returns the problem, or NULL. */
const char *websocket_vet_answer(struct http_head *response, const struct http_head *request,
                                 const char *guests_offers);

/* Begins as zeros. It holds no more than one piece of input and the start of a secret. */
struct websocket {
    bool in_frame, in_message;
    uint8_t first_byte;  /* of the frame that is being read */
    uint8_t next_opcode; /* for the next fragment that is written */
    uint64_t left;       /* of that frame's payload */
    struct mask_stream payload;
};

void websocket_done(struct websocket *socket);

/* Takes the server's frames from `input`, and appends them to `out`, masked. A message's fragments
 * may be cut elsewhere. What is left of `input` must be offered again. Returns the problem, after
 * which nothing more can be read, or NULL. */
const char *websocket_pass(struct websocket *socket, struct mask *mask, struct cursor *input,
                           struct buffer *out);
