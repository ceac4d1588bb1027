/* cloche task and cloche receipt. Unless remote, they work on the state folder and need no server.
 */
#include "audit/receipt.h"
#include "audit/sandbox_log.h"
#include "audit/task.h"
#include "cli/api_client.h"
#include "cli/commands.h"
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

static const struct usage usage = {
    "Usage: cloche task create --prompt TEXT [options]\n"
    "       cloche task ls [--json]\n"
    "       cloche task receipt ID > FILE\n"
    "       cloche task rm ID...\n\n"
    "A task is the user's prompt and a grant, frozen before the agent reads anything. 'create'\n"
    "prints its id, for --task or a sandbox's metadata. A grant's tools and budgets go in its\n"
    "--policy file. 'rm' deletes the log, and the task's sandboxes then get no more commands or\n"
    "connections.\n",
    (const struct option_spec[]){
        POLICY_OPTION_SPECS,
        [OPT_PROMPT] = {"--prompt", "TEXT", "What the user asked for, in the user's own words"},
        [OPT_PARENT] = {"--parent", "ID", "Make a sub-task, whose grant narrows that one's"},
        [OPT_OWNER] = {"--owner", "NAME", "Whose API keys can use it (default: default)"},
        [OPT_JSON] = {"--json", NULL, "Print JSON"},
        {0},
    },
    "Example:\n  task=$(cloche task create --prompt 'Chart the sales' --allow api.example.com)\n",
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

static int create(const struct home *home, struct args *args, struct error *err)
{
    AUTO(policy_options_done) struct policy_options network = {0};
    const char *given[OPT_JSON + 1] = {0}, *value = NULL;
    AUTO_POLICY struct policy policy = {0};
    json_auto_t *grant = json_object();
    json_auto_t *view = NULL;

    for (int option; (option = args_next(args, &usage, &value, err)) != ARGS_END;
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
    if (given[OPT_OWNER] && !home)
        return err_set(err, -EINVAL,
                       "a key's tasks are its own owner's; leave out --owner, or put that owner's "
                       "key in " KEY_VARIABLE);
    int r = args_finish(args, err);
    if (r < 0)
        return r;
    r = policy_options_finish(&network, take_setting, grant, &policy, err);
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

int command_receipt(struct args *args, struct error *err)
{
    const struct usage its = {
        "Usage: cloche receipt ID > FILE\n\n"
        "Signs the log so far of a sandbox, running or ended, or of a task. For a sandbox in a\n"
        "task, that is the whole task's. 'cloche verify' checks the receipt.\n",
        (const struct option_spec[]){{0}},
        "Example:\n  cloche receipt \"$sandbox\" > job.receipt\n",
    };
    AUTO_HOME struct home own = {.fd = -1};
    const struct home *home = remote_is_on() ? NULL : &own;

    int r = args_read(args, &its, NULL, 1, 1, err);
    if (r < 0)
        return r;
    r = home ? home_open(&own, err) : 0;
    if (r < 0)
        return r;
    return print_receipt(home, args->rest[0], err);
}

int command_task(struct args *args, struct error *err)
{
    AUTO_HOME struct home own = {.fd = -1};
    const struct home *home = remote_is_on() ? NULL : &own;
    const char *value = NULL;

    int option = args_next(args, &usage, &value, err);
    if (option < 0)
        return option;
    const char *action = option == ARGS_END && *args->rest ? *args->rest++ : "";
    char **words = args->rest;
    int r = home ? home_open(&own, err) : 0;
    if (r < 0)
        return r;
    if (str_equal(action, "create"))
        return create(home, args, err);

    option = args_next(args, &usage, &value, err);
    if (option < 0)
        return option;
    if (str_equal(action, "ls") && !*args->rest && (option == ARGS_END || option == OPT_JSON))
        return list(home, option == OPT_JSON, err);
    if (str_equal(action, "receipt") && option == ARGS_END && words[0] && !words[1])
        return print_receipt(home, words[0], err);
    if (!str_equal(action, "rm") || option != ARGS_END || !*words)
        return err_set(err, -EINVAL,
                       "write 'create', 'ls', 'receipt ID' or 'rm ID'; see 'cloche task --help'");
    return remove_all(home, words, err);
}
