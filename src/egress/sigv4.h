/* AWS Signature Version 4. The guest signs with placeholders, and the proxy signs again. */
#pragma once

#include "base/digest.h"
#include "http/head.h"

#include <time.h>

/* What an Authorization header says that its request is signed for. */
struct sigv4_scope {
    char key_id[129];
    char region[64];
    char service[64];
    char headers[4096]; /* their names, with semicolons between */
};

struct sigv4_keys {
    const char *id, *secret, *token; /* the token may be empty */
};

bool sigv4_parse(const char *authorization, struct sigv4_scope *ret);

/* Sets the date, the token and Authorization. `payload_hash` is as in X-Amz-Content-SHA256. */
bool sigv4_sign(struct http_head *request, const struct sigv4_scope *scope,
                const struct sigv4_keys *keys, const char *payload_hash, time_t now);
