#include "cli/template_build.h"

#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "build/dockerfile.h"
#include "build/dockerfile_child.h"
#include "build/job.h"
#include "build/platform.h"
#include "build/reference.h"
#include "cli/help.h"
#include "cli/policy_options.h"
#include "client/sandbox.h"
#include "egress/source.h"
#include "template/recipe.h"
#include "template/store.h"

#include <ctype.h>
#include <libgen.h>
#include <signal.h>
#include <sys/pidfd.h>

enum {
    OPT_FORCE = POLICY_OPTION_COUNT,
    OPT_FILE,
    OPT_CONTEXT,
    OPT_BUILD_ARG,
    OPT_TARGET,
    OPT_PLATFORM,
    OPT_WARM_UP,
    OPT_WARM_UP_CMD,
    OPT_ISOLATION,
    OPT_TIMEOUT,
    OPT_MAX_SIZE,
    OPT_MEMORY,
    OPT_CPUS,
    OPT_PIDS,
    OPT_DISK,
};

#define WARM_UP_SPEC                                                                           \
    {                                                                                          \
        "--warm-up", "COMMAND",                                                                \
            "Run this shell command before Cloche saves the state that sandboxes start from. " \
            "Processes that it leaves running are running in every sandbox."                   \
    }
#define WARM_UP_CMD_SPEC                                                                        \
    {                                                                                           \
        "--warm-up-cmd", NULL,                                                                  \
            "Start the image's ENTRYPOINT and CMD in the background, so that they are running " \
            "in every sandbox. A --warm-up command then tests whether they are ready."          \
    }
#define MAX_SIZE_SPEC                                                                        \
    {                                                                                        \
        "--max-size", "SIZE",                                                                \
            "Limit the total size of what is downloaded, and also of what is unpacked. The " \
            "default is 16G."                                                                \
    }

static const struct option_spec build_specs[] = {
    POLICY_OPTION_SPECS,
    [OPT_FORCE] = {"--force", NULL,
                   "Build everything again, and use nothing from an earlier build."},
    [OPT_FILE] = {"--file", "DOCKERFILE", "Build this Dockerfile."},
    [OPT_CONTEXT] = {"--context", "DIR",
                     "Take the files for COPY and ADD from DIR. The default is the Dockerfile's "
                     "folder."},
    [OPT_BUILD_ARG] = {"--build-arg", "K=V", "Set the value of an ARG. Repeatable."},
    [OPT_TARGET] = {"--target", "STAGE",
                    "Make the template from this stage. The default is the last stage."},
    [OPT_PLATFORM] = {"--platform", "OS/ARCH",
                      "Fail unless this is the host's platform, such as linux/amd64. Cloche "
                      "builds for no other."},
    [OPT_WARM_UP] = WARM_UP_SPEC,
    [OPT_WARM_UP_CMD] = WARM_UP_CMD_SPEC,
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "Choose the tier for the steps: auto, microvm, gvisor or container. The "
                       "default is auto."},
    [OPT_TIMEOUT] = {"--timeout", "TIME", "Stop a step after this long. The default is 30m."},
    [OPT_MAX_SIZE] = MAX_SIZE_SPEC,
    [OPT_MEMORY] = {"--memory", "SIZE", "Limit each step's memory. The default is 4G."},
    [OPT_CPUS] = {"--cpus", "N",
                  "Limit each step to N CPUs. The default is the host's number of CPUs, up to 4."},
    [OPT_PIDS] = {"--pids", "N", "Limit each step's processes and threads. The default is 4096."},
    [OPT_DISK] = {"--disk", "SIZE", "Limit how much each step may write. The default is 10G."},
    {0},
};

