#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "server/certified.h"
#include "server/https_options.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define DER_SEQUENCE 0x30
#define DER_LONG_LENGTH 0x80
#define PEM_START "-----BEGIN "

static void bio_free(BIO **bio)
{
    BIO_free(*bio);
}

/* OpenSSL passes over a block that does not begin a line. In files that were joined, one may follow
 * a byte order mark, or the end of the block before. */
static void put_blocks_apart(struct buffer *out, const char *text)
{
    for (const char *block; *text && (block = strstr(text + 1, PEM_START)); text = block)
        buffer_printf(out, "%.*s\n", (int)(block - text), text);
    buffer_printf(out, "%s", text);
}

static int read_pem(const char *path, struct buffer *text, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUFFER struct buffer file = {0};

    if (fd < 0 || read_all(fd, &file, HTTPS_FILE_MAX_BYTES) < 0)
        return err_sys(err, "read %s", path);
    if (file.len > 1 && file.data[0] == DER_SEQUENCE &&
        (file.data[1] & DER_LONG_LENGTH || memchr(file.data, '\0', file.len)))
        return err_set(err, -EINVAL, "%s is DER or PKCS #12; convert it to PEM with openssl", path);
    int r = text_decode(&file, path, err);
    if (r < 0)
        return r;
    put_blocks_apart(text, buffer_text(&file) ?: "");
    return buffer_text(text) ? 0 : err_set(err, -ENOMEM, "out of memory");
}

static int read_certificates(const char *path, STACK_OF(X509) * list, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = read_pem(path, &text, err);
    if (r < 0)
        return r;
    AUTO(bio_free) BIO *source = BIO_new_mem_buf(text.data, (int)text.len);
    ERR_clear_error();
    for (X509 *next; source && (next = PEM_read_bio_X509(source, NULL, NULL, ""));)
        sk_X509_push(list, next);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return err_set(err, -EINVAL, "a certificate in %s is damaged or cut short", path);
    if (sk_X509_num(list) == 0)
        return err_set(err, -EINVAL, "%s has no certificate in PEM%s", path,
                       strstr((char *)text.data, "PRIVATE KEY") ? ", but a key" : "");
    return 0;
}

static int read_key(const char *path, EVP_PKEY **ret_key, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = read_pem(path, &text, err);
    if (r < 0)
        return r;
    AUTO(bio_free) BIO *source = BIO_new_mem_buf(text.data, (int)text.len);
    *ret_key = source ? PEM_read_bio_PrivateKey(source, NULL, NULL, "") : NULL;
    if (*ret_key)
        return 0;
    if (strstr((char *)text.data, "ENCRYPTED"))
        return err_set(err, -EINVAL, "the key in %s has a passphrase; remove it with openssl pkey",
                       path);
    return err_set(err, -EINVAL, "%s has no private key in PEM, or a damaged one", path);
}

static struct date_text date_of(const ASN1_TIME *time)
{
    struct tm parts = {0};

    ASN1_TIME_to_tm(time, &parts);
    return clock_format((int64_t)timegm(&parts) * 1000);
}

static int check_dates(const X509 *certificate, const char *path, struct error *err)
{
    const ASN1_TIME *start = X509_get0_notBefore(certificate),
                    *end = X509_get0_notAfter(certificate);

    if (X509_cmp_current_time(end) <= 0)
        return err_set(err, -EINVAL, "the certificate in %s expired at %s; renew it", path,
                       date_of(end).text);
    if (X509_cmp_current_time(start) >= 0)
        return err_set(err, -EINVAL,
                       "the certificate in %s is not valid until %s; check this host's clock", path,
                       date_of(start).text);
    return 0;
}

/* As a client would judge it, with its anchors or else the host's. NULL if it is good. */
static const char *fault_of(const struct certified *certified)
{
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    const char *fault = "out of memory";

    if (store && check &&
        X509_STORE_CTX_init(check, store, sk_X509_value(certified->chain, 0), certified->chain)) {
        if (sk_X509_num(certified->anchors) > 0)
            X509_STORE_CTX_set0_trusted_stack(check, certified->anchors);
        else
            X509_STORE_set_default_paths(store);
        X509_STORE_CTX_set_purpose(check, X509_PURPOSE_SSL_SERVER);
        fault = X509_verify_cert(check) == 1
                    ? NULL
                    : X509_verify_cert_error_string(X509_STORE_CTX_get_error(check));
    }
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    return fault;
}

static int trust_authority(struct certified *certified, const char *certificate,
                           const char *authority, struct error *err)
{
    int r = read_certificates(authority, certified->anchors, err);
    if (r < 0)
        return r;
    const char *fault = fault_of(certified);
    if (fault)
        return err_set(err, -EINVAL,
                       "the authority in %s does not vouch for %s: %s. That file needs the "
                       "server's certificate, and then valid intermediates",
                       authority, certificate, fault);
    return 0;
}

/* Clients may have been given an authority that this host lacks, so a fault is only reported. */
static void trust_own_root(struct certified *certified, const char *certificate)
{
    X509 *last = sk_X509_value(certified->chain, sk_X509_num(certified->chain) - 1);

    if (X509_self_signed(last, true) == 1)
        X509_add_cert(certified->anchors, last, X509_ADD_FLAG_UP_REF);
    const char *fault = fault_of(certified);
    if (fault)
        say("clients may not trust %s: %s. Add its intermediate certificates to the file, or give "
            "--authority",
            certificate, fault);
}

int certified_from_files(struct certified *certified, const char *certificate, const char *key,
                         const char *authority, struct error *err)
{
    int r = read_certificates(certificate, certified->chain, err);
    if (r < 0)
        return r;
    r = read_key(key, &certified->key, err);
    if (r < 0)
        return r;
    X509 *own = sk_X509_value(certified->chain, 0);
    if (X509_check_private_key(own, certified->key) != 1)
        return err_set(err, -EINVAL, "the key in %s does not belong to the first certificate in %s",
                       key, certificate);
    r = check_dates(own, certificate, err);
    if (r < 0)
        return r;
    if (X509_get_extension_flags(own) & EXFLAG_CA)
        say("the certificate in %s is an authority's, which Firefox and E2B's Python SDK refuse "
            "from a server. Make one with basicConstraints=CA:FALSE, or use --local-authority",
            certificate);
    if (authority)
        return trust_authority(certified, certificate, authority, err);
    trust_own_root(certified, certificate);
    return 0;
}
