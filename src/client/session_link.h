/* Requests to a session's keeper, from any process. They block. -ESRCH means that it has gone. */
#pragma once

#include "base/json.h"
#include "base/packet.h"
#include "client/denials.h"
#include "client/ending.h"
#include "wire/protocol.h"
#include "wire/session_protocol.h"

/* `body` and `answer` may be NULL. */
int session_ask(const struct home *home, const char *name, enum session_request type,
                const struct buffer *body, struct packet *answer, struct error *err);

/* The first half of that, which never blocks. Returns the socket on which the answer will come.
 * `attached` may be -1. */
int session_send(const struct home *home, const char *name, enum session_request type,
                 const struct buffer *body, int attached, struct error *err);

/* Returns a socket at once. If nothing in the guest takes the connection, it just ends. `port`
 * is the one that a visitor asked for, or 0 for a request of the owner's. */
int session_dial(const struct home *home, const char *name, enum service service, uint16_t port,
                 struct error *err);

/* Adds labels, which are in force when it returns. `ret_all` may be NULL. */
int session_label(const struct home *home, const char *name, unsigned labels, unsigned *ret_all,
                  struct error *err);

/* Keeps the values in `masks` (client/masking.h) out of the decisions that its keeper logs. It does
 * not wait: the keeper reads this before any later request. */
void session_mask(const struct home *home, const char *name, const json_t *masks);
/* The body of that request. */
void session_put_masks(struct buffer *body, const json_t *masks);

/* Replaces its keyring. If only values differ, its connections stay open, and their next requests
 * have the new ones. */
int session_set_keyring(const struct home *home, const char *name, struct cursor keyring,
                        struct error *err);
/* Replaces its policy, and its keyring unless `keyring` is empty. Its connections end. */
int session_set_network(const struct home *home, const char *name, const char *policy,
                        bool public_only, struct cursor keyring, struct error *err);
/* For the `transferred_bytes` of the spec that it goes on with. Ask once it is parked. */
int session_get_transfer(const struct home *home, const char *name, uint64_t *ret_bytes,
                         struct error *err);

int session_draw_attached_name(char name[SESSION_NAME_DIGITS + 1], struct error *err);
bool session_exists(const struct home *home, const char *name);
/* Appends the name of each detached session that runs, or has left a socket or a note. Removes what
 * attached ones have left. */
int session_list(const struct home *home, json_t *names, struct error *err);
/* Appends the name of each attached session that runs. It does not block. */
int session_list_attached(const struct home *home, json_t *names, struct error *err);
/* Returns once the sandbox has gone, and any note of why. */
void session_end(const struct home *home, const char *name);
