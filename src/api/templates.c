#include "api/templates.h"

#include "base/clock.h"
#include "state/db.h"
#include "template/tags.h"

#include <ctype.h>
#include <pthread.h>

#define ALIAS_MAX 128 /* as on E2B */
#define TEMPLATES_PER_OWNER 20000
#define TAGS_PER_REQUEST 100

void visible_template_done(struct visible_template *template)
{
    tag_table_done(&template->table);
}

/* Returns whether the result fits, and has only the characters of a name or a tag. */
static bool copy_folded(char *to, size_t size, const char *text, size_t len)
{
    for (; len > 0 && isspace((unsigned char)*text); len--)
        text++;
    while (len > 0 && isspace((unsigned char)text[len - 1]))
        len--;
    if (len == 0 || len >= size)
        return false;
    for (size_t i = 0; i < len; i++)
        to[i] = (char)tolower((unsigned char)text[i]);
    to[len] = '\0';
    return strspn(to, "abcdefghijklmnopqrstuvwxyz0123456789._-") == len;
}

static int refuse_alias(const char *text, struct error *err)
{
    return err_set(err, -EINVAL,
                   "'%.300s' is not a template's name; write NAME or NAME:TAG, each with up to %d "
                   "letters, digits, '.', '_' and '-'",
                   text, ALIAS_MAX);
}

int templates_parse(const char *text, struct template_reference *ret, struct error *err)
{
    const char *colon = strchrnul(text, ':');

    *ret->selector = '\0';
    if (!copy_folded(ret->name, sizeof(ret->name), text, (size_t)(colon - text)) ||
        (*colon &&
         !copy_folded(ret->selector, sizeof(ret->selector), colon + 1, strlen(colon + 1))))
        return refuse_alias(text, err);
    return 0;
}

int templates_read_tags(const json_t *list, struct buffer *out, struct error *err)
{
    char tag[TAG_MAX + 1];

    if (json_array_size(list) > TAGS_PER_REQUEST)
        return err_set(err, -E2BIG, "a request may have %d tags", TAGS_PER_REQUEST);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *given = json_text_at(list, i);
        if (!copy_folded(tag, sizeof(tag), given, strlen(given)))
            return err_set(err, -EINVAL,
                           "'%.200s' is not a tag; use up to %d letters, digits, '.', '_' and '-'",
                           given, TAG_MAX);
        if (!tags_include(buffer_text(out) ?: "", tag))
            buffer_printf(out, "%s,", tag);
    }
    if (!buffer_text(out))
        return err_set(err, -ENOMEM, "out of memory");
    return tags_check(buffer_text(out), err);
}

struct template_name templates_own_name(const struct client *client, const char *alias)
{
    bool is_bare = str_equal(client->owner, DEFAULT_OWNER) && isalnum((unsigned char)*alias) &&
                   !strchr(alias, '.');
    struct template_name name;

    snprintf(name.text, sizeof(name.text), "%s%s%.*s", is_bare ? "" : client->owner,
             is_bare ? "" : ".", TEMPLATE_NAME_MAX, alias);
    return name;
}

const char *templates_own_alias(const struct client *client, const char *name)
{
    const char *dot = strchr(name, '.');
    const char *alias = dot ? dot + 1 : name;

    return str_equal(templates_own_name(client, alias).text, name) ? alias : NULL;
}

static bool is_interpreter(const char *alias)
{
    return str_equal(alias, "code-interpreter-v1") || str_equal(alias, "code-interpreter");
}

bool templates_is_reserved(const char *alias)
{
    return template_is_our_own(alias) || is_interpreter(alias);
}

/* These two return 1 if they have loaded it. With `follows`, what another node has just changed is
 * seen. */
static int load_if_visible(const struct client *client, const char *owner, bool follows,
                           struct visible_template *template, struct error *err)
{
    const char *name = template->name.text;

    if (template_check_name(name, err) < 0)
        return 0;
    int r = follows ? storage->pull_template(name, err) : 0;
    if (r == -ECOMM)
        return r;
    r = template_load(&this_host.home, name, &template->table, err);
    if (r < 0 && r != -ENOENT)
        return is_shortage(-r) || r == -EAGAIN ? r : -EIO;
    if (r == 0 && (client->sees_all || str_equal(template->table.owner, owner)))
        return 1;
    tag_table_done(&template->table);
    return 0;
}

static int load(const struct client *client, bool follows, struct visible_template *template,
                struct error *err)
{
    const char *alias = template->asked.name;

    template->name = templates_own_name(client, alias);
    /* For the default owner, this is also the name that the operator's would have. */
    bool is_one_name = str_equal(template->name.text, alias) && !is_interpreter(alias);
    int r = is_one_name && template_is_our_own(alias)
                ? 0
                : load_if_visible(client, client->owner, follows, template, err);
    if (r != 0)
        return r;
    SET_TEXT(template->name.text, is_interpreter(alias) ? "python" : alias);
    return load_if_visible(client, "", follows, template, err);
}

int templates_find(const struct client *client, const char *text, struct visible_template *template,
                   struct error *err)
{
    const struct template_reference *asked = &template->asked;

    template->loaded_ms = clock_date_ms();
    if (templates_parse(text, &template->asked, err) < 0)
        return err_wrap(err, -ENOENT, "the template was not found");
    /* The usual create need not ask the store. */
    int r = storage->is_shared && templates_is_reserved(asked->name)
                ? load(client, false, template, err)
                : 0;
    if (r == 0)
        r = load(client, true, template, err);
    if (r != 0)
        return MIN(r, 0);

