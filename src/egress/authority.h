/* The installation's certificate authority, which only its own guests trust. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
};

struct extension {
    int kind;
    const char *value;
};

/* Signs itself if `issuer` is NULL. `extensions` ends with an empty one. NULL on failure. */
X509 *authority_make_certificate(const struct authority *issuer, EVP_PKEY *key, const char *name,
                                 int days, const struct extension *extensions);

/* Writes a new one as PEM: the key, then the certificate. */
int authority_create(FILE *out, struct error *err);
int authority_load(struct authority *authority, const char *pem, struct error *err);

/* A certificate for a name or an address, or NULL. The caller frees it. */
X509 *authority_issue(const struct authority *authority, const char *host, bool is_address,
                      EVP_PKEY *key);