static const struct usage build_usage = {
    .synopsis = "Usage: cloche template build [--force] [base] [python]\n"
                "       cloche template build --file DOCKERFILE [options] NAME\n",
    .about = "Builds a template, which is the read-only system that a sandbox starts from.\n\n"
             "The first form builds Cloche's own templates from packages, unless they are up to "
             "date. It takes no option except --force. The base template is Debian 12 with "
             "Python, Node, a C and C++ compiler, git and everyday tools. The python template "
             "adds the code interpreter, pandas, matplotlib, scikit-learn and other libraries for "
             "data.\n\n"
             "The second form builds a Dockerfile as Docker does, except that FROM may also name "
             "a template. Each RUN step has its own sandbox, with no network unless you allow "
             "hosts. The placeholder that a step gets for a --secret works only during that step, "
             "and is not kept in the template.\n",
    .options = build_specs,
    /* A build has no approvals, and its steps hold no private data. */
    .omitted = OPTION_BIT(OPT_ASK) | OPTION_BIT(OPT_ASK_UNLISTED) |
               OPTION_BIT(OPT_APPROVAL_TIMEOUT) | OPTION_BIT(OPT_TRUSTED_HOST) |
               OPTION_BIT(OPT_PRIVATE_HOST) | OPTION_BIT(OPT_CLEARED_HOST),
    .notes = HELP_TIER "\n\n" HELP_UNITS "\n",
    .example = "  cloche template build --file Dockerfile --allow packages.example.com app\n",
};

/* Starts the template on each tier that "auto" may mean, so that no run waits for a snapshot. */
static int make_snapshots(const struct home *home, const char *name, struct error *err)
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
        /* Many hosts have no microVMs, and need none. */
        if (r < 0 && (available || !(*tier)->needs_self_test))
            say("no %s snapshot of '%s' for now: %s", (*tier)->engine, name, err->text);
    }
    say("the template '%s' is ready", name);
    return 0;
}

