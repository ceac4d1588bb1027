/* The calls of cluster/s3.h, as cloche-s3 makes them of the store. Any thread may. */
#pragma once

#include "cluster/s3.h"

/* While the process has one thread. */
int s3_http_init(const struct cluster *config, struct error *err);

int s3_http_get(const char *key, size_t limit, struct buffer *body, struct etag *ret_etag,
                struct error *err);
int s3_http_put(const char *key, const struct buffer *body, const char *condition,
                struct etag *ret_etag, struct error *err);
int s3_http_delete(const char *key, struct error *err);
/* Appends to `entries`, as cluster/s3_protocol.h describes. */
int s3_http_list(const char *prefix, struct buffer *entries, struct error *err);
