/* JSON from the store, for cloche-store, which is root. A confined child parses the text, and root
 * takes the values from it through a cursor. The caller must have one thread. */
#pragma once

#include "cluster/s3.h"

/* As s3_load(). */
int document_load(const struct cluster *cluster, const char *key, json_t **ret, struct error *err);
int document_load_with_etag(const struct cluster *cluster, const char *key, json_t **ret,
                            struct etag *ret_etag, struct error *err);

/* Replaces a file that came in an archive with the same values as we write them, so that those who
 * read it later parse none of the store's text. A missing file is no error. */
int document_rewrite(const char *folder, const char *name, struct error *err);