static int build_recipes(char *const *names, bool force, struct error *err)
{
    static char *const both[] = {"base", "python", NULL};
    AUTO_HOME struct home home = {.fd = -1};

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    for (char *const *name = *names ? names : both; *name; name++) {
        r = recipe_build(&home, *name, force, err);
        if (r < 0)
            return r;
        r = make_snapshots(&home, *name, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* A signal cancels the build, and this process stays to remove what the build leaves. */
static int run_plan(json_t *plan, const char *name, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    struct template_reference parts;
    struct build_job job;

    int r = template_parse(name, &parts, err);
    if (r < 0)
        return r;
    if (template_is_our_own(parts.name))
        return err_set(err, -EINVAL, "'%s' is one of Cloche's own templates; choose another name",
                       parts.name);
    r = tags_check(parts.selector, err);
    if (r < 0)
        return r;
    r = jail_prepare(err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int signals = process_watch_signals((const int[]){SIGINT, SIGTERM, SIGHUP, 0}, err);
    if (signals < 0)
        return signals;
    json_object_set_new(plan, "name", json_string(name));
    if (json_object_get(plan, "starts_cmd")) {
        json_object_set(plan, "cmd_check", json_object_get(plan, "command"));
        json_object_del(plan, "command");
    }
    r = build_start(&job, &home, plan, STDERR_FILENO, err);
    if (r < 0)
        return r;

    AUTO_CLOSE int pidfd = pidfd_open(job.builder.pid, 0);
    struct pollfd fds[] = {{signals, POLLIN, 0}, {pidfd, POLLIN, 0}};
    if (pidfd >= 0 && poll(fds, ARRAY_LEN(fds), -1) > 0 && fds[0].revents)
        build_cancel(&job);
    r = build_finish(&job, err);
    if (r < 0 && fds[0].revents)
        r = err_set(err, r, "it was interrupted");
    return r < 0 ? err_wrap(err, r, "build the template '%s'", name) : 0;
}

static int set_text(json_t *plan, const char *key, const char *text, struct error *err)
{
    return text && json_object_set_new(plan, key, json_string(text)) < 0
               ? err_set(err, -EINVAL, "'%s' is not UTF-8 text", text)
               : 0;
}

static int set_number(json_t *object, const char *key, const char *text,
                      int (*parse)(const char *, uint64_t *, struct error *), struct error *err)
{
    uint64_t number = 0;

    int r = text ? parse(text, &number, err) : 0;
    if (r == 0 && text)
        json_object_set_new(object, key, json_integer((json_int_t)MIN(number, INT64_MAX / 2)));
    return r;
}

static int set_isolation(json_t *plan, const char *name, struct error *err)
{
    int r = tier_check_name(name, err);
    if (r < 0)
        return r;
    return set_text(plan, "isolation", name, err);
}

static int apply(json_t *plan, int option, const char *value, struct error *err)
{
    json_t *limits = json_object_get(plan, "limits");

    switch (option) {
    case OPT_FORCE:
        return json_object_set_new(plan, "force", json_true());
    case OPT_FILE:
        return set_text(plan, "source", value, err);
    case OPT_CONTEXT:
        return set_text(plan, "context", value, err);
    case OPT_BUILD_ARG:
        return args_add_pair(json_object_get(plan, "arguments"), value, err);
    case OPT_TARGET:
        return set_text(plan, "target_name", value, err);
    case OPT_PLATFORM:
        return platform_check(value, err);
    case OPT_WARM_UP_CMD:
        return json_object_set_new(plan, "starts_cmd", json_true());
    case OPT_WARM_UP:
        return set_text(plan, "command", value, err);
    case OPT_ISOLATION:
        return set_isolation(plan, value, err);
    case OPT_TIMEOUT:
        return set_number(plan, "timeout_ms", value, parse_duration, err);
    case OPT_MAX_SIZE:
        return set_number(plan, "max_bytes", value, parse_size, err);
    default:
        return limits_set_in_json(limits, (enum limit_kind)(option - OPT_MEMORY), value, err);
    }
}

static int read_dockerfile(json_t *plan, struct error *err)
{
    const char *path = json_get_text(plan, "source", "");
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FREE char *copy = strdup(path);

    if (fd < 0 || read_all(fd, &text, DOCKERFILE_MAX_BYTES) < 0 || !copy)
        return err_sys(err, "cannot read the Dockerfile '%s'", path);
    int r = text_decode(&text, path, err);
    if (r < 0)
        return r;
    const struct dockerfile_source source = {(char *)text.data, json_object_get(plan, "arguments"),
                                             .target = json_get_text(plan, "target_name", NULL)};
    r = dockerfile_parse_confined(&source, path, plan, err);
    if (r < 0)
        return r;
    return json_object_get(plan, "context") ? 0 : set_text(plan, "context", dirname(copy), err);
}

static int set_network(json_t *plan, const struct policy_options *network, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_FREE char *text = NULL;

    int r = policy_options_finish(network, NULL, NULL, &policy, err);
    if (r < 0)
        return r;
    r = policy_dump(&policy, &text, err);
    if (r < 0)
        return r;
    if (policy_asks(&policy) || policy.private.count > 0)
        return err_set(err, -ENOTSUP,
                       "a build cannot have approvals or private hosts; fetch such files "
                       "first, and COPY them");
    r = source_check_all(&policy, err);
    if (r < 0)
        return r;
    json_t *secrets = policy.secret_count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < policy.secret_count; i++)
        json_array_append_new(
            secrets, json_pack("[s, s]", policy.secrets[i].name, policy.secrets[i].where.text));
    if (secrets && json_object_set_new(plan, "secrets", secrets) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return set_text(plan, "policy", text, err);
}

int template_command_build(struct args *args, struct error *err)
{
    AUTO(policy_options_done) struct policy_options network = {0};
    json_auto_t *plan = build_plan_new();
    char **names = args->rest, **next_name = names;
    const char *value = NULL, *stray = NULL;

    while (*args->rest) {
        int option = args_next(args, &build_usage, &value, err);
        if (option == ARGS_END && *args->rest)
            *next_name++ = *args->rest++;
        if (option == ARGS_END)
            continue;
        int r = option < 0                     ? option
                : option < POLICY_OPTION_COUNT ? policy_options_add(&network, option, value, err)
                                               : apply(plan, option, value, err);
        if (r < 0)
            return option < 0 ? r : err_wrap(err, r, "%s", build_usage.options[option].name);
        stray = option == OPT_FORCE ? stray : build_usage.options[option].name;
    }
    *next_name = NULL;
    if (!json_object_get(plan, "source"))
        return stray ? err_set(err, -EINVAL, "%s is for a Dockerfile; name one with --file", stray)
                     : build_recipes(names, json_object_get(plan, "force"), err);
    if (!names[0] || names[1])
        return err_set(err, -EINVAL,
                       "give the template one name; the context is given with --context");
    struct limits limits = limits_from_json(json_object_get(plan, "limits"), true);
    int r = limits_check(&limits, err);
    if (r < 0)
        return r;
    r = read_dockerfile(plan, err);
    if (r < 0)
        return r;
    r = set_network(plan, &network, err);
    if (r < 0)
        return r;
    return run_plan(plan, names[0], err);
}

/* The last part of the source, with its tag: python:3.12-slim gives python-3.12-slim. */
static void derive_name(const struct reference *reference, char name[TEMPLATE_NAME_MAX + 1])
{
    static const char *const endings[] = {":latest", ".gz",  ".bz2", ".xz", ".zst",
                                          ".tgz",    ".tar", ".oci", NULL};
    char whole[PATH_MAX];

    path_format(whole, "%s", *reference->path ? reference->path : reference->name);
    for (size_t end = strlen(whole); end > 1 && whole[end - 1] == '/'; end--)
        whole[end - 1] = '\0';
    const char *last = basename(whole);
    size_t len = strcspn(last, "@");
    for (const char *const *ending = endings; *ending; ending++)
        len -= len > strlen(*ending) && str_starts(last + len - strlen(*ending), *ending)
                   ? strlen(*ending)
                   : 0;
    snprintf(name, TEMPLATE_NAME_MAX + 1, "%.*s", (int)len, last);
    for (; *name; name++)
        *name = (char)(isalnum((unsigned char)*name) || strchr("._", *name) ? tolower(*name) : '-');
}

static const struct option_spec import_specs[] = {
    {"--name", "NAME",
     "Give the template this name. The default is the last part of SOURCE with its tag, so "
     "app:1.0 becomes app-1.0."},
    WARM_UP_SPEC,
    MAX_SIZE_SPEC,
    {"--isolation", "TIER",
     "Choose the tier on which the new template is first started. The default is auto."},
    WARM_UP_CMD_SPEC,
    {0},
};

static const struct usage import_usage = {
    .synopsis = "Usage: cloche template import [options] SOURCE\n",
    .about = "Makes a template from a container image. " HELP_TEMPLATE
             " SOURCE is an image's name in a registry, an OCI layout folder or a tar file of "
             "one, or an archive from 'docker save'. The template keeps the image's ENV, USER and "
             "WORKDIR. For a private registry, Cloche uses the credentials that 'skopeo login' "
             "saved.\n",
    .options = import_specs,
    .notes = HELP_TIER "\n",
    .example = "  cloche template import --name app registry.example.com/team/app:1.0\n",
};

int template_command_import(struct args *args, struct error *err)
{
    json_auto_t *plan = build_plan_new();
    char name[TEMPLATE_NAME_MAX + 1];
    struct reference reference = {0};
    const char *given[5];

    int r = args_read(args, &import_usage, given, 1, 1, err);
    if (r < 0)
        return r;
    AUTO_FREE char *source = reference_for_user(args->rest[0]);
    if (!source)
        return err_set(err, -ENOMEM, "out of memory");
    r = reference_parse(source, &reference, err);
    if (r < 0)
        return r;
    r = set_text(plan, "source", args->rest[0], err);
    if (r < 0)
        return r;
    r = apply(plan, OPT_WARM_UP, given[1], err);
    if (r < 0)
        return r;
    r = apply(plan, OPT_MAX_SIZE, given[2], err);
    if (r < 0)
        return r;
    r = set_isolation(plan, given[3] ?: "auto", err);
    if (r < 0)
        return r;
    json_object_set_new(plan, "starts_cmd", given[4] ? json_true() : NULL);
    derive_name(&reference, name);
    json_array_append_new(json_object_get(plan, "steps"),
                          json_pack("{s:s, s:s, s:s, s:[o]}", "type", "FROM", "kind", "import",
                                    "text", args->rest[0], "words",
                                    dockerfile_quote(source, false)));
    return run_plan(plan, given[0] ?: name, err);
}
