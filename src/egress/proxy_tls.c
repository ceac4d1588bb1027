#include "egress/proxy_tls.h"

#include "base/clock.h"
#include "egress/tls_cache.h"
#include "egress/trusted.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>

#define HANDSHAKE_MS 60000
#define READ_AHEAD_BYTES (64 * KIB)
/* For this long after a server's certificate was verified, its tickets stand in for it. */
#define RESUME_S 600

static const uint8_t protocols[] = "\x08http/1.1";

struct tls {
    struct authority authority;
    EVP_PKEY *key; /* of every certificate that is issued */
    SSL_CTX *as_server, *as_client;
    struct tls_cache cache;
};

enum handshake {
    HANDSHAKE_FAILED,
    HANDSHAKE_GOING,
    HANDSHAKE_DONE,
};

static int choose_protocol(SSL *ssl, const uint8_t **ret, uint8_t *ret_len, const uint8_t *offered,
                           unsigned len, void *context)
{
    (void)ssl, (void)context;
    if (len == 0 ||
        SSL_select_next_proto((uint8_t **)ret, ret_len, protocols, sizeof(protocols) - 1, offered,
                              len) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_NOACK;
    return SSL_TLSEXT_ERR_OK;
}

/* In TLS 1.3 a ticket comes after the handshake, and resuming agrees on fresh keys. It is copied,
 * since OpenSSL spoils a connection's own if that ends without a close_notify. */
static int keep_ticket(SSL *ssl, SSL_SESSION *session)
{
    const struct connection *connection = SSL_get_app_data(ssl);

    if (SSL_version(ssl) == TLS1_3_VERSION && connection->resumable_until > 0)
        tls_cache_put_ticket(
            &connection->proxy->tls->cache, &connection->target,
            (struct tls_ticket){SSL_SESSION_dup(session), connection->resumable_until});
    return 0;
}

static SSL_CTX *make_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (context) {
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE |
                                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_NO_AUTO_CHAIN);
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_read_ahead(context, 1);
        SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    }
    return context;
}

/* A guest's ticket holds its own session, so the proxy stores nothing for it. It goes out with the
 * first answer. From so near, one that followed the handshake would arrive just as the guest
 * writes, and that hangs clients which read in a second thread, such as Python's websockets. */
static void set_up_server(SSL_CTX *context)
{
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
}

static bool set_up_client(SSL_CTX *context)
{
    AUTO_FCLOSE FILE *trusted = fdopen(PROXY_TRUST_FD, "r");

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET); /* which means those of TLS 1.2 */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep_ticket);
    if (SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1) != 0)
        return false;
    return trusted && trusted_load(context, trusted);
}

int tls_create(const char *authority, struct tls **ret_tls, struct error *err)
{
    static struct tls tls = {.cache.lock = PTHREAD_MUTEX_INITIALIZER};

    int r = authority_load(&tls.authority, authority, err);
    if (r < 0)
        return r;
    tls.key = EVP_EC_gen("P-256");
    tls.as_server = make_context(TLS_server_method());
    tls.as_client = make_context(TLS_client_method());
    if (!tls.key || !tls.as_server || !tls.as_client || !set_up_client(tls.as_client))
        return err_set(err, -EIO, "OpenSSL could not start");
    set_up_server(tls.as_server);
    *ret_tls = &tls;
    return 0;
}

/* Goes as far as it can without waiting, and leaves in `wait` what to poll for. */
static enum handshake advance(struct peer *peer, struct pollfd *wait)
{
    int result = SSL_do_handshake(peer->tls);
    int reason = SSL_get_error(peer->tls, result);
    BIO *socket = SSL_get_wbio(peer->tls);

    ERR_clear_error();
    *wait = (struct pollfd){.fd = -1};
    if (reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE)
        return result == 1 ? HANDSHAKE_DONE : HANDSHAKE_FAILED;
    if (reason == SSL_ERROR_WANT_READ && SSL_get_rbio(peer->tls) != socket && BIO_up_ref(socket))
        SSL_set0_rbio(peer->tls, socket); /* what had already been read is used up */
    *wait = (struct pollfd){peer->fd, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, 0};
    return HANDSHAKE_GOING;
}

/* Carries on with both at once, until both are over, the guest's has failed, or time is up. */
static void shake_hands(struct connection *connection, enum handshake *guest,
                        enum handshake *server)
{
    struct pollfd waits[] = {{-1, 0, POLLIN}, {-1, 0, POLLIN}};
    uint64_t deadline = clock_ms() + HANDSHAKE_MS;

