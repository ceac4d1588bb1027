#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "sandbox/sandbox.h"
#include "template/recipe.h"
#include "template/store.h"

#define SYNOPSIS                                                                                    \
    "Usage: cloche template build [--force] [NAME...]\n"                                            \
    "       cloche template ls [--json]\n"                                                          \
    "       cloche template rm NAME...\n\n"                                                         \
    "A template is the read-only system that a sandbox starts with. 'build' makes these two from\n" \
    "packages, and leaves alone one that is up to date:\n"                                          \
    "  base     Debian 12 with bash, git, curl, Python and pip\n"                                   \
    "  python   base with pandas, numpy, matplotlib and IPython, imported before the snapshot; and Node\n"

#define FORCE                                                             \
    {                                                                     \
        "--force", NULL, "build: start afresh, to pick up newer packages" \
    }
#define JSON                                        \
    {                                               \
        "--json", NULL, "ls: print one JSON object" \
    }

/* Starts the template on each tier that "auto" may mean, so that no task waits for a snapshot. */
static int warm_up(const struct home *home, const char *name, struct error *err)
{
    for (const struct tier *const *tier = tiers; *tier; tier++) {
        struct sandbox_spec spec = {*tier, name, LIMITS_DEFAULT, .alone = true};
        AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
        struct runtime runtime;

        if (!(*tier)->automatic)
            continue;
        bool available = tier_probe(*tier, home, &runtime, err) == 0;
        int r = available ? sandbox_open(&sandbox, home, &spec, err) : -ENOENT;
        if (r < 0 && available && !(*tier)->needs_self_test)
            return err_wrap(err, r, "warm up the template '%s'", name);
        if (r < 0)
            say("no %s snapshot of '%s' for now: %s", (*tier)->engine, name, err->text);
    }
    say("the template '%s' is ready", name);
    return 0;
}

static int build(const struct home *home, const struct args *args, bool force, struct error *err)
{
    static char *const both[] = {"base", "python", NULL};
    int r = 0;

    for (char *const *name = *args->rest ? args->rest : both; r == 0 && *name; name++) {
        r = recipe_build(home, *name, force, err);
        if (r == 0)
            r = warm_up(home, *name, err);
    }
    return r;
}

static int list(const struct home *home, const struct args *args, bool json, struct error *err)
{
    json_auto_t *names = json_array();
    json_auto_t *entries = json_array();

    int r = args_finish(args, err);
    if (r == 0)
        r = template_list(home, names, err);
    if (r < 0)
        return r;

    if (!json)
        printf("%-16s %-12s %s\n", "NAME", "IMAGE", "SIZE");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        AUTO_IMAGE(image);
        if (template_open(home, name, &image, err) < 0)
            say("%s", err->text);
        else if (json)
            json_array_append_new(entries,
                                  json_pack("{s:s, s:s, s:I}", "name", name, "image", image.id.text,
                                            "size", (json_int_t)image.size_bytes));
        else
            printf("%-16s %-12.12s %s\n", name, image.id.text, format_size(image.size_bytes).text);
    }
    json_auto_t *object = json_pack("{s:O}", "templates", entries);
    return json ? json_print(object, err) : 0;
}

static int remove_all(const struct home *home, const struct args *args, bool unused,
                      struct error *err)
{
    (void)unused;
    if (!*args->rest)
        return err_set(err, -EINVAL, "name a template to remove; 'cloche template ls' lists them");

    AUTO_CLOSE int lock = store_lock(home, err);
    int r = MIN(lock, 0);
    for (char **name = args->rest; r == 0 && *name; name++)
        r = template_remove(home, *name, err);
    return r;
}

int command_template(struct args *args, struct error *err)
{
    static const struct {
        const char *name;
        int (*run)(const struct home *home, const struct args *args, bool flag, struct error *err);
        struct option_spec options[2];
    } actions[] = {{"build", build, {FORCE}}, {"ls", list, {JSON}}, {"rm", remove_all, {{0}}}};
    AUTO_HOME struct home home = {.fd = -1};
    bool flag = false;

    for (size_t i = 0; *args->rest && i < ARRAY_LEN(actions); i++) {
        if (!str_equal(*args->rest, actions[i].name))
            continue;
        args->rest++;
        int r =
            args_only_flag(args, &(struct usage){SYNOPSIS, actions[i].options, NULL}, &flag, err);
        if (r == 0)
            r = home_open(&home, err);
        return r < 0 ? r : actions[i].run(&home, args, flag, err);
    }

    struct usage whole = {SYNOPSIS, (const struct option_spec[]){FORCE, JSON, {0}}, NULL};
    int r = args_only_flag(args, &whole, &flag, err);
    return r < 0 ? r
                 : err_set(err, -EINVAL, "choose build, ls or rm; see 'cloche template --help'");
}
