#include "net/peer.h"

#include "wire/clean_end.h"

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

/* After a call that gave `result` and moved nothing: whether it is worth trying again.
 *
 * The kernel reports a reset only once, to a read or a write, and later reads find what looks like
 * a clean end. EPIPE says nothing new: it follows either that report or a clean end. */
static bool must_wait(struct peer *peer, ssize_t result, short events)
{
    int code = errno;
    bool failed = result < 0 && code != EAGAIN && code != EPIPE;

    if (peer->tls) {
        int reason = SSL_get_error(peer->tls, (int)result);
        events = (short)(reason == SSL_ERROR_WANT_READ    ? POLLIN
                         : reason == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                          : 0);
        failed = reason == SSL_ERROR_SSL || (reason == SSL_ERROR_SYSCALL && code != EPIPE);
        /* After a close_notify OpenSSL does not read on, and so has not seen the socket's end. */
        if (reason == SSL_ERROR_ZERO_RETURN && !BIO_eof(SSL_get_rbio(peer->tls)))
            peer->ended_as = PEER_END_CLEAN;
        else if (reason == SSL_ERROR_ZERO_RETURN && peer->ended_as == PEER_END_CLEAN)
            peer->ended_as = PEER_END_RAGGED;
        ERR_clear_error();
    } else if (result == 0 || code != EAGAIN) {
        events = 0;
    }
    if (failed && !peer->ended)
        peer->ended_as = PEER_END_CUT;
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
        if (!room)
            peer->ended_as = PEER_END_CUT;
        peer->ended = !room || !must_wait(peer, n, POLLIN);
        return peer->ended;
    }
    peer->in.len += (size_t)n;
    peer->moved += (size_t)n;
    return true;
}

/* Returns false if the close_notify must wait for room. */
static bool finish(struct peer *peer)
{
    enum peer_end end = peer->out.failed ? PEER_END_CUT : peer->finishing_as;

    if (peer->tls && end == PEER_END_CLEAN && SSL_shutdown(peer->tls) < 0) {
        bool waits = SSL_get_error(peer->tls, -1) == SSL_ERROR_WANT_WRITE;
        ERR_clear_error();
        if (waits) {
            peer->wanted |= POLLOUT;
            return false;
        }
    }
    if (peer->marks_end && end != PEER_END_CUT)
        clean_end_mark(peer->fd);
    shutdown(peer->fd, SHUT_WR);
    peer->closed = true;
    return true;
}

bool peer_write(struct peer *peer)
{
    struct buffer *out = &peer->out;

    if (!peer->closed && (out->failed || (peer->finishing && out->len == 0)))
        return finish(peer);
    if (out->len == 0)
        return false;

    if (peer->is_owed_ticket && peer->tls)
        SSL_new_session_ticket(peer->tls); /* does nothing in TLS 1.2 */
    peer->is_owed_ticket = false;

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
