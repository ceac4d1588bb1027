#include "cli/run_options.h"

#include "base/units.h"
#include "cli/help.h"
#include "client/remote_server.h"
#include "egress/keyring.h"
#include "egress/source.h"
#include "run/host_mounts.h"

#define MAX_ARTIFACTS 1000000

enum {
    OPT_IN = POLICY_OPTION_COUNT,
    OPT_TRUSTED,
    OPT_PRIVATE,
    OPT_OUT,
    OPT_PATCH,
    OPT_ENV,
    OPT_ISOLATION,
    OPT_TEMPLATE,
    OPT_MEMORY,
    OPT_CPUS,
    OPT_PIDS,
    OPT_DISK,
    OPT_TIMEOUT,
    OPT_MAX_OUTPUT,
    OPT_MAX_ARTIFACTS,
    OPT_PROMPT,
    OPT_TASK,
    OPT_RECEIPT,
    OPT_MOUNT,
    OPT_WRITABLE, /* a session has none from here on */
    OPT_COLD,
    OPT_CODE, /* nor has a file */
    OPT_JSON,
};

static const struct option_spec specs[] = {
    POLICY_OPTION_SPECS,
    [OPT_CODE] = {"--code", "FILE",
                  "Run this Python script. A FILE of - reads the script from standard input."},
    [OPT_IN] = {"--in", "PATH",
                "Copy a file or folder into /home/user in the sandbox. Repeatable."},
    [OPT_TRUSTED] = {"--trusted", "PATH",
                     "Label an input as trusted, because no stranger wrote it. A PATH of - means "
                     "standard input. Repeatable."},
    [OPT_PRIVATE] = {"--private", "PATH",
                     "Label an input as private, because it must not leak. A PATH of - means "
                     "standard input. Repeatable."},
    [OPT_OUT] = {"--out", "DIR",
                 "Save in DIR the files that the command created or changed in /home/user."},
    [OPT_PATCH] = {"--patch", "FILE",
                   "Write the changes to the --in folder to FILE, as a patch for 'git apply'."},
    [OPT_MOUNT] = {"--mount", "HOST:GUEST",
                   "Show the host's folder HOST, read-only, at the path GUEST in the sandbox. "
                   "Repeatable."},
    [OPT_ENV] = {"--env", "K=V",
                 "Set an environment variable. The sandbox inherits none from the host. "
                 "Repeatable."},
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "Choose the tier: auto, microvm, gvisor or container. The default is auto."},
    [OPT_TEMPLATE] = {"--template", "NAME",
                      "Start from this template. The default is base, or python with --code."},
    [OPT_WRITABLE] = {"--writable", NULL,
                      "Run as root, and make the sandbox's whole system writable. The template "
                      "does not change."},
    [OPT_COLD] = {"--cold", NULL,
                  "Boot a new sandbox, instead of restoring a saved one or taking one that the "
                  "server has ready."},
    [OPT_MEMORY] = {"--memory", "SIZE", HELP_MEMORY},
    [OPT_CPUS] = {"--cpus", "N", HELP_CPUS},
    [OPT_PIDS] = {"--pids", "N", HELP_PIDS},
    [OPT_DISK] = {"--disk", "SIZE", HELP_DISK},
    [OPT_TIMEOUT] = {"--timeout", "TIME", "Stop the command after this long. The default is 60s."},
    [OPT_MAX_OUTPUT] = {"--max-output", "SIZE",
                        "Keep this much of standard output, and as much of standard error. The "
                        "default is 16M."},
    [OPT_MAX_ARTIFACTS] = {"--max-artifacts", "N", "Return at most N files. The default is 10000."},
    [OPT_PROMPT] = {"--prompt", "TEXT",
                    "Record what the user asked for. The text appears in the receipt and in "
                    "requests for approval."},
    [OPT_TASK] = {"--task", "ID",
                  "Join a task from 'cloche task create', and stay within its grant."},
    [OPT_RECEIPT] = {"--receipt", "FILE", "Write a receipt to FILE."},
    [OPT_JSON] = {"--json", NULL,
                  "Print one JSON object that holds the output, the exit status and the list of "
                  "returned files."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche run [options] -- COMMAND [ARG...]\n"
                "       cloche run [options] --code FILE [-- ARG...]\n",
    .about = "Runs one command or Python script in a new sandbox, prints its output, and destroys "
             "the sandbox. The sandbox sees only the files that you give it, and has no network "
             "unless you allow hosts.\n",
    .options = specs,
    .notes = HELP_TEMPLATE " " HELP_TIER "\n\n" HELP_LABELS "\n\n" HELP_TASK " " HELP_RECEIPT
                           "\n\n" HELP_UNITS "\n\n"
                           "The exit status is the command's own, except in these cases:\n"
                           "  123    The command succeeded, but some output or files were lost.\n"
                           "  124    The command reached its --timeout.\n"
                           "  125    Cloche itself failed, or an option was wrong.\n"
                           "  126    The command could not be run.\n"
                           "  127    The command was not found.\n"
                           "  137    The command ran out of memory, or got SIGKILL.\n"
                           "  128+N  Signal N ended the command.\n",
    .example = "  cloche run --in sales.csv --out results --code quartiles.py\n"
               "  cloche run --allow example.com -- curl -s https://example.com\n",
};

