/* The keeper's side of a sandbox's network. For each of the guest's connections it gives the relay
 * and the proxy a socket pair, and reads none of them. It alone speaks to the proxy, so a relay can
 * neither answer a request for approval nor keep a decision out of the log.
 *
 * A sandbox with no rules gets its proxy only when it tries to connect. A proxy that ends is
 * replaced at the next connection. The counts and the secrets are the keeper's, and so outlive it.
 */
#pragma once

#include "client/denials.h"
#include "keeper/approvals_pending.h"
#include "keeper/network_log.h"
#include "keeper/proxy_jail.h"
#include "keeper/relay_link.h"
#include "keeper/secrets_holder.h"

/* After so many, no other proxy is started until the minute is over. */
#define PROXY_LOSSES_PER_MINUTE 5

/* All zero is a closed network. */
struct network {
    struct relay_link *link;
    struct buffer start; /* for each proxy; empty while the network is closed */
    struct buffer trust; /* the body of MSG_TRUST that goes with it */
    bool opens_tls;
    uint64_t cpu_milli;
    struct proxy_jail proxy;
    struct secrets_holder secrets;
    uint64_t lost_ms[PROXY_LOSSES_PER_MINUTE]; /* when the latest proxies ended, the oldest first */
    struct decision loss;                      /* why there is no proxy, once that is for good */
    struct denials denials;
    struct labels_page labels_page;
    /* Its task's or its own, or NULL. If a task's cannot take what is allowed, the network closes.
     */
    struct log *log;
    struct network_log entries;
    struct approvals_pending pending;
    struct approvals_unlisted unlisted;
    size_t undelivered; /* connections for which the proxy has not sent PROXY_DELIVERED */
};

struct network_order {
    const char *policy, *ceiling; /* JSON; the ceiling is "" if there is none */
    uint64_t cpu_milli;
    bool public_only;
    bool may_change; /* a later policy may need what this one does not */
    bool may_get_rules;
};

/* Appends to `for_guest` the network's part of MSG_CLAIM. Give `secrets` its keyring first. */
int network_open(struct network *network, struct relay_link *link,
                 const struct network_order *order, struct buffer *for_guest, struct error *err);
/* Ends every connection, and leaves it ready for network_open() again. Denials, labels and the
 * transfer count are kept. */
void network_reset(struct network *network);
/* Puts the keyring that `secrets` has been given in force. If `ret_needs_proxy` is set, or if this
 * fails, reset the network. */
int network_load_keyring(struct network *network, bool *ret_needs_proxy, struct error *err);
/* Logs the decisions that the proxy has sent, and those that wait in the budget. */
void network_flush_log(struct network *network, bool is_last);
void network_close(struct network *network);

/* Handles RELAY_CONNECT, RELAY_REFUSED and RELAY_UNLISTED. */
int network_on_request(struct network *network, enum relay_request type, struct cursor *body,
                       struct error *err);

/* What to poll, or -1; and what to do when it is ready. */
int network_fd(const struct network *network);
void network_notice(struct network *network);
/* Returns the time by which to come back. */
uint64_t network_advance(struct network *network);

/* Whether a connection that no rule allows is waiting for a person. */
bool network_awaits_person(const struct network *network);
/* Whether all that the guest has sent has left the host, or never will. */
bool network_is_settled(const struct network *network);
/* Whether a connection is open, or a question that one has left is. */
bool network_is_in_use(struct network *network);
