#include "cli/run_options.h"

#include "base/units.h"

#define MAX_TIMEOUT_MS (UINT64_C(365) * 24 * 3600 * 1000)
#define MAX_ARTIFACTS 1000000

enum {
    OPT_CODE,
    OPT_IN,
    OPT_OUT,
    OPT_ENV,
    OPT_ISOLATION,
    OPT_TEMPLATE,
    OPT_WRITABLE,
    OPT_COLD,
    OPT_MEMORY,
    OPT_CPUS,
    OPT_PIDS,
    OPT_DISK,
    OPT_TIMEOUT,
    OPT_MAX_OUTPUT,
    OPT_MAX_ARTIFACTS,
    OPT_JSON,
};

static const struct option_spec specs[] = {
    [OPT_CODE] = {"--code", "FILE", "Python script for the warm interpreter; - is standard input"},
    [OPT_IN] = {"--in", "PATH", "Copy a file or folder into /home/user; repeatable"},
    [OPT_OUT] = {"--out", "DIR", "Return the files that the task made or changed there"},
    [OPT_ENV] = {"--env", "K=V", "Set a variable; none is inherited; repeatable"},
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "auto (default), microvm, gvisor, or container for trusted code"},
    [OPT_TEMPLATE] = {"--template", "NAME", "Default: base, or python with --code"},
    [OPT_WRITABLE] = {"--writable", NULL, "Run as root, on a throwaway writable system"},
    [OPT_COLD] = {"--cold", NULL, "Boot afresh, without a snapshot or a pool"},
    [OPT_MEMORY] = {"--memory", "SIZE", "Memory, with the task's files (default 1G)"},
    [OPT_CPUS] = {"--cpus", "N", "CPUs; fractions work (default 1)"},
    [OPT_PIDS] = {"--pids", "N", "Processes and threads (default 512)"},
    [OPT_DISK] = {"--disk", "SIZE", "All files together (default 1G)"},
    [OPT_TIMEOUT] = {"--timeout", "TIME", "Wall time, such as 90, 90s or 2m (default 60s)"},
    [OPT_MAX_OUTPUT] = {"--max-output", "SIZE", "Bytes kept of each stream (default 16M)"},
    [OPT_MAX_ARTIFACTS] = {"--max-artifacts", "N", "Files returned (default 10000)"},
    [OPT_JSON] = {"--json", NULL, "Print one JSON object instead of the streams"},
    {0},
};

static const struct usage usage = {
    "Usage: cloche run [options] -- COMMAND [ARG...]\n"
    "       cloche run [options] --code FILE [-- ARG...]\n\n"
    "Runs one task in a sandbox that has no network, and then destroys the sandbox.\n",
    specs,
    "The exit status is the task's, or:\n"
    "  124 timeout   125 Cloche's own error   126 cannot be run   127 not found\n"
    "  137 out of memory   128+N signal N\n\n"
    "Example:\n"
    "  cloche run --in sales.csv --out results --code quartiles.py\n",
};

static void list_append(const char **list, const char *item)
{
    while (*list)
        list++;
    *list = item;
}

static int apply(struct run_options *options, int option, const char *value, struct error *err)
{
    struct task *task = &options->task;
    struct limits *limits = &task->sandbox.limits;

    switch (option) {
    case OPT_CODE:
        if (options->code)
            return err_set(err, -EINVAL, "a task has one script; pass the others with --in");
        options->code = value;
        return 0;
    case OPT_IN:
        return inputs_add(&task->inputs, value, err);
    case OPT_OUT:
        options->out_dir = value;
        return 0;
    case OPT_ENV:
        if (*value == '=' || !strchr(value, '='))
            return err_set(err, -EINVAL, "write NAME=VALUE; nothing is inherited from the host");
        list_append(task->request.env, value);
        return 0;
    case OPT_ISOLATION:
        options->isolation = value;
        return tier_check_name(value, err);
    case OPT_TEMPLATE:
        task->sandbox.template = value;
        return 0;
    case OPT_WRITABLE:
        limits->writable = true;
        return 0;
    case OPT_COLD:
        task->sandbox.cold = true;
        return 0;
    case OPT_MEMORY:
        return parse_size(value, &limits->memory_bytes, err);
    case OPT_CPUS:
        return parse_milli(value, &limits->cpu_milli, err);
    case OPT_PIDS:
        return parse_count(value, &limits->pids, err);
    case OPT_DISK:
        return parse_size(value, &limits->disk_bytes, err);
    case OPT_TIMEOUT:
        return parse_duration(value, &task->timeout_ms, err);
    case OPT_MAX_OUTPUT:
        return parse_size(value, &task->max_output, err);
    case OPT_MAX_ARTIFACTS:
        return parse_count(value, &task->max_artifacts, err);
    default:
        options->json = true;
        return 0;
    }
}

static int read_options(struct run_options *options, struct args *args, struct error *err)
{
    for (;;) {
        const char *value = NULL;
        int option = args_next(args, &usage, &value, err);
        if (option == ARGS_END)
            return 0;
        int r = option < 0 ? option : apply(options, option, value, err);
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
    struct task *task = &options->task;
    const char **next = task->request.argv;

    if (!options->code && !*words)
        return err_set(err, -EINVAL, "there is nothing to run; give '-- COMMAND' or '--code FILE'");
    if (options->code) {
        char *path = stpcpy(options->script, "./");
        int r = inputs_add_script(&task->inputs, options->code, path, err);
        if (r < 0)
            return r;
        task->request.python = true;
        *next++ = "python3";
        *next++ = *path == '-' ? options->script : path; /* not to be taken for an option */
    }
    while (*words)
        *next++ = *words++;
    return 0;
}

int run_options_parse(struct run_options *options, struct args *args, struct error *err)
{
    struct task *task = &options->task;
    size_t most = 3; /* python3, the script and NULL */

    for (char **word = args->rest; *word; word++)
        most++;
    task->request.argv = calloc(most, sizeof(char *));
    task->request.env = calloc(most, sizeof(char *));
    if (!task->request.argv || !task->request.env)
        return err_set(err, -ENOMEM, "out of memory");

    int r = read_options(options, args, err);
    if (r == 0)
        r = limits_check(&task->sandbox.limits, err);
    if (r < 0)
        return r;
    if (task->timeout_ms == 0 || task->timeout_ms > MAX_TIMEOUT_MS)
        return err_set(err, -ERANGE, "--timeout must be from 1 ms to a year");
    if (task->max_artifacts > MAX_ARTIFACTS)
        return err_set(err, -ERANGE, "--max-artifacts must be at most %d", MAX_ARTIFACTS);
    if (!task->sandbox.template)
        task->sandbox.template = options->code ? "python" : "base";
    return set_command(options, args->rest, err);
}

void run_options_done(struct run_options *options)
{
    task_request_done(&options->task.request);
    inputs_done(&options->task.inputs);
    close_fd(&options->task.out_fd);
}
