/* cloche task and cloche receipt. Unless remote, they work on the state folder and need no server.
 */
#include "audit/receipt.h"
#include "audit/sandbox_log.h"
#include "audit/task.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/policy_options.h"
#include "cli/timeline.h"
#include "client/server_link.h"

#define PROMPT_SHOWN_BYTES 60
#define TASKS "/cloche/v1/tasks"

enum {
    OPT_PROMPT = POLICY_OPTION_COUNT,
    OPT_PARENT,
    OPT_OWNER,
    OPT_JSON,
};

static const struct option_spec specs[] = {
    POLICY_OPTION_SPECS,
    [OPT_PROMPT] = {"--prompt", "TEXT",
                    "Record what the user asked for, in the user's own words. This option is "
                    "required."},
    [OPT_PARENT] = {"--parent", "ID",
                    "Create a sub-task of this task. A sub-task's grant can be narrower than its "
                    "parent's, but not wider."},
    [OPT_OWNER] = {"--owner", "NAME",
                   "Let this owner's API keys use the task. The default owner is named 'default'."},
    [OPT_JSON] = {"--json", NULL, "Print the result as JSON."},
    {0},
};

static const struct usage create_usage = {
    .synopsis = "Usage: cloche task create --prompt TEXT [options]\n",
    .about = "Creates a task and prints its id. " HELP_TASK
             " Create the task before the agent reads anything, because neither can change "
             "later.\n\n"
             "The network options form the grant. To grant tools or set budgets, put them in a "
             "--policy file. A sandbox joins the task with --task, or from an SDK with the "
             "metadata key cloche_task.\n",
    .options = specs,
    .notes = HELP_LABELS "\n\n" HELP_OWNER "\n",
    .example = "  task=$(cloche task create --prompt 'Chart the sales' --allow api.example.com)\n"
               "  cloche run --task $task --in sales.csv --code chart.py\n",
};

static const struct usage ls_usage = {
    .synopsis = "Usage: cloche task ls [--json]\n",
    .about = "Lists the tasks, oldest first. Each row shows a task's id, when it was created, "
             "whether it has taken in untrusted or private data, and the start of its prompt.\n",
    .options = specs,
    .omitted = ~OPTION_BIT(OPT_JSON),
    .notes = HELP_TASK "\n",
    .example = "  cloche task ls\n",
};

static const struct usage task_receipt_usage = {
    .synopsis = "Usage: cloche task receipt ID\n",
    .about = "Prints a receipt for a task, which is a signed copy of the task's log so far. "
             "'cloche verify' checks it. This command does the same as 'cloche receipt'.\n",
    .options = specs,
    .omitted = EVERY_OPTION,
    .notes = HELP_TASK "\n",
    .example = "  cloche task receipt $task > task.receipt\n",
};

static const struct usage rm_usage = {
    .synopsis = "Usage: cloche task rm ID...\n",
    .about = "Removes tasks and deletes their logs. A removed task's sandboxes can start no more "
             "commands and open no more connections.\n",
    .options = specs,
    .omitted = EVERY_OPTION,
    .notes = HELP_TASK "\n",
    .example = "  cloche task rm $task\n",
};

static const struct subcommand subcommands[] = {
    {"task create", "Create a task and print its id.", &create_usage},
    {"task ls", "List the tasks.", &ls_usage},
    {"task receipt", "Print a signed copy of a task's log.", &task_receipt_usage},
    {"task rm", "Remove tasks and their logs.", &rm_usage},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche task SUBCOMMAND [options]\n",
    .about = "Manages tasks. " HELP_TASK
             " Both are fixed before the agent reads anything, so text that the agent reads later "
             "cannot widen its permissions.\n",
    .options = specs,
    .subcommands = subcommands,
    .example = "  task=$(cloche task create --prompt 'Chart the sales' --allow api.example.com)\n"
               "  cloche run --task $task --in sales.csv --code chart.py\n",
};

