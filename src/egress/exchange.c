#include "egress/exchange.h"

#include "base/clock.h"
#include "base/units.h"
#include "egress/approvals_wait.h"
#include "egress/credentials.h"
#include "egress/request.h"
#include "egress/websocket.h"
#include "http/reader.h"

#include <strings.h>

#define HELD_MAX_BYTES (8 * MIB)
/* How long a body's last few bytes wait for the server to show whether they begin a secret. */
#define DOUBT_MS 200

struct exchange {
    struct connection *connection;
    struct http_reader requests, responses;
    bool sending;    /* a request has begun, and not ended */
    bool awaiting;   /* its response has not ended */
    bool responding; /* the guest has part of that response */
    bool holding;    /* the request waits in `held` for its signature or an approval */
    bool asks;
    bool secretive; /* the response may hold a secret */
    bool has_reported_masking;
    bool upgraded;
    bool over;
    struct buffer held;
    struct mask mask;
    struct mask_stream body; /* the response's */
    uint64_t doubt_until_ms; /* or NO_DEADLINE */
    char *offers;            /* a WebSocket's subprotocols, as the guest wrote them */
    struct websocket websocket;
};

static void exchange_done(struct exchange *exchange)
{
    http_reader_done(&exchange->requests);
    http_reader_done(&exchange->responses);
    buffer_done(&exchange->held);
    mask_stream_done(&exchange->body);
    free(exchange->offers);
    websocket_done(&exchange->websocket);
    mask_done(&exchange->mask);
}

static void refuse(struct exchange *exchange, unsigned status, struct decision denial)
{
    exchange->connection->is_cut = exchange->responding;
    if (exchange->responding)
        connection_report(exchange->connection, &denial);
    else
        connection_refuse(exchange->connection, status, &denial);
    exchange->over = true;
}

static bool address_to_forwarder(const struct connection *connection, struct http_head *request)
{
    const char *login = connection->forwarder->authorization;
    char *url = NULL;

    if (*request->text != '/' ||
        asprintf(&url, "http://%s%s", http_get(request, "Host"), request->text) < 0)
        return false;
    free(request->text);
    request->text = url;
    return !*login || http_add(request, "Proxy-Authorization", login);
}

/* In compressed messages an echo of the secret could not be found. */
static bool prepare_websocket(struct exchange *exchange)
{
    struct http_head *request = &exchange->requests.head;

    http_remove(request, "Sec-WebSocket-Extensions");
    free(exchange->offers);
    exchange->offers = websocket_offers(request);
    return exchange->offers != NULL;
}

static void send_head(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct http_head *request = &exchange->requests.head;
    struct decision decision = {.allowed = true};

    if (exchange->asks)
        decision = approvals_wait_for(connection, request, &exchange->held);
    if (decision.allowed && http_get(request, "Upgrade") && credentials_guard_host(connection) &&
        !prepare_websocket(exchange))
        decision = deny("the proxy is out of memory");
    if (decision.allowed)
        decision = credentials_apply(connection, request, &exchange->held, &exchange->mask,
                                     &exchange->secretive);
    if (decision.allowed)
        connection_report_allowed(connection,
                                  &(struct http_request_line){request->method, request->text});
    if (decision.allowed &&
        ((exchange->secretive && !http_set(request, "Accept-Encoding", "identity")) ||
         (connection->forwarder && !address_to_forwarder(connection, request))))
        decision = deny("the request cannot be passed on");
    if (decision.allowed)
        http_put_head(&connection->server.out, request);
    else
        refuse(exchange, 403, decision);
}

static void on_request_head(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct http_head *request = &exchange->requests.head;
    const struct grant grant = connection_grant(connection);

    struct decision decision =
        request_vet(request, &grant, &connection->target, connection->by_request);
    exchange->asks = decision.asks;
    if (decision.allowed)
        decision = connection_check_labels(connection);
    if (decision.allowed && exchange->asks && http_get(request, "Upgrade"))
        decision = deny("what follows a WebSocket's first request could not be approved");
    exchange->sending = exchange->awaiting = true;
    exchange->responses.answers_head = str_equal(request->method, "HEAD");
    exchange->holding =
        exchange->asks || (credentials_guard_port(connection) && credentials_need_body(request));
    if (!decision.allowed) {
        refuse(exchange, 403, decision);
    } else if (!exchange->holding) {
        send_head(exchange);
    } else if (http_get(request, "Expect")) {
        http_remove(request, "Expect");
        buffer_printf(&connection->guest.out, "HTTP/1.1 100 Continue\r\n\r\n");
    }
}

