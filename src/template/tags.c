#include "template/tags.h"

#include "base/cache.h"
#include "base/clock.h"
#include "base/io.h"
#include "wire/monitor_link.h"

#include <sys/file.h>

#define DISUSE_MS 3000
#define DISUSE_RETRY_US 5000
#define TEMPLATES_PER_DEFERRAL 100

static void take_limits(const struct image *image, struct template_build *build)
{
    const json_t *limits = json_object_get(image->manifest, "limits");

    build->cpu_milli = json_get_int(limits, "cpu_milli");
    build->memory_bytes = json_get_int(limits, "memory");
    build->least_disk_bytes = json_get_int(limits, "least_disk");
}

int template_table_of_image(const struct image *image, int64_t named_ms, struct tag_table *table,
                            struct error *err)
{
    int r = template_table_of_link(&image->id, named_ms, table, err);
    if (r < 0)
        return r;
    snprintf(table->owner, sizeof(table->owner), "%s", image->owner);
    take_limits(image, &table->builds[0]);
    return 0;
}

static int load_through_monitor(const char *name, struct tag_table *table, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_PACKET struct packet of_link = {0};

    int r = monitor_ask_about(MONITOR_TEMPLATE_READ, name, &answer, err);
    if (r < 0)
        return r;
    bool is_link = cursor_left(&answer.body) == 0;
    r = is_link ? monitor_ask_about(MONITOR_TEMPLATE_LOAD, name, &of_link, err) : 0;
    if (r < 0)
        return r;
    json_auto_t *document = json_loads(cursor_str(is_link ? &of_link.body : &answer.body), 0, NULL);
    return tag_table_read(document, table, err);
}

int template_load(const struct home *home, const char *name, struct tag_table *table,
                  struct error *err)
{
    AUTO_IMAGE(image);

    if (monitor_is_attached())
        return load_through_monitor(name, table, err);
    int r = template_read(home, name, table, err);
    if (r <= 0)
        return r;
    r = template_open(home, name, &image, err);
    if (r < 0)
        return r;
    return template_table_of_image(&image, table->updated_ms, table, err);
}

/* A collection reads every template. So with N hundred of them, only one in N of the changes that
 * free an image has one, and a change costs the same on average however many there are. */
static void collect_now_or_later(const struct home *home)
{
    const struct digest_hex key = {"v1"};
    AUTO_BUFFER struct buffer entry = {0};
    json_auto_t *names = json_array();
    struct error ignored; /* `cloche gc` takes what is left, or says why it cannot */

    cache_load(home, "deferrals", &key, &entry);
    struct cursor stored = cursor_over(entry.data, entry.len);
    uint64_t left = cursor_u64(&stored);
    if (left == 0) {
        store_collect(home, &ignored);
        template_list(home, names, &ignored);
    }
    entry.len = 0;
    buffer_put_u64(&entry, left > 0 ? left - 1 : json_array_size(names) / TEMPLATES_PER_DEFERRAL);
    cache_store(home, "deferrals", &key, &entry);
}

int template_replace(const struct home *home, const char *name, const struct tag_table *table,
                     const struct digest_hex *image, struct error *err)
{
    AUTO_TAG_TABLE(old);

    int r = template_read(home, name, &old, err);
    bool frees = r < 0 && r != -ENOENT;
    for (size_t i = 0; i < old.build_count; i++) {
        const struct digest_hex *had = &old.builds[i].image;
        frees |= table ? !tag_table_has_image(table, had) : !str_equal(image->text, had->text);
    }

    r = table ? template_write(home, name, table, err) : template_publish(home, name, image, err);
    if (r < 0)
        return r;
    if (frees)
        collect_now_or_later(home);
    return 0;
}

int template_edit(const struct home *home, const char *name, const struct tag_edit *edit,
                  struct error *err)
{
    AUTO_TAG_TABLE(table);

    int r = template_load(home, name, &table, err);
    if (r < 0 && (r != -ENOENT || edit->kind != TAG_EDIT_ADD))
        return r;
    if (r < 0)
        tag_table_done(&table);
    r = tag_table_edit(&table, name, edit, err);
    if (r < 0)
        return r;
    return template_replace(home, name, &table, NULL, err);
}

