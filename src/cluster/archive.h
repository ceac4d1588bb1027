/* A folder in the store: a tar archive under zstd, cut into parts that are named by their SHA-256.
 *
 * NAME/index lists the parts, and is written last. The host's tar makes and unpacks it, so whoever
 * can write to the store is trusted as root is.
 */
#pragma once

#include "cluster/s3.h"

#define ARCHIVE_INDEX "/index"

/* `members` are tar's arguments, and end with NULL. `notes` may be NULL. */
int archive_put(const struct cluster *cluster, const char *name, const char *folder,
                const char *const *members, json_t *notes, struct error *err);
/* The same, unless it is there. Then it only becomes young again, so that no collection takes it.
 */
int archive_put_once(const struct cluster *cluster, const char *name, const char *folder,
                     const char *const *members, struct error *err);

/* Into a folder that exists. Each part is checked before tar sees it. `ret_notes` may be NULL. */
int archive_get(const struct cluster *cluster, const char *name, const char *folder,
                json_t **ret_notes, struct error *err);
int archive_delete(const struct cluster *cluster, const char *name, struct error *err);
