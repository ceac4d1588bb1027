/* A folder in the store: a tar archive under zstd, cut into parts that are named by their SHA-256.
 *
 * NAME/index lists the parts, and is written last. The host's tar makes it, and cloche-unpack
 * opens it in a jail (cluster/unpacking.h).
 */
#pragma once

#include "cluster/s3.h"
#include "cluster/unpacking.h"

#define ARCHIVE_INDEX "/index"

/* `members` are tar's arguments, and end with NULL. `notes` may be NULL. */
int archive_put(const struct cluster *cluster, const char *name, const char *folder,
                const char *const *members, json_t *notes, struct error *err);
/* The same, unless it is there. Then it only becomes young again, so that no collection takes it.
 */
int archive_put_once(const struct cluster *cluster, const char *name, const char *folder,
                     const char *const *members, json_t *notes, struct error *err);

/* Creates `folder`, as unpacking_begin() does. Each part is checked against its digest before it is
 * unpacked. `ret_notes` may be NULL. */
int archive_get(const struct cluster *cluster, const char *name, const char *folder,
                enum archive_kind kind, json_t **ret_notes, struct error *err);
int archive_delete(const struct cluster *cluster, const char *name, struct error *err);
