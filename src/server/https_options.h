/* The operator's choices for HTTPS, and where the state folder keeps what comes of them. */
#pragma once

#include "base/util.h"

/* In the state folder. It also has a local authority for each domain, as DOMAIN.pem. */
#define HTTPS_FOLDER "https-v1"
/* What the running server's clients must trust, if anything. */
#define HTTPS_TRUST_FILE "trust.crt"
#define HTTPS_FILE_MAX_BYTES MIB

/* Clients refuse a wildcard that has only one label after it. */
#define HTTPS_LOCAL_DOMAIN "cloche.localhost"

struct https_options {
    const char *certificate, *key, *authority; /* the operator's files, or NULL */
    bool has_local_authority;
    const char *domain; /* perhaps with a port */
};

static inline bool https_is_wanted(const struct https_options *options)
{
    return options->certificate || options->has_local_authority;
}
