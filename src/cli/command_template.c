#include "audit/log_sweep.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/template_build.h"
#include "cli/timeline.h"
#include "cluster/store_spawn.h"
#include "jail/jail.h"
#include "template/tags.h"
#include "tiers/disk_folder.h"

#define CLUSTER_SPEC                                                                          \
    {                                                                                         \
        "--cluster", "FILE",                                                                  \
            "Act on the shared store of the cluster that FILE describes, instead of on this " \
            "host."                                                                           \
    }

static const struct option_spec specs[] = {
    {"--json", NULL, "Print the list as one JSON object."},
    CLUSTER_SPEC,
    {0},
};

#define JSON_BIT OPTION_BIT(0)
#define CLUSTER_BIT OPTION_BIT(1)

static const struct usage ls_usage = {
    .synopsis = "Usage: cloche template ls [--json]\n",
    .about = "Lists the templates, with the image and size of each. A template can keep several "
             "builds, so there is a row for each tag (NAME:TAG) and for each build that has no "
             "tag.\n",
    .options = specs,
    .omitted = CLUSTER_BIT,
    .notes = HELP_TEMPLATE "\n",
    .example = "  cloche template ls\n",
};

static const struct usage rm_usage = {
    .synopsis = "Usage: cloche template rm [--cluster FILE] NAME[:TAG]...\n",
    .about = "Removes templates. NAME:TAG removes only that tag, and also its build if no other "
             "tag points to the build. A template that a sandbox or a server's pool is using is "
             "not removed.\n",
    .options = specs,
    .omitted = JSON_BIT,
    .notes = HELP_TEMPLATE "\n",
    .example = "  cloche template rm app:v1\n",
};

static const struct usage push_usage = {
    .synopsis = "Usage: cloche template push --cluster FILE NAME...\n",
    .about = "Uploads templates from this host to a cluster's shared store, from which every "
             "server in the cluster fetches them. The --cluster option is required.\n",
    .options = specs,
    .omitted = JSON_BIT,
    .notes = HELP_TEMPLATE "\n",
    .example = "  cloche template push --cluster cluster.json base python\n",
};

static const struct subcommand subcommands[] = {
    {"template build", "Build Cloche's own templates, or build a Dockerfile.", NULL},
    {"template import", "Make a template from a container image.", NULL},
    {"template ls", "List the templates.", &ls_usage},
    {"template rm", "Remove templates, or some of their tags.", &rm_usage},
    {"template push", "Upload templates to a cluster's shared store.", &push_usage},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche template SUBCOMMAND [options]\n",
    .about = "Manages templates. " HELP_TEMPLATE
             " Cloche has two of its own, named base and python. You can make others from a "
             "Dockerfile or from a container image.\n",
    .options = specs,
    .subcommands = subcommands,
    .example = "  cloche template build --file Dockerfile app\n"
               "  cloche run --template app -- python3 -V\n",
};

/* Prints a row, or if `entries` is not NULL adds to those. */
static void list_reference(const struct home *home, const char *name, const char *selector,
                           const struct template_build *build, bool is_link, json_t *entries)
{
    char reference[TEMPLATE_REFERENCE_MAX + 1];
    bool is_default = str_equal(selector, DEFAULT_TAG);
    struct error err;
    AUTO_IMAGE(image);

    snprintf(reference, sizeof(reference), "%s%s%s", name, is_default ? "" : ":",
             is_default ? "" : selector);
    if (template_open(home, reference, &image, &err) < 0)
        say("%s", err.text);
    else if (entries)
        json_array_append_new(entries,
                              json_pack("{s:s, s:s, s:I, s:s*}", "name", reference, "image",
                                        image.id.text, "size", (json_int_t)image.size_bytes,
                                        "build", is_link ? NULL : build->id.text));
    else
        printf("%-16s %-12.12s %s\n", reference, image.id.text, format_size(image.size_bytes).text);
}

/* Each tag, and then each build that has none. */
static void list_template(const struct home *home, const char *name, json_t *entries)
{
    AUTO_TAG_TABLE(table);
    struct error err;

    int is_link = template_read(home, name, &table, &err);
    if (is_link < 0) {
        say("%s", err.text);
        return;
    }
    for (size_t i = 0; i < table.tag_count; i++) {
        const struct template_build *build = tag_table_find(&table, table.tags[i].name);
        if (build)
            list_reference(home, name, table.tags[i].name, build, is_link, entries);
    }
    for (size_t i = 0; i < table.build_count; i++) {
        const struct template_build *build = &table.builds[i];
        if (!tag_table_is_tagged(&table, build))
            list_reference(home, name, build->id.text, build, is_link, entries);
    }
}

/* The server does not tell a key which image a template is. */
static int list_remotely(bool json, struct error *err)
{
    json_auto_t *all = NULL;

    int r = api_call("GET", "/cloche/v1/templates", NULL, &all, err);
    if (r < 0)
        return r;
    json_auto_t *object = json_pack("{s:O?}", "templates", all);
    if (json)
        return json_print(object, err);
    printf("%-16s %-10s %s\n", "NAME", "SIZE", "TAGS");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *template = json_array_get(all, i), *tags = json_object_get(template, "tags");
        AUTO_BUFFER struct buffer names = {0};

        for (size_t j = 0; j < json_array_size(tags); j++)
            buffer_printf(&names, "%s%s", j ? " " : "", json_text_at(tags, j));
        timeline_print("%-16s %-10s %s", json_get_text(template, "name", ""),
                       format_size((uint64_t)json_get_int(template, "size")).text,
                       buffer_text(&names) ?: "");
    }
    return 0;
}