    do {
        if (*server == HANDSHAKE_GOING && waits[1].revents)
            *server = advance(&connection->server, &waits[1]);
        if (*guest == HANDSHAKE_GOING && waits[0].revents)
            *guest = advance(&connection->guest, &waits[0]);
        if (*guest == HANDSHAKE_FAILED)
            return;
    } while ((*guest == HANDSHAKE_GOING || *server == HANDSHAKE_GOING) &&
             poll(waits, ARRAY_LEN(waits), poll_timeout(deadline)) != 0);
}

static enum handshake begin_with_guest(struct connection *connection)
{
    struct tls *tls = connection->proxy->tls;
    struct peer *guest = &connection->guest;

    X509 *certificate =
        tls_cache_certificate(&tls->cache, &connection->target, &tls->authority, tls->key);
    guest->tls = SSL_new(tls->as_server);
    bool ok = certificate && guest->tls &&
              SSL_use_cert_and_key(guest->tls, certificate, tls->key, NULL, 1) &&
              SSL_set_fd(guest->tls, guest->fd);
    X509_free(certificate);

    BIO *hello = ok ? BIO_new(BIO_s_mem()) : NULL;
    if (!hello)
        return HANDSHAKE_FAILED;
    SSL_set0_rbio(guest->tls, hello);
    SSL_set_accept_state(guest->tls);
    guest->is_owed_ticket = true;
    ok = BIO_write(hello, guest->in.data, (int)guest->in.len) > 0;
    guest->in.len = 0;
    return ok ? HANDSHAKE_GOING : HANDSHAKE_FAILED;
}

/* Without the ticket, or if the server declines it, the handshake is a full one. */
static void offer_ticket(struct connection *connection)
{
    struct tls_ticket ticket =
        tls_cache_take_ticket(&connection->proxy->tls->cache, &connection->target, time(NULL));

    connection->resumable_until = ticket.good_until;
    if (ticket.session)
        SSL_set_session(connection->server.tls, ticket.session);
    SSL_SESSION_free(ticket.session);
}

static enum handshake begin_with_server(struct connection *connection)
{
    const struct host *host = &connection->target.host;
    struct peer *server = &connection->server;
    SSL *ssl = server->tls = SSL_new(connection->proxy->tls->as_client);

    /* What a server sends in the clear beforehand must not pass for its answer. */
    if (!ssl || server->in.len > 0 || !SSL_set_app_data(ssl, connection))
        return HANDSHAKE_FAILED;
    SSL_set_connect_state(ssl);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool named = host->is_address
                     ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host->name)
                     : SSL_set1_host(ssl, host->name) && SSL_set_tlsext_host_name(ssl, host->name);
    offer_ticket(connection);
    return named && SSL_set_fd(ssl, server->fd) ? HANDSHAKE_GOING : HANDSHAKE_FAILED;
}

/* Returns 0 if a certificate would expire first. */
static time_t end_of_resuming(const SSL *ssl)
{
    const STACK_OF(X509) *chain = SSL_get0_verified_chain(ssl);
    time_t end = time(NULL) + RESUME_S;

    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (X509_cmp_time(X509_get0_notAfter(sk_X509_value(chain, i)), &end) <= 0)
            return 0;
    }
    return end;
}

static struct decision judge_server(struct connection *connection, enum handshake server)
{
    SSL *ssl = connection->server.tls;

    if (!ssl)
        return deny("the proxy is out of memory");
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        return deny("the host does not trust the server's certificate (%s); "
                    "for a private authority, set SSL_CERT_FILE on the host",
                    X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
    if (server != HANDSHAKE_DONE)
        return deny("the server did not complete a TLS handshake");
    /* A resumed connection's tickets last no longer than the one that it used. */
    if (!SSL_session_reused(ssl))
        connection->resumable_until = end_of_resuming(ssl);
    return (struct decision){.allowed = true};
}

bool tls_open(struct connection *connection, struct decision *ret_server)
{
    enum handshake guest = begin_with_guest(connection);
    enum handshake server = begin_with_server(connection);

    shake_hands(connection, &guest, &server);
    *ret_server = judge_server(connection, server);
    return guest == HANDSHAKE_DONE;
}

struct decision tls_connect(struct connection *connection)
{
    enum handshake guest = HANDSHAKE_DONE, server = begin_with_server(connection);

    shake_hands(connection, &guest, &server);
    return judge_server(connection, server);
}

void tls_refuse(struct connection *connection, const struct decision *denial)
{
    static const uint8_t alert[] = {SSL3_RT_ALERT,        3, 3, 0, 2, SSL3_AL_FATAL,
                                    TLS1_AD_ACCESS_DENIED};

    connection_report(connection, denial);
    buffer_put(&connection->guest.out, alert, sizeof(alert));
}
