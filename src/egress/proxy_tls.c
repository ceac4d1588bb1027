#include "egress/proxy_tls.h"

#include "base/clock.h"
#include "egress/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <poll.h>

#define HANDSHAKE_MS 60000
#define REISSUE_S 3600

static const uint8_t protocols[] = "\x08http/1.1";

struct tls {
    struct authority authority;
    EVP_PKEY *key; /* of every certificate that is issued */
    SSL_CTX *as_server, *as_client;
    pthread_t loader;
    pthread_mutex_t lock; /* over the rest */
    bool loaded;
    struct host issued_for; /* the latest certificate, since making one takes milliseconds */
    X509 *issued;
    time_t issued_at;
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

static SSL_CTX *make_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (context) {
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        SSL_CTX_set_mode(context,
                         SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                         SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_num_tickets(context, 0);
    }
    return context;
}

/* A system's authorities take tens of milliseconds to parse. Without them, no server is trusted. */
static void *load_trust(void *context)
{
    AUTO_FCLOSE FILE *file = fdopen(PROXY_TRUST_FD, "r");

    for (X509 *trusted; file && (trusted = PEM_read_X509_AUX(file, NULL, NULL, ""));
         X509_free(trusted))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), trusted);
    return NULL;
}

int tls_create(const char *authority, struct tls **ret_tls, struct error *err)
{
    static struct tls tls = {.lock = PTHREAD_MUTEX_INITIALIZER};

    int r = authority_load(&tls.authority, authority, err);
    if (r < 0)
        return r;
    tls.key = EVP_EC_gen("P-256");
    tls.as_server = make_context(TLS_server_method());
    tls.as_client = make_context(TLS_client_method());
    if (!tls.key || !tls.as_server || !tls.as_client ||
        SSL_CTX_set_alpn_protos(tls.as_client, protocols, sizeof(protocols) - 1) != 0)
        return err_set(err, -EIO, "OpenSSL could not start");
    SSL_CTX_set_alpn_select_cb(tls.as_server, choose_protocol, NULL);
    SSL_CTX_set_verify(tls.as_client, SSL_VERIFY_PEER, NULL);
    if (pthread_create(&tls.loader, NULL, load_trust, tls.as_client) != 0)
        return err_set(err, -EAGAIN, "cannot start a thread");
    *ret_tls = &tls;
    return 0;
}

static bool shake_hands(struct peer *peer)
{
    uint64_t deadline = clock_ms() + HANDSHAKE_MS;

    for (int result; (result = SSL_do_handshake(peer->tls)) != 1;) {
        int reason = SSL_get_error(peer->tls, result);
        struct pollfd ready = {peer->fd, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, 0};
        BIO *socket = SSL_get_wbio(peer->tls);

        ERR_clear_error();
        if (reason == SSL_ERROR_WANT_READ && SSL_get_rbio(peer->tls) != socket &&
            BIO_up_ref(socket))
            SSL_set0_rbio(peer->tls, socket); /* what had already been read is used up */
        if ((reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE) ||
            poll(&ready, 1, poll_timeout(deadline)) == 0)
            return false;
    }
    return true;
}

/* The caller frees it. */
static X509 *certificate_for(struct tls *tls, const struct host *host)
{
    pthread_mutex_lock(&tls->lock);
    if (!tls->issued || !str_equal(tls->issued_for.name, host->name) ||
        time(NULL) - tls->issued_at > REISSUE_S) {
        X509_free(tls->issued);
        tls->issued = authority_issue(&tls->authority, host->name, host->is_address, tls->key);
        tls->issued_for = *host;
        tls->issued_at = time(NULL);
    }
    X509 *certificate = tls->issued && X509_up_ref(tls->issued) ? tls->issued : NULL;
    pthread_mutex_unlock(&tls->lock);
    return certificate;
}

bool tls_accept(struct connection *connection)
{
    struct tls *tls = connection->proxy->tls;
    struct peer *guest = &connection->guest;

    X509 *certificate = certificate_for(tls, &connection->target.host);
    guest->tls = SSL_new(tls->as_server);
    bool ok = certificate && guest->tls &&
              SSL_use_cert_and_key(guest->tls, certificate, tls->key, NULL, 1) &&
              SSL_set_fd(guest->tls, guest->fd);
    X509_free(certificate);

    BIO *hello = ok ? BIO_new(BIO_s_mem()) : NULL;
    if (!hello)
        return false;
    SSL_set0_rbio(guest->tls, hello);
    SSL_set_accept_state(guest->tls);
    ok = BIO_write(hello, guest->in.data, (int)guest->in.len) > 0;
    guest->in.len = 0;
    return ok && shake_hands(guest);
}

static void await_trust(struct tls *tls)
{
    pthread_mutex_lock(&tls->lock);
    if (!tls->loaded)
        pthread_join(tls->loader, NULL);
    tls->loaded = true;
    pthread_mutex_unlock(&tls->lock);
}

struct decision tls_connect(struct connection *connection)
{
    const struct host *host = &connection->target.host;
    struct peer *server = &connection->server;

    await_trust(connection->proxy->tls);
    SSL *ssl = server->tls = SSL_new(connection->proxy->tls->as_client);
    if (!ssl)
        return deny("the proxy is out of memory");
    SSL_set_connect_state(ssl);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool named = host->is_address
                     ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host->name)
                     : SSL_set1_host(ssl, host->name) && SSL_set_tlsext_host_name(ssl, host->name);

    /* What a server sends in the clear beforehand must not pass for its answer. */
    if (named && server->in.len == 0 && SSL_set_fd(ssl, server->fd) && shake_hands(server))
        return (struct decision){.allowed = true};
    if (SSL_get_verify_result(ssl) == X509_V_OK)
        return deny("the server did not complete a TLS handshake");
    return deny("the host does not trust the server's certificate (%s); "
                "for a private authority, set SSL_CERT_FILE on the host",
                X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
}

void tls_refuse(struct connection *connection, const struct decision *denial)
{
    static const uint8_t alert[] = {SSL3_RT_ALERT,        3, 3, 0, 2, SSL3_AL_FATAL,
                                    TLS1_AD_ACCESS_DENIED};

    connection_report(connection, denial);
    buffer_put(&connection->guest.out, alert, sizeof(alert));
}
