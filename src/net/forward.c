#include "net/forward.h"

#include <poll.h>
#include <sys/socket.h>

#define STALLED_UPLOAD_MS (5 * 60 * 1000)
#define INTERIM_RESPONSES_MAX 16
#define RELAY_BYTES (64 * KIB)

/* Returns whether the body was read to its end. */
static bool pass_body(struct http_link *from, struct http_link *to, struct witness *witness)
{
    struct cursor part;

    to->chunking = from->reader.head.chunked;
    for (;;) {
        if (from->used == from->in.len && from->in_body) /* what is queued must not wait for more */
            http_link_write(to, NULL, 0);
        int r = http_link_read(from, &part);
        if (r <= 0)
            return r == 0 && http_link_end(to);
        if (witness && witness->see_response)
            witness->see_response(witness, part);
        if (part.len < RELAY_BYTES && to->out.len < RELAY_BYTES)
            http_put_body(&to->out, &from->reader.head, part.data, part.len);
        else if (!http_link_write(to, part.data, part.len))
            return false;
        /* All that is left may be the framing between two chunks. */
        if (from->in.len - from->used <= strlen("\r\n") && from->reader.head.chunked)
            http_link_write(to, NULL, 0);
        if (to->failed)
            return false;
    }
}

bool forward_rest(struct http_link *client, struct http_link *guest)
{
    return pass_body(client, guest, NULL);
}

/* After an upgrade. What is left in each link's input is the start of the new protocol. */
static void relay(struct http_link *links[2])
{
    for (bool alive = true; alive;) {
        struct pollfd fds[2];
        for (size_t i = 0; i < 2; i++) {
            bool must_write = links[!i]->used < links[!i]->in.len,
                 may_read = links[i]->used == links[i]->in.len;
            fds[i] = (struct pollfd){
                links[i]->fd, (short)((must_write ? POLLOUT : 0) | (may_read ? POLLIN : 0)), 0};
        }
        TEMP_FAILURE_RETRY(poll(fds, 2, -1));
        for (size_t i = 0; i < 2 && alive; i++) {
            struct http_link *from = links[i];
            ssize_t n = 1;
            if (from->used < from->in.len && fds[!i].revents) {
                n = send(links[!i]->fd, from->in.data + from->used, from->in.len - from->used,
                         MSG_NOSIGNAL);
                from->used += (size_t)MAX(n, 0);
            } else if (fds[i].events & POLLIN && fds[i].revents & ~POLLOUT) {
                from->in.len = from->used = 0;
                uint8_t *room = buffer_reserve(&from->in, RELAY_BYTES);
                n = room ? read(from->fd, room, RELAY_BYTES) : 0;
                from->in.len = (size_t)MAX(n, 0);
            } else if (fds[i].revents & (POLLHUP | POLLERR)) {
                /* It has gone, and its last bytes wait for the other. */
                n = poll(&(struct pollfd){links[!i]->fd, POLLOUT, 0}, 1, STALLED_UPLOAD_MS);
            }
            alive = n > 0 || (n < 0 && errno == EAGAIN);
        }
    }
}

static bool read_response(struct http_link *guest)
{
    struct cursor nothing;

    for (int i = 0; i < INTERIM_RESPONSES_MAX && http_link_read_head(guest) == 0; i++) {
        unsigned status = guest->reader.head.status;
        if (status < 200 && http_link_read(guest, &nothing) < 0)
            return false;
        if (status >= 200 || status == 101)
            return true;
    }
    return false;
}

bool forward_request(struct http_link *client, struct http_link *guest, const struct buffer *body,
                     struct witness *witness, bool *ret_sent)
{
    struct http_head *request = &client->reader.head, *response = &guest->reader.head;

    http_remove(request, "Expect"); /* which is met here */
    http_put_head(&guest->out, request);
    guest->reader.answers_head = str_equal(request->method, "HEAD");
    guest->watched_fd = client->fd;
    guest->timeout_ms = STALLED_UPLOAD_MS;
    /* A guest that has stopped reading may still have said why. */
    guest->chunking = request->chunked;
    *ret_sent = body ? http_link_write(guest, body->data, body->len) && http_link_end(guest)
                : witness->pass_body ? witness->pass_body(witness, client, guest)
                                     : pass_body(client, guest, NULL);
    bool abandoned = !*ret_sent && !guest->failed;
    guest->timeout_ms = -1;
    if (abandoned || !read_response(guest) ||
        (response->status == 101 && !http_get(request, "Upgrade"))) {
        http_link_done(guest);
        return false;
    }
    return true;
}

void forward_response(struct http_link *client, struct http_link *guest, struct witness *witness,
                      bool sent)
{
    const struct http_head *response = &guest->reader.head;
    int patience_ms = client->timeout_ms;

    client->timeout_ms = -1; /* a reader may leave a stream alone for as long as it likes */
    client->answered = true;
    http_put_head(&client->out, response);
    bool whole = pass_body(guest, client, witness);
    witness->response_is_whole = whole;
    if (!whole && witness->see_break)
        witness->see_break(witness);
    if (whole && response->status == 101)
        relay((struct http_link *[]){client, guest});
    client->timeout_ms = patience_ms;

    bool goes_on = whole && response->keep_alive && response->status != 101;
    client->failed |= !goes_on;
    if (!goes_on || !sent)
        http_link_done(guest);
}