/* A copy of `specs`, which session_usage() fills in. */
static struct option_spec mcp_specs[ARRAY_LEN(specs)];

static const struct usage mcp_usage = {
    .synopsis = "Usage: cloche mcp [options]\n",
    .about = "Gives a model sandboxes through the Model Context Protocol (MCP), on standard input "
             "and output. An MCP client starts this command. The model gets tools that run code "
             "and handle files, and each sandbox keeps its state between calls. No tool can "
             "change what these options set.\n",
    .options = mcp_specs,
    .omitted = OPTION_BIT(OPT_WRITABLE) | OPTION_BIT(OPT_COLD) | OPTION_BIT(OPT_CODE) |
               OPTION_BIT(OPT_JSON),
    .notes = HELP_TEMPLATE " " HELP_TIER "\n\n" HELP_LABELS "\n\n" HELP_TASK " " HELP_RECEIPT
                           "\n\n" HELP_UNITS "\n",
    .example = "  cloche mcp --in data --out results --allow packages.example.com\n",
};

static const struct usage *session_usage(void)
{
    memcpy(mcp_specs, specs, sizeof(specs));
    mcp_specs[OPT_TEMPLATE].help = "Start from this template. The default is python.";
    mcp_specs[OPT_OUT].help = "Save in DIR the files that the model creates, changes or exports.";
    mcp_specs[OPT_TRUSTED].help =
        "Label an input as trusted, because no stranger wrote it. Repeatable.";
    mcp_specs[OPT_PRIVATE].help =
        "Label an input as private, because it must not leak. Repeatable.";
    mcp_specs[OPT_TIMEOUT].help = "Stop a tool call after this long. The default is 50s.";
    mcp_specs[OPT_MAX_OUTPUT].help =
        "Limit the text that each tool call returns. The default is 24K.";
    return &mcp_usage;
}

/* A later variable replaces an earlier one, so those from a file go `first`. */
static int add_variable(struct run *run, const char *text, bool first, struct error *err)
{
    size_t count = 0;

    if (*text == '=' || !strchr(text, '='))
        return err_set(err, -EINVAL, "write NAME=VALUE; nothing is inherited from the host");
    while (run->request.env[count])
        count++;
    const char **env = reallocarray(run->request.env, count + 2, sizeof(*env));
    if (!env)
        return err_set(err, -ENOMEM, "out of memory");
    run->request.env = env;
    memmove(env + first, env, count * sizeof(*env));
    env[first ? 0 : count] = text;
    env[count + 1] = NULL;
    return 0;
}

static int apply(struct run_options *options, int option, const char *value, struct error *err)
{
    struct run *run = &options->run;
    struct limits *limits = &run->sandbox.limits;

    switch (option) {
    case OPT_CODE:
        if (options->code)
            return err_set(err, -EINVAL, "a run has one script; pass the others with --in");
        options->code = value;
        return 0;
    case OPT_IN:
        return inputs_add(&run->inputs, value, err);
    case OPT_TRUSTED:
    case OPT_PRIVATE:
        return inputs_label(&run->inputs, value, option == OPT_PRIVATE, err);
    case OPT_PROMPT:
        options->prompt = value;
        return 0;
    case OPT_TASK:
        options->task_id = value;
        return 0;
    case OPT_RECEIPT:
        options->receipt = value;
        return 0;
    case OPT_OUT:
        options->out_dir = value;
        return 0;
    case OPT_PATCH:
        options->patch = value;
        return 0;
    case OPT_MOUNT:
        return host_mounts_add(&run->sandbox, value, err);
    case OPT_ENV:
        return add_variable(run, value, false, err);
    case OPT_ISOLATION:
        options->isolation = value;
        return tier_check_name(value, err);
    case OPT_TEMPLATE:
        run->sandbox.template = value;
        return 0;
    case OPT_WRITABLE:
        limits->writable = true;
        return 0;
    case OPT_COLD:
        run->sandbox.cold = true;
        return 0;
    case OPT_MEMORY:
    case OPT_CPUS:
    case OPT_PIDS:
    case OPT_DISK:
        return limits_set(limits, (enum limit_kind)(option - OPT_MEMORY), value, err);
    case OPT_TIMEOUT:
        return parse_duration(value, &run->timeout_ms, err);
    case OPT_MAX_OUTPUT:
        options->chose_max_output = true;
        return parse_size(value, &run->max_output, err);
    case OPT_MAX_ARTIFACTS:
        return parse_count(value, &run->max_artifacts, err);
    case OPT_JSON:
        options->json = true;
        return 0;
    default:
        return policy_options_add(&options->network, option, value, err);
    }
}

