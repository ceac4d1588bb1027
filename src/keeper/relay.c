#include "keeper/relay.h"

#include "keeper/relay_requests.h"

/* With fewer than this the keeper's count may stay too high, which spares it a request for each. */
#define DIAL_STREAMS_UNREPORTED 64

static int on_ready(struct relay *relay, uint32_t id, struct cursor *body, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};
    uint32_t version = cursor_left(body) > 0 ? cursor_u32(body) : 0;

    relay->crossings.reports_cuts = version >= PROTOCOL_WITH_CUTS;
    buffer_put_u32(&request, version);
    if (id != 0 || !cursor_finished(body))
        return err_set(err, -EPROTO, "message %u is malformed", MSG_READY);
    relay_request(relay->link_fd, RELAY_READY, &request);
    return 0;
}

static int on_shed_done(const struct relay *relay, struct cursor *body, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};

    buffer_put_u32(&request, cursor_u32(body));
    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "message %u is malformed", MSG_SHED_DONE);
    relay_request(relay->link_fd, RELAY_SHED_DONE, &request);
    return 0;
}

static int on_message(void *context, uint32_t type, uint32_t id, struct cursor *body,
                      struct error *err)
{
    struct relay *relay = context;

    switch (type) {
    case MSG_READY:
        return on_ready(relay, id, body, err);
    case MSG_SHED_DONE:
        return on_shed_done(relay, body, err);
    case MSG_RESULT:
        return relay_calls_on_result(&relay->calls, id, body, err);
    case MSG_CONNECT:
    case MSG_OPENED:
    case MSG_DATAGRAM:
        /* What was on its way when a session was cut off, both sides forget. */
        if (relay->is_cut)
            return 0;
        return relay_crossings_on_message(&relay->crossings, type, id, body, err);
    default:
        return err_set(err, -EPROTO, "message %u came out of turn", type);
    }
}

static void on_source_end(void *context, const struct mux_stream *source)
{
    struct relay *relay = context;

    relay_crossings_on_source_end(&relay->crossings, source);
}

void relay_init(struct relay *relay, int link_fd, int channel_fd)
{
    /* The tables of streams and crossings are large, and are touched only as far as needed. */
    relay->link_fd = link_fd;
    relay->is_cut = false;
    relay->last_dial = 0;
    relay->dial_streams = 0;
    mux_init(&relay->mux, channel_fd, on_message, relay);
    relay->mux.on_source_end = on_source_end;
    relay_calls_init(&relay->calls, &relay->mux, link_fd);
    relay_crossings_init(&relay->crossings, &relay->mux, link_fd);
}

void relay_done(struct relay *relay)
{
    relay_crossings_forget(&relay->crossings);
    mux_done(&relay->mux);
    close_fd(&relay->link_fd);
}

/* Sends the rest of an order to the guest. */
static int forward(struct relay *relay, uint32_t type, uint32_t id, const struct cursor *rest,
                   struct error *err)
{
    const struct buffer view = {(uint8_t *)rest->data + rest->pos, .len = cursor_left(rest)};

    return mux_send(&relay->mux, type, id, &view, err);
}

static int send_message(struct relay *relay, struct packet *order, struct error *err)
{
    uint32_t type = cursor_u32(&order->body);
    uint32_t id = cursor_u32(&order->body);

    if (order->type == RELAY_CALL) {
        int r = relay_calls_open(&relay->calls, id, order, err);
        if (r < 0)
            return r;
    }
    return forward(relay, type, id, &order->body, err);
}

