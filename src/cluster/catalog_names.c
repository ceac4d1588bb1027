#include "cluster/catalog_names.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "cluster/catalog.h"
#include "cluster/document.h"
#include "template/tags.h"

#include <sys/file.h>

#define NAMES "templates/"
/* In the state folder: for each name, the ETag that it had when it was last fetched. */
#define PULLED "pulled"
#define EDIT_TRIES 20

struct s3_key catalog_key(const char *name)
{
    return s3_key(NAMES "%s", name);
}

static int save_table(const struct cluster *cluster, const char *name,
                      const struct tag_table *table, const char *condition, struct error *err)
{
    json_t *document = json_pack("{s:o}", CATALOG_TABLE, tag_table_write(table));

    return s3_save(cluster, catalog_key(name).text, document, condition, NULL, err);
}

int catalog_push(const struct cluster *cluster, const struct home *home, const char *name,
                 struct error *err)
{
    AUTO_TAG_TABLE(table);

    int is_link = template_read(home, name, &table, err);
    if (is_link < 0)
        return is_link;
    for (size_t i = 0; i < table.build_count; i++) {
        int r = catalog_put_image(cluster, home, table.builds[i].image.text, err);
        if (r < 0)
            return r;
        table.builds[i].is_unsent = false;
    }
    if (!is_link)
        return save_table(cluster, name, &table, S3_ANY, err);
    return s3_save(cluster, catalog_key(name).text,
                   json_pack("{s:s}", "image", table.builds[0].image.text), S3_ANY, NULL, err);
}

/* Without a `home`, a link's table says only that it has the default tag. */
static int read_document(const struct cluster *cluster, const struct home *home,
                         const json_t *document, struct tag_table *table, struct error *err)
{
    AUTO_IMAGE(image);

    if (json_object_get(document, CATALOG_TABLE))
        return tag_table_read(json_object_get(document, CATALOG_TABLE), table, err);
    snprintf(image.id.text, sizeof(image.id.text), "%s", json_get_text(document, "image", ""));
    if (!home)
        return template_table_of_link(&image.id, 0, table, err);
    int r = catalog_open_image(cluster, home, json_get_text(document, "image", ""), &image, err);
    if (r < 0)
        return r;
    return template_table_of_image(&image, clock_date_ms(), table, err);
}

/* -ESTALE if another has come between its read and its write. */
static int try_edit(const struct cluster *cluster, const struct home *home, const char *name,
                    const struct tag_edit *edit, struct error *err)
{
    const struct s3_key key = catalog_key(name);
    bool removes_all = edit->kind == TAG_EDIT_REMOVE && !*edit->selector;
    AUTO_BUFFER struct buffer unparsed = {0}; /* what is damaged can still be removed */
    struct etag etag = {S3_ABSENT};
    json_auto_t *document = NULL;
    AUTO_TAG_TABLE(table);

    int r = removes_all ? s3_get(cluster, key.text, 0, &unparsed, NULL, err)
                        : document_load_with_etag(cluster, key.text, &document, &etag, err);
    if (r == -ENOENT && edit->kind != TAG_EDIT_ADD)
        return err_set(err, r, "there is no template '%s' in the cluster's store", name);
    if (r < 0 && r != -ENOENT)
        return r;
    r = document ? read_document(cluster, home, document, &table, err) : 0;
    if (r < 0)
        return r;
    r = tag_table_edit(&table, name, edit, err);
    if (r < 0)
        return r;
    if (table.build_count == 0)
        return s3_delete(cluster, key.text, err);
    return save_table(cluster, name, &table, etag.text, err);
}

static int edit_in_store(const struct cluster *cluster, const struct home *home, const char *name,
                         const struct tag_edit *edit, struct error *err)
{
    for (int tries = 0; tries < EDIT_TRIES; tries++) {
        int r = try_edit(cluster, home, name, edit, err);
        if (r != -ESTALE)
            return r;
    }
    return err_set(err, -EAGAIN, "others keep changing the template '%s'; try again", name);
}

