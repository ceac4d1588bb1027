/* cloche approvals, approve and deny. They work on the state folder, and need no server. */
#include "audit/approvals.h"
#include "cli/commands.h"
#include "cli/timeline.h"

static void show(const json_t *view)
{
    timeline_print("%s, until %s", json_get_text(view, "approvalID", ""),
                   json_get_text(view, "expiresAt", ""));
    timeline_print("  the user asked: %s", json_get_text(view, "prompt", ""));
    timeline_print_action(json_object_get(view, "action"));
    timeline_print("  digest: %s", json_get_text(view, "digest", ""));
}

int command_approvals(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche approvals [--json]\n\n"
        "Shows the actions that wait for 'cloche approve' or 'cloche deny'. An agent wrote them.\n",
        (const struct option_spec[]){{"--json", NULL, "Print a list as JSON"}, {0}},
        NULL,
    };
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *list = json_array();
    const char *as_json;

    int r = args_read(args, &usage, &as_json, 0, 0, err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = approvals_list(&home, NULL, list, err);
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

static int decide(struct args *args, bool approves, struct error *err)
{
    const struct usage usage = {
        approves ? "Usage: cloche approve [options] ID\n\n"
                   "Lets one action happen once, exactly as 'cloche approvals' shows it.\n"
                 : "Usage: cloche deny [options] ID\n\n"
                   "Refuses an action, or takes back an approval that has not been used.\n",
        (const struct option_spec[]){{"--digest", "HEX", "Fail unless the action has this digest"},
                                     {0}},
        NULL,
    };
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *view = NULL;
    const char *digest;

    int r = args_read(args, &usage, &digest, 1, 1, err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = approvals_decide(&home, &(struct ruling){args->rest[0], approves, digest, NULL}, &view,
                         err);
    if (r < 0)
        return r;
    timeline_print("%s %s", approves ? "approved" : "denied", args->rest[0]);
    timeline_print_action(json_object_get(view, "action"));
    return 0;
}

int command_approve(struct args *args, struct error *err)
{
    return decide(args, true, err);
}

int command_deny(struct args *args, struct error *err)
{
    return decide(args, false, err);
}
