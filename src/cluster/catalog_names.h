/* Templates' names in the store. The document templates/NAME has an "image", where a host has a
 * link, or else a "table" (template/tag_table.h). Only the store's copy of a table is ever edited,
 * on the condition that nobody else has edited it meanwhile, and the nodes then follow it. */
#pragma once

#include "cluster/s3.h"
#include "template/names.h"

#define CATALOG_TABLE "table"

struct s3_key catalog_key(const char *name);

/* Replaces the store's template with the host's. */
int catalog_push(const struct cluster *cluster, const struct home *home, const char *name,
                 struct error *err);
/* Adds one of the host's builds. */
int catalog_add(const struct cluster *cluster, const struct home *home, const char *name,
                const char *build_id, const char *tags, struct error *err);
/* Any other kind of edit. `home` may be NULL for a removal. */
int catalog_edit(const struct cluster *cluster, const struct home *home, enum tag_edit_kind kind,
                 const char *reference, const char *tags, struct error *err);
/* Adds the archives that a document with a table needs to the object `needed`, as keys. */
int catalog_note_needs(const json_t *document, json_t *needed, struct error *err);

/* Changes whenever a template in the store does, and so tells when a pull is due. */
int catalog_digest(const struct cluster *cluster, struct digest_hex *ret_digest, struct error *err);
/* These make the host's templates follow the store's, but for those that never came from there. */
int catalog_pull(const struct cluster *cluster, const struct home *home, struct error *err);
int catalog_pull_one(const struct cluster *cluster, const struct home *home, const char *name,
                     struct error *err);