static int list(bool json, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *names = json_array();
    json_auto_t *entries = json_array();

    if (remote_is_on())
        return list_remotely(json, err);
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    r = template_list(&home, names, err);
    if (r < 0)
        return r;

    if (!json)
        printf("%-16s %-12s %s\n", "NAME", "IMAGE", "SIZE");
    for (size_t i = 0; i < json_array_size(names); i++)
        list_template(&home, json_string_value(json_array_get(names, i)), json ? entries : NULL);
    json_auto_t *object = json_pack("{s:O}", "templates", entries);
    return json ? json_print(object, err) : 0;
}

/* Opens `home`, and returns the locked folder of its images. */
static int lock_images(struct home *home, struct error *err)
{
    int r = jail_prepare(err);
    if (r < 0)
        return r;
    r = home_open(home, err);
    if (r < 0)
        return r;
    return store_lock(home, err);
}

static int remove_all(char **names, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    AUTO_CLOSE int lock = lock_images(&home, err);
    if (lock < 0)
        return lock;
    for (; *names; names++) {
        int r = template_remove(&home, *names, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int remove_remotely(char **names, struct error *err)
{
    int r = api_limit_to(API_ROUTES("GET /v2/templates/", "DELETE /templates/"), err);
    if (r < 0)
        return r;
    for (; *names; names++) {
        /* First, since the other route would also delete a snapshot of that name. */
        r = api_call("GET", http_target("/v2/templates/", *names, "").text, NULL, NULL, err);
        if (r < 0)
            return r;
        r = api_call("DELETE", http_target("/templates/", *names, "").text, NULL, NULL, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int command_template(struct args *args, struct error *err)
{
    const char *action = *args->rest ?: "", *given[2];
    char command[32];

    if (remote_is_on() && (str_equal(action, "build") || str_equal(action, "import")) &&
        !str_equal(args->rest[1] ?: "", "--help"))
        return remote_refuse("this builds on a host's own disk, unlike an SDK's Template.build()",
                             err);
    if (str_equal(action, "build") || str_equal(action, "import")) {
        snprintf(command, sizeof(command), "template %s", action);
        struct args rest = {command, args->rest + 1, NULL};
        return (*action == 'b' ? template_command_build : template_command_import)(&rest, err);
    }
    int r = args_read(args, &usage, given, 0, SIZE_MAX, err);
    if (r < 0)
        return r;
    const char *json = given[0], *cluster = given[1];
    action = *args->rest ? *args->rest++ : "";
    if (str_equal(action, "ls") && !cluster)
        return *args->rest ? args_finish(args, err) : list(json, err);
    if (json || !(str_equal(action, "rm") || (str_equal(action, "push") && cluster)))
        return err_set(err, -EINVAL,
                       "choose build, import, ls, rm or push, with its own options; see 'cloche "
                       "template --help'");
    if (!*args->rest)
        return err_set(err, -EINVAL, "name a template; 'cloche template ls' lists them");
    if (remote_is_on() && cluster)
        return remote_refuse("--cluster uses an operator's access to the store", err);
    if (remote_is_on())
        return remove_remotely(args->rest, err);
    if (!cluster)
        return remove_all(args->rest, err);
    for (; r == 0 && *args->rest; args->rest++)
        r = store_spawn(cluster, action, *args->rest, err);
    return r;
}

static int count_entry(void *count, const struct walk_entry *entry, struct error *err)
{
    (void)entry, (void)err;
    ++*(size_t *)count;
    return 0;
}

static size_t count_entries(int fd)
{
    struct error ignored;
    size_t count = 0;

    walk_dir(fd, count_entry, &count, &ignored);
    return count;
}

static const struct option_spec gc_specs[] = {
    CLUSTER_SPEC,
    {0},
};

static const struct usage gc_usage = {
    .synopsis = "Usage: cloche gc [options]\n",
    .about = "Frees disk space. It removes the cache of template builds, whatever interrupted "
             "builds left behind, and the images and layers that no template, sandbox or snapshot "
             "needs. It also removes the logs of ended sandboxes that are past the limits of "
             "'cloche serve --log-age' and --log-total.\n",
    .options = gc_specs,
    .example = "  cloche gc\n",
};

int command_gc(struct args *args, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    const char *cluster;

    int r = args_read(args, &gc_usage, &cluster, 0, 0, err);
    if (r < 0)
        return r;
    if (cluster)
        return store_spawn(cluster, "gc", NULL, err);
    AUTO_CLOSE int images = lock_images(&home, err);
    if (images < 0)
        return images;

    AUTO_CLOSE int cache = open_dir_at(home.fd, STEP_CACHE);
    AUTO_CLOSE int layers = open_dir_at(home.fd, STACK_FOLDER);
    size_t layers_before = count_entries(layers);
    size_t before = count_entries(images), cached = count_entries(cache);
    disk_folder_sweep(&home);
    r = log_sweep(&home, err);
    if (r < 0)
        return r;
    r = store_empty_cache(&home, err);
    if (r < 0)
        return r;
    r = store_collect(&home, err);
    if (r < 0)
        return r;
    say("images removed: %zu; layers: %zu; entries of the builds' cache: %zu",
        before - MIN(before, count_entries(images)),
        layers_before - MIN(layers_before, count_entries(layers)), cached);
    return 0;
}