/* A link may take the place of a key's template only if no tag is lost by that. */
static bool may_be_link(const struct home *home, const char *name)
{
    AUTO_TAG_TABLE(table);
    struct error ignored;

    if (template_read(home, name, &table, &ignored) != 0)
        return true;
    return *table.owner && table.tag_count == (tag_table_find_tag(&table, DEFAULT_TAG) ? 1 : 0);
}

int template_name_build(const struct home *home, const char *reference, const struct image *image,
                        const json_t *order, struct error *err)
{
    struct template_build build = {.image = image->id, .finished_ms = clock_date_ms()};
    struct tag_edit edit = {TAG_EDIT_ADD, .owner = order ? image->owner : "", .build = &build};
    struct template_reference parts;

    int r = template_parse(reference, &parts, err);
    if (r < 0)
        return r;
    take_limits(image, &build);
    if (order) {
        snprintf(build.id.text, sizeof(build.id.text), "%s", json_get_text(order, "id", ""));
        build.created_ms = json_get_int(order, "created_ms");
        build.is_unsent = json_is_true(json_object_get(order, "unsent"));
        edit.tags = json_get_text(order, "tags", "");
        return template_edit(home, parts.name, &edit, err);
    }

    edit.tags = *parts.selector ? parts.selector : DEFAULT_TAG;
    if (str_equal(edit.tags, DEFAULT_TAG) && may_be_link(home, parts.name))
        return template_replace(home, parts.name, NULL, &image->id, err);
    build.created_ms = build.finished_ms;
    r = build_id_draw(&build.id, err);
    if (r < 0)
        return r;
    return template_edit(home, parts.name, &edit, err);
}

/* With a server, a run returns before its sandbox has let go of the image. */
static bool await_disuse(const struct home *home, const struct digest_hex *id)
{
    uint64_t deadline_ms = clock_ms() + DISUSE_MS;
    char path[PATH_MAX];

    path_format(path, "images/%s", id->text);
    AUTO_CLOSE int image = open_dir_at(home->fd, path);
    while (image >= 0 && flock(image, LOCK_EX | LOCK_NB) < 0) {
        if (clock_ms() >= deadline_ms)
            return false;
        usleep(DISUSE_RETRY_US);
    }
    return true;
}

/* Of the images that the template has now, and that `rest` lacks. */
static int check_disuse(const struct home *home, const char *name, const struct tag_table *rest,
                        struct error *err)
{
    AUTO_TAG_TABLE(whole);

    int r = template_read(home, name, &whole, err);
    if (r == -EBADMSG) /* what is damaged can still be removed */
        return 0;
    if (r < 0)
        return r;
    for (size_t i = 0; i < whole.build_count; i++) {
        const struct digest_hex *image = &whole.builds[i].image;
        if (!tag_table_has_image(rest, image) && !await_disuse(home, image))
            return err_set(err, -EBUSY,
                           "the template '%s' is in use; end its sandboxes, and stop any server "
                           "that keeps a pool of it",
                           name);
    }
    return 0;
}

static int take_out(const struct home *home, const struct template_reference *parts,
                    struct tag_table *table, struct error *err)
{
    const struct tag_edit edit = {TAG_EDIT_REMOVE, .selector = parts->selector};

    int r = template_read(home, parts->name, table, err);
    if (r < 0)
        return r;
    return tag_table_edit(table, parts->name, &edit, err);
}

int template_remove(const struct home *home, const char *reference, struct error *err)
{
    struct template_reference parts;
    AUTO_TAG_TABLE(rest);

    int r = template_parse(reference, &parts, err);
    if (r < 0)
        return r;
    r = *parts.selector ? take_out(home, &parts, &rest, err) : 0;
    if (r < 0)
        return r;
    r = check_disuse(home, parts.name, &rest, err);
    if (r < 0)
        return r;
    return template_replace(home, parts.name, &rest, NULL, err);
}
