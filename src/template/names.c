#include "template/names.h"

#include "base/io.h"
#include "wire/monitor_link.h"

#include <ctype.h>

#define FOLDER "templates"
#define LINK_PREFIX "../images/"
#define NEW_ENTRY ".new"

bool template_is_our_own(const char *name)
{
    return str_equal(name, "base") || str_equal(name, "python");
}

static bool is_name(const char *name, size_t len)
{
    return len <= TEMPLATE_NAME_MAX && isalnum((unsigned char)name[0]) &&
           strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") == len;
}

static int refuse_name(const char *name, struct error *err)
{
    return err_set(err, -EINVAL,
                   "'%.400s' is not a template name; use lowercase letters, digits, '.', '_' and "
                   "'-', as in 'cloche template ls'",
                   name);
}

int template_check_name(const char *name, struct error *err)
{
    return is_name(name, strlen(name)) ? 0 : refuse_name(name, err);
}

int template_parse(const char *text, struct template_reference *ret, struct error *err)
{
    size_t len = strcspn(text, ":");
    const char *selector = text[len] ? text + len + 1 : "";

    if (!is_name(text, len) || (text[len] && !is_selector(selector, strlen(selector))))
        return refuse_name(text, err);
    snprintf(ret->name, sizeof(ret->name), "%.*s", (int)len, text);
    snprintf(ret->selector, sizeof(ret->selector), "%s", selector);
    return 0;
}

static int date_through_monitor(const char *name, int64_t *ret_ms, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = monitor_ask_about(MONITOR_TEMPLATE_DATE, name, &answer, err);
    if (r < 0)
        return r;
    *ret_ms = (int64_t)cursor_u64(&answer.body);
    return 0;
}