static int take_setting(void *grant, const char *key, const json_t *value, struct error *err)
{
    int r = task_check_setting(key, value, err);
    if (r < 0)
        return r;
    if (json_object_set(grant, key, (json_t *)value) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* In all of these, `home` is NULL for a remote server. */
static int make_task(const struct home *home, const struct task_order *order, json_t **ret_view,
                     struct error *err)
{
    AUTO_TASK(task);

    if (!home)
        return api_call("POST", TASKS,
                        json_pack("{s:o, s:O, s:s*}", "prompt", json_text(order->prompt), "grant",
                                  order->grant, "parent", order->parent),
                        ret_view, err);
    int r = task_create(&task, home, order, err);
    if (r < 0)
        return r;
    *ret_view = task_view(&task);
    return 0;
}

static int list_ids(const struct home *home, json_t *ids, struct error *err)
{
    if (home)
        return task_list(home, NULL, 0, ids, err);
    int r = api_limit_to(API_ROUTES("GET " TASKS, "GET " TASKS "/"), err);
    if (r < 0)
        return r;
    return api_list(TASKS, ids, err);
}

/* A task that cannot be read is shown with the reason. */
static json_t *view_of(const struct home *home, const char *id)
{
    json_t *view = NULL;
    struct error err;
    AUTO_TASK(task);
    int r;

    if (home)
        r = task_open(&task, home, id, NULL, &err);
    else
        r = api_call("GET", http_target(TASKS "/", id, "").text, NULL, &view, &err);
    if (r < 0)
        return json_pack("{s:s, s:o}", "taskID", id, "error", json_text(err.text));
    return home ? task_view(&task) : view;
}

/* A server that runs may have entries yet to write, or on a node, a later copy of the log. */
static int make_sandbox_receipt(const struct home *home, const char *id, struct buffer *envelope,
                                struct error *err)
{
    json_auto_t *status = NULL;
    AUTO_LOG(log);

    if (!home || server_status(home, &status, err) == 0)
        return api_fetch(http_target("/cloche/v1/sandboxes/", id, "/receipt").text, envelope, err);
    int r = sandbox_log_open(&log, home, id, NULL, NULL, err);
    if (r < 0)
        return r;
    return receipt_make_apart(home, &log, envelope, err);
}

static int make_receipt(const struct home *home, const char *id, struct buffer *envelope,
                        struct error *err)
{
    AUTO_TASK(task);

    if (log_is_sandbox_id(id))
        return make_sandbox_receipt(home, id, envelope, err);
    if (!home)
        return api_fetch(http_target(TASKS "/", id, "/receipt").text, envelope, err);
    int r = task_open(&task, home, id, NULL, err);
    if (r < 0)
        return r;
    return receipt_make(home, &task.log, envelope, err);
}

static int remove_all(const struct home *home, char **ids, struct error *err)
{
    int r = home ? 0 : api_limit_to(API_ROUTES("DELETE " TASKS "/"), err);

    for (; r == 0 && *ids; ids++) {
        if (home)
            r = task_remove(home, *ids, NULL, err);
        else
            r = api_call("DELETE", http_target(TASKS "/", *ids, "").text, NULL, NULL, err);
    }
    return r;
}

/* Opens `own` and points `ret_home` at it, unless the server is remote. */
static int open_home(struct home *own, const struct home **ret_home, struct error *err)
{
    *ret_home = remote_is_on() ? NULL : own;
    return *ret_home ? home_open(own, err) : 0;
}

static int create(struct args *args, struct error *err)
{
    AUTO_HOME struct home own = {.fd = -1};
    const struct home *home;
    AUTO(policy_options_done) struct policy_options network = {0};
    const char *given[OPT_JSON + 1] = {0}, *value = NULL;
    AUTO_POLICY struct policy policy = {0};
    json_auto_t *grant = json_object();
    json_auto_t *view = NULL;

    for (int option; (option = args_next(args, &create_usage, &value, err)) != ARGS_END;
         given[option] = value) {
        if (option < 0)
            return option;
        if (option < POLICY_OPTION_COUNT && policy_options_add(&network, option, value, err) < 0)
            return err_wrap(err, -EINVAL, "%s", usage.options[option].name);
    }
    if (!given[OPT_PROMPT])
        return err_set(err, -EINVAL, "give the user's --prompt");
    if (given[OPT_OWNER] && given[OPT_PARENT])
        return err_set(err, -EINVAL, "a sub-task has its parent's owner; leave out --owner");
    if (given[OPT_OWNER] && remote_is_on())
        return err_set(err, -EINVAL,
                       "a key's tasks are its own owner's; leave out --owner, or put that owner's "
                       "key in " KEY_VARIABLE);
    int r = args_finish(args, err);
    if (r < 0)
        return r;
    r = policy_options_finish(&network, take_setting, grant, &policy, err);
    if (r < 0)
        return r;
    r = open_home(&own, &home, err);
    if (r < 0)
        return r;
    json_object_update(grant, policy.json);
    r = make_task(home,
                  &(struct task_order){given[OPT_PROMPT], grant, given[OPT_PARENT],
                                       .owner = given[OPT_OWNER] ?: DEFAULT_OWNER},
                  &view, err);
    if (r < 0)
        return r;
    if (given[OPT_JSON])
        return json_print(view, err);
    timeline_print("%s", json_get_text(view, "taskID", ""));
    return 0;
}

static int by_age(const void *a, const void *b)
{
    return strcmp(json_get_text(*(json_t *const *)a, "createdAt", ""),
                  json_get_text(*(json_t *const *)b, "createdAt", ""));
}

static int list(const struct home *home, bool as_json, struct error *err)
{
    json_auto_t *ids = json_array();
    json_auto_t *sorted = json_array();

    int r = list_ids(home, ids, err);
    if (r < 0)
        return r;
    AUTO_FREE json_t **views = calloc(json_array_size(ids) + 1, sizeof(json_t *));
    if (!views)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < json_array_size(ids); i++)
        views[i] = view_of(home, json_text_at(ids, i));
    qsort(views, json_array_size(ids), sizeof(json_t *), by_age);
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_array_append_new(sorted, views[i]);
    if (as_json)
        return json_print(sorted, err);

    printf("%-16s %-24s %-17s %s\n", "ID", "CREATED", "HOLDS", "PROMPT");
    for (size_t i = 0; i < json_array_size(sorted); i++) {
        const json_t *view = json_array_get(sorted, i);
        timeline_print("%-16s %-24s %-17s %.*s", json_get_text(view, "taskID", ""),
                       json_get_text(view, "createdAt", "-"),
                       labels_text(labels_stored(json_object_get(view, "labels"))),
                       PROMPT_SHOWN_BYTES,
                       json_get_text(view, "prompt", json_get_text(view, "error", "")));
    }
    return 0;
}

static int print_receipt(const struct home *home, const char *id, struct error *err)
{
    AUTO_BUFFER struct buffer envelope = {0};
    AUTO(output_done) struct output output = {0};

    int r = make_receipt(home, id, &envelope, err);
    if (r < 0)
        return r;
    /* A receipt is ASCII, but a server may send anything. On a terminal this keeps it inert. */
    r = output_take(&output, LANE_OUT, envelope.data, envelope.len, err);
    return r < 0 ? err_wrap(err, r, "write the receipt") : 0;
}

static const struct usage receipt_usage = {
    .synopsis = "Usage: cloche receipt ID\n",
    .about = "Prints a receipt, which is a signed copy of a log as it stands. ID names a task, or "
             "a sandbox that is running or has ended. If the sandbox belongs to a task, the "
             "receipt covers the whole task. 'cloche verify' checks a receipt.\n",
    .notes = HELP_TASK "\n",
    .example = "  cloche receipt $id > job.receipt\n",
};

int command_receipt(struct args *args, struct error *err)
{
    AUTO_HOME struct home own = {.fd = -1};
    const struct home *home;

    int r = args_read(args, &receipt_usage, NULL, 1, 1, err);
    if (r < 0)
        return r;
    r = open_home(&own, &home, err);
    if (r < 0)
        return r;
    return print_receipt(home, args->rest[0], err);
}

int command_task(struct args *args, struct error *err)
{
    AUTO_HOME struct home own = {.fd = -1};
    const char *given[OPT_JSON + 1];
    const struct home *home;

    if (str_equal(*args->rest ?: "", "create"))
        return create(&(struct args){.command = "task create", .rest = args->rest + 1}, err);
    int r = args_read(args, &usage, given, 0, SIZE_MAX, err);
    if (r < 0)
        return r;
    const char *action = *args->rest ? *args->rest++ : "";
    char **ids = args->rest;
    r = open_home(&own, &home, err);
    if (r < 0)
        return r;
    if (str_equal(action, "ls") && !ids[0])
        return list(home, given[OPT_JSON] != NULL, err);
    if (str_equal(action, "receipt") && ids[0] && !ids[1])
        return print_receipt(home, ids[0], err);
    if (str_equal(action, "rm") && ids[0])
        return remove_all(home, ids, err);
    return err_set(err, -EINVAL,
                   "write 'create', 'ls', 'receipt ID' or 'rm ID'; see 'cloche task --help'");
}
