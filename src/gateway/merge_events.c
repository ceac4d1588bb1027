#include "gateway/merge_events.h"

#include "base/clock.h"
#include "net/connections.h"
#include "net/forward.h"
#include "wire/node.h"

#include <poll.h>
#include <sys/queue.h>

#define LOOK_EVERY_MS 100 /* for new nodes */
#define RETRY_MS 500
#define HEAD_MS 5000
#define LINE_MAX_BYTES (64 * MIB)
#define PARTS_PER_TURN 16 /* so that a busy node does not starve the others */

/* One node's stream. Its link is closed while the node does not serve it. */
struct source {
    LIST_ENTRY(source) others;
    struct node_address address;
    struct http_link link;
    struct buffer unfinished; /* the start of a line */
    uint64_t retry_ms;
    bool is_up; /* by the fleet's latest word */
    bool has_gap;
};

struct merger {
    struct client *client;
    LIST_HEAD(, source) sources;
    size_t count;
    uint64_t look_ms, heartbeat_ms;
    bool is_refused;
};

static void source_free(struct merger *merger, struct source *source)
{
    LIST_REMOVE(source, others);
    merger->count--;
    http_link_done(&source->link);
    buffer_done(&source->unfinished);
    free(source);
}

static void merger_done(struct merger *merger)
{
    for (struct source *source = LIST_FIRST(&merger->sources), *next; source; source = next) {
        next = LIST_NEXT(source, others);
        source_free(merger, source);
    }
}

static void hang_up(struct source *source)
{
    http_link_done(&source->link);
    source->unfinished.len = 0;
    source->retry_ms = clock_ms() + RETRY_MS;
    source->has_gap = true;
}

static struct source *find_or_add(struct merger *merger, const struct node_address *address)
{
    struct source *source;

    LIST_FOREACH(source, &merger->sources, others)
    {
        if (str_equal(source->address.text, address->text))
            return source;
    }
    source = merger->count < FLEET_MAX ? malloc(sizeof(*source)) : NULL;
    if (!source)
        return NULL;
    *source = (struct source){.address = *address, .link.fd = -1};
    LIST_INSERT_HEAD(&merger->sources, source, others);
    merger->count++;
    return source;
}

/* Passes on the client's own request. Returns the answer's status, or 0. */
static unsigned ask(struct client *client, struct source *source)
{
    struct error ignored; /* the fleet reports a node that does not answer */
    bool sent = false;

    if (fleet_connect(&source->address, &source->link, &ignored) < 0)
        return 0;
    source->link.deadline_ms = clock_ms() + HEAD_MS;
    if (!forward_request(&client->link, &source->link, &client->body, &(struct witness){0}, &sent))
        return 0;
    return source->link.reader.head.status;
}

static void subscribe(struct merger *merger, struct source *source)
{
    struct http_link *out = &merger->client->link;
    unsigned status = ask(merger->client, source);

    if (status == 200) {
        source->link.deadline_ms = 0;
        source->link.timeout_ms = 0;
        if (source->has_gap && out->answered) {
            char line[128];
            int len = snprintf(line, sizeof(line),
                               "{\"event\":\"missed\",\"time\":\"%s\",\"count\":null}\n",
                               clock_format(clock_date_ms()).text);
            http_link_write(out, line, (size_t)len);
        }
        source->has_gap = false;
        return;
    }
    merger->is_refused = status >= 400 && status < 500 && (status != 429 || !out->answered);
    /* A node of an earlier release has no such route. */
    merger->is_refused &= status != 404;
    if (merger->is_refused && !out->answered)
        client_relay(merger->client, &source->link);
    hang_up(source);
}

