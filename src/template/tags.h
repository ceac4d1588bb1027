/* Changes to the templates on this host: naming a build, moving tags, and removing. Each needs the
 * lock of template/store.h, and frees the images that it leaves without a name, at once unless
 * there are hundreds of templates. */
#pragma once

#include "template/store.h"

/* As template_read(), but a link's table has its image's owner and limits. Needs no lock. */
int template_load(const struct home *home, const char *name, struct tag_table *table,
                  struct error *err);
/* The table that stands for a link to this image. */
int template_table_of_image(const struct image *image, int64_t named_ms, struct tag_table *table,
                            struct error *err);

/* Names what has been built. For a key's build, `order` has {"id", "created_ms", "tags", "unsent"}.
 * For the operator's it is NULL, and `reference` may have a tag. */
int template_name_build(const struct home *home, const char *reference, const struct image *image,
                        const json_t *order, struct error *err);
int template_edit(const struct home *home, const char *name, const struct tag_edit *edit,
                  struct error *err);
/* Puts `table` in place of whatever has the name. If that is NULL, a link to `image`. */
int template_replace(const struct home *home, const char *name, const struct tag_table *table,
                     const struct digest_hex *image, struct error *err);
/* As TAG_EDIT_REMOVE, but refuses a build that a sandbox is using. */
int template_remove(const struct home *home, const char *reference, struct error *err);
