/* Templates' names, which are the entries of the folder templates/. An entry is one of:
 *
 *     a link to an image     a template that the operator has made, and that has no tags
 *     a file                 a template with tags and builds (template/tag_table.h)
 *
 * A reference is NAME, NAME:TAG or NAME:BUILD_ID. Each function checks the name or reference that
 * it is given before it makes a path of it. Those that write need the lock of template/store.h.
 */
#pragma once

#include "base/paths.h"
#include "template/tag_table.h"

#define TEMPLATE_NAME_MAX 192 /* enough for an owner's name, a dot, and E2B's longest */
#define TEMPLATE_REFERENCE_MAX (TEMPLATE_NAME_MAX + 1 + TAG_MAX)

struct template_reference {
    char name[TEMPLATE_NAME_MAX + 1];
    char selector[TAG_MAX + 1]; /* a tag, a build's id, or "" */
};

/* Whether only a recipe may make it. Built or not, the name never means a registry's image. */
bool template_is_our_own(const char *name);
int template_check_name(const char *name, struct error *err);
int template_parse(const char *text, struct template_reference *ret, struct error *err);

/* Returns -ENOENT, and names the fix, if there is no such template, tag or build. */
int template_resolve(const struct home *home, const char *reference, struct digest_hex *ret_id,
                     struct error *err);
/* When the template was last changed. -ENOENT if there is no such template. */
int template_date(const struct home *home, const char *name, int64_t *ret_ms, struct error *err);
/* Returns 1 for a link, which gives a table of one build with the default tag, and says nothing of
 * its owner and limits. template_load() has those too. */
int template_read(const struct home *home, const char *name, struct tag_table *table,
                  struct error *err);
/* The table that stands for a link. */
int template_table_of_link(const struct digest_hex *id, int64_t named_ms, struct tag_table *table,
                           struct error *err);

/* Appends the name of each template to the array `names`, in byte order. */
int template_list(const struct home *home, json_t *names, struct error *err);
/* Adds the id of each image that any template needs to the object `ids`, as a key. */
int template_named_images(const struct home *home, json_t *ids, struct error *err);

/* Each replaces the entry in one step. A table without builds removes it. */
int template_publish(const struct home *home, const char *name, const struct digest_hex *id,
                     struct error *err);
int template_write(const struct home *home, const char *name, const struct tag_table *table,
                   struct error *err);
