#include "api/template_routes.h"

#include "api/fields.h"
#include "api/lists.h"
#include "api/query.h"
#include "api/template_views.h"
#include "base/clock.h"
#include "state/db.h"
#include "state/telemetry.h"
#include "template/tags.h"
#include "wire/monitor_link.h"

#include <ctype.h>

struct next_header {
    char text[TEMPLATE_NAME_MAX + 32];
};

static int describe(const struct visible_template *template, json_t **ret_view, struct error *err)
{
    json_auto_t *uses = NULL;

    int r = templates_get_uses(template, &uses, err);
    if (r < 0)
        return r;
    *ret_view = view_template(template, uses);
    return 0;
}

/* A damaged one is logged, and does not hide the others. */
static int append_if_own(const struct client *client, const char *name, json_t *views,
                         struct error *err)
{
    AUTO_VISIBLE(template);
    json_t *view = NULL;

    SET_TEXT(template.asked.name, templates_own_alias(client, name));
    SET_TEXT(template.name.text, name);
    template.loaded_ms = clock_date_ms();
    int r = template_load(&this_host.home, name, &template.table, err);
    if (r == -EAGAIN || is_shortage(-r))
        return r;
    if (r < 0 && r != -ENOENT)
        telemetry_trouble(NULL, err->text);
    if (r < 0 || !str_equal(template.table.owner, client->owner))
        return 0;
    r = describe(&template, &view, err);
    if (r < 0)
        return r;
    json_array_append_new(views, view);
    return 0;
}

/* In the order of their names, so that only those on the page need be read. */
static int list(struct client *client, uint64_t limit, struct error *err)
{
    AUTO_FREE char *after = query_text(client, "nextToken");
    json_auto_t *names = json_array();
    json_auto_t *views = json_array();
    struct next_header next = {""};
    const char *last = after ?: "";

    int r = after ? 0 : storage->pull_templates(err);
    if (r == -ECOMM)
        return r;
    r = template_list(&this_host.home, names, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(names) && !*next.text; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strcmp(name, last) <= 0 || !templates_own_alias(client, name))
            continue;
        r = append_if_own(client, name, views, err);
        if (r < 0)
            return r;
        if (json_array_size(views) > limit) {
            json_array_remove(views, limit);
            snprintf(next.text, sizeof(next.text), "X-Next-Token: %s\r\n", last);
        }
        last = name;
    }
    http_link_answer(&client->link, 200, json_incref(views), next.text);
    return 0;
}

int templates_list(struct client *client, struct error *err)
{
    uint64_t limit = 0;

    int r = lists_read_limit(client->link.reader.head.text, &limit, err);
    if (r < 0)
        return r;
    return list(client, limit, err);
}

int templates_list_all(struct client *client, struct error *err)
{
    return list(client, UINT64_MAX, err);
}

/* The template in the request's path, even if none of its builds has succeeded yet. */
static int find_even_unfinished(const struct client *client, struct visible_template *template,
                                struct error *err)
{
    int r = templates_find(client, client->id, template, err);
    if (r != -ENOENT)
        return r;
    /* Any other that has succeeded has been removed since. */
    history_lock();
    const struct build *build = history_first(&template->name);
    while (build && build->state == BUILD_READY && !build_is_news(build, template))
        build = TAILQ_NEXT(build, in_template);
    history_unlock();
    return build ? 0 : r;
}

static int find_and_describe(const struct client *client, struct visible_template *template,
                             json_t **ret_view, struct error *err)
{
    int r = find_even_unfinished(client, template, err);
    if (r < 0)
        return r;
    r = describe(template, ret_view, err);
    if (r == 0 && !*ret_view)
        return err_set(err, -ENOENT, "the template '%s' was not found", template->asked.name);
    return r;
}

int templates_describe(struct client *client, struct error *err)
{
    AUTO_VISIBLE(template);
    json_t *view = NULL;

    int r = find_and_describe(client, &template, &view, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view);
}

