/* One template's builds, and the tags that point to them. Nothing here touches a file.
 *
 * A list of tags is one string with commas between them, so that it can be a program's argument.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"

#define TAG_TABLE_VERSION 1
#define TAG_MAX 128
#define TAGS_PER_TEMPLATE 1000
#define UNTAGGED_PER_TEMPLATE 16 /* a further one takes the place of the oldest */
#define DEFAULT_TAG "default"    /* what a name without a tag means */

/* A UUID, as the SDKs need. No tag has this form. */
struct build_id {
    char text[37];
};

struct template_build {
    struct build_id id;
    struct digest_hex image;
    json_int_t created_ms, finished_ms;
    /* For its sandboxes. Each is 0 where the server chooses. */
    json_int_t cpu_milli, memory_bytes, least_disk_bytes;
    bool is_unsent; /* a node has made it, and its cluster's store does not have it yet */
};

struct template_tag {
    char name[TAG_MAX + 1];
    struct build_id build;
    json_int_t assigned_ms;
};

/* One that has no builds stands for a template that does not exist. */
struct tag_table {
    char owner[64]; /* empty for the operator */
    json_int_t created_ms, updated_ms;
    json_int_t times_built;
    struct template_build *builds; /* in the order in which they were added */
    size_t build_count;
    struct template_tag *tags;
    size_t tag_count;
};

#define AUTO_TAG_TABLE(name) AUTO(tag_table_done) struct tag_table name = {0}

void tag_table_done(struct tag_table *table);

int build_id_draw(struct build_id *ret_id, struct error *err);
/* The same for the same digest. */
struct build_id build_id_of(const struct digest_hex *digest);
bool is_build_id(const char *text);
/* Whether it has the characters and the length of a tag or a build's id. */
bool is_selector(const char *text, size_t len);

int tags_check(const char *tags, struct error *err);
/* Copies the first of `*rest` to `tag`, and steps over it. Returns false at the end. */
bool tags_next(const char **rest, char tag[TAG_MAX + 1]);
bool tags_include(const char *tags, const char *tag);

/* `selector` is a tag or a build's id. NULL if there is no such build. */
const struct template_build *tag_table_find(const struct tag_table *table, const char *selector);
const struct template_tag *tag_table_find_tag(const struct tag_table *table, const char *name);
bool tag_table_is_tagged(const struct tag_table *table, const struct template_build *build);
bool tag_table_has_image(const struct tag_table *table, const struct digest_hex *image);

struct tag_edit {
    enum tag_edit_kind {
        TAG_EDIT_ADD,    /* `build` of `owner`, with `tags` */
        TAG_EDIT_ASSIGN, /* `tags` to the build that `selector` means */
        TAG_EDIT_UNTAG,  /* `tags` go, and their builds stay */
        /* With a tag as `selector`: that tag, and its build unless that has another. With an id:
         * that build and its tags. With "": all. */
        TAG_EDIT_REMOVE,
    } kind;
    const char *selector, *tags, *owner;
    const struct template_build *build;
};

/* `name` is the template's, for messages. After a failure the table must not be stored. */
int tag_table_edit(struct tag_table *table, const char *name, const struct tag_edit *edit,
                   struct error *err);
/* Says, with -ENOENT, that tag_table_find() has found nothing. */
int tag_table_refuse(const char *name, const char *selector, struct error *err);

/* The only reader and writer of the stored form. The reader takes hostile input. */
int tag_table_read(json_t *document, struct tag_table *table, struct error *err);
/* NULL if memory is short. */
json_t *tag_table_write(const struct tag_table *table);