static void follow_fleet(struct merger *merger)
{
    json_auto_t *nodes = fleet_by_key("");
    struct source *source;

    merger->look_ms = clock_ms() + LOOK_EVERY_MS;
    LIST_FOREACH(source, &merger->sources, others)
    source->is_up = false;
    for (size_t i = 0; i < json_array_size(nodes) && !merger->is_refused; i++) {
        const struct node_address address = node_address_at(nodes, i);
        source = find_or_add(merger, &address);
        if (!source)
            continue;
        source->is_up = true;
        if (source->link.fd < 0 && clock_ms() >= source->retry_ms)
            subscribe(merger, source);
    }
    /* One that is down is remembered while there is room, in case it comes back. */
    for (struct source *next = LIST_FIRST(&merger->sources); (source = next);) {
        next = LIST_NEXT(source, others);
        if (!source->is_up && merger->count == FLEET_MAX)
            source_free(merger, source);
        else if (!source->is_up && source->link.fd >= 0 && fleet_is_down(&source->address))
            hang_up(source);
    }
}

/* Only whole lines, and none of the node's heartbeats that come alone. */
static void pass_lines(struct source *source, struct cursor part, struct http_link *out)
{
    struct buffer *held = &source->unfinished;
    const uint8_t *last = memrchr(part.data, '\n', part.len);

    buffer_put(held, part.data, part.len);
    if (!last || held->failed)
        return;
    size_t whole = held->len - (size_t)(part.data + part.len - last - 1);
    if (whole > 1)
        http_link_write(out, held->data, whole);
    buffer_consume(held, whole);
}

static void read_source(struct source *source, struct http_link *out)
{
    for (int i = 0; i < PARTS_PER_TURN || source->link.used < source->link.in.len; i++) {
        struct cursor part;
        int r = http_link_read(&source->link, &part);
        if (r == -ETIMEDOUT)
            return;
        if (r <= 0 || source->unfinished.failed || source->unfinished.len > LINE_MAX_BYTES) {
            hang_up(source);
            buffer_done(&source->unfinished);
            return;
        }
        pass_lines(source, part, out);
    }
}

static void take_turn(struct merger *merger)
{
    struct http_link *out = &merger->client->link;
    struct pollfd fds[FLEET_MAX + 1] = {{out->fd, POLLRDHUP, 0}};
    struct source *source;
    size_t count = 1;

    LIST_FOREACH(source, &merger->sources, others)
    fds[count++] = (struct pollfd){source->link.fd, POLLIN, 0};
    poll(fds, count, poll_timeout(merger->look_ms));
    out->failed |= fds[0].revents != 0;
    count = 1;
    LIST_FOREACH(source, &merger->sources, others)
    {
        bool is_ready = fds[count++].revents || source->link.used < source->link.in.len;
        if (is_ready && source->link.fd >= 0)
            read_source(source, out);
    }
    if (clock_ms() >= merger->heartbeat_ms) {
        merger->heartbeat_ms = clock_ms() + NODE_HEARTBEAT_MS;
        http_link_write(out, "\n", 1);
    }
    if (clock_ms() >= merger->look_ms)
        follow_fleet(merger);
}

static bool has_stream(const struct merger *merger)
{
    const struct source *source;

    LIST_FOREACH(source, &merger->sources, others)
    {
        if (source->link.fd >= 0)
            return true;
    }
    return false;
}

int merge_events(struct client *client, struct error *err)
{
    AUTO(merger_done) struct merger merger = {.client = client};

    int r = connections_claim(client->party, false, err);
    if (r < 0)
        return r;
    follow_fleet(&merger);
    if (merger.is_refused)
        return 0;
    if (!has_stream(&merger)) /* so nobody has checked the client's key */
        return err_set(err, -ECOMM, NO_NODE);
    client->link.timeout_ms = NODE_STREAM_STALLED_MS;
    http_link_begin(&client->link, 200, "application/x-ndjson", -1, NODE_STREAM_HEADERS);
    merger.heartbeat_ms = clock_ms() + NODE_HEARTBEAT_MS;
    http_link_write(&client->link, "\n", 1);
    while (!client->link.failed && !merger.is_refused)
        take_turn(&merger);
    http_link_end(&client->link);
    return 0;
}
