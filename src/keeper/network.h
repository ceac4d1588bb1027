/* The keeper's side of a sandbox's network. It joins each of the guest's connections to the proxy,
 * and reads none of them. A sandbox with no rules gets its proxy only when it tries to connect. A
 * proxy that ends is not replaced, and the network is then closed. */
#pragma once

#include "client/denials.h"
#include "keeper/approvals_pending.h"
#include "keeper/proxy_jail.h"
#include "wire/protocol.h"

struct crossing {
    enum {
        CROSSING_FREE,
        CROSSING_ASKED,    /* the proxy has given no verdict */
        CROSSING_ACCEPTED, /* the guest has not opened its streams */
        CROSSING_OPEN,
    } state;
    bool delivered;
    uint32_t id;
    int fd; /* to the proxy, until the streams take it */
};

/* All zero is a closed network. */
struct network {
    struct mux *mux;
    struct buffer start; /* for the proxy, until it has been started */
    uint64_t cpu_milli;
    struct proxy_jail proxy;
    struct decision loss; /* why there is no proxy, once that is for good */
    struct denials denials;
    struct labels_page labels_page;
    struct log *log; /* its task's, or NULL. A decision that cannot be logged closes the network */
    bool log_is_full;
    struct approvals_pending pending;
    size_t crossing_end; /* no slot from here on is in use */
    struct crossing crossings[CONNECTIONS_MAX];
};

struct network_order {
    const char *policy, *ceiling; /* JSON; the ceiling is "" if there is none */
    int secrets_fd;               /* or -1 */
    uint64_t cpu_milli;
    bool public_only;
    bool may_change; /* a later policy may need what this one does not */
};

/* Appends to `for_guest` the network's part of MSG_CLAIM. */
int network_open(struct network *network, struct mux *mux, const struct network_order *order,
                 struct buffer *for_guest, struct error *err);
/* Ends every connection, and leaves it ready for network_open() again. Denials, labels and the
 * transfer count are kept. */
void network_reset(struct network *network);
/* For a guest that has dropped its streams, and will not finish opening any. */
void network_forget(struct network *network);
void network_close(struct network *network);

/* Handles MSG_CONNECT, MSG_OPENED and MSG_DATAGRAM. */
int network_on_message(struct network *network, uint32_t type, uint32_t id, struct cursor *body,
                       struct error *err);

/* What to poll, or -1; and what to do when it is ready. */
int network_fd(const struct network *network);
void network_notice(struct network *network);
/* Returns the time by which to come back. */
uint64_t network_advance(struct network *network);

/* Whether all that the guest has sent has left the host, or never will. */
bool network_is_settled(const struct network *network);
