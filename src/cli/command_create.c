#include "audit/task.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/given_secrets.h"
#include "cli/help.h"
#include "cli/policy_options.h"
#include "cli/timeline.h"
#include "client/spec.h"
#include "egress/definition.h"
#include "policy/narrow.h"
#include "run/choice.h"
#include "run/host_mounts.h"
#include "run/mounts_seal.h"

#define DEFAULT_TIMEOUT_S 3600

enum {
    OPT_TEMPLATE = POLICY_OPTION_COUNT,
    OPT_ISOLATION,
    OPT_TIMEOUT,
    OPT_AUTO_PAUSE,
    OPT_ENV,
    OPT_METADATA,
    OPT_TASK,
    OPT_MOUNT,
    OPT_MEMORY,
    OPT_CPUS,
    OPT_PIDS,
    OPT_DISK,
    OPT_JSON,
};

static const struct option_spec specs[] = {
    POLICY_OPTION_SPECS,
    [OPT_TEMPLATE] = {"--template", "NAME",
                      "Start from this template, or from a snapshot that 'cloche snapshot' "
                      "saved. The default is base."},
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "Choose the tier: auto, microvm, gvisor or container. The default is the "
                       "server's tier."},
    [OPT_TIMEOUT] = {"--timeout", "TIME",
                     "Destroy the sandbox after this long. The default is 1h."},
    [OPT_AUTO_PAUSE] = {"--auto-pause", NULL,
                        "Pause the sandbox at its timeout instead of destroying it, and resume "
                        "it when it is next used."},
    [OPT_ENV] = {"--env", "K=V",
                 "Set an environment variable for the sandbox's commands. Repeatable."},
    [OPT_METADATA] = {"--metadata", "K=V",
                      "Attach a key and a value, which 'cloche ls' shows. Repeatable."},
    [OPT_TASK] = {"--task", "ID",
                  "Join a task from 'cloche task create', and stay within its grant."},
    [OPT_MOUNT] = {"--mount", "HOST:GUEST",
                   "Show the host's folder HOST, read-only, at the path GUEST in the sandbox. "
                   "Repeatable."},
    [OPT_MEMORY] = {"--memory", "SIZE", HELP_MEMORY},
    [OPT_CPUS] = {"--cpus", "N", HELP_CPUS},
    [OPT_PIDS] = {"--pids", "N", HELP_PIDS},
    [OPT_DISK] = {"--disk", "SIZE", HELP_DISK},
    [OPT_JSON] = {"--json", NULL, "Print the server's answer as JSON, instead of the id."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche create [options] [TEMPLATE or SNAPSHOT]\n",
    .about = "Starts a long-lived sandbox on the running server, and prints its id. The sandbox "
             "keeps its files and processes between commands, until you remove it or its timeout "
             "ends. Use it with 'cloche exec', 'cloche shell' and 'cloche cp'.\n",
    .options = specs,
    .notes = "If the variable of a --secret is not set, Cloche uses the secret that 'cloche "
             "secret set' stored under that name.\n\n" HELP_TEMPLATE " " HELP_TIER
             "\n\n" HELP_LABELS "\n\n" HELP_TASK "\n\n" HELP_UNITS "\n",
    .example = "  id=$(cloche create python)\n"
               "  cloche exec $id -- python3 -V\n",
};

struct order {
    json_t *body;
    struct policy_options network;
    struct sandbox_spec mounts; /* only its folders are set */
    const char *isolation;
    bool json;
};

static void order_done(struct order *order)
{
    json_decref(order->body);
    policy_options_done(&order->network);
    host_mounts_done(&order->mounts);
}

static int set_timeout(const struct order *order, const char *text, struct error *err)
{
    uint64_t ms = 0;

    int r = parse_duration(text, &ms, err);
    if (r < 0)
        return r;
    return json_object_set_new(order->body, "timeout", json_integer((json_int_t)howmany(ms, 1000)));
}

/* What E2B's request has no field for. */
static json_t *our_part(const struct order *order)
{
    return json_object_get(order->body, "cloche");
}

static int apply(struct order *order, int option, const char *value, struct error *err)
{
    switch (option) {
    case OPT_TEMPLATE:
        return json_object_set_new(order->body, "templateID", json_text(value));
    case OPT_ISOLATION:
        order->isolation = value;
        return tier_check_name(value, err);
    case OPT_TIMEOUT:
        return set_timeout(order, value, err);
    case OPT_AUTO_PAUSE:
        return json_object_update_new(order->body, json_pack("{s:b, s:{s:b}}", "autoPause", true,
                                                             "autoResume", "enabled", true));
    case OPT_ENV:
    case OPT_METADATA:
        return args_add_pair(
            json_object_get(order->body, option == OPT_ENV ? "envVars" : "metadata"), value, err);
    case OPT_TASK:
        return json_object_set_new(json_object_get(order->body, "metadata"), "cloche_task",
                                   json_text(value));
    case OPT_MOUNT:
        return host_mounts_add(&order->mounts, value, err);
    case OPT_JSON:
        order->json = true;
        return 0;
    default:
        if (option < POLICY_OPTION_COUNT)
            return policy_options_add(&order->network, option, value, err);
        return limits_set_in_json(json_object_get(our_part(order), "limits"),
                                  (enum limit_kind)(option - OPT_MEMORY), value, err);
    }
}

