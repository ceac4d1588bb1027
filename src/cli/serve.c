#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/policy_options.h"
#include "sandbox/choice.h"
#include "sandbox/server.h"

#define DEFAULT_POOL_SIZE 2

enum {
    OPT_ISOLATION,
    OPT_POOL,
    OPT_CEILING,
};

static const struct usage usage = {
    "Usage: cloche serve [options]\n\n"
    "Keeps warm sandboxes ready for 'cloche run' on the same CLOCHE_HOME. Runs in the foreground,\n"
    "on a Unix socket that only its owner can use.\n",
    (const struct option_spec[]){
        [OPT_ISOLATION] = {"--isolation", "TIER",
                           "The pools' tier: auto (default), microvm, gvisor or container"},
        [OPT_POOL] = {"--pool", "TEMPLATE=N",
                      "Keep N ready; repeatable (default: 2 of every template)"},
        [OPT_CEILING] = {"--policy", "FILE", "The most that any task's network policy can allow"},
        {0},
    },
    "Example:\n  cloche serve --pool python=4 --pool base=8\n",
};

static int choose_and_add(struct pools *pools, const char *isolation, const char *template,
                          uint64_t size, struct error *err)
{
    struct choice choice;

    int r = choose_tier(pools->home, isolation, template, &choice, err);
    if (r == 0)
        r = pools_add(pools, choice.tier, template, size, err);
    if (r == 0 && *choice.notice.text)
        say("pool %s: %s", template, choice.notice.text);
    return r;
}

static int add_pool(struct pools *pools, const char *isolation, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');
    uint64_t size = 0;

    if (!equals)
        return err_set(err, -EINVAL, "--pool: write TEMPLATE=N, such as python=4, not '%s'", text);
    AUTO_FREE char *template = strndup(text, (size_t)(equals - text));
    int r = template ? parse_count(equals + 1, &size, err) : err_set(err, -ENOMEM, "out of memory");
    if (r == 0)
        r = choose_and_add(pools, isolation, template, size, err);
    return r < 0 ? err_wrap(err, r, "--pool") : 0;
}

static int add_default_pools(struct pools *pools, const char *isolation, struct error *err)
{
    json_auto_t *names = json_array();

    int r = template_list(pools->home, names, err);
    if (r == 0 && json_array_size(names) == 0)
        return err_set(err, -ENOENT, "there are no templates; run 'cloche template build'");
    for (size_t i = 0; r == 0 && i < json_array_size(names); i++)
        r = choose_and_add(pools, isolation, json_string_value(json_array_get(names, i)),
                           DEFAULT_POOL_SIZE, err);
    return r;
}

/* The caller frees the text, which is never empty. */
static int load_ceiling(const char *path, char **ret_text, struct error *err)
{
    AUTO_POLICY struct policy ceiling = {0};

    int r = policy_options_load_ceiling(path, &ceiling, err);
    if (r == 0 && json_object_size(ceiling.json) == 0)
        json_object_set_new(ceiling.json, "allow", json_array());
    if (r == 0)
        r = policy_dump(&ceiling, ret_text, err);
    if (r == 0 && !**ret_text)
        r = err_set(err, -ENOMEM, "out of memory");
    return r < 0 ? err_wrap(err, r, "--policy") : 0;
}

int command_serve(struct args *args, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    const char *wanted[POOLS_MAX], *isolation = "auto", *value = NULL, *ceiling_path = NULL;
    AUTO_FREE char *ceiling = NULL;
    size_t wanted_count = 0;

    for (int option; (option = args_next(args, &usage, &value, err)) != ARGS_END;) {
        if (option < 0)
            return option;
        if (option == OPT_ISOLATION)
            isolation = value;
        else if (option == OPT_CEILING)
            ceiling_path = value;
        else if (wanted_count < POOLS_MAX)
            wanted[wanted_count++] = value;
        else
            return err_set(err, -E2BIG, "--pool: a server keeps at most %d pools", POOLS_MAX);
    }

    AUTO_FREE struct pools *pools = calloc(1, sizeof(*pools));
    if (!pools)
        return err_set(err, -ENOMEM, "out of memory");
    pools->home = &home;

    int r = args_finish(args, err);
    if (r == 0)
        r = tier_check_name(isolation, err);
    if (r == 0 && ceiling_path)
        r = load_ceiling(ceiling_path, &ceiling, err);
    pools->ceiling = ceiling ?: "";
    if (r == 0)
        r = home_open(&home, err);
    if (r == 0 && wanted_count == 0)
        r = add_default_pools(pools, isolation, err);
    for (size_t i = 0; r == 0 && i < wanted_count; i++)
        r = add_pool(pools, isolation, wanted[i], err);
    return r < 0 ? r : server_run(pools, err);
}