/* If the relay is out of descriptors the socket closes, as when nothing in the guest takes it. */
static int dial(struct relay *relay, struct packet *order, struct error *err)
{
    uint32_t id;

    relay->dial_streams += 2;
    if (order->fd_count == 0)
        return 0;
    do {
        id = relay->last_dial = (relay->last_dial + 1) % DIAL_IDS;
    } while (mux_find(&relay->mux, dial_stream(id, CONNECTION_IN)) ||
             mux_find(&relay->mux, dial_stream(id, CONNECTION_OUT)));

    int r = mux_add_socket(&relay->mux, take_fd(&order->fds[0]), dial_stream(id, CONNECTION_IN),
                           dial_stream(id, CONNECTION_OUT), err);
    if (r < 0)
        return 0;
    return forward(relay, MSG_DIAL, id, &order->body, err);
}

static void report_closed_dials(struct relay *relay)
{
    AUTO_BUFFER struct buffer request = {0};
    const struct mux *mux = &relay->mux;
    size_t open = 0;

    if (relay->dial_streams <= DIAL_STREAMS_UNREPORTED)
        return;
    for (size_t i = 0; i < mux->stream_end; i++)
        open += mux->streams[i].fd >= 0 && is_dial_stream(mux->streams[i].id);
    if (open >= relay->dial_streams)
        return;
    buffer_put_u32(&request, (uint32_t)(relay->dial_streams - open));
    relay_request(relay->link_fd, RELAY_DIALS_CLOSED, &request);
    relay->dial_streams = open;
}

static void pause_streams(struct relay *relay, bool keeps_streams)
{
    relay->mux.is_paused = true;
    relay->is_cut = !keeps_streams;
    if (relay->is_cut) {
        mux_drop_all(&relay->mux);
        relay_crossings_forget(&relay->crossings);
    }
}

static void hang_up(struct relay *relay)
{
    relay_calls_cut(&relay->calls);
    relay_crossings_forget(&relay->crossings);
    mux_hang_up(&relay->mux);
}

static void lose_channel(struct relay *relay, int code, const struct error *err)
{
    relay_request_loss(relay->link_fd, code, err);
    hang_up(relay);
}

static int obey(struct relay *relay, struct packet *order, struct error *err)
{
    switch (order->type) {
    case RELAY_SEND:
    case RELAY_CALL:
        return send_message(relay, order, err);
    case RELAY_DIAL:
        return dial(relay, order, err);
    case RELAY_PAUSE:
        pause_streams(relay, cursor_u32(&order->body) != 0);
        return 0;
    case RELAY_UNPAUSE:
        relay->mux.is_paused = relay->is_cut = false;
        return 0;
    case RELAY_HANG_UP:
        hang_up(relay);
        return 0;
    default:
        relay_crossings_on_order(&relay->crossings, order);
        return 0;
    }
}

/* Returns false if the keeper has gone. */
static bool take_orders(struct relay *relay)
{
    AUTO_PACKET struct packet order = {0};
    struct error err;

    /* With EMFILE the order has come, but not all its descriptors. */
    while (packet_receive(relay->link_fd, &order) == 0 || errno == EMFILE) {
        int r = obey(relay, &order, &err);
        if (r < 0)
            lose_channel(relay, r, &err);
    }
    return errno == EAGAIN;
}

bool relay_turn(struct relay *relay, int timeout_ms)
{
    struct pollfd link = {relay->link_fd, POLLIN, 0};
    struct error err;

    if (relay->crossings.unlisted > 0)
        link.events |= POLLOUT;
    int r = mux_poll(&relay->mux, &link, 1, timeout_ms, &err);
    if (r < 0 && relay->mux.fd < 0) /* this is not the channel's failure, so it would recur */
        return false;
    if (r < 0)
        lose_channel(relay, r, &err);
    if (link.revents & ~POLLOUT && !take_orders(relay))
        return false;
    /* A call's result lists the denials, so their count must reach the keeper first. */
    relay_crossings_report(&relay->crossings, relay_calls_any_answered(&relay->calls));
    relay_calls_advance(&relay->calls);
    report_closed_dials(relay);
    return true;
}

void relay_main(int link_fd, int channel_fd)
{
    static struct relay relay;

    relay_init(&relay, link_fd, channel_fd);
    while (relay_turn(&relay, -1))
        continue;
}
