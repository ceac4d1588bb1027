#include "api/template_views.h"

#include "api/views.h"

/* To E2B's clients, "waiting" means that the build has not been started. */
const char *view_build_state(enum build_state state)
{
    static const char *const names[] = {[BUILD_ANNOUNCED] = "waiting",
                                        [BUILD_QUEUED] = "building",
                                        [BUILD_RUNNING] = "building",
                                        [BUILD_READY] = "ready",
                                        [BUILD_FAILED] = "error"};

    return names[state];
}

json_t *view_tags(const char *tags)
{
    json_t *list = json_array();
    char tag[TAG_MAX + 1];

    while (tags_next(&tags, tag))
        json_array_append_new(list, json_string(tag));
    return list;
}

static json_t *view_build(const struct template_build *build, enum build_state state)
{
    const struct limits limits = templates_limits(build);

    return json_pack("{s:s, s:s, s:o, s:o, s:o*, s:I, s:I, s:I, s:s, s:[]}", "buildID",
                     build->id.text, "status", view_build_state(state), "createdAt",
                     view_date(build->created_ms), "updatedAt",
                     view_date(build->finished_ms ?: build->created_ms), "finishedAt",
                     build->finished_ms ? view_date(build->finished_ms) : NULL, "cpuCount",
                     (json_int_t)howmany(limits.cpu_milli, 1000), "memoryMB",
                     (json_int_t)(limits.memory_bytes / MIB), "diskSizeMB",
                     (json_int_t)(limits.disk_bytes / MIB), "envdVersion", ENVD_VERSION, "tags");
}

static json_t *view_finished(const struct tag_table *table, const struct template_build *build)
{
    json_t *view = view_build(build, BUILD_READY);

    for (size_t i = 0; i < table->tag_count; i++) {
        if (str_equal(table->tags[i].build.text, build->id.text))
            json_array_append_new(json_object_get(view, "tags"), json_string(table->tags[i].name));
    }
    return view;
}

/* The dates all have one form, so their text sorts as they do. */
static bool is_newer(const json_t *a, const json_t *b)
{
    int order = strcmp(json_get_text(a, "createdAt", ""), json_get_text(b, "createdAt", ""));

    if (order == 0)
        order = strcmp(json_get_text(a, "buildID", ""), json_get_text(b, "buildID", ""));
    return order > 0;
}

static void insert_by_date(json_t *views, json_t *view)
{
    size_t place = 0;

    while (place < json_array_size(views) && is_newer(json_array_get(views, place), view))
        place++;
    json_array_insert_new(views, place, view);
}

json_t *view_builds(const struct visible_template *template)
{
    const struct tag_table *table = &template->table;
    json_t *views = json_array();

    for (size_t i = 0; i < table->build_count; i++)
        insert_by_date(views, view_finished(table, &table->builds[i]));
    history_lock();
    for (const struct build *build = history_first(&template->name); build;
         build = TAILQ_NEXT(build, in_template)) {
        if (build_is_news(build, template) ||
            (build->state != BUILD_READY && !tag_table_find(table, build->facts.id.text)))
            insert_by_date(views, view_build(&build->facts, build->state));
    }
    history_unlock();
    return views;
}

static void set_tag(json_t *by_name, const char *tag, const struct build_id *build, int64_t date_ms)
{
    json_object_set_new(by_name, tag,
                        json_pack("{s:s, s:s, s:o}", "tag", tag, "buildID", build->text,
                                  "createdAt", view_date(date_ms)));
}

/* The caller has the lock. */
static void set_tags_of_started(json_t *by_name, const struct visible_template *template,
                                bool are_under_way)
{
    char tag[TAG_MAX + 1];

    for (const struct build *build = history_first(&template->name); build;
         build = TAILQ_NEXT(build, in_template)) {
        bool counts = are_under_way ? build_is_under_way(build) || build_is_news(build, template)
                                    : build->state == BUILD_FAILED && build->started_ms != 0;
        for (const char *rest = build->tags; counts && tags_next(&rest, tag);)
            set_tag(by_name, tag, &build->facts.id, build->facts.created_ms);
    }
}

json_t *view_assigned_tags(const struct visible_template *template)
{
    const struct tag_table *table = &template->table;
    json_auto_t *by_name = json_object();
    json_t *views = json_array(), *view;
    const char *name;

    /* Each of the three replaces what the ones before it have said. */
    history_lock();
    set_tags_of_started(by_name, template, false);
    for (size_t i = 0; i < table->tag_count; i++)
        set_tag(by_name, table->tags[i].name, &table->tags[i].build, table->tags[i].assigned_ms);
    set_tags_of_started(by_name, template, true);
    history_unlock();

    json_object_foreach (by_name, name, view)
        json_array_append(views, view);
    return views;
}

/* That of the latest build with the default tag, or else `otherwise`. */
static const char *latest_status(const struct visible_template *template, const char *otherwise)
{
    const struct template_tag *tag = tag_table_find_tag(&template->table, DEFAULT_TAG);
    const char *status = otherwise;

    history_lock();
    for (const struct build *build = history_first(&template->name); build;
         build = TAILQ_NEXT(build, in_template)) {
        if (tags_include(build->tags, DEFAULT_TAG) &&
            (!tag || build->facts.created_ms >= tag->assigned_ms))
            status = view_build_state(build->state);
    }
    history_unlock();
    return status;
}

json_t *view_template(const struct visible_template *template, const json_t *uses)
{
    static const char *const of_build[] = {"buildID", "cpuCount", "memoryMB", "diskSizeMB",
                                           "envdVersion"};
    const struct tag_table *table = &template->table;
    const struct template_build *usual = tag_table_find(table, DEFAULT_TAG);
    const char *alias = template->asked.name;
    json_auto_t *builds = view_builds(template);
    json_auto_t *default_build = usual ? view_finished(table, usual) : NULL;
    const json_t *shown = default_build ?: json_array_get(builds, 0);
    const json_t *oldest = json_array_get(builds, json_array_size(builds) - 1);
    bool is_stored = table->build_count > 0, is_operators = is_stored && !*table->owner;

    if (!shown)
        return NULL;
    json_t *view = json_pack(
        "{s:s, s:[s], s:[s], s:b, s:b, s:n, s:I, s:I, s:s, s:O*}", "templateID", alias, "names",
        alias, "aliases", alias, "public", is_operators, "isDefault", is_operators, "createdBy",
        "buildCount",
        table->times_built + (json_int_t)(json_array_size(builds) - table->build_count),
        "spawnCount", json_get_int(uses, "count"), "buildStatus",
        latest_status(template, json_get_text(shown, "status", "")), "defaultBuild", default_build);
    for (size_t i = 0; i < ARRAY_LEN(of_build); i++)
        json_object_set(view, of_build[i], json_object_get(shown, of_build[i]));
    json_object_set_new(view, "lastSpawnedAt",
                        uses ? view_date(json_get_int(uses, "last_ms")) : json_null());
    json_object_set_new(view, "createdAt",
                        is_stored ? view_date(table->created_ms)
                                  : json_incref(json_object_get(oldest, "createdAt")));
    json_object_set_new(view, "updatedAt",
                        is_stored ? view_date(table->updated_ms)
                                  : json_incref(json_object_get(shown, "updatedAt")));
    return view;
}
