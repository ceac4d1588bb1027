#include "api/certificate.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/thread.h"
#include "state/telemetry.h"
#include "wire/monitor_link.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define CHECK_MS 2000 /* the least time between two questions; an idle server asks none */

struct identity {
    EVP_PKEY *key;
    X509 *own;
    STACK_OF(X509) * others;
};

static SSL_CTX *context;
static const char *needed_hosts[2]; /* set before the first thread starts; either may be NULL */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* is never held while waiting */
static struct identity present;
static uint64_t next_check_ms; /* NO_DEADLINE during a check */

static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static struct digest_hex stamp;
static struct error last_fault;

static void identity_done(struct identity *identity)
{
    EVP_PKEY_free(identity->key);
    X509_free(identity->own);
    sk_X509_pop_free(identity->others, X509_free);
}

static bool show(SSL *tls, const struct identity *identity)
{
    return SSL_use_cert_and_key(tls, identity->own, identity->key, identity->others, true) == 1;
}

static int read_identity(struct cursor *pem, struct identity *identity, struct error *err)
{
    BIO *source = BIO_new_mem_buf(pem->data + pem->pos, (int)cursor_left(pem));
    SSL *trial = SSL_new(context);

    identity->others = sk_X509_new_null();
    if (source && identity->others) {
        identity->key = PEM_read_bio_PrivateKey(source, NULL, NULL, "");
        for (X509 *next; (next = PEM_read_bio_X509(source, NULL, NULL, ""));)
            sk_X509_push(identity->others, next);
        identity->own = sk_X509_shift(identity->others);
    }
    bool is_usable = trial && identity->key && identity->own && show(trial, identity);
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    SSL_free(trial);
    BIO_free(source);
    if (!is_usable)
        return err_set(err, -EINVAL, "TLS cannot use the certificate: %s", reason ?: "unknown");
    return 0;
}

static bool covers(X509 *certificate, const char *host)
{
    unsigned flags = X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;

    return X509_check_ip_asc(certificate, host, 0) == 1 ||
           X509_check_host(certificate, host, 0, flags, NULL) == 1;
}

static int check_names(const struct identity *identity, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(needed_hosts); i++) {
        if (needed_hosts[i] && !covers(identity->own, needed_hosts[i]))
            return err_set(err, -EINVAL,
                           "the new one is not for %s; to change names, restart the server",
                           needed_hosts[i]);
    }
    return 0;
}

static bool has_expired(void)
{
    pthread_mutex_lock(&lock);
    bool is_past = X509_cmp_current_time(X509_get0_notAfter(present.own)) <= 0;
    pthread_mutex_unlock(&lock);
    return is_past;
}

/* The caller has `asking`, or is the only thread. */
static int fetch(struct error *err)
{
    AUTO(identity_done) struct identity fetched = {0};
    AUTO_BUFFER struct buffer question = {0};
    AUTO_PACKET struct packet answer = {0};

    buffer_put_str(&question, stamp.text);
    int r = monitor_ask(MONITOR_CERTIFICATE, &question, &answer, err);
    if (r < 0)
        return r;
    const char *latest = cursor_str(&answer.body);
    if (str_equal(latest, stamp.text))
        return 0;
    r = read_identity(&answer.body, &fetched, err);
    if (r < 0)
        return r;
    r = check_names(&fetched, err);
    if (r < 0)
        return r;
    snprintf(stamp.text, sizeof(stamp.text), "%s", latest);

    pthread_mutex_lock(&lock);
    const struct identity replaced = present;
    present = fetched;
    pthread_mutex_unlock(&lock);
    fetched = replaced;
    return 0;
}

/* After a failure, as between the writing of a certificate and of its key, the last one stays. */
static void *check(void *unused)
{
    struct error fault = {""};

    pthread_mutex_lock(&asking);
    if (fetch(&fault) < 0)
        err_record_wrap(&fault, -EINVAL, "the server keeps its last certificate");
    else if (has_expired())
        err_record_set(&fault, -EINVAL, "the server's certificate has expired; replace its files");
    if (*fault.text && !str_equal(fault.text, last_fault.text))
        telemetry_trouble(NULL, fault.text);
    last_fault = fault;
    pthread_mutex_unlock(&asking);

    pthread_mutex_lock(&lock);
    next_check_ms = clock_ms() + CHECK_MS;
    pthread_mutex_unlock(&lock);
    return unused;
}

/* A handshake waits for a check only if it would fail without, as after a long silence. */
static void check_if_due(void)
{
    bool must_wait = has_expired();

    pthread_mutex_lock(&lock);
    bool is_checking = next_check_ms == NO_DEADLINE, is_due = clock_ms() >= next_check_ms;
    if (is_due)
        next_check_ms = NO_DEADLINE;
    pthread_mutex_unlock(&lock);

    if (is_due && (must_wait || !thread_start(check, NULL))) {
        check(NULL);
    } else if (is_checking && must_wait) {
        pthread_mutex_lock(&asking);
        pthread_mutex_unlock(&asking);
    }
}

static int on_handshake(SSL *tls, void *unused)
{
    (void)unused;
    check_if_due();
    pthread_mutex_lock(&lock);
    bool is_shown = show(tls, &present);
    pthread_mutex_unlock(&lock);
    return is_shown;
}

int certificate_init(SSL_CTX **ret_context, struct error *err)
{
    int r = tls_context(&(struct tls_files){0}, true, &context, err);
    if (r < 0)
        return r;
    SSL_CTX_set_cert_cb(context, on_handshake, NULL);
    *ret_context = context;
    return fetch(err);
}

bool certificate_covers(const char *host)
{
    pthread_mutex_lock(&lock);
    bool is_covered = covers(present.own, host);
    pthread_mutex_unlock(&lock);
    return is_covered;
}

void certificate_keep_covering(const char *own_host, const char *preview_host)
{
    needed_hosts[0] = own_host;
    needed_hosts[1] = preview_host;
}

void certificate_put_names(struct buffer *out)
{
    size_t start = out->len;

    pthread_mutex_lock(&lock);
    GENERAL_NAMES *names = X509_get_ext_d2i(present.own, NID_subject_alt_name, NULL, NULL);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        const char *comma = out->len > start ? ", " : "";
        char address[INET6_ADDRSTRLEN];

        if (name->type == GEN_DNS)
            buffer_printf(out, "%s%.*s", comma, name->d.dNSName->length, name->d.dNSName->data);
        if (name->type == GEN_IPADD && (name->d.ip->length == 4 || name->d.ip->length == 16) &&
            inet_ntop(name->d.ip->length == 4 ? AF_INET : AF_INET6, name->d.ip->data, address,
                      sizeof(address)))
            buffer_printf(out, "%s%s", comma, address);
    }
    if (out->len == start)
        buffer_printf(out, "no name, since it has no subjectAltName");
    GENERAL_NAMES_free(names);
}
