#include "net/peer.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

void peer_done(struct peer *peer)
{
    SSL_free(peer->tls);
    peer->tls = NULL;
    close_fd(&peer->fd);
    buffer_done(&peer->in);
    buffer_done(&peer->out);
}

/* After a call that gave `result` and moved nothing: whether it is worth trying again. */
static bool must_wait(struct peer *peer, ssize_t result, short events)
{
    if (peer->tls) {
        int reason = SSL_get_error(peer->tls, (int)result);
        events = (short)(reason == SSL_ERROR_WANT_READ    ? POLLIN
                         : reason == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                          : 0);
        ERR_clear_error();
    } else if (result == 0 || errno != EAGAIN) {
        events = 0;
    }
    peer->wanted = (short)(peer->wanted | events);
    return events != 0;
}

bool peer_read(struct peer *peer)
{
    if (peer->ended)
        return false;

    uint8_t *room = buffer_reserve(&peer->in, PEER_CHUNK_BYTES);
    ssize_t n = !room       ? 0
                : peer->tls ? SSL_read(peer->tls, room, PEER_CHUNK_BYTES)
                            : read(peer->fd, room, PEER_CHUNK_BYTES);
    if (n <= 0) {
        peer->ended = !room || !must_wait(peer, n, POLLIN);
        return peer->ended;
    }
    peer->in.len += (size_t)n;
    peer->moved += (size_t)n;
    return true;
}

bool peer_write(struct peer *peer)
{
    struct buffer *out = &peer->out;

    if (!peer->closed && (out->failed || (peer->finishing && out->len == 0))) {
        if (peer->tls && !out->failed && SSL_shutdown(peer->tls) < 0)
            ERR_clear_error();
        shutdown(peer->fd, SHUT_WR);
        peer->closed = true;
        return true;
    }
    if (out->len == 0)
        return false;

    int len = (int)MIN(out->len, (size_t)INT_MAX);
    ssize_t n = peer->closed ? 0
                : peer->tls  ? SSL_write(peer->tls, out->data, len)
                             : write(peer->fd, out->data, (size_t)len);
    if (n > 0) {
        buffer_consume(out, (size_t)n);
        peer->moved += (size_t)n;
        return true;
    }
    if (!peer->closed && must_wait(peer, n, POLLOUT))
        return false;
    peer->closed = true;
    out->len = 0;
    return true;
}

void peer_pass(struct peer *from, struct peer *to)
{
    if (to->out.len == 0) {
        struct buffer spare = to->out;
        to->out = from->in;
        from->in = spare;
    } else {
        buffer_put(&to->out, from->in.data, from->in.len);
        from->in.len = 0;
    }
}
