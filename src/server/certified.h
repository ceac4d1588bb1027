/* The two sources from which cloche-certify takes a server's certificate. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

struct certified {
    EVP_PKEY *key;
    STACK_OF(X509) * chain;   /* the server's own first */
    STACK_OF(X509) * anchors; /* that its clients must be told to trust; perhaps none */
};

/* Both fill one that has no key and two empty lists. */
/* `authority` may be NULL. */
int certified_from_files(struct certified *certified, const char *certificate, const char *key,
                         const char *authority, struct error *err);
/* Makes the domain's authority in the folder, if it has none. */
int certified_locally(struct certified *certified, int folder_fd, const char *domain,
                      struct error *err);