static int read_options(struct args *args, struct order *order, struct error *err)
{
    const char *value = NULL;

    while (*args->rest) {
        int option = args_next(args, &usage, &value, err);
        if (option < 0)
            return option;
        if (option != ARGS_END) {
            int r = apply(order, option, value, err);
            if (r < 0)
                return err_wrap(err, r, "%s", usage.options[option].name);
        } else if (*args->rest && !json_object_get(order->body, "templateID")) {
            json_object_set_new(order->body, "templateID", json_text(*args->rest++));
        } else {
            break;
        }
    }
    return args_finish(args, err);
}

/* The server cannot read our variables, so it gets the secrets that the sandbox is to have, sealed.
 * In a task those are the grant's, unless `asked` lists fewer. */
static int seal_secrets(const struct order *order, const struct policy *asked, struct error *err)
{
    const char *id = json_get_text(json_object_get(order->body, "metadata"), "cloche_task", NULL);
    AUTO_POLICY struct policy narrowed = {0};
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *sealed = json_array();
    AUTO_TASK(task);

    if (remote_is_on())
        return given_secrets_put(our_part(order), asked, err);
    if (!id && asked->secret_count == 0)
        return 0;
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    if (id) {
        r = task_open(&task, &home, id, NULL, err);
        if (r < 0)
            return err_wrap(err, r, "--task");
        r = policy_narrow(&task.policy, asked, &narrowed, err);
        if (r < 0)
            return r;
    }
    r = definition_seal_all(&home, id ? &narrowed : asked, sealed, err);
    if (r < 0 || json_array_size(sealed) == 0)
        return r;
    return json_object_set(our_part(order), "secrets", sealed);
}

static int set_policy(const struct order *order, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_FREE char *text = NULL;

    int r = policy_options_finish(&order->network, NULL, NULL, &policy, err);
    if (r < 0)
        return r;
    r = seal_secrets(order, &policy, err);
    if (r < 0)
        return r;
    if (!order->network.flags && !order->network.file.json)
        return 0;
    r = policy_dump(&policy, &text, err);
    if (r < 0)
        return r;
    return json_object_set_new(our_part(order), "policy", json_string(text));
}

static int set_engine(const struct order *order, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    struct choice choice;

    if (!order->isolation)
        return 0;
    if (remote_is_on())
        return json_object_set_new(our_part(order), "isolation", json_string(order->isolation));
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    r = choose_tier(&home, order->isolation, "base", &choice, err);
    if (r < 0)
        return r;
    if (*choice.notice.text && !choice.forced)
        say("%s", choice.notice.text);
    return json_object_set_new(our_part(order), "engine", json_string(choice.tier->engine));
}

static int set_mounts(struct order *order, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_FREE char *seal = NULL;
    struct error notice;

    if (order->mounts.folder_count == 0)
        return 0;
    int r = jail_prepare(err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = host_mounts_examine(&order->mounts, &home, err);
    if (r < 0)
        return r;
    if (host_mounts_choose_copies(&order->mounts, &notice))
        say("%s", notice.text);
    r = mounts_seal(&home, &order->mounts, &seal, err);
    if (r < 0)
        return err_wrap(err, r, "--mount");
    return json_object_set_new(our_part(order), "mounts", json_string(seal));
}

int command_create(struct args *args, struct error *err)
{
    AUTO(order_done) struct order order = {0};
    json_auto_t *answer = NULL;

    order.body = json_pack("{s:i, s:{}, s:{}, s:{s:{}}}", "timeout", DEFAULT_TIMEOUT_S, "envVars",
                           "metadata", "cloche", "limits");
    int r = read_options(args, &order, err);
    if (r < 0)
        return r;
    r = set_policy(&order, err);
    if (r < 0)
        return r;
    r = set_engine(&order, err);
    if (r < 0)
        return r;
    r = set_mounts(&order, err);
    if (r < 0)
        return r;
    r = api_call("POST", "/v2/sandboxes", json_incref(order.body), &answer, err);
    if (r < 0)
        return r;
    if (order.json)
        return json_print(answer, err);
    if (json_object_get(answer, "notice"))
        say("%s", json_get_text(answer, "notice", ""));
    timeline_print("%s", json_get_text(answer, "sandboxID", ""));
    return 0;
}
