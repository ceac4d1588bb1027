#include "api/routes.h"

#include "api/approvers.h"
#include "api/builds.h"
#include "api/inward.h"
#include "api/keys.h"
#include "api/lists.h"
#include "api/log_tasks.h"
#include "api/node.h"
#include "api/samples.h"
#include "api/sandboxes.h"
#include "api/snapshots.h"
#include "api/tasks.h"
#include "state/telemetry.h"
#include "api/templates.h"
#include "api/uploads.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "net/connections.h"

#include <strings.h>

#define BODY_MAX_BYTES MIB
#define BODY_MS 60000
#define ANSWER_MS 30000 /* a handler may be holding a sandbox while it answers */

static int report_health(struct client *client, struct error *err)
{
    (void)err;
    http_link_answer(&client->link, 200, json_pack("{s:s}", "status", "ok"), "");
    return 0;
}

static const struct route {
    const char *method;
    const char *path; /* * is one segment, which becomes the client's `id`, or its `second_id` */
    handler_fn handle;
    enum {
        FOR_KEYS,
        FOR_ANYONE,
        FOR_APPROVERS, /* and the operator */
        FOR_OPERATOR,
        FOR_GATEWAYS, /* the only clients that a node has */
        FOR_UPLOADS,  /* anyone, and the handler reads the body */
    } audience;
} routes[] = {
    {"POST", "/v2/sandboxes", sandboxes_create, FOR_KEYS},
    {"POST", "/sandboxes", sandboxes_create, FOR_KEYS},
    {"GET", "/v2/sandboxes", lists_sandboxes, FOR_KEYS},
    {"GET", "/sandboxes", lists_running, FOR_KEYS},
    {"GET", "/sandboxes/*", sandboxes_get, FOR_KEYS},
    {"DELETE", "/sandboxes/*", sandboxes_kill, FOR_KEYS},
    {"POST", "/v2/sandboxes/*/connect", sandboxes_connect, FOR_KEYS},
    {"POST", "/sandboxes/*/connect", sandboxes_connect, FOR_KEYS},
    {"POST", "/sandboxes/*/resume", sandboxes_connect, FOR_KEYS},
    {"POST", "/sandboxes/*/timeout", sandboxes_set_timeout, FOR_KEYS},
    {"POST", "/sandboxes/*/pause", sandboxes_pause, FOR_KEYS},
    {"PUT", "/sandboxes/*/paused-retention", sandboxes_set_retention, FOR_KEYS},
    {"POST", "/sandboxes/*/fork", sandboxes_fork, FOR_KEYS},
    {"PUT", "/sandboxes/*/network", sandboxes_set_network, FOR_KEYS},
    {"GET", "/sandboxes/*/metrics", samples_get, FOR_KEYS},
    {"POST", "/sandboxes/*/snapshots", snapshots_create, FOR_KEYS},
    {"GET", "/snapshots", lists_snapshots, FOR_KEYS},
    {"DELETE", "/templates/tags", templates_refuse_tags, FOR_KEYS},
    {"DELETE", "/templates/*", snapshots_delete, FOR_KEYS},
    {"GET", "/templates/aliases/*", templates_describe, FOR_KEYS},
    {"POST", "/v3/templates", builds_announce, FOR_KEYS},
    {"GET", "/templates/*/files/*", uploads_offer, FOR_KEYS},
    {"PUT", "/templates/*/files/upload", uploads_receive, FOR_UPLOADS},
    {"POST", "/v2/templates/*/builds/*", builds_start, FOR_KEYS},
    {"GET", "/templates/*/builds/*/status", builds_report, FOR_KEYS},
    {"GET", "/cloche/v1/ended", lists_ended, FOR_KEYS},
    {"POST", "/cloche/v1/sandboxes/*/rollback", snapshots_roll_back, FOR_KEYS},
    {"GET", "/cloche/v1/sandboxes/*/denials", sandboxes_get_denials, FOR_KEYS},
    {"GET", "/cloche/v1/sandboxes/*/labels", log_tasks_label, FOR_KEYS},
    {"POST", "/cloche/v1/sandboxes/*/labels", log_tasks_label, FOR_KEYS},
    {"POST", "/cloche/v1/tasks", tasks_create, FOR_KEYS},
    {"GET", "/cloche/v1/tasks", tasks_list, FOR_KEYS},
    {"GET", "/cloche/v1/tasks/*", tasks_get, FOR_KEYS},
    {"DELETE", "/cloche/v1/tasks/*", tasks_remove, FOR_APPROVERS},
    {"POST", "/cloche/v1/tasks/*/reads", tasks_note_read, FOR_KEYS},
    {"POST", "/cloche/v1/tasks/*/calls", tasks_check_call, FOR_KEYS},
    {"GET", "/cloche/v1/tasks/*/log", tasks_get_log, FOR_KEYS},
    {"GET", "/cloche/v1/tasks/*/receipt", tasks_get_receipt, FOR_KEYS},
    {"GET", "/cloche/v1/receipt-key", tasks_get_public_key, FOR_KEYS},
    {"GET", "/cloche/v1/approvals", approvers_list, FOR_APPROVERS},
    {"POST", "/cloche/v1/approvals/*/approve", approvers_approve, FOR_APPROVERS},
    {"POST", "/cloche/v1/approvals/*/deny", approvers_deny, FOR_APPROVERS},
    {"POST", "/cloche/v1/keys", keys_create, FOR_OPERATOR},
    {"GET", "/cloche/v1/keys", keys_list, FOR_OPERATOR},
    {"DELETE", "/cloche/v1/keys/*", keys_revoke, FOR_OPERATOR},
    {"GET", NODE_LOAD, node_report_load, FOR_GATEWAYS},
    {"GET", NODE_SANDBOXES "*", node_locate, FOR_GATEWAYS},
    {"GET", NODE_SIGNER, inward_name_signer, FOR_GATEWAYS},
    {"GET", "/healthz", report_health, FOR_ANYONE},
    {"GET", "/metrics", telemetry_metrics, FOR_ANYONE},
};