/* A file's key is an option's name, as in max_output. Returns that option, or -ENOKEY. */
static int find_setting(const char *key)
{
    for (int option = OPT_IN; option < OPT_CODE; option++) {
        const char *name = specs[option].name + strlen("--"), *next = key;
        for (; *name && *next == (*name == '-' ? '_' : *name); name++)
            next++;
        if (!*name && !*next)
            return option;
    }
    return -ENOKEY;
}

static bool takes_paths(int option)
{
    return (option >= OPT_IN && option <= OPT_PRIVATE) || option == OPT_MOUNT;
}

/* Appends to `texts` what would have followed the option on the command line. */
static int spell_setting(int option, const json_t *value, json_t *texts, struct error *err)
{
    const char *name;
    json_t *item;
    int r = 0;

    if (!specs[option].value) {
        if (!json_is_boolean(value))
            return err_set(err, -EINVAL, "write true or false");
        r = json_is_true(value) ? json_array_append_new(texts, json_string("")) : 0;
    } else if (option == OPT_ENV) {
        r = json_is_object(value) ? 0 : -1;
        json_object_foreach ((json_t *)value, name, item)
            r |= json_is_string(item) && !strchr(name, '=')
                     ? json_array_append_new(texts,
                                             json_sprintf("%s=%s", name, json_string_value(item)))
                     : -1;
    } else if (takes_paths(option)) {
        r = json_array_extend(texts, (json_t *)value);
        for (size_t i = 0; i < json_array_size(value); i++)
            r |= json_is_string(json_array_get(value, i)) ? 0 : -1;
    } else if (json_is_number(value)) {
        r = json_array_append_new(texts, json_sprintf("%.15g", json_number_value(value)));
    } else {
        r = json_is_string(value) ? json_array_append(texts, (json_t *)value) : -1;
    }
    if (r < 0)
        return err_set(err, -EINVAL, "write %s",
                       option == OPT_ENV     ? "an object like {\"NAME\": \"value\"}"
                       : takes_paths(option) ? "a list of paths"
                                             : "some text or a number");
    return 0;
}

static int apply_setting(void *context, const char *key, const json_t *value, struct error *err)
{
    struct run_options *options = context;
    size_t first = json_array_size(options->texts);

    int option = find_setting(key);
    if (options->is_session && option >= OPT_WRITABLE)
        return err_set(err, -EINVAL, "this is for 'cloche run'; leave it out");
    if (option < 0 || json_is_null(value))
        return MIN(option, 0);
    int r = spell_setting(option, value, options->texts, err);
    for (size_t i = first; r == 0 && i < json_array_size(options->texts); i++) {
        const char *text = json_string_value(json_array_get(options->texts, i));
        if (option == OPT_ENV)
            r = add_variable(&options->run, text, true, err);
        else if (takes_paths(option) || !(options->given >> option & 1))
            r = apply(options, option, text, err);
    }
    return r;
}

static int prepare(struct run_options *options, size_t word_count, struct error *err)
{
    options->run.request.argv =
        calloc(word_count + 3, sizeof(char *)); /* python3, the script and NULL */
    options->run.request.env = calloc(1, sizeof(char *));
    options->texts = json_array();
    return options->run.request.argv && options->run.request.env && options->texts
               ? 0
               : err_set(err, -ENOMEM, "out of memory");
}

int run_options_check_setting(void *context, const char *key, const json_t *value,
                              struct error *err)
{
    AUTO(run_options_done) struct run_options options = RUN_OPTIONS_DEFAULT;

    (void)context;
    int r = prepare(&options, 0, err);
    if (r == 0 && takes_paths(find_setting(key))) /* whose files need not be there yet */
        return spell_setting(OPT_IN, value, options.texts, err);
    return r < 0 ? r : apply_setting(&options, key, value, err);
}

/* A session may be rolled back or replaced, and what it has saved must have the same placeholders.
 * Its secrets are read now too, since its sandbox is not opened before a tool needs it. */
