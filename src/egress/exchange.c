#include "egress/exchange.h"

#include "base/clock.h"
#include "base/units.h"
#include "egress/approvals_wait.h"
#include "egress/credentials.h"
#include "egress/request.h"
#include "http/reader.h"

#define HELD_MAX_BYTES (8 * MIB)

struct exchange {
    struct connection *connection;
    struct http_reader requests, responses;
    bool sending;    /* a request has begun, and not ended */
    bool awaiting;   /* its response has not ended */
    bool responding; /* the guest has part of that response */
    bool holding;    /* the request waits in `held` for its signature or an approval */
    bool asks;
    bool secretive; /* the response may hold a secret */
    bool upgraded;
    bool over;
    struct buffer held;
    struct mask mask;
    struct buffer unmasked; /* of the response's body */
};

static void exchange_done(struct exchange *exchange)
{
    http_reader_done(&exchange->requests);
    http_reader_done(&exchange->responses);
    buffer_done(&exchange->held);
    buffer_done(&exchange->unmasked);
    mask_done(&exchange->mask);
}

static void refuse(struct exchange *exchange, unsigned status, struct decision denial)
{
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

static void send_head(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct http_head *request = &exchange->requests.head;
    struct decision decision = {.allowed = true};

    if (exchange->asks)
        decision = approvals_wait_for(connection, request, &exchange->held);
    if (decision.allowed && credentials_guard_host(connection))
        decision = credentials_apply(connection, request, &exchange->held, &exchange->mask,
                                     &exchange->secretive);
    /* In frames, or compressed, an echo of the secret could not be found. */
    if (decision.allowed && exchange->mask.longest > 0 && http_get(request, "Upgrade"))
        decision = deny("a WebSocket is not carried to a host that has a secret");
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

    struct decision decision = request_vet(request, &connection->proxy->grant, &connection->target,
                                           connection->by_request);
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
    if (exchange->secretive && http_count(response, "Content-Encoding") >
                                   http_is(response, "Content-Encoding", "identity")) {
        refuse(exchange, 502,
               deny("the server compressed its response unasked, so it cannot be searched for the "
                    "secret"));
        return;
    }
    /* A session's cookie would give the guest the same access as the secret. */
    if (credentials_guard_host(exchange->connection))
        http_remove(response, "Set-Cookie");
    http_put_head(out, response);
    if (!out->failed)
        mask_apply(&exchange->mask, out->data + start, out->len - start);
    exchange->responding = response->status >= 200;
}

static void pass_response_body(struct exchange *exchange, const uint8_t *data, size_t len,
                               bool last)
{
    const struct http_head *response = &exchange->responses.head;
    struct buffer *out = &exchange->connection->guest.out, *unmasked = &exchange->unmasked;

    if (exchange->mask.longest == 0) {
        http_put_body(out, response, data, len);
        return;
    }
    buffer_put(unmasked, data, len);
    size_t ready =
        last ? unmasked->len : mask_apply(&exchange->mask, unmasked->data, unmasked->len);
    http_put_body(out, response, unmasked->data, ready);
    buffer_consume(unmasked, ready);
    out->failed |= unmasked->failed;
}

static void on_response_event(struct exchange *exchange, enum http_event event)
{
    const struct http_reader *reader = &exchange->responses;

    if (event == HTTP_MALFORMED) {
        refuse(exchange, 502, deny("the server's response is malformed: %s", reader->problem));
    } else if (event == HTTP_GOT_HEAD) {
        on_response_head(exchange);
    } else if (event == HTTP_GOT_BODY) {
        pass_response_body(exchange, reader->body.data, reader->body.len, false);
    } else {
        pass_response_body(exchange, NULL, 0, true);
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
    buffer_consume(in, input.pos);
    return input.pos > 0;
}

static void notice_endings(struct exchange *exchange)
{
    struct peer *guest = &exchange->connection->guest, *server = &exchange->connection->server;
    bool idle = !exchange->sending && !exchange->awaiting;

    if (server->ended && exchange->awaiting && http_read_end(&exchange->responses))
        on_response_event(exchange, HTTP_GOT_END);
    server->finishing = guest->ended && guest->in.len == 0;
    exchange->over |= server->ended || (guest->closed && server->out.len == 0) ||
                      (idle && (server->finishing || server->in.len > 0));
}

bool exchange_run(struct connection *connection)
{
    AUTO(exchange_done) struct exchange exchange = {.connection = connection};

    if (!http_reader_init(&exchange.requests, HTTP_REQUESTS) ||
        !http_reader_init(&exchange.responses, HTTP_RESPONSES))
        return false;
    do {
        while (take_messages(&exchange, true) || take_messages(&exchange, false))
            continue;
        if (!exchange.over)
            notice_endings(&exchange);
    } while (!exchange.over && connection_pump(connection, NO_DEADLINE));
    return exchange.upgraded;
}