static void on_request_event(struct exchange *exchange, enum http_event event)
{
    const struct http_reader *reader = &exchange->requests;
    struct buffer *out = &exchange->connection->server.out;

    if (event == HTTP_MALFORMED) {
        refuse(exchange, 403, deny("the request is malformed: %s", reader->problem));
    } else if (event == HTTP_GOT_HEAD) {
        on_request_head(exchange);
    } else if (event == HTTP_GOT_BODY && !exchange->holding) {
        http_put_body(out, &reader->head, reader->body.data, reader->body.len);
    } else if (event == HTTP_GOT_BODY) {
        buffer_put(&exchange->held, reader->body.data, reader->body.len);
        if (exchange->held.failed || exchange->held.len > HELD_MAX_BYTES)
            refuse(exchange, 403,
                   deny("a body over %s %s", format_size(HELD_MAX_BYTES).text,
                        exchange->asks
                            ? "cannot wait for an approval"
                            : "can be signed only if the request gives X-Amz-Content-SHA256"));
    } else {
        if (exchange->holding)
            send_head(exchange);
        if (exchange->over)
            return;
        http_put_body(out, &reader->head, exchange->held.data, exchange->held.len);
        http_put_end(out, &reader->head);
        buffer_done(&exchange->held);
        exchange->sending = false;
    }
}

static bool has_compressed_body(const struct http_reader *responses)
{
    const struct http_head *head = &responses->head;

    if (responses->answers_head || head->status == 204 || head->status == 304)
        return false;
    EACH_HEADER (header, head) {
        if (strcasecmp(header->name, "Content-Encoding") == 0 && *header->value &&
            strcasecmp(header->value, "identity") != 0)
            return true;
    }
    return false;
}

static void on_response_head(struct exchange *exchange)
{
    struct http_head *response = &exchange->responses.head;
    struct buffer *out = &exchange->connection->guest.out;
    size_t start = out->len;

    if (response->status == 101 &&
        (exchange->sending || !http_get(&exchange->requests.head, "Upgrade"))) {
        refuse(exchange, 502, deny("the server changed protocols unasked"));
        return;
    }
    if (response->status == 101 && exchange->mask.longest > 0) {
        const char *problem =
            websocket_vet_answer(response, &exchange->requests.head, exchange->offers ?: "");
        if (problem) {
            refuse(exchange, 502, deny("%s", problem));
            return;
        }
    }
    if (exchange->secretive && has_compressed_body(&exchange->responses)) {
        refuse(exchange, 502,
               deny("the server compressed its response unasked, so it cannot be searched for the "
                    "secret"));
        return;
    }
    /* A session's cookie would give the guest the same access as the secret. */
    if (credentials_guard_host(exchange->connection))
        http_remove(response, "Set-Cookie");
    http_put_head(out, response);
    if (!out->failed && !mask_whole(&exchange->mask, out->data + start, out->len - start))
        out->failed = true;
    exchange->responding = response->status >= 200;
}

static void release_body(struct exchange *exchange, enum mask_hold hold)
{
    struct cursor ready = mask_stream_take(&exchange->body, &exchange->mask, hold);
    bool doubts = hold == MASK_HOLD_DOUBTFUL && mask_stream_held(&exchange->body) > 0;

    http_put_body(&exchange->connection->guest.out, &exchange->responses.head, ready.data,
                  ready.len);
    exchange->doubt_until_ms = doubts ? clock_ms() + DOUBT_MS : NO_DEADLINE;
}

static void pass_response_body(struct exchange *exchange, const struct cursor *piece)
{
    struct peer *guest = &exchange->connection->guest, *server = &exchange->connection->server;
    struct buffer *out = &guest->out;
    bool is_all_input = piece->len == server->in.len && !exchange->responses.head.chunked;

    if (exchange->mask.longest == 0 && is_all_input)
        peer_pass(server, guest);
    else if (exchange->mask.longest == 0)
        http_put_body(out, &exchange->responses.head, piece->data, piece->len);
    else if (mask_stream_put(&exchange->body, &exchange->mask, piece->data, piece->len))
        release_body(exchange, MASK_HOLD_DOUBTFUL);
    else
        out->failed = true;
}