int template_date(const struct home *home, const char *name, int64_t *ret_ms, struct error *err)
{
    char link[PATH_MAX];
    struct stat info;

    int r = template_check_name(name, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return date_through_monitor(name, ret_ms, err);
    path_format(link, FOLDER "/%s", name);
    if (fstatat(home->fd, link, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "look at %s/%s", home->path, link);
    *ret_ms = info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000;
    return 0;
}

int template_table_of_link(const struct digest_hex *id, int64_t named_ms, struct tag_table *table,
                           struct error *err)
{
    const struct template_build build = {build_id_of(id), *id, named_ms, named_ms, .cpu_milli = 0};
    const struct tag_edit edit = {TAG_EDIT_ADD, .tags = DEFAULT_TAG, .owner = "", .build = &build};

    tag_table_done(table);
    int r = tag_table_edit(table, "", &edit, err);
    table->updated_ms = named_ms;
    return r;
}

static int read_file(const struct home *home, const char *path, struct tag_table *table,
                     struct error *err)
{
    json_auto_t *document = NULL;

    int r = json_load_versioned(home->fd, path, TAG_TABLE_VERSION, &document, err);
    if (r < 0)
        return r;
    r = tag_table_read(document, table, err);
    return r < 0 ? err_wrap(err, r, "read %s/%s", home->path, path) : 0;
}

static int read_link(const struct home *home, const char *name, const char *target,
                     struct tag_table *table, struct error *err)
{
    const char *digits = target + strlen(LINK_PREFIX);
    struct digest_hex id;
    int64_t named_ms = 0;

    if (!str_starts(target, LINK_PREFIX) ||
        strspn(digits, "0123456789abcdef") != sizeof(id.text) - 1 || digits[sizeof(id.text) - 1])
        return err_set(err, -EBADMSG, "%s/" FOLDER "/%s does not point to an image", home->path,
                       name);
    memcpy(id.text, digits, sizeof(id.text));
    int r = template_date(home, name, &named_ms, err);
    if (r < 0)
        return r;
    r = template_table_of_link(&id, named_ms, table, err);
    return r < 0 ? r : 1;
}

int template_read(const struct home *home, const char *name, struct tag_table *table,
                  struct error *err)
{
    char path[PATH_MAX], target[128] = {0};

    int r = template_check_name(name, err);
    if (r < 0)
        return r;
    path_format(path, FOLDER "/%s", name);
    if (readlinkat(home->fd, path, target, sizeof(target) - 1) >= 0)
        return read_link(home, name, target, table, err);
    if (errno == EINVAL)
        return read_file(home, path, table, err);
    if (errno != ENOENT)
        return err_sys(err, "read %s/%s", home->path, path);
    return err_set(err, -ENOENT,
                   "there is no template '%s' in %s; 'cloche template ls' lists them, and "
                   "'cloche template build' makes base and python",
                   name, home->path);
}

static int resolve_through_monitor(const char *name, struct digest_hex *ret_id, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = monitor_ask_about(MONITOR_TEMPLATE_FIND, name, &answer, err);
    if (r < 0)
        return r;
    snprintf(ret_id->text, sizeof(ret_id->text), "%s", cursor_str(&answer.body));
    return 0;
}

int template_resolve(const struct home *home, const char *reference, struct digest_hex *ret_id,
                     struct error *err)
{
    struct template_reference parts;
    AUTO_TAG_TABLE(table);

    int r = template_parse(reference, &parts, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return resolve_through_monitor(reference, ret_id, err);
    r = template_read(home, parts.name, &table, err);
    if (r < 0)
        return r;

    const char *selector = *parts.selector ? parts.selector : DEFAULT_TAG;
    const struct template_build *build = tag_table_find(&table, selector);
    if (!build)
        return tag_table_refuse(parts.name, selector, err);
    *ret_id = build->image;
    return 0;
}

static int is_template(const struct dirent *entry)
{
    return is_name(entry->d_name, strlen(entry->d_name));
}

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int template_list(const struct home *home, json_t *names, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    bool failed = false;

    if (monitor_is_attached())
        return monitor_ask_for_names(MONITOR_TEMPLATE_LIST, NULL, names, err);
    AUTO_CLOSE int dir = home_open_dir(home, FOLDER, err);
    if (dir < 0)
        return dir;
    int count = scandirat(dir, ".", &entries, is_template, compare_entries);
    if (count < 0)
        return err_sys(err, "list the templates");
    for (int i = 0; i < count; i++) {
        failed |= json_array_append_new(names, json_string(entries[i]->d_name)) < 0;
        free(entries[i]);
    }
    return failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int template_named_images(const struct home *home, json_t *ids, struct error *err)
{
    json_auto_t *names = json_array();

    int r = template_list(home, names, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(names); i++) {
        AUTO_TAG_TABLE(table);
        r = template_read(home, json_string_value(json_array_get(names, i)), &table, err);
        if (r < 0)
            return r;
        for (size_t build = 0; build < table.build_count; build++) {
            if (json_object_set_new(ids, table.builds[build].image.text, json_true()) < 0)
                return err_set(err, -ENOMEM, "out of memory");
        }
    }
    return 0;
}

/* Returns the folder, in which NEW_ENTRY is free. */
static int begin_entry(const struct home *home, const char *name, struct error *err)
{
    int r = template_check_name(name, err);
    if (r < 0)
        return r;
    int dir = home_open_dir(home, FOLDER, err);
    if (dir >= 0)
        unlinkat(dir, NEW_ENTRY, 0);
    return dir;
}

static int finish_entry(int dir, const char *name, struct error *err)
{
    if (renameat(dir, NEW_ENTRY, dir, name) < 0 || fsync(dir) < 0)
        return err_sys(err, "name the template");
    return 0;
}

int template_publish(const struct home *home, const char *name, const struct digest_hex *id,
                     struct error *err)
{
    char target[PATH_MAX];

    AUTO_CLOSE int dir = begin_entry(home, name, err);
    if (dir < 0)
        return dir;
    path_format(target, LINK_PREFIX "%s", id->text);
    if (symlinkat(target, dir, NEW_ENTRY) < 0)
        return err_sys(err, "name the template");
    return finish_entry(dir, name, err);
}

int template_write(const struct home *home, const char *name, const struct tag_table *table,
                   struct error *err)
{
    AUTO_CLOSE int dir = begin_entry(home, name, err);
    if (dir < 0)
        return dir;
    if (table->build_count == 0) {
        /* If the name came back after a crash, its images might be gone. */
        if ((unlinkat(dir, name, 0) < 0 && errno != ENOENT) || fsync(dir) < 0)
            return err_sys(err, "remove the template '%s'", name);
        return 0;
    }

    json_auto_t *document = tag_table_write(table);
    int r = json_save(dir, NEW_ENTRY, document, err);
    if (r < 0)
        return err_wrap(err, r, "name the template");
    return finish_entry(dir, name, err);
}
