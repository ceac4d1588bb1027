#include "egress/authority.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#define AUTHORITY_DAYS (30 * 365)
#define SERVER_DAYS 30

X509 *authority_make_certificate(const struct authority *issuer, EVP_PKEY *key, const char *name,
                                 int days, const struct extension *extensions)
{
    X509 *made = X509_new(), *signer = issuer ? issuer->certificate : made;
    X509V3_CTX context;
    uint64_t serial = 0;

    /* From yesterday, for a guest whose clock is behind. */
    bool ok = made && RAND_bytes((uint8_t *)&serial, sizeof(serial)) == 1 &&
              X509_set_version(made, X509_VERSION_3) &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
              X509_time_adj_ex(X509_getm_notBefore(made), -1, 0, NULL) &&
              X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) &&
              X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                         (const uint8_t *)name, -1, -1, 0) &&
              X509_set_issuer_name(made, X509_get_subject_name(signer)) &&
              X509_set_pubkey(made, key);

    X509V3_set_ctx(&context, signer, made, NULL, NULL, 0);
    for (; ok && extensions->value; extensions++) {
        X509_EXTENSION *extension =
            X509V3_EXT_conf_nid(NULL, &context, extensions->kind, extensions->value);
        ok = extension && X509_add_ext(made, extension, -1);
        X509_EXTENSION_free(extension);
    }
    if (ok && X509_sign(made, issuer ? issuer->key : key, EVP_sha256()) > 0)
        return made;
    X509_free(made);
    return NULL;
}

int authority_create(FILE *out, struct error *err)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign"},
        {NID_subject_key_identifier, "hash"},
        {0},
    };
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = key ? authority_make_certificate(NULL, key, "Cloche sandbox authority",
                                                         AUTHORITY_DAYS, extensions)
                            : NULL;

    bool ok = certificate && PEM_write_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL) &&
              PEM_write_X509(out, certificate) && fflush(out) == 0;
    X509_free(certificate);
    EVP_PKEY_free(key);
    return ok ? 0 : err_set(err, -EIO, "OpenSSL could not make a certificate authority");
}

int authority_load(struct authority *authority, const char *pem, struct error *err)
{
    BIO *text = BIO_new_mem_buf(pem, -1);

    authority->key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, "") : NULL;
    authority->certificate = authority->key ? PEM_read_bio_X509(text, NULL, NULL, "") : NULL;
    BIO_free(text);
    if (!authority->certificate)
        return err_set(err, -EINVAL,
                       "the certificate authority is damaged; delete it from the state folder");
    return 0;
}

X509 *authority_issue(const struct authority *authority, const char *host, bool is_address,
                      EVP_PKEY *key)
{
    char names[300];
    const struct extension extensions[] = {
        {NID_subject_alt_name, names},
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_authority_key_identifier, "keyid"},
        {0},
    };

    snprintf(names, sizeof(names), "%s:%s", is_address ? "IP" : "DNS", host);
    return authority_make_certificate(authority, key, "Cloche proxy", SERVER_DAYS, extensions);
}
