#include "egress/trusted.h"

#include "base/util.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <sys/queue.h>

#define ASN1_MALFORMED 0x80
/* Between a certificate's version and its subject: the serial number, the signature's algorithm,
 * the issuer and the dates. */
#define FIELDS_BEFORE_SUBJECT 4

struct unparsed {
    STAILQ_ENTRY(unparsed) next;
    X509_NAME *subject;
    uint8_t *der; /* NULL once it has been parsed */
    long len;
};

struct trusted {
    pthread_mutex_t lock;
    STAILQ_HEAD(, unparsed) list;
};

/* Moves `at` to the contents of the next element. Returns their length, or -1. */
static long enter(const uint8_t **at, const uint8_t *end, int *ret_class)
{
    long len;
    int tag;

    return ASN1_get_object(at, &len, &tag, ret_class, end - *at) & ASN1_MALFORMED ? -1 : len;
}

static X509_NAME *read_subject(const uint8_t *at, const uint8_t *end)
{
    int class;

    for (int depth = 0; depth < 2; depth++) {
        if (enter(&at, end, &class) < 0)
            return NULL;
    }
    /* The version, which old certificates lack, is the only one of another class. */
    for (int passed = 0; passed < FIELDS_BEFORE_SUBJECT; passed += class == V_ASN1_UNIVERSAL) {
        long len = enter(&at, end, &class);
        if (len < 0)
            return NULL;
        at += len;
    }
    return d2i_X509_NAME(NULL, &at, end - at);
}

static void add_named(struct trusted *trusted, const X509_NAME *name, X509_STORE *store,
                      STACK_OF(X509) * added)
{
    for (struct unparsed *each = STAILQ_FIRST(&trusted->list); each;
         each = STAILQ_NEXT(each, next)) {
        if (!each->der || X509_NAME_cmp(each->subject, name) != 0)
            continue;
        const uint8_t *at = each->der;
        X509 *certificate = d2i_X509_AUX(NULL, &at, each->len);
        if (!certificate || !X509_STORE_add_cert(store, certificate) ||
            !sk_X509_push(added, certificate)) {
            X509_free(certificate);
            continue;
        }
        OPENSSL_free(each->der);
        each->der = NULL;
    }
}

/* OpenSSL looks an authority up only by the subject or the issuer of a certificate that it has. */
static int verify(X509_STORE_CTX *check, void *context)
{
    struct trusted *trusted = context;
    X509_STORE *store = X509_STORE_CTX_get0_store(check);
    STACK_OF(X509) *known = X509_chain_up_ref(X509_STORE_CTX_get0_untrusted(check));

    ERR_set_mark(); /* a damaged certificate in the bundle must not fail the handshake */
    pthread_mutex_lock(&trusted->lock);
    for (int i = 0; i < sk_X509_num(known); i++) {
        const X509 *certificate = sk_X509_value(known, i);
        add_named(trusted, X509_get_subject_name(certificate), store, known);
        add_named(trusted, X509_get_issuer_name(certificate), store, known);
    }
    pthread_mutex_unlock(&trusted->lock);
    ERR_pop_to_mark();
    sk_X509_pop_free(known, X509_free);
    return X509_verify_cert(check) > 0;
}

/* Takes over `der`. What is no certificate is left out. */
static bool remember(struct trusted *trusted, uint8_t *der, long len)
{
    X509_NAME *subject = read_subject(der, der + len);
    struct unparsed *entry = subject ? malloc(sizeof(*entry)) : NULL;

    if (!entry) {
        X509_NAME_free(subject);
        OPENSSL_free(der);
        return !subject;
    }
    *entry = (struct unparsed){.subject = subject, .der = der, .len = len};
    STAILQ_INSERT_TAIL(&trusted->list, entry, next);
    return true;
}

bool trusted_load(SSL_CTX *context, FILE *file)
{
    struct trusted *trusted = malloc(sizeof(*trusted));
    BIO *text = BIO_new_fp(file, BIO_NOCLOSE);
    bool ok = trusted && text;
    uint8_t *der;
    long len;

    if (trusted) {
        *trusted = (struct trusted){.lock = PTHREAD_MUTEX_INITIALIZER};
        STAILQ_INIT(&trusted->list);
        SSL_CTX_set_cert_verify_callback(context, verify, trusted);
    }
    /* This name also matches plain certificates. */
    while (ok && PEM_bytes_read_bio(&der, &len, NULL, PEM_STRING_X509_TRUSTED, text, NULL, ""))
        ok = remember(trusted, der, len);
    BIO_free(text);
    ERR_clear_error();
    return ok;
}
