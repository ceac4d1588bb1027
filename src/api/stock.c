#include "api/stock.h"

#include "api/templates.h"
#include "api/views.h"
#include "client/server_link.h"
#include "state/telemetry.h"
#include "template/tags.h"
#include "wire/monitor_link.h"

/* Returns 1 if the client sees the template, whose `asked` then has the client's name for it. A
 * damaged one is logged, and does not hide the others. */
static int load(const struct client *client, const char *name, struct visible_template *template,
                struct error *err)
{
    const char *alias = templates_own_alias(client, name);

    int r = template_load(&this_host.home, name, &template->table, err);
    if (r == -EAGAIN || is_shortage(-r))
        return r;
    if (r < 0 && r != -ENOENT)
        telemetry_trouble(NULL, err->text);
    if (r < 0)
        return 0;
    bool is_own = alias && str_equal(template->table.owner, client->owner);
    SET_TEXT(template->name.text, name);
    SET_TEXT(template->asked.name, is_own ? alias : name);
    return is_own || client->sees_all || !*template->table.owner;
}

/* The source of one of the operator's may be a path on the host. */
static void add_image(json_t *view, const struct client *client,
                      const struct visible_template *template)
{
    AUTO_PACKET struct packet answer = {0};
    struct error ignored; /* it has no default tag, or has just been removed */

    if (monitor_ask_about(MONITOR_TEMPLATE_IMAGE, template->name.text, &answer, &ignored) < 0)
        return;
    json_object_set_new(view, "size", json_integer((json_int_t)cursor_u64(&answer.body)));
    const char *source = cursor_str(&answer.body);
    if (*source && (client->sees_all || *template->table.owner))
        json_object_set_new(view, "source", json_text(source));
}

static json_t *view_stocked(const struct client *client, const struct visible_template *template)
{
    const struct tag_table *table = &template->table;
    json_t *tags = json_array();

    for (size_t i = 0; i < table->tag_count; i++)
        json_array_append_new(tags, json_string(table->tags[i].name));
    json_t *view = json_pack("{s:s, s:s?, s:n, s:n, s:o, s:o}", "name", template->asked.name,
                             "owner", *table->owner ? table->owner : NULL, "source", "size", "tags",
                             tags, "updatedAt", view_date(table->updated_ms));
    add_image(view, client, template);
    return view;
}

int stock_list_templates(struct client *client, struct error *err)
{
    json_auto_t *names = json_array();
    json_auto_t *views = json_array();

    int r = storage->pull_templates(err);
    if (r == -ECOMM)
        return r;
    r = template_list(&this_host.home, names, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(names); i++) {
        AUTO_VISIBLE(template);
        r = load(client, json_text_at(names, i), &template, err);
        if (r < 0)
            return r;
        if (r > 0)
            json_array_append_new(views, view_stocked(client, &template));
    }
    return client_answer(client, 200, json_incref(views));
}

int stock_list_pools(struct client *client, struct error *err)
{
    json_auto_t *status = NULL;
    json_auto_t *views = json_array();

    /* A server that is stopping has no pools, and no longer answers. */
    int r = this_host.is_draining ? 0 : server_status(&this_host.home, &status, err);
    if (r < 0)
        return r;
    const json_t *pools = json_object_get(status, "pools");
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const json_t *pool = json_array_get(pools, i);
        struct template_reference pooled;
        AUTO_VISIBLE(template);

        r = template_parse(json_get_text(pool, "template", ""), &pooled, err);
        if (r < 0)
            return r;
        r = load(client, pooled.name, &template, err);
        if (r < 0)
            return r;
        if (r == 0)
            continue;
        json_t *name = json_sprintf("%s%s%s", template.asked.name, *pooled.selector ? ":" : "",
                                    pooled.selector);
        json_array_append_new(views, json_pack("{s:o, s:s, s:I, s:I}", "template", name,
                                               "isolation", json_get_text(pool, "isolation", ""),
                                               "ready", json_get_int(pool, "ready"), "size",
                                               json_get_int(pool, "size")));
    }
    return client_answer(client, 200, json_incref(views));
}
