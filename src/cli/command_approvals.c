/* cloche approvals, approve and deny. On this host they work on the state folder, and need no
 * server. */
#include "audit/approvals_rulings.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/timeline.h"

static void show(const json_t *view)
{
    timeline_print("%s, until %s", json_get_text(view, "approvalID", ""),
                   json_get_text(view, "expiresAt", ""));
    if (json_is_string(json_object_get(view, "sandboxID")))
        timeline_print("  sandbox %s, of %s", json_get_text(view, "sandboxID", ""),
                       json_get_text(view, "owner", ""));
    if (*json_get_text(view, "prompt", ""))
        timeline_print("  the user asked: %s", json_get_text(view, "prompt", ""));
    timeline_print_action(json_object_get(view, "action"));
    timeline_print("  digest: %s", json_get_text(view, "digest", ""));
}

static int find_waiting(json_t *list, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *answer = NULL;
    int r;

    if (remote_is_on()) {
        r = api_call("GET", "/cloche/v1/approvals", NULL, &answer, err);
        json_array_extend(list, answer);
        return r;
    }
    r = home_open(&home, err);
    if (r < 0)
        return r;
    return approvals_list(&home, NULL, list, err);
}

int command_approvals(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche approvals [--json]\n\n"
        "Shows the actions that wait for 'cloche approve' or 'cloche deny'. An agent wrote them.\n",
        (const struct option_spec[]){{"--json", NULL, "Print a list as JSON"}, {0}},
        NULL,
    };
    json_auto_t *list = json_array();
    const char *as_json;

    int r = args_read(args, &usage, &as_json, 0, 0, err);
    if (r < 0)
        return r;
    r = find_waiting(list, err);
    if (r < 0)
        return r;
    if (as_json)
        return json_print(list, err);
    if (json_array_size(list) == 0)
        puts("Nothing waits for an approval.");
    for (size_t i = 0; i < json_array_size(list); i++)
        show(json_array_get(list, i));
    return 0;
}

static int rule(const struct ruling *ruling, json_t **ret_view, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    if (remote_is_on()) {
        const struct http_target target = http_target("/cloche/v1/approvals/", ruling->id,
                                                      ruling->approves ? "/approve" : "/deny");
        json_t *body =
            json_pack("{s:o*, s:o*}", "digest", ruling->digest ? json_text(ruling->digest) : NULL,
                      "scope", ruling->scope ? json_text(ruling->scope) : NULL);
        return api_call("POST", target.text, body, ret_view, err);
    }
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    return approvals_decide(&home, ruling, ret_view, err);
}

#define DIGEST_OPTION                                               \
    {                                                               \
        "--digest", "HEX", "Fail unless the action has this digest" \
    }

static int decide(struct args *args, const struct usage *usage, bool approves, struct error *err)
{
    const char *given[2] = {0};
    json_auto_t *view = NULL;

    int r = args_read(args, usage, given, 1, 1, err);
    if (r < 0)
        return r;
    r = rule(&(struct ruling){args->rest[0], approves, given[0], NULL, given[1]}, &view, err);
    if (r < 0)
        return r;
    bool is_for_life = approves && str_equal(json_get_text(view, "scope", ""), "sandbox");
    timeline_print("%s %s%s", approves ? "approved" : "denied", args->rest[0],
                   is_for_life ? ", for the sandbox's life" : "");
    timeline_print_action(json_object_get(view, "action"));
    return 0;
}

int command_approve(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche approve [options] ID\n\n"
        "Lets one action happen, exactly as 'cloche approvals' shows it.\n",
        (const struct option_spec[]){
            DIGEST_OPTION,
            {"--scope", "WHAT", "once (default), or for a connection, sandbox: for all its life"},
            {0}},
        NULL,
    };

    return decide(args, &usage, true, err);
}

int command_deny(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche deny [options] ID\n\n"
        "Refuses an action, or takes back an approval that has not been used up.\n",
        (const struct option_spec[]){DIGEST_OPTION, {0}},
        NULL,
    };

    return decide(args, &usage, false, err);
}