static bool matches(const char *pattern, const char *target, struct client *client)
{
    char *place = client->id;

    for (const char *star; (star = strchr(pattern, '*'));
         pattern = star + 1, place = client->second_id) {
        AUTO_BUFFER struct buffer id = {0};
        if (strncmp(pattern, target, (size_t)(star - pattern)) != 0)
            return false;
        target += star - pattern;
        size_t len = strcspn(target, "/?");
        if (len == 0)
            return false;
        percent_take(&id, target, len, false);
        snprintf(place, sizeof(client->id), "%s", buffer_text(&id) ?: "");
        target += len;
    }
    return http_path_is(target, pattern);
}

static int read_body(struct client *client, json_t **ret_body, struct error *err)
{
    const char *type = http_get(&client->link.reader.head, "Content-Type") ?: "";
    AUTO_BUFFER struct buffer text = {0};
    json_error_t problem;

    client->link.deadline_ms = clock_ms() + BODY_MS;
    int r = http_link_read_all(&client->link, &text, BODY_MAX_BYTES);
    client->link.deadline_ms = 0;
    if (r == -EFBIG)
        return err_set(err, r, "a request's body may have at most %d MiB",
                       (int)(BODY_MAX_BYTES / MIB));
    if (r < 0 || !buffer_text(&text))
        return err_set(err, -EINVAL, "the request was cut short");
    if (text.len > 0 && strncasecmp(type, "application/json", strlen("application/json")) != 0)
        return err_set(err, -EMEDIUMTYPE, "the Content-Type must be application/json");
    if (!json_is_shallow((char *)text.data))
        return err_set(err, -EFBIG, "JSON may be nested at most %d deep", JSON_NESTING_MAX);
    *ret_body = text.len ? json_loadb((char *)text.data, text.len, JSON_REJECT_DUPLICATES, &problem)
                         : json_object();
    if (!json_is_object(*ret_body))
        return err_set(err, -EINVAL, "the body must be a JSON object%s%s", *ret_body ? "" : ": ",
                       *ret_body ? "" : problem.text);
    return 0;
}

int control_serve(struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    const struct route *route = routes, *end = routes + ARRAY_LEN(routes);
    json_auto_t *body = NULL;

    while (route < end && !(str_equal(route->method, request->method) &&
                            matches(route->path, request->text, client) &&
                            (api.cluster || route->audience != FOR_GATEWAYS)))
        route++;
    if (route < end && route->audience == FOR_UPLOADS)
        return route->handle(client, err);
    bool needs_key =
        route == end || (route->audience != FOR_ANYONE && route->audience != FOR_GATEWAYS);
    int r = needs_key ? keys_authenticate(client, err) : 0;
    if (r == 0 && needs_key)
        r = connections_claim(client->owner, false, err);
    if (r == 0 && route == end)
        return err_set(
            err, -ENOSYS,
            "Cloche does not serve %s %.*s; it has no tags, volumes, secrets or logs over HTTP",
            request->method, (int)MIN(strcspn(request->text, "?"), 200), request->text);
    if (r == 0 && route->audience == FOR_OPERATOR && !client->sees_all)
        return err_set(err, -EPERM,
                       "keys are managed only on the server's host, with 'cloche key'");
    if (r == 0 && route->audience == FOR_APPROVERS && !client->sees_all && !client->is_approver)
        return err_set(
            err, -EPERM,
            "an agent's key cannot do this; it takes one from 'cloche key create --approver'");
    if (r == 0 && route->audience == FOR_KEYS && client->is_approver)
        return err_set(
            err, -EPERM,
            "an approver's key only decides approvals and removes tasks, so that no agent needs one");
    if (r == 0)
        r = read_body(client, &body, err);
    client->body = body;
    client->link.timeout_ms = ANSWER_MS;
    return r ?: route->handle(client, err);
}
