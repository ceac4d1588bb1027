#include "template/tag_table.h"

#include "base/clock.h"
#include "base/io.h"

#define BUILDS_PER_TEMPLATE (TAGS_PER_TEMPLATE + UNTAGGED_PER_TEMPLATE)
#define HEX_DIGITS "0123456789abcdef"

void tag_table_done(struct tag_table *table)
{
    free(table->builds);
    free(table->tags);
    *table = (struct tag_table){0};
}

struct build_id build_id_of(const struct digest_hex *digest)
{
    const char *digits = digest->text;
    struct build_id id;

    snprintf(id.text, sizeof(id.text), "%.8s-%.4s-4%.3s-8%.3s-%.12s", digits, digits + 8,
             digits + 12, digits + 15, digits + 18);
    return id;
}

int build_id_draw(struct build_id *ret_id, struct error *err)
{
    struct digest_hex digits;

    if (random_hex(digits.text, sizeof(digits.text)) < 0)
        return err_sys(err, "draw an id");
    *ret_id = build_id_of(&digits);
    return 0;
}

bool is_build_id(const char *text)
{
    static const char form[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

    for (size_t i = 0; i < strlen(form); i++) {
        if (!text[i] || !strchr(form[i] == 'x' ? HEX_DIGITS : "-", text[i]))
            return false;
    }
    return !text[strlen(form)];
}

bool is_selector(const char *text, size_t len)
{
    return len > 0 && len <= TAG_MAX &&
           strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789._-") >= len;
}

int tags_check(const char *tags, struct error *err)
{
    char tag[TAG_MAX + 1];

    while (*tags) {
        size_t len = strcspn(tags, ",");
        if (!is_selector(tags, len))
            return err_set(err, -EINVAL,
                           "'%.*s' is not a tag; use up to %d letters, digits, '.', '_' and '-'",
                           (int)MIN(len, 200), tags, TAG_MAX);
        tags_next(&tags, tag);
        if (is_build_id(tag))
            return err_set(err, -EINVAL, "a tag cannot be a UUID, which would name a build");
    }
    return 0;
}

bool tags_next(const char **rest, char tag[TAG_MAX + 1])
{
    size_t len = strcspn(*rest, ",");

    if (!**rest)
        return false;
    snprintf(tag, TAG_MAX + 1, "%.*s", (int)MIN(len, TAG_MAX), *rest);
    *rest += len + ((*rest)[len] == ',');
    return true;
}

bool tags_include(const char *tags, const char *tag)
{
    char each[TAG_MAX + 1];

    while (tags_next(&tags, each)) {
        if (str_equal(each, tag))
            return true;
    }
    return false;
}

const struct template_tag *tag_table_find_tag(const struct tag_table *table, const char *name)
{
    for (size_t i = 0; i < table->tag_count; i++) {
        if (str_equal(table->tags[i].name, name))
            return &table->tags[i];
    }
    return NULL;
}

const struct template_build *tag_table_find(const struct tag_table *table, const char *selector)
{
    const struct template_tag *tag = tag_table_find_tag(table, selector);

    for (size_t i = 0; i < table->build_count; i++) {
        if (str_equal(table->builds[i].id.text, tag ? tag->build.text : selector))
            return &table->builds[i];
    }
    return NULL;
}

bool tag_table_is_tagged(const struct tag_table *table, const struct template_build *build)
{
    for (size_t i = 0; i < table->tag_count; i++) {
        if (str_equal(table->tags[i].build.text, build->id.text))
            return true;
    }
    return false;
}

bool tag_table_has_image(const struct tag_table *table, const struct digest_hex *image)
{
    for (size_t i = 0; i < table->build_count; i++) {
        if (str_equal(table->builds[i].image.text, image->text))
            return true;
    }
    return false;
}

/* Harbor takes the words "does not exist" to mean that a build may still be running. */
int tag_table_refuse(const char *name, const char *selector, struct error *err)
{
    return err_set(err, -ENOENT,
                   "the tag or finished build '%s' does not exist for the template '%s'; "
                   "'cloche template ls' lists them",
                   selector, name);
}

static int append_build(struct tag_table *table, const struct template_build *build,
                        struct error *err)
{
    struct template_build *builds =
        reallocarray(table->builds, table->build_count + 1, sizeof(*builds));

    if (!builds)
        return err_set(err, -ENOMEM, "out of memory");
    table->builds = builds;
    builds[table->build_count++] = *build;
    return 0;
}

static int append_tag(struct tag_table *table, const struct template_tag *tag, struct error *err)
{
    if (table->tag_count == TAGS_PER_TEMPLATE)
        return err_set(err, -E2BIG, "a template may have %d tags; remove some", TAGS_PER_TEMPLATE);
    struct template_tag *tags = reallocarray(table->tags, table->tag_count + 1, sizeof(*tags));
    if (!tags)
        return err_set(err, -ENOMEM, "out of memory");
    table->tags = tags;
    tags[table->tag_count++] = *tag;
    return 0;
}

static void remove_tag(struct tag_table *table, const struct template_tag *tag)
{
    size_t index = (size_t)(tag - table->tags);

    memmove(table->tags + index, tag + 1, (--table->tag_count - index) * sizeof(*tag));
}

/* With its tags. */
static void remove_build(struct tag_table *table, const struct template_build *build)
{
    size_t index = (size_t)(build - table->builds);

    for (size_t i = table->tag_count; i-- > 0;) {
        if (str_equal(table->tags[i].build.text, build->id.text))
            remove_tag(table, &table->tags[i]);
    }
    memmove(table->builds + index, build + 1, (--table->build_count - index) * sizeof(*build));
}

/* A tag that has been assigned since `as_of_ms` stays where it is, so a slow build does not take it
 * from one that was started later. A date in the future means that the clock has been put back. */
static int assign(struct tag_table *table, const char *tags, struct build_id build,
                  int64_t as_of_ms, struct error *err)
{
    struct template_tag tag = {.build = build, .assigned_ms = as_of_ms};

    while (tags_next(&tags, tag.name)) {
        const struct template_tag *old = tag_table_find_tag(table, tag.name);
        if (old && old->assigned_ms > as_of_ms && old->assigned_ms <= clock_date_ms())
            continue;
        if (old)
            remove_tag(table, old);
        int r = append_tag(table, &tag, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int add(struct tag_table *table, const char *name, const struct tag_edit *edit,
               struct error *err)
{
    if (table->build_count == 0) {
        snprintf(table->owner, sizeof(table->owner), "%s", edit->owner);
        table->created_ms = edit->build->created_ms;
    }
    if (!str_equal(table->owner, edit->owner))
        return err_set(err, -EPERM, "the template '%s' is another owner's; choose another name",
                       name);
    if (!tag_table_find(table, edit->build->id.text)) {
        int r = append_build(table, edit->build, err);
        if (r < 0)
            return r;
        table->times_built++;
    }
    return assign(table, edit->tags, edit->build->id, edit->build->created_ms, err);
}

static void untag(struct tag_table *table, const char *tags)
{
    char name[TAG_MAX + 1];

    while (tags_next(&tags, name)) {
        const struct template_tag *tag = tag_table_find_tag(table, name);
        if (tag)
            remove_tag(table, tag);
    }
}

static int apply(struct tag_table *table, const char *name, const struct tag_edit *edit,
                 struct error *err)
{
    if (edit->kind == TAG_EDIT_ADD)
        return add(table, name, edit, err);
    if (edit->kind == TAG_EDIT_UNTAG) {
        untag(table, edit->tags);
        return 0;
    }
    if (edit->kind == TAG_EDIT_REMOVE && !*edit->selector) {
        tag_table_done(table);
        return 0;
    }

    const struct template_build *build = tag_table_find(table, edit->selector);
    if (!build)
        return tag_table_refuse(name, edit->selector, err);
    if (edit->kind == TAG_EDIT_ASSIGN)
        return assign(table, edit->tags, build->id, clock_date_ms(), err);
    untag(table, edit->selector);
    if (is_build_id(edit->selector) || !tag_table_is_tagged(table, build))
        remove_build(table, build);
    return 0;
}

static int forget_oldest_untagged(struct tag_table *table, struct error *err)
{
    json_auto_t *tagged = json_object();
    size_t untagged = 0;

    for (size_t i = 0; i < table->tag_count; i++) {
        if (json_object_set_new(tagged, table->tags[i].build.text, json_true()) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    for (size_t i = table->build_count; i-- > 0;) {
        if (!json_object_get(tagged, table->builds[i].id.text) &&
            ++untagged > UNTAGGED_PER_TEMPLATE)
            remove_build(table, &table->builds[i]);
    }
    return 0;
}

int tag_table_edit(struct tag_table *table, const char *name, const struct tag_edit *edit,
                   struct error *err)
{
    struct tag_edit whole = *edit;

    whole.tags = edit->tags ?: "";
    whole.selector = edit->selector ?: "";
    int r = tags_check(whole.tags, err);
    if (r < 0)
        return r;
    r = apply(table, name, &whole, err);
    if (r < 0)
        return r;
    table->updated_ms = clock_date_ms();
    return forget_oldest_untagged(table, err);
}

#define BUILD_FORM "{s:s, s:s, s:I, s:I, s:I, s:I, s:I, s:b}"
#define TAG_FORM "{s:s, s:s, s:I}"
#define TABLE_FORM "{s:i, s:s, s:I, s:I, s:I, s:o, s:o}"

static int refuse_damaged(struct error *err)
{
    return err_set(err, -EBADMSG, "its list of tags and builds is damaged");
}

static int read_build(json_t *entry, struct tag_table *table, struct error *err)
{
    struct template_build build = {0};
    const char *id, *image;
    int is_unsent;

    if (json_unpack(entry, BUILD_FORM, "id", &id, "image", &image, "created_ms", &build.created_ms,
                    "finished_ms", &build.finished_ms, "cpu_milli", &build.cpu_milli, "memory",
                    &build.memory_bytes, "least_disk", &build.least_disk_bytes, "unsent",
                    &is_unsent) < 0)
        return refuse_damaged(err);
    if (!is_build_id(id) || strspn(image, HEX_DIGITS) != sizeof(build.image.text) - 1 ||
        image[sizeof(build.image.text) - 1])
        return refuse_damaged(err);
    memcpy(build.id.text, id, sizeof(build.id.text));
    memcpy(build.image.text, image, sizeof(build.image.text));
    build.is_unsent = is_unsent;
    return append_build(table, &build, err);
}

static int read_tag(json_t *entry, struct tag_table *table, struct error *err)
{
    struct template_tag tag = {0};
    const char *name, *build;

    if (json_unpack(entry, TAG_FORM, "name", &name, "build", &build, "assigned_ms",
                    &tag.assigned_ms) < 0 ||
        !is_selector(name, strlen(name)) || is_build_id(name) || !is_build_id(build))
        return refuse_damaged(err);
    snprintf(tag.name, sizeof(tag.name), "%s", name);
    memcpy(tag.build.text, build, sizeof(tag.build.text));
    return append_tag(table, &tag, err);
}

int tag_table_read(json_t *document, struct tag_table *table, struct error *err)
{
    json_t *builds, *tags;
    const char *owner;
    int version;

    tag_table_done(table);
    if (json_unpack(document, TABLE_FORM, "version", &version, "owner", &owner, "created_ms",
                    &table->created_ms, "updated_ms", &table->updated_ms, "times_built",
                    &table->times_built, "builds", &builds, "tags", &tags) < 0)
        return refuse_damaged(err);
    if (version != TAG_TABLE_VERSION)
        return err_set(err, -EPROTONOSUPPORT,
                       "its tags have format version %d, and this release of cloche reads %d",
                       version, TAG_TABLE_VERSION);
    if (strlen(owner) >= sizeof(table->owner) || json_array_size(builds) == 0 ||
        json_array_size(builds) > BUILDS_PER_TEMPLATE || table->times_built == INT64_MAX)
        return refuse_damaged(err);
    snprintf(table->owner, sizeof(table->owner), "%s", owner);

    for (size_t i = 0; i < json_array_size(builds); i++) {
        int r = read_build(json_array_get(builds, i), table, err);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < json_array_size(tags); i++) {
        int r = read_tag(json_array_get(tags, i), table, err);
        if (r < 0)
            return r;
    }
    return 0;
}

json_t *tag_table_write(const struct tag_table *table)
{
    json_auto_t *builds = json_array();
    json_auto_t *tags = json_array();

    for (size_t i = 0; i < table->build_count; i++) {
        const struct template_build *build = &table->builds[i];
        json_t *entry =
            json_pack(BUILD_FORM, "id", build->id.text, "image", build->image.text, "created_ms",
                      build->created_ms, "finished_ms", build->finished_ms, "cpu_milli",
                      build->cpu_milli, "memory", build->memory_bytes, "least_disk",
                      build->least_disk_bytes, "unsent", build->is_unsent);
        if (json_array_append_new(builds, entry) < 0)
            return NULL;
    }
    for (size_t i = 0; i < table->tag_count; i++) {
        const struct template_tag *tag = &table->tags[i];
        if (json_array_append_new(tags,
                                  json_pack(TAG_FORM, "name", tag->name, "build", tag->build.text,
                                            "assigned_ms", tag->assigned_ms)) < 0)
            return NULL;
    }
    return json_pack(TABLE_FORM, "version", TAG_TABLE_VERSION, "owner", table->owner, "created_ms",
                     table->created_ms, "updated_ms", table->updated_ms, "times_built",
                     table->times_built, "builds", json_incref(builds), "tags", json_incref(tags));
}