    template->name = templates_own_name(client, asked->name);
    if (*asked->selector) {
        tag_table_refuse(asked->name, asked->selector, err);
        return err_wrap(err, -ENOENT, "the template or snapshot was not found");
    }
    return err_set(err, -ENOENT,
                   "the template or snapshot '%s' was not found; "
                   "'cloche template ls' lists the templates",
                   asked->name);
}

int templates_find_build(const struct client *client, const char *text,
                         struct visible_template *template, const struct template_build **ret_build,
                         struct error *err)
{
    int r = templates_find(client, text, template, err);
    if (r < 0)
        return r;
    const char *selector = *template->asked.selector ? template->asked.selector : DEFAULT_TAG;
    *ret_build = tag_table_find(&template->table, selector);
    return *ret_build ? 0 : tag_table_refuse(template->asked.name, selector, err);
}

struct host_reference templates_reference(const struct visible_template *template)
{
    const char *selector = template->asked.selector;
    bool is_default = !*selector || str_equal(selector, DEFAULT_TAG);
    struct host_reference reference;

    snprintf(reference.text, sizeof(reference.text), "%s%s%s", template->name.text,
             is_default ? "" : ":", is_default ? "" : selector);
    return reference;
}

struct limits templates_limits(const struct template_build *build)
{
    struct limits limits = api.bounds.usual;

    limits.cpu_milli = (uint64_t)build->cpu_milli ?: limits.cpu_milli;
    limits.memory_bytes = (uint64_t)build->memory_bytes ?: limits.memory_bytes;
    /* The template's own files take none of the disk, so all of that is free. */
    limits.disk_bytes = MAX(limits.disk_bytes, (uint64_t)build->least_disk_bytes);
    limits.writable = true;
    limits.unchosen = 0;
    return limits;
}

int templates_find_own(const struct client *client, const char *alias, int64_t *ret_named_ms,
                       struct error *err)
{
    const struct template_name name = templates_own_name(client, alias);

    int r = template_date(&this_host.home, name.text, ret_named_ms, err);
    if (r == -ENOENT || r == -EINVAL)
        return 0;
    return r < 0 ? -EIO : 1;
}

static int count_own(const struct client *client, json_int_t *ret_count, struct error *err)
{
    json_auto_t *names = json_array();

    int r = template_list(&this_host.home, names, err);
    if (r < 0)
        return r;
    *ret_count = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        *ret_count +=
            templates_own_alias(client, json_string_value(json_array_get(names, i))) != NULL;
    return 0;
}

/* Counting reads every name, so it is done only when an owner may have used up the room that it had
 * at the last count. */
static int take_room(const struct client *client, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static json_t *room_by_owner;
    json_int_t count = 0;
    int r = 0;

    pthread_mutex_lock(&lock);
    room_by_owner = room_by_owner ?: json_object();
    json_int_t room = json_get_int(room_by_owner, client->owner);
    if (room <= 0) {
        r = count_own(client, &count, err);
        room = r < 0 ? 0 : TEMPLATES_PER_OWNER - count;
    }
    json_object_set_new(room_by_owner, client->owner, json_integer(room - 1));
    pthread_mutex_unlock(&lock);
    if (r == 0 && room <= 0)
        return err_set(err, -EAGAIN, "an owner may have %d templates; delete some",
                       TEMPLATES_PER_OWNER);
    return r;
}

int templates_check_free(const struct client *client, const char *alias, struct error *err)
{
    const struct template_name name = templates_own_name(client, alias);
    AUTO_RECORD(snapshot);
    AUTO_TAG_TABLE(table);

    if (strlen(alias) > ALIAS_MAX)
        return refuse_alias(alias, err);
    int r = template_check_name(name.text, err);
    if (r < 0)
        return r;
    r = storage->load_snapshot(client->owner, alias, &snapshot, err);
    if (r < 0)
        return r;
    /* Not 409, which tells a client to wait for the same build. */
    if (record_exists(&snapshot))
        return err_set(err, -EINVAL, "a snapshot is named '%s'; delete it, or choose another name",
                       alias);
    r = template_load(&this_host.home, name.text, &table, err);
    if (r == 0 && str_equal(table.owner, client->owner))
        return 0;
    if (r < 0 && r != -ENOENT)
        return r;
    if (r == 0 || templates_is_reserved(name.text))
        return err_set(err, -EPERM, "'%s' is one of the operator's templates; choose another name",
                       alias);
    return take_room(client, err);
}

void templates_note_use(const struct visible_template *template)
{
    struct error ignored;

    if (*template->table.owner)
        db_run("INSERT INTO template_uses VALUES (?1, ?2, 1, ?3) ON CONFLICT DO UPDATE "
               "SET count = iif(created_ms = ?2, count + 1, 1), created_ms = ?2, last_ms = ?3",
               json_pack("[s, I, I]", template->name.text, template->table.created_ms,
                         (json_int_t)clock_date_ms()),
               NULL, &ignored);
}

int templates_get_uses(const struct visible_template *template, json_t **ret_uses,
                       struct error *err)
{
    return db_get("SELECT json_object('count', count, 'last_ms', last_ms) AS doc "
                  "FROM template_uses WHERE name = ? AND created_ms = ?",
                  json_pack("[s, I]", template->name.text, template->table.created_ms), ret_uses,
                  err);
}