/* `wanted` has commas between its words, and may be NULL for no filter. */
static bool has_any(const json_t *words, const char *wanted)
{
    for (size_t i = 0; wanted && i < json_array_size(words); i++) {
        if (tags_include(wanted, json_string_value(json_array_get(words, i))))
            return true;
    }
    return !wanted;
}

/* Adds to `page` the builds that the request's query asks for. */
static int fill_page(const struct client *client, const struct visible_template *template,
                     json_t *page, struct next_header *next, struct error *err)
{
    const char *target = client->link.reader.head.text;
    AUTO_FREE char *statuses = http_query(target, "statuses");
    AUTO_FREE char *tags = http_query(target, "tags");
    AUTO_FREE char *after = http_query(target, "nextToken");
    json_auto_t *builds = view_builds(template);
    char token[80], last[80] = "";
    uint64_t limit = 0;

    int r = lists_read_limit(target, &limit, err);
    if (r < 0)
        return r;
    if (statuses && !lists_has_only(statuses, "waiting,building,ready,error"))
        return err_set(err, -EINVAL, "statuses can have waiting, building, ready and error");
    for (char *letter = tags; letter && *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    for (size_t i = 0; i < json_array_size(builds); i++) {
        json_t *build = json_array_get(builds, i);
        snprintf(token, sizeof(token), "%s_%s", json_get_text(build, "createdAt", ""),
                 json_get_text(build, "buildID", ""));
        if ((after && strcmp(token, after) >= 0) ||
            !has_any(json_object_get(build, "tags"), tags) ||
            (statuses && !tags_include(statuses, json_get_text(build, "status", ""))))
            continue;
        if (json_array_size(page) == limit) {
            snprintf(next->text, sizeof(next->text), "X-Next-Token: %s\r\n", last);
            break;
        }
        json_array_append(page, build);
        SET_TEXT(last, token);
    }
    return 0;
}

int templates_describe_with_builds(struct client *client, struct error *err)
{
    json_auto_t *page = json_array();
    json_auto_t *view = NULL;
    struct next_header next = {""};
    AUTO_VISIBLE(template);

    int r = find_and_describe(client, &template, &view, err);
    if (r < 0)
        return r;
    r = fill_page(client, &template, page, &next, err);
    if (r < 0)
        return r;
    json_object_set(view, "builds", page);
    http_link_answer(&client->link, 200, json_incref(view), next.text);
    return 0;
}

int templates_list_builds(struct client *client, struct error *err)
{
    json_auto_t *page = json_array();
    struct next_header next = {""};
    AUTO_VISIBLE(template);

    int r = find_even_unfinished(client, &template, err);
    if (r < 0)
        return r;
    r = fill_page(client, &template, page, &next, err);
    if (r < 0)
        return r;
    http_link_answer(&client->link, 200, json_incref(page), next.text);
    return 0;
}

/* Harbor looks a name up to follow the build that a tag shows. Others take the answer to mean that
 * they can create from the name, so an unfinished build without a tag does not count. */
static bool shows_a_tag(const struct visible_template *template)
{
    json_auto_t *tags = view_assigned_tags(template);

    for (size_t i = 0; i < json_array_size(tags); i++) {
        if (!str_equal(json_get_text(json_array_get(tags, i), "tag", ""), DEFAULT_TAG))
            return true;
    }
    return false;
}

int templates_check_alias(struct client *client, struct error *err)
{
    const struct template_build *build;
    AUTO_VISIBLE(template);

    int r = templates_find_build(client, client->id, &template, &build, err);
    if (r < 0 && (r != -ENOENT || *template.asked.selector))
        return r;
    bool is_stored = template.table.build_count > 0;
    if (!is_stored && !shows_a_tag(&template))
        return r;
    return client_answer(client, 200,
                         json_pack("{s:s, s:b}", "templateID", template.asked.name, "public",
                                   is_stored && !*template.table.owner));
}

int templates_list_tags(struct client *client, struct error *err)
{
    AUTO_VISIBLE(template);

    int r = find_even_unfinished(client, &template, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view_assigned_tags(&template));
}

/* `key` is the member that names the template. */
static int read_tagging(const struct client *client, const char *key, struct buffer *tags,
                        struct error *err)
{
    const struct field fields[] = {{key, JSON_STRING}, {"tags", JSON_ARRAY}, {0}};
    struct template_reference unused;

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = templates_parse(json_get_text(client->body, key, ""), &unused, err);
    if (r < 0)
        return r;
    r = templates_read_tags(json_object_get(client->body, "tags"), tags, err);
    if (r == 0 && tags->len == 0)
        return err_set(err, -EINVAL, "\"tags\" must have at least one tag");
    return r;
}

/* `selector` and `tags` may be NULL. The monitor refuses to change the operator's templates. */
static int ask_for_edit(enum monitor_request type, const struct visible_template *template,
                        const char *selector, const char *tags, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct host_reference reference;

    snprintf(reference.text, sizeof(reference.text), "%s%s%s", template->name.text,
             selector ? ":" : "", selector ?: "");
    buffer_put_str(&body, reference.text);
    if (tags)
        buffer_put_str(&body, tags);
    return monitor_ask(type, &body, NULL, err);
}

int templates_assign_tags(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer tags = {0};
    const struct template_build *build;
    AUTO_VISIBLE(template);

    int r = read_tagging(client, "target", &tags, err);
    if (r < 0)
        return r;
    r = templates_find_build(client, json_get_text(client->body, "target", ""), &template, &build,
                             err);
    if (r < 0)
        return r;
    r = ask_for_edit(MONITOR_TEMPLATE_TAG, &template, build->id.text, buffer_text(&tags), err);
    if (r < 0)
        return r;
    return client_answer(
        client, 201,
        json_pack("{s:o, s:s}", "tags", view_tags(buffer_text(&tags)), "buildID", build->id.text));
}

int templates_remove_tags(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer tags = {0};
    AUTO_VISIBLE(template);

    int r = read_tagging(client, "name", &tags, err);
    if (r < 0)
        return r;
    if (tags_include(buffer_text(&tags), DEFAULT_TAG))
        return err_set(err, -EINVAL,
                       "the tag '" DEFAULT_TAG
                       "' cannot be removed; assign it to another build, or "
                       "delete the template");
    r = templates_find(client, json_get_text(client->body, "name", ""), &template, err);
    if (r < 0)
        return r;
    if (*template.asked.selector)
        return err_set(err, -EINVAL, "\"name\" must have no tag; those go in \"tags\"");
    r = ask_for_edit(MONITOR_TEMPLATE_UNTAG, &template, NULL, buffer_text(&tags), err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

/* A build that is under way would bring the template back. */
static int forget_history(const struct visible_template *template, struct error *err)
{
    history_lock();
    const struct build *build = history_first(&template->name);
    while (build && !build_is_under_way(build))
        build = TAILQ_NEXT(build, in_template);
    if (!build)
        history_forget(&template->name);
    history_unlock();
    if (build)
        return err_set(err, -EBUSY, "the template '%s' is being built; delete it after that",
                       template->asked.name);
    return db_run("DELETE FROM template_uses WHERE name = ?", json_pack("[s]", template->name.text),
                  NULL, err);
}

int templates_delete(struct client *client, struct error *err)
{
    AUTO_VISIBLE(template);
    const char *selector = template.asked.selector;

    int r = find_even_unfinished(client, &template, err);
    bool is_stored = template.table.build_count > 0;
    if (r == -ENOENT || (r == 0 && is_stored && !*template.table.owner))
        return err_set(err, -ENOENT, "the snapshot or template %s was not found among this key's",
                       client->id);
    if (r < 0)
        return r;
    r = *selector ? 0 : forget_history(&template, err);
    if (r < 0)
        return r;
    if (is_stored || *selector) {
        r = ask_for_edit(MONITOR_TEMPLATE_REMOVE, &template, *selector ? selector : NULL, NULL,
                         err);
        if (r < 0)
            return r;
    }
    return client_answer(client, 204, NULL);
}
