/* The cluster's bucket. Every key lies beneath one prefix, which names the layout's version.
 *
 * cloche-s3 makes the requests (cluster/s3_protocol.h), so the caller needs neither the network nor
 * the store's keys. These calls block, try again after a passing failure, and return -ECOMM if the
 * store cannot be had. The caller must ignore SIGPIPE.
 */
#pragma once

#include "cluster/config.h"

#define S3_PREFIX "cloche-v1/"
#define S3_ANY NULL /* as a condition */
#define S3_ABSENT ""

struct etag {
    char text[128];
};

/* -ENOENT if there is none. `ret_etag` may be NULL. */
int s3_get(const struct cluster *cluster, const char *key, size_t limit, struct buffer *body,
           struct etag *ret_etag, struct error *err);
/* -ESTALE unless the object is as `condition` says: S3_ANY, S3_ABSENT or an ETag. */
int s3_put(const struct cluster *cluster, const char *key, const struct buffer *body,
           const char *condition, struct etag *ret_etag, struct error *err);
int s3_delete(const struct cluster *cluster, const char *key, struct error *err);
/* Adds to `objects` each key that begins so, with {"etag", "modified_ms"}. */
int s3_list(const struct cluster *cluster, const char *prefix, json_t *objects, struct error *err);

/* The same for a JSON object, which gets a version, and an ETag that no other write can have. The
 * caller parses it, so root uses cluster/document.h. */
int s3_load(const struct cluster *cluster, const char *key, json_t **ret, struct etag *ret_etag,
            struct error *err);
int s3_check_version(const json_t *document, const char *key, struct error *err);
/* Releases `document`. */
int s3_save(const struct cluster *cluster, const char *key, json_t *document, const char *condition,
            struct etag *ret_etag, struct error *err);

/* Fails unless conditions are honoured, on which it rests that a sandbox resumes only once. */
int s3_check(const struct cluster *cluster, struct error *err);

struct s3_key {
    char text[256];
};
struct s3_key s3_key(const char *format, ...) PRINTF_LIKE(1, 2);
