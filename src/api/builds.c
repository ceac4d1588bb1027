#include "api/builds.h"

#include "api/build_plan.h"
#include "api/build_queue.h"
#include "api/fields.h"
#include "api/lists.h"
#include "api/query.h"
#include "api/template_views.h"
#include "base/clock.h"

/* The SDKs sleep for 200 ms after each poll that finds a build unfinished, which is longer than a
 * cached build takes. So until a build is this old, a poll waits for its end. */
#define YOUNG_MS 1000

static int read_limits(const json_t *body, struct template_build *facts, struct error *err)
{
    facts->cpu_milli = json_get_int(body, "cpuCount") * 1000;
    facts->memory_bytes = json_get_int(body, "memoryMB") * (json_int_t)MIB;
    facts->least_disk_bytes = json_get_int(body, "minFreeDiskMb") * (json_int_t)MIB;

    const struct limits limits = templates_limits(facts);
    int r = limits_check(&limits, err);
    if (r < 0)
        return r;
    return limits_check_ceiling(&limits, &api.bounds.most, err);
}

static int read_name(const json_t *body, struct template_reference *asked, struct buffer *tags,
                     struct error *err)
{
    int r =
        templates_parse(json_get_text(body, "name", json_get_text(body, "alias", "")), asked, err);
    if (r < 0)
        return r;
    if (*asked->selector)
        buffer_printf(tags, "%s,", asked->selector);
    r = templates_read_tags(json_object_get(body, "tags"), tags, err);
    if (r < 0)
        return r;
    if (tags->len == 0)
        buffer_printf(tags, DEFAULT_TAG ",");
    return buffer_text(tags) ? 0 : err_set(err, -ENOMEM, "out of memory");
}

int builds_announce(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"name", JSON_STRING},
                                          {"alias", JSON_STRING},
                                          {"cpuCount", JSON_INTEGER},
                                          {"memoryMB", JSON_INTEGER},
                                          {"tags", JSON_ARRAY},
                                          {"maxCpuCount", JSON_NULL},
                                          {"maxMemoryMB", JSON_NULL},
                                          {"minFreeDiskMb", JSON_INTEGER},
                                          {0}};
    struct template_build facts = {.created_ms = clock_date_ms()};
    AUTO_BUFFER struct buffer tags = {0};
    struct template_reference asked;

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = read_name(client->body, &asked, &tags, err);
    if (r < 0)
        return r;
    r = templates_check_free(client, asked.name, err);
    if (r < 0)
        return r;
    r = read_limits(client->body, &facts, err);
    if (r < 0)
        return r;
    r = build_id_draw(&facts.id, err);
    if (r < 0)
        return r;

    const struct template_name name = templates_own_name(client, asked.name);
    history_lock();
    r = history_add(client->owner, &name, &facts, buffer_text(&tags), err);
    history_unlock();
    if (r < 0)
        return r;
    return client_answer(client, 202,
                         json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", asked.name,
                                   "buildID", facts.id.text, "public", false, "names", asked.name,
                                   "aliases", asked.name, "tags", view_tags(buffer_text(&tags))));
}

static int refuse_unknown(struct error *err)
{
    return err_set(err, -ENOENT,
                   "the build was not found; a restart of the server forgets unfinished ones");
}

/* The build in the request's path. For these three the caller has the lock. */
static struct build *find(const struct client *client)
{
    const struct template_name name = templates_own_name(client, client->id);

    return history_find(&name, client->second_id);
}

static int find_announced(const struct client *client, struct build **ret_build, struct error *err)
{
    *ret_build = find(client);
    if (!*ret_build)
        return refuse_unknown(err);
    if ((*ret_build)->state != BUILD_ANNOUNCED)
        return err_set(err, -EBUSY, "the build has been started already");
    return 0;
}

/* A client that builds a tag follows the tag after a 409, as Harbor does. One that builds only a
 * name has no such way to wait, so its build is queued behind the other. */
static int check_unlike_others(const struct build *build, struct error *err)
{
    const struct build *other;

    if (str_equal(build->tags, DEFAULT_TAG ","))
        return 0;
    TAILQ_FOREACH (other, &build->template->builds, in_template) {
        if (build_is_under_way(other) && str_equal(other->likeness.text, build->likeness.text))
            return err_set(err, -EBUSY, "an identical build, %s, is under way; wait for that",
                           other->facts.id.text);
    }
    return 0;
}