static void on_response_event(struct exchange *exchange, enum http_event event)
{
    const struct http_reader *reader = &exchange->responses;

    if (event == HTTP_MALFORMED) {
        refuse(exchange, 502, deny("the server's response is malformed: %s", reader->problem));
    } else if (event == HTTP_GOT_HEAD) {
        on_response_head(exchange);
    } else if (event == HTTP_GOT_BODY) {
        pass_response_body(exchange, &reader->body);
    } else {
        release_body(exchange, MASK_HOLD_NOTHING);
        mask_stream_done(&exchange->body);
        http_put_end(&exchange->connection->guest.out, &reader->head);
        exchange->awaiting = reader->head.status < 200;
        exchange->responding = false;
        exchange->over = exchange->upgraded = reader->head.status == 101;
    }
}

/* Returns whether anything was read. */
static bool take_messages(struct exchange *exchange, bool from_guest)
{
    struct buffer *in =
        from_guest ? &exchange->connection->guest.in : &exchange->connection->server.in;
    struct cursor input = cursor_over(in->data, in->len);

    while (!exchange->over &&
           (from_guest ? exchange->sending || !exchange->awaiting : exchange->awaiting)) {
        enum http_event event =
            http_read(from_guest ? &exchange->requests : &exchange->responses, &input);
        if (event == HTTP_MORE)
            break;
        (from_guest ? on_request_event : on_response_event)(exchange, event);
    }
    buffer_consume(in, MIN(input.pos, in->len)); /* a body may have been passed on whole */
    return input.pos > 0;
}

/* Whether the server has really been silent, and not just kept waiting by a slow guest. */
static bool has_waited(struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;

    if (exchange->doubt_until_ms == NO_DEADLINE)
        return false;
    if (connection->guest.out.len > 0)
        exchange->doubt_until_ms = clock_ms() + DOUBT_MS;
    return clock_ms() >= exchange->doubt_until_ms;
}

static void notice_endings(struct exchange *exchange)
{
    struct peer *guest = &exchange->connection->guest, *server = &exchange->connection->server;
    bool idle = !exchange->sending && !exchange->awaiting;

    if (server->ended && server->ended_as != PEER_END_CUT && exchange->awaiting &&
        http_read_end(&exchange->responses))
        on_response_event(exchange, HTTP_GOT_END);
    if (server->ended || has_waited(exchange))
        release_body(exchange, MASK_HOLD_LIKELY);
    server->finishing = guest->ended && guest->in.len == 0;
    exchange->over |= server->ended || (guest->closed && server->out.len == 0) ||
                      (idle && (server->finishing || server->in.len > 0));
}

/* So that changed data never passes for the server's own. */
static void report_masking(struct exchange *exchange)
{
    if (!exchange->mask.has_overwritten || exchange->has_reported_masking)
        return;
    struct decision note = deny("its answer held a secret's value, so the answer was passed on "
                                "with * in place of that value");
    connection_report(exchange->connection, &note);
    exchange->has_reported_masking = true;
}

static bool pass_frames(void *context)
{
    struct exchange *exchange = context;
    struct connection *connection = exchange->connection;
    struct cursor input = cursor_over(connection->server.in.data, connection->server.in.len);

    const char *problem =
        websocket_pass(&exchange->websocket, &exchange->mask, &input, &connection->guest.out);
    buffer_consume(&connection->server.in, input.pos);
    report_masking(exchange);
    if (problem) {
        struct decision denial =
            deny("the server's WebSocket cannot be searched for the secret: %s", problem);
        connection_report(connection, &denial);
    }
    return !problem;
}

void exchange_run(struct connection *connection)
{
    AUTO(exchange_done)
    struct exchange exchange = {.connection = connection, .doubt_until_ms = NO_DEADLINE};

    if (!http_reader_init(&exchange.requests, HTTP_REQUESTS) ||
        !http_reader_init(&exchange.responses, HTTP_RESPONSES)) {
        connection->is_cut = true;
        return;
    }
    do {
        while (take_messages(&exchange, true) || take_messages(&exchange, false))
            continue;
        report_masking(&exchange);
        if (!exchange.over)
            notice_endings(&exchange);
    } while (!exchange.over && connection_pump_until(connection, exchange.doubt_until_ms));
    if (exchange.upgraded)
        connection_relay(connection, exchange.mask.longest > 0 ? pass_frames : NULL, &exchange);
}