int catalog_add(const struct cluster *cluster, const struct home *home, const char *name,
                const char *build_id, const char *tags, struct error *err)
{
    AUTO_TAG_TABLE(table);

    int r = template_read(home, name, &table, err);
    if (r < 0)
        return r;
    const struct template_build *found = tag_table_find(&table, build_id);
    if (!found)
        return tag_table_refuse(name, build_id, err);
    r = catalog_put_image(cluster, home, found->image.text, err);
    if (r < 0)
        return r;

    struct template_build build = *found;
    build.is_unsent = false;
    const struct tag_edit edit = {TAG_EDIT_ADD, .tags = tags, .owner = table.owner,
                                  .build = &build};
    return edit_in_store(cluster, home, name, &edit, err);
}

int catalog_edit(const struct cluster *cluster, const struct home *home, enum tag_edit_kind kind,
                 const char *reference, const char *tags, struct error *err)
{
    struct template_reference parts;

    int r = template_parse(reference, &parts, err);
    if (r < 0)
        return r;
    const struct tag_edit edit = {kind, parts.selector, .tags = tags};
    return edit_in_store(cluster, home, parts.name, &edit, err);
}

int catalog_note_needs(const json_t *document, json_t *needed, struct error *err)
{
    AUTO_TAG_TABLE(table);

    int r = tag_table_read(json_object_get(document, CATALOG_TABLE), &table, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < table.build_count; i++) {
        const struct s3_key archive = s3_key("images/%s", table.builds[i].image.text);
        if (json_object_set_new(needed, archive.text, json_true()) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

int catalog_digest(const struct cluster *cluster, struct digest_hex *ret_digest, struct error *err)
{
    json_auto_t *names = json_object();
    struct digest digest;
    const char *key;
    json_t *facts;

    int r = s3_list(cluster, NAMES, names, err);
    if (r < 0)
        return r;

    digest_init(&digest);
    json_object_foreach (names, key, facts) {
        digest_add_str(&digest, key);
        digest_add_str(&digest, json_get_text(facts, "etag", ""));
    }
    *ret_digest = digest_finish(&digest);
    return 0;
}

struct pull {
    const struct cluster *cluster;
    const struct home *home;
    int pulled_fd;
    json_t *names;
};

static bool is_current(const struct pull *pull, const char *name, const char *etag)
{
    struct error ignored;
    struct etag known;
    int64_t date_ms;

    return read_text_at(pull->pulled_fd, name, known.text, sizeof(known.text)) == 0 &&
           str_equal(known.text, etag) && template_date(pull->home, name, &date_ms, &ignored) == 0;
}

static int follow_link(const struct pull *pull, const char *name, const char *id, struct error *err)
{
    AUTO_IMAGE(image);

    int r = catalog_open_image(pull->cluster, pull->home, id, &image, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int lock = store_lock(pull->home, err);
    if (lock < 0)
        return lock;
    return template_replace(pull->home, name, NULL, &image.id, err);
}

/* Images that have no name yet, and are kept by their locks. */
struct fetched {
    int fds[TAGS_PER_TEMPLATE + UNTAGGED_PER_TEMPLATE];
    size_t count;
};

static void fetched_done(struct fetched *fetched)
{
    close_fds(fetched->fds, fetched->count);
}

static int fetch_images(const struct pull *pull, const char *name, const struct tag_table *table,
                        struct fetched *fetched, struct error *err)
{
    AUTO_TAG_TABLE(present);

    if (template_read(pull->home, name, &present, err) < 0)
        tag_table_done(&present);
    for (size_t i = 0; i < table->build_count; i++) {
        const struct digest_hex *id = &table->builds[i].image;
        AUTO_IMAGE(image);
        if (tag_table_has_image(&present, id))
            continue;
        int r = catalog_open_image(pull->cluster, pull->home, id->text, &image, err);
        if (r < 0)
            return r;
        fetched->fds[fetched->count++] = take_fd(&image.fd);
    }
    return 0;
}

/* Puts `table` in place of the host's, whose builds stay if they are on their way to the store. */
static int replace_table(const struct home *home, const char *name, struct tag_table *table,
                         struct error *err)
{
    AUTO_TAG_TABLE(present);

    AUTO_CLOSE int lock = store_lock(home, err);
    if (lock < 0)
        return lock;
    if (template_read(home, name, &present, err) < 0)
        tag_table_done(&present);
    for (size_t i = 0; i < present.build_count; i++) {
        const struct template_build *build = &present.builds[i];
        const struct tag_edit edit = {TAG_EDIT_ADD, .tags = "", .owner = present.owner,
                                      .build = build};
        bool is_same_owner = table->build_count == 0 || str_equal(table->owner, present.owner);
        if (!build->is_unsent || !is_same_owner || tag_table_find(table, build->id.text))
            continue;
        int r = tag_table_edit(table, name, &edit, err);
        if (r < 0)
            return r;
    }
    return template_replace(home, name, table, NULL, err);
}

static int follow_table(const struct pull *pull, const char *name, json_t *document,
                        struct error *err)
{
    AUTO(fetched_done) struct fetched fetched = {0};
    AUTO_TAG_TABLE(table);

    int r = tag_table_read(document, &table, err);
    if (r < 0)
        return r;
    r = fetch_images(pull, name, &table, &fetched, err);
    if (r < 0)
        return r;
    return replace_table(pull->home, name, &table, err);
}

/* Its images stay for as long as they are in use. */
static int forget(const struct pull *pull, const char *name, struct error *err)
{
    AUTO_TAG_TABLE(none);

    if (faccessat(pull->pulled_fd, name, F_OK, 0) < 0)
        return 0;
    int r = replace_table(pull->home, name, &none, err);
    if (r < 0)
        return r;
    if (unlinkat(pull->pulled_fd, name, 0) < 0)
        return err_sys(err, "remove the template '%s'", name);
    return 0;
}

/* `listed_etag` is NULL if it is not known. */
static int follow(const struct pull *pull, const char *name, const char *listed_etag,
                  struct error *err)
{
    json_auto_t *document = NULL;
    struct etag etag;

    int r = template_check_name(name, err);
    if (r < 0 || (listed_etag && is_current(pull, name, listed_etag)))
        return r;
    r = document_load_with_etag(pull->cluster, catalog_key(name).text, &document, &etag, err);
    if (r == -ENOENT)
        return forget(pull, name, err);
    if (r < 0 || is_current(pull, name, etag.text))
        return r;

    if (json_object_get(document, CATALOG_TABLE))
        r = follow_table(pull, name, json_object_get(document, CATALOG_TABLE), err);
    else
        r = follow_link(pull, name, json_get_text(document, "image", ""), err);
    if (r < 0)
        return r;
    if (create_file_at(pull->pulled_fd, name, 0600, etag.text, strlen(etag.text)) < 0)
        return err_sys(err, "note it");
    return 0;
}

/* One that is damaged holds up no other. Returns the first failure. */
static int follow_each(const struct pull *pull, struct error *err)
{
    int first_failure = 0;
    const char *key;
    json_t *facts;

    json_object_foreach (pull->names, key, facts) {
        const char *name = key + strlen(NAMES);
        struct error reason;
        int r = follow(pull, name, json_get_text(facts, "etag", ""), &reason);
        if (r < 0 && first_failure == 0)
            first_failure = err_set(err, r, "fetch the template '%s': %s", name, reason.text);
    }
    return first_failure;
}

static int forget_if_gone(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct pull *pull = context;

    if (json_object_get(pull->names, catalog_key(entry->name).text))
        return 0;
    return forget(pull, entry->name, err);
}

static int lock_pulled(const struct home *home, struct error *err)
{
    AUTO_CLOSE int pulled = home_open_dir(home, PULLED, err);

    if (pulled < 0)
        return pulled;
    return flock(pulled, LOCK_EX) < 0 ? err_sys(err, "lock " PULLED) : take_fd(&pulled);
}

int catalog_pull(const struct cluster *cluster, const struct home *home, struct error *err)
{
    AUTO_CLOSE int pulled = lock_pulled(home, err);
    json_auto_t *names = json_object();
    struct pull pull = {cluster, home, pulled, names};

    if (pulled < 0)
        return pulled;
    int r = s3_list(cluster, NAMES, names, err);
    if (r < 0)
        return r;
    r = walk_dir(pulled, forget_if_gone, &pull, err);
    if (r < 0)
        return r;
    return follow_each(&pull, err);
}

int catalog_pull_one(const struct cluster *cluster, const struct home *home, const char *name,
                     struct error *err)
{
    AUTO_CLOSE int pulled = lock_pulled(home, err);

    if (pulled < 0)
        return pulled;
    int r = follow(&(struct pull){cluster, home, pulled, NULL}, name, NULL, err);
    return r < 0 ? err_wrap(err, r, "fetch the template '%.200s'", name) : 0;
}