static int prepare_secrets(struct run_options *options, struct error *err)
{
    struct buffer *keyring = &options->keyring;

    buffer_done(keyring);
    options->run.sandbox.keyring = (struct cursor){0};
    if (!options->is_session || options->policy.secret_count == 0 || remote_is_on())
        return 0;
    int r = source_check_all(&options->policy, err);
    if (r < 0)
        return r;
    r = keyring_draw(keyring, err);
    if (r < 0)
        return r;
    options->run.sandbox.keyring = cursor_over(keyring->data, keyring->len);
    return 0;
}

int run_options_apply_policy(struct run_options *options, struct error *err)
{
    const struct policy *policy = &options->policy;

    free(options->policy_text);
    options->policy_text = NULL;
    int r = policy_dump(policy, &options->policy_text, err);
    options->run.sandbox.policy = options->policy_text;
    options->run.sandbox.has_secrets = policy->secret_count > 0;
    for (size_t i = 0; r == 0 && i < policy->secret_count; i++) {
        const char *name = policy->secrets[i].name;
        for (const char **variable = options->run.request.env; *variable; variable++) {
            if (str_starts(*variable, name) && (*variable)[strlen(name)] == '=')
                return err_set(err, -EINVAL,
                               "%s is a secret, so --env must not put it in the sandbox", name);
        }
    }
    if (r < 0)
        return r;
    return prepare_secrets(options, err);
}

static int set_policy(struct run_options *options, struct error *err)
{
    if (!options->network.flags && !options->network.file.json)
        return 0;
    int r = policy_options_finish(&options->network, apply_setting, options, &options->policy, err);
    if (r < 0)
        return r;
    return run_options_apply_policy(options, err);
}

static int read_options(struct run_options *options, struct args *args, struct error *err)
{
    for (;;) {
        const char *value = NULL;
        int option = args_next(args, options->is_session ? session_usage() : &usage, &value, err);
        if (option == ARGS_END)
            return 0;
        int r = option < 0 ? option : apply(options, option, value, err);
        options->given |= option < 0 ? 0 : OPTION_BIT(option);
        if (r < 0) {
            /* A program that asked for JSON wants this error as JSON too. */
            for (char **word = args->rest; *word && !str_equal(*word, "--"); word++)
                options->json |= str_equal(*word, specs[OPT_JSON].name);
            return option < 0 ? r : err_wrap(err, r, "%s", specs[option].name);
        }
    }
}

static int set_command(struct run_options *options, char **words, struct error *err)
{
    struct run *run = &options->run;
    const char **next = run->request.argv;

    if (!options->code && !*words)
        return err_set(err, -EINVAL, "there is nothing to run; give '-- COMMAND' or '--code FILE'");
    if (options->code) {
        char *path = stpcpy(options->script, "./");
        int r = inputs_add_script(&run->inputs, options->code, path, err);
        if (r < 0)
            return r;
        run->request.python = true;
        *next++ = "python3";
        *next++ = *path == '-' ? options->script : path; /* not to be taken for an option */
    }
    while (*words)
        *next++ = *words++;
    return 0;
}

int run_options_parse(struct run_options *options, struct args *args, struct error *err)
{
    struct run *run = &options->run;
    size_t word_count = 0;

    while (args->rest[word_count])
        word_count++;
    run->sandbox.limits.unchosen = LIMITS_ALL_UNCHOSEN;
    int r = prepare(options, word_count, err);
    if (r < 0)
        return r;
    r = read_options(options, args, err);
    if (r < 0)
        return r;
    r = set_policy(options, err);
    if (r < 0)
        return r;
    r = limits_check(&run->sandbox.limits, err);
    if (r < 0)
        return r;
    if (run->timeout_ms == 0 || run->timeout_ms > RUN_MAX_TIMEOUT_MS)
        return err_set(err, -ERANGE, "--timeout must be from 1 ms to a year");
    if (run->max_artifacts > MAX_ARTIFACTS)
        return err_set(err, -ERANGE, "--max-artifacts must be at most %d", MAX_ARTIFACTS);
    if (!run->sandbox.template)
        run->sandbox.template = options->code || options->is_session ? "python" : "base";
    if (options->task_id && options->prompt)
        return err_set(err, -EINVAL,
                       "the task has its prompt already, which cannot change; leave out --prompt");
    r = options->is_session ? args_finish(args, err) : set_command(options, args->rest, err);
    if (r < 0)
        return r;
    host_mounts_label(&run->sandbox, &run->inputs);
    return inputs_add_labelled(&run->inputs, &run->sandbox, err);
}

void run_options_done(struct run_options *options)
{
    run_request_done(&options->run.request);
    inputs_done(&options->run.inputs);
    close_fd(&options->run.out_fd);
    close_fd(&options->run.patch_fd);
    host_mounts_done(&options->run.sandbox);
    policy_options_done(&options->network);
    json_decref(options->texts);
    policy_done(&options->policy);
    buffer_done(&options->keyring);
    free(options->policy_text);
}