static int enqueue(struct build *build, const struct buffer *plan, struct error *err)
{
    struct digest likeness;

    digest_init(&likeness);
    digest_add_str(&likeness, build->tags);
    digest_add(&likeness, plan->data, plan->len);
    build->likeness = digest_finish(&likeness);
    int r = check_unlike_others(build, err);
    if (r < 0)
        return r;

    buffer_put_str(&build->order, build->facts.id.text);
    buffer_put_u64(&build->order, (uint64_t)build->facts.created_ms);
    buffer_put_str(&build->order, build->tags);
    buffer_put(&build->order, plan->data, plan->len);
    r = build->order.failed ? err_set(err, -ENOMEM, "out of memory") : build_queue_add(build, err);
    if (r < 0)
        buffer_done(&build->order);
    return r;
}

/* `planned` is what came of reading the plan. */
static int start_or_fail(const struct client *client, const struct buffer *plan, int planned,
                         struct error *err)
{
    struct build *build;

    int r = find_announced(client, &build, err);
    if (r < 0)
        return r;
    r = planned < 0 ? planned : enqueue(build, plan, err);
    if (r < 0 && r != -EAGAIN && r != -ECOMM) { /* after those, the request may be repeated */
        history_take_up(build);
        history_end(build, err->text);
    }
    return r;
}

int builds_start(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer plan = {0};
    struct template_build facts = {0};
    struct build *build;

    history_lock();
    int r = find_announced(client, &build, err);
    if (r == 0)
        facts = build->facts;
    history_unlock();
    if (r < 0)
        return r;

    r = build_plan_read(client, &facts, &plan, err);
    history_lock();
    r = start_or_fail(client, &plan, r, err);
    history_unlock();
    if (r < 0)
        return r;
    return client_answer(client, 202, json_object());
}

static json_t *page_of_log(const struct buffer *log, uint64_t first, uint64_t limit)
{
    struct cursor lines = cursor_over(log->data, log->len);
    json_t *page = json_array();

    for (uint64_t i = 0; json_array_size(page) < limit; i++) {
        int64_t date_ms = (int64_t)cursor_u64(&lines);
        const char *text = cursor_str(&lines);
        if (lines.failed)
            break;
        if (i >= first)
            json_array_append_new(page, json_pack("{s:s, s:s, s:o}", "timestamp",
                                                  clock_format(date_ms).text, "level", "info",
                                                  "message", json_text(text)));
    }
    return page;
}

static json_t *view_status(const struct client *client, const struct build *build, json_t *page)
{
    json_t *reason =
        build->problem ? json_pack("{s:o}", "message", json_text(build->problem)) : NULL;

    return json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", client->id, "buildID",
                     client->second_id, "status", view_build_state(build->state), "logs",
                     "logEntries", page, "reason", reason);
}

/* NULL if the history does not have the build. */
static json_t *report_from_history(const struct client *client, uint64_t first, uint64_t limit)
{
    const struct build *build;

    history_lock();
    while ((build = find(client)) && build_is_under_way(build) &&
           clock_ms() < build->started_ms + YOUNG_MS)
        history_wait(build->started_ms + YOUNG_MS);
    json_t *view =
        build ? view_status(client, build, page_of_log(&build->log, first, limit)) : NULL;
    history_unlock();
    return view;
}

int builds_report(struct client *client, struct error *err)
{
    const char *target = client->link.reader.head.text;
    AUTO_VISIBLE(template);
    uint64_t limit = 0, first = 0;

    int r = lists_read_limit(target, &limit, err);
    if (r < 0)
        return r;
    r = query_number(client, "logsOffset", &first, err);
    if (r < 0)
        return r;
    json_t *view = report_from_history(client, first, limit);
    if (view)
        return client_answer(client, 200, view);

    r = templates_find(client, client->id, &template, err);
    if (r < 0 && r != -ENOENT)
        return r;
    if (!is_build_id(client->second_id) || !tag_table_find(&template.table, client->second_id))
        return refuse_unknown(err);
    return client_answer(client, 200,
                         view_status(client, &(struct build){.state = BUILD_READY}, json_array()));
}
