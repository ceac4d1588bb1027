/* cloche approvals, approve and deny. On this host they work on the state folder, and need no
 * server. */
#include "audit/approvals_rulings.h"
#include "base/text.h"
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

static const struct option_spec approvals_specs[] = {
    {"--json", NULL, "Print the list as JSON."},
    {0},
};

static const struct usage approvals_usage = {
    .synopsis = "Usage: cloche approvals [--json]\n",
    .about = "Lists the actions that are waiting for a person's decision, each with an id for "
             "'cloche approve' or 'cloche deny'. An action is a tool call that needs approval, an "
             "HTTP request to a host named by --ask, or a connection held by --ask-unlisted. An "
             "agent wrote the text of each action, so read it with care.\n",
    .options = approvals_specs,
    .example = "  cloche approvals\n",
};

int command_approvals(struct args *args, struct error *err)
{
    json_auto_t *list = json_array();
    const char *as_json;

    int r = args_read(args, &approvals_usage, &as_json, 0, 0, err);
    if (r < 0)
        return r;
    r = find_waiting(list, err);
    if (r < 0)
        return r;
    if (as_json)
        return json_print(list, err);
    if (json_array_size(list) == 0)
        puts("Nothing waits for an approval.");
    if (json_array_size(list) == 0 && geteuid() != 0 && !remote_is_on())
        say("each user has sandboxes of their own; for those started with sudo, use sudo here too");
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

#define DIGEST_OPTION                                                                 \
    {                                                                                 \
        "--digest", "HEX",                                                            \
            "Fail unless the action has this digest, which 'cloche approvals' shows." \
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

static const struct option_spec approve_specs[] = {
    DIGEST_OPTION,
    {"--scope", "WHAT",
     "Choose how long the approval lasts. The default is 'once'. For a connection held by "
     "--ask-unlisted, 'sandbox' allows that host and port for the rest of the sandbox's life."},
    {0},
};

static const struct usage approve_usage = {
    .synopsis = "Usage: cloche approve [options] ID\n",
    .about = "Allows one waiting action, exactly as 'cloche approvals' shows it. ID is the id "
             "from that list.\n",
    .options = approve_specs,
    .example = "  cloche approve --scope sandbox $id\n",
};

int command_approve(struct args *args, struct error *err)
{
    return decide(args, &approve_usage, true, err);
}

static const struct option_spec deny_specs[] = {
    DIGEST_OPTION,
    {0},
};

static const struct usage deny_usage = {
    .synopsis = "Usage: cloche deny [options] ID\n",
    .about = "Refuses a waiting action, or withdraws an approval that has not been used up. ID is "
             "the id that 'cloche approvals' shows.\n",
    .options = deny_specs,
    .example = "  cloche deny $id\n",
};

int command_deny(struct args *args, struct error *err)
{
    return decide(args, &deny_usage, false, err);
}
