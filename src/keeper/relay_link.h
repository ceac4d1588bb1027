/* The keeper's end of the socket to its relay. Nothing here waits for the relay, which may never
 * read or answer. A request that is not allowed in the present phase closes the link for good, and
 * kills the relay. */
#pragma once

#include "keeper/relay_jail.h"
#include "keeper/relay_protocol.h"

#include <sys/queue.h>

enum phase {
    PHASE_STARTING = 1, /* until the claim */
    PHASE_SERVING = 2,
    PHASE_PARKED = 4,
    PHASE_HALTED = 8, /* the guest has gone, and the relay delivers the last of its output */
};

/* `body` has the size that the table allows, and is valid during the call. */
typedef int (*relay_request_fn)(void *context, enum relay_request type, struct cursor *body,
                                struct error *err);

struct relay_link {
    int fd; /* -1 once it is closed */
    struct relay_jail process;
    enum phase phase;
    relay_request_fn on_request;
    void *context;
    STAILQ_HEAD(, queued_order) queue; /* orders for which the socket had no room */
    size_t queue_length;
    uint64_t period_end_ms;
    unsigned requests_in_period;
    int failure_code; /* the first, or 0 */
    struct error failure;
};

void relay_link_init(struct relay_link *link, relay_request_fn on_request, void *context);
/* Kills the relay, and does not wait for it. */
void relay_link_close(struct relay_link *link);

/* `body` may be NULL, and `fds` stay the caller's. The next poll reports a failure. */
void relay_link_order(struct relay_link *link, enum relay_order type, const struct buffer *body,
                      const int *fds, size_t fd_count);
/* Has the relay send a message to the guest. Fails only if it is too large. */
int relay_link_tell(struct relay_link *link, enum message_type type, uint32_t id,
                    const struct buffer *body, struct error *err);

/* Waits for the relay or one of `extra`, and handles the relay's requests. Once the channel or the
 * relay has failed, returns that failure each time until the phase is PHASE_HALTED: -EPIPE if the
 * guest has gone, -ECONNRESET if the relay has, and -EPROTO if either broke the rules. */
int relay_link_poll(struct relay_link *link, struct pollfd *extra, size_t extra_count,
                    uint64_t deadline_ms, struct error *err);

/* Reads a string of a request. Fails the cursor unless it is short and printable ASCII. */
const char *relay_link_take_text(struct cursor *body);
