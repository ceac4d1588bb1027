#include "net/tls.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "net/peer.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>

#define LAST_BYTES_MS 30000 /* for the peer to take them, once our own side has closed */

static const char *last_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return reason ?: "the connection was closed";
}

int tls_context(const struct tls_files *files, bool is_server, SSL_CTX **ret, struct error *err)
{
    SSL_CTX *context = *ret = SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        return err_set(err, -EIO, "set up TLS: %s", last_reason());
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    if (files->certificate &&
        (SSL_CTX_use_certificate_chain_file(context, files->certificate) != 1 ||
         SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM) != 1 ||
         SSL_CTX_check_private_key(context) != 1))
        return err_set(err, -EINVAL, "%s and %s must be a certificate and its key, in PEM: %s",
                       files->certificate, files->key, last_reason());
    if (files->authority ? SSL_CTX_load_verify_file(context, files->authority) != 1
                         : !is_server && SSL_CTX_set_default_verify_paths(context) != 1)
        return err_set(err, -EINVAL, "%s must be an authority's certificate, in PEM: %s",
                       files->authority ?: "SSL_CERT_FILE", last_reason());
    if (files->authority || !is_server)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_app_data(context, is_server ? context : NULL);
    return 0;
}

struct pump {
    struct peer far, near;
};

static void pump_free(struct pump *pump)
{
    peer_done(&pump->far);
    peer_done(&pump->near);
    free(pump);
}

static bool move(struct peer *from, struct peer *to)
{
    bool moved = to->out.len < PEER_CHUNK_BYTES && peer_read(from);

    peer_pass(from, to);
    to->finishing = from->ended;
    return peer_write(to) || moved;
}

static void *run_pump(void *argument)
{
    struct pump *pump = argument;
    uint64_t deadline_ms = NO_DEADLINE;

    while (!pump->far.closed && clock_ms() < deadline_ms) {
        pump->far.wanted = pump->near.wanted = 0;
        bool moved = move(&pump->far, &pump->near);
        if (move(&pump->near, &pump->far) || moved)
            continue;
        struct pollfd fds[] = {
            {pump->far.wanted ? pump->far.fd : -1, pump->far.wanted, 0},
            {deadline_ms == NO_DEADLINE || pump->near.wanted ? pump->near.fd : -1,
             pump->near.wanted, 0}};
        poll(fds, ARRAY_LEN(fds), poll_timeout(deadline_ms));
        /* Our side has only closed once nothing can be written to it either. */
        if (fds[1].revents & POLLHUP && deadline_ms == NO_DEADLINE)
            deadline_ms = clock_ms() + LAST_BYTES_MS;
    }
    /* The peer may have stopped reading because it has answered already. */
    deadline_ms = MIN(deadline_ms, clock_ms() + TLS_HANDSHAKE_MS);
    while (!pump->near.ended && !pump->near.closed && clock_ms() < deadline_ms) {
        pump->far.wanted = pump->near.wanted = 0;
        if (!move(&pump->far, &pump->near))
            poll((struct pollfd[]){{pump->far.wanted ? pump->far.fd : -1, pump->far.wanted, 0},
                                   {pump->near.fd, pump->near.wanted, 0}},
                 2, poll_timeout(deadline_ms));
    }
    pump_free(pump);
    return NULL;
}

static bool expect_name(SSL *tls, const char *name, bool is_server)
{
    if (!name || X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name) == 1)
        return true;
    return SSL_set1_host(tls, name) == 1 && (is_server || SSL_set_tlsext_host_name(tls, name) == 1);
}

static int shake_hands(const struct peer *far, const char *peer_name, bool is_server,
                       struct error *err)
{
    uint64_t deadline_ms = clock_ms() + TLS_HANDSHAKE_MS;

    if (!far->tls || set_nonblocking(far->fd) < 0 || SSL_set_fd(far->tls, far->fd) != 1 ||
        !expect_name(far->tls, peer_name, is_server))
        return err_set(err, -ENOMEM, "set up TLS: %s", last_reason());
    ERR_clear_error();
    for (int result; (result = is_server ? SSL_accept(far->tls) : SSL_connect(far->tls)) != 1;) {
        int reason = SSL_get_error(far->tls, result);
        long verdict = SSL_get_verify_result(far->tls);
        if (reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE) {
            const char *why = last_reason();
            return err_set(err, -EPROTO, "TLS with %s: %s", peer_name ?: "a client",
                           verdict == X509_V_OK ? why : X509_verify_cert_error_string(verdict));
        }
        if (clock_ms() >= deadline_ms)
            return err_set(err, -ETIMEDOUT, "TLS with %s: it does not answer",
                           peer_name ?: "a client");
        poll(&(struct pollfd){far->fd, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, 0}, 1,
             poll_timeout(deadline_ms));
    }
    return 0;
}

int tls_start(SSL_CTX *context, int fd, const char *peer_name, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    struct pump *pump = malloc(sizeof(*pump));

    if (!pump) {
        close(fd);
        return err_set(err, -ENOMEM, "out of memory");
    }
    *pump = (struct pump){{.fd = fd, .tls = SSL_new(context)}, {.fd = -1}};
    int r = shake_hands(&pump->far, peer_name, SSL_CTX_get_app_data(context) != NULL, err);
    if (r == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        r = err_sys(err, "create a socket");
    pump->near.fd = take_fd(&ends[1]);
    if (r == 0 && !thread_start(run_pump, pump))
        r = err_set(err, -EAGAIN, "cannot start a thread");
    if (r < 0) {
        pump_free(pump);
        return r;
    }
    return take_fd(&ends[0]);
}
