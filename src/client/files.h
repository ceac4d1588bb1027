/* Files in a session, by way of its envd. A relative path starts in the user's home. These
 * calls block. */
#pragma once

#include "client/http_peer.h"

#include <sys/types.h>

#define FILES_NO_ROOM "the copy exceeds its --max-size"

/* Each creates or replaces a file, with the folders above it. A regular file that is sent from a
 * descriptor keeps its permissions and its date. */
int files_put_bytes(const struct http_peer *peer, const char *path, const struct buffer *bytes,
                    struct error *err);
int files_put(const struct http_peer *peer, const char *path, int fd, unsigned labels,
              struct error *err);
int files_put_link(const struct http_peer *peer, const char *path, const char *target,
                   unsigned labels, struct error *err);
/* One that exists is left as it is. */
int files_put_folder(const struct http_peer *peer, const char *path, mode_t mode,
                     struct error *err);

/* The contents are then read from `link`. */
int files_open(const struct http_peer *peer, const char *path, struct http_link *link,
               struct error *err);
/* Writes the contents to `fd`, and takes their size from `room`. -EFBIG if they exceed it. */
int files_get(const struct http_peer *peer, const char *path, int fd, uint64_t *room,
              struct error *err);

/* For an envd that serves wire/batch.h, which its answer to files_stat() says. */
bool files_takes_batches(const json_t *entry);
int files_put_batch(const struct http_peer *peer, const char *folder, const struct buffer *batch,
                    unsigned labels, struct error *err);
int files_get_batch(const struct http_peer *peer, const char *folder, const struct buffer *wanted,
                    struct buffer *answer, struct error *err);

/* Each gives what envd says: one entry, or an array of all to a depth of WALK_MAX_DEPTH. */
int files_stat(const struct http_peer *peer, const char *path, json_t **ret_entry,
               struct error *err);
int files_list(const struct http_peer *peer, const char *path, json_t **ret_entries,
               struct error *err);
bool files_is_folder(const json_t *entry);
