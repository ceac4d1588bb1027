#include "keeper/relay_crossings.h"

#include "keeper/relay_requests.h"
#include "policy/target.h"
#include "wire/clean_end.h"

#define EACH_CROSSING(crossing, crossings)               \
    for (__auto_type(crossing) = &(crossings)->table[0]; \
         (crossing) < (crossings)->table + (crossings)->end; (crossing)++)

_Static_assert(sizeof(struct target_text) <= RELAY_TEXT_BYTES, "a target must fit in a request");

void relay_crossings_init(struct relay_crossings *crossings, struct mux *mux, int link_fd)
{
    crossings->mux = mux;
    crossings->link_fd = link_fd;
    crossings->reports_cuts = false;
    crossings->unlisted = 0;
    crossings->end = 0;
}

static void release(struct crossing *crossing)
{
    close_fd(&crossing->fd);
    crossing->state = CROSSING_FREE;
}

void relay_crossings_forget(struct relay_crossings *crossings)
{
    EACH_CROSSING (crossing, crossings)
        release(crossing);
}

static struct crossing *find_crossing(struct relay_crossings *crossings, uint32_t id)
{
    EACH_CROSSING (crossing, crossings) {
        if (crossing->state != CROSSING_FREE && crossing->id == id)
            return crossing;
    }
    return NULL;
}

static struct crossing *find_room(struct relay_crossings *crossings)
{
    EACH_CROSSING (crossing, crossings) {
        if (crossing->state == CROSSING_FREE ||
            (crossing->state == CROSSING_OPEN &&
             !mux_find(crossings->mux, connection_stream(crossing->id, CONNECTION_OUT)) &&
             !mux_find(crossings->mux, connection_stream(crossing->id, CONNECTION_IN))))
            return crossing;
    }
    return crossings->end < CONNECTIONS_MAX ? &crossings->table[crossings->end++] : NULL;
}

static void give_verdict(struct relay_crossings *crossings, uint32_t id, bool accepted)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    buffer_put_u32(&body, accepted);
    mux_send(crossings->mux, MSG_VERDICT, id, &body, &ignored);
}

static void settle(struct relay_crossings *crossings, struct crossing *crossing, bool accepted)
{
    give_verdict(crossings, crossing->id, accepted);
    if (accepted)
        crossing->state = CROSSING_ACCEPTED;
    else
        release(crossing);
}

/* The keeper takes only so many requests in a second. Those for which it has no time are only
 * counted, so that a flood of them does not hold up the streams. */
static void report_refusal(struct relay_crossings *crossings, enum relay_refusal why,
                           const char *target)
{
    AUTO_BUFFER struct buffer request = {0};

    buffer_put_u32(&request, why);
    relay_request_put_text(&request, target);
    if (crossings->unlisted > 0 ||
        !relay_request_if_room(crossings->link_fd, RELAY_REFUSED, &request))
        crossings->unlisted++;
}

void relay_crossings_report(struct relay_crossings *crossings, bool waits)
{
    AUTO_BUFFER struct buffer request = {0};

    if (crossings->unlisted == 0)
        return;
    buffer_put_u32(&request, crossings->unlisted);
    if (waits)
        relay_request(crossings->link_fd, RELAY_UNLISTED, &request);
    else if (!relay_request_if_room(crossings->link_fd, RELAY_UNLISTED, &request))
        return;
    crossings->unlisted = 0;
}

static void ask_keeper(struct relay_crossings *crossings, uint32_t id, const struct target *target)
{
    AUTO_BUFFER struct buffer request = {0};
    struct crossing *crossing = find_room(crossings);

    if (!crossing) {
        report_refusal(crossings, REFUSAL_TOO_MANY, target_format(target).text);
        give_verdict(crossings, id, false);
        return;
    }
    *crossing = (struct crossing){CROSSING_WANTED, id, -1};
    buffer_put_u32(&request, id);
    buffer_put_u32(&request, target->port);
    relay_request_put_text(&request, target->host.name);
    relay_request_put_text(&request, target_format(target).text);
    relay_request(crossings->link_fd, RELAY_CONNECT, &request);
}

static int on_opened(struct relay_crossings *crossings, uint32_t id, struct cursor *body,
                     struct error *err)
{
    struct crossing *crossing = find_crossing(crossings, id);
    bool opened = cursor_u32(body) != 0;

    if (!crossing || crossing->state != CROSSING_ACCEPTED || !cursor_finished(body))
        return err_set(err, -EPROTO, "connection %u was opened out of turn", id);
    if (!opened) {
        release(crossing);
        return 0;
    }
    crossing->state = CROSSING_OPEN;
    return mux_add_socket(crossings->mux, take_fd(&crossing->fd),
                          connection_stream(id, CONNECTION_IN),
                          connection_stream(id, CONNECTION_OUT), err);
}

int relay_crossings_on_message(struct relay_crossings *crossings, uint32_t type, uint32_t id,
                               struct cursor *body, struct error *err)
{
    struct target target;

    if (type == MSG_OPENED)
        return on_opened(crossings, id, body, err);

    const char *host = cursor_str(body);
    uint32_t port = cursor_u32(body);
    if (!cursor_finished(body) || port > UINT16_MAX ||
        (type == MSG_CONNECT && (id >= CONNECTION_IDS || find_crossing(crossings, id))))
        return err_set(err, -EPROTO, "a request for a connection is malformed");
    target.port = (uint16_t)port;

    if (!host_parse(host, strlen(host), &target.host)) {
        report_refusal(crossings, REFUSAL_NO_NAME, host);
        if (type == MSG_CONNECT)
            give_verdict(crossings, id, false);
    } else if (type == MSG_DATAGRAM) {
        report_refusal(crossings, REFUSAL_UDP, target_format(&target).text);
    } else {
        ask_keeper(crossings, id, &target);
    }
    return 0;
}

void relay_crossings_on_source_end(struct relay_crossings *crossings,
                                   const struct mux_stream *source)
{
    uint32_t id = connection_of_stream(source->id);
    struct error ignored;

    if (crossings->reports_cuts && source->id == connection_stream(id, CONNECTION_IN) &&
        !clean_end_is_marked(source->fd))
        mux_send(crossings->mux, MSG_CUT, id, NULL, &ignored);
}

void relay_crossings_on_order(struct relay_crossings *crossings, struct packet *order)
{
    if (order->type == RELAY_PROXY_GONE) {
        EACH_CROSSING (crossing, crossings) {
            if (crossing->state == CROSSING_ASKED)
                settle(crossings, crossing, false);
        }
        return;
    }

    struct crossing *crossing = find_crossing(crossings, cursor_u32(&order->body));
    if (!crossing || crossing->state > CROSSING_ASKED) /* it has been forgotten meanwhile */
        return;
    if (order->type == RELAY_VERDICT) {
        settle(crossings, crossing, cursor_u32(&order->body) != 0 && crossing->fd >= 0);
    } else if (crossing->state == CROSSING_WANTED) {
        crossing->state = CROSSING_ASKED;
        crossing->fd = order->fd_count > 0 ? take_fd(&order->fds[0]) : -1;
    }
}
