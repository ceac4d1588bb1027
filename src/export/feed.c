#include "export/feed.h"

#include "audit/log.h"
#include "base/io.h"
#include "wire/control.h"

#define FEED_CONNECTION CONTROL_READY
#define FEED_LINE_MAX_BYTES (LOG_MAX_BYTES + KIB)

static int first_half_fd = -1;

void feed_serve(const struct home *home, int fd)
{
    static const char *const targets[FEED_ROUTE_COUNT] = {
        [FEED_EVENTS] = "/cloche/v1/events",
        [FEED_APPROVALS] = "/cloche/v1/approvals",
    };
    const struct http_peer api = http_peer_of_api(home, NULL);
    AUTO_PACKET struct packet question = {0};
    struct error err;

    while (packet_receive(fd, &question) == 0 && question.type < FEED_ROUTE_COUNT) {
        const struct http_request request = {"GET", .target = targets[question.type]};
        AUTO_CLOSE int connection = http_peer_connect_once(&api, &request, &err);
        if (connection < 0)
            control_send_failure(fd, connection, &err);
        else
            packet_send(fd, FEED_CONNECTION, NULL, &connection, 1);
    }
}

void feed_attach(int fd)
{
    first_half_fd = fd;
}

int feed_open(enum feed_route route, struct http_link *link, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);
    AUTO_PACKET struct packet answer = {0};

    if (packet_send(first_half_fd, route, NULL, NULL, 0) < 0)
        return err_sys(err, "ask for a connection to the API");
    int r = control_expect(first_half_fd, FEED_CONNECTION, &answer, err);
    if (r < 0)
        return r;
    if (!http_link_init(link, take_fd(&answer.fds[0]), HTTP_RESPONSES))
        return err_set(err, -ENOMEM, "out of memory");
    return http_peer_finish(&api, link, err);
}

void feed_read_events(struct http_link *link, void (*take)(const char *line, size_t len))
{
    AUTO_BUFFER struct buffer line = {0};
    struct cursor part;

    while (!line.failed && line.len <= FEED_LINE_MAX_BYTES && http_link_read(link, &part) > 0) {
        const uint8_t *rest = part.data, *end = part.data + part.len;
        for (const uint8_t *stop; (stop = memchr(rest, '\n', (size_t)(end - rest)));
             rest = stop + 1) {
            buffer_put(&line, rest, (size_t)(stop - rest));
            if (line.len > 0 && !line.failed) /* an empty one is a heartbeat */
                take((char *)line.data, line.len);
            line.len = 0;
        }
        buffer_put(&line, rest, (size_t)(end - rest));
    }
}
