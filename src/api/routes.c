#include "api/routes.h"

#include "api/body.h"
#include "api/builds.h"
#include "api/console_address.h"
#include "api/console_sessions.h"
#include "api/e2b_logs.h"
#include "api/events.h"
#include "api/execs.h"
#include "api/file_routes.h"
#include "api/inward.h"
#include "api/keys.h"
#include "api/learnt_policy.h"
#include "api/lists.h"
#include "api/log_routes.h"
#include "api/node.h"
#include "api/overview.h"
#include "api/revocation.h"
#include "api/runs.h"
#include "api/samples.h"
#include "api/sandboxes.h"
#include "api/secret_routes.h"
#include "api/snapshots.h"
#include "api/stock.h"
#include "api/tasks.h"
#include "api/template_routes.h"
#include "api/terminals.h"
#include "api/tether_route.h"
#include "api/unknown_routes.h"
#include "api/uploads.h"
#include "base/encoding.h"
#include "base/text.h"
#include "net/connections.h"
#include "net/console_page.h"
#include "net/listener.h"
#include "state/telemetry.h"

#define ANSWER_MS 30000 /* a handler may be holding a sandbox while it answers */

static int report_health(struct client *client, struct error *err)
{
    (void)err;
    return client_answer(client, 200, json_pack("{s:s}", "status", "ok"));
}

static int report_metrics(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer out = {0};

    int r = telemetry_put_metrics(&out, err);
    if (r < 0)
        return r;
    http_link_begin(&client->link, 200, "text/plain; version=0.0.4", (int64_t)out.len, "");
    http_link_write(&client->link, out.data, out.len);
    return 0;
}

static int describe_routes(struct client *client, struct error *err)
{
    static const unsigned char text[] = {
#include "api/openapi_bytes.h"
    };

    (void)err;
    http_link_begin(&client->link, 200, "application/json", sizeof(text), "");
    http_link_write(&client->link, text, sizeof(text));
    return 0;
}

/* A test checks that docs/openapi.json has each of these. */
static const struct route {
    const char *method;
    const char *path; /* * is one segment, which becomes the client's `id`, or its `second_id` */
    handler_fn handle;
    enum {
        FOR_KEYS,      /* agents' keys, and the operator */
        FOR_COMMANDS,  /* the same, and the handler reads the body, which may be long */
        FOR_ACTORS,    /* those, and the console's sessions that can act */
        FOR_READERS,   /* every key and every session */
        FOR_APPROVERS, /* approvers' keys, sessions that can approve, and the operator */
        FOR_ANYONE,
        FOR_OPERATOR,
        FOR_GATEWAYS, /* the only clients that a node has */
        FOR_UPLOADS,  /* anyone, and the handler reads the body */
    } audience;
} routes[] = {
    {"POST", "/v2/sandboxes", sandboxes_create, FOR_ACTORS},
    {"POST", "/sandboxes", sandboxes_create, FOR_ACTORS},
    {"GET", "/v2/sandboxes", lists_sandboxes, FOR_READERS},
    {"GET", "/sandboxes", lists_running, FOR_READERS},
    {"GET", "/sandboxes/metrics", samples_get_latest, FOR_READERS},
    {"GET", "/sandboxes/*", sandboxes_get, FOR_ACTORS},
    {"DELETE", "/sandboxes/*", sandboxes_kill, FOR_ACTORS},
    {"POST", "/v2/sandboxes/*/connect", sandboxes_connect, FOR_ACTORS},
    {"POST", "/sandboxes/*/connect", sandboxes_connect, FOR_ACTORS},
    {"POST", "/sandboxes/*/resume", sandboxes_connect, FOR_ACTORS},
    {"POST", "/sandboxes/*/timeout", sandboxes_set_timeout, FOR_ACTORS},
    {"POST", "/sandboxes/*/pause", sandboxes_pause, FOR_ACTORS},
    {"PUT", "/sandboxes/*/paused-retention", sandboxes_set_retention, FOR_KEYS},
    {"POST", "/sandboxes/*/fork", sandboxes_fork, FOR_ACTORS},
    {"PUT", "/sandboxes/*/network", sandboxes_set_network, FOR_KEYS},
    {"GET", "/sandboxes/*/metrics", samples_get, FOR_KEYS},
    {"GET", "/sandboxes/*/logs", e2b_logs_get, FOR_READERS},
    {"GET", "/v2/sandboxes/*/logs", e2b_logs_get_v2, FOR_READERS},
    {"POST", "/sandboxes/*/snapshots", snapshots_create, FOR_ACTORS},
    {"GET", "/snapshots", lists_snapshots, FOR_READERS},
    {"POST", "/templates/tags", templates_assign_tags, FOR_KEYS},
    {"DELETE", "/templates/tags", templates_remove_tags, FOR_KEYS},
    {"DELETE", "/templates/*", snapshots_delete, FOR_KEYS},
    {"GET", "/templates/aliases/*", templates_check_alias, FOR_KEYS},
    {"GET", "/v2/templates", templates_list, FOR_KEYS},
    {"GET", "/templates", templates_list_all, FOR_KEYS},
    {"GET", "/v2/templates/*", templates_describe, FOR_KEYS},
    {"GET", "/templates/*", templates_describe_with_builds, FOR_KEYS},
    {"GET", "/templates/*/builds", templates_list_builds, FOR_KEYS},
    {"GET", "/templates/*/tags", templates_list_tags, FOR_KEYS},
    {"POST", "/v3/templates", builds_announce, FOR_KEYS},
    {"GET", "/templates/*/files/*", uploads_offer, FOR_KEYS},
    {"PUT", "/templates/*/files/upload", uploads_receive, FOR_UPLOADS},
    {"POST", "/v2/templates/*/builds/*", builds_start, FOR_KEYS},
    {"GET", "/templates/*/builds/*/status", builds_report, FOR_KEYS},
    {"POST", "/secrets", secrets_create, FOR_KEYS},
    {"GET", "/secrets", secrets_list, FOR_KEYS},
    {"GET", "/secrets/*", secrets_get, FOR_KEYS},
    {"POST", "/secrets/*", secrets_update, FOR_KEYS},
    {"DELETE", "/secrets/*", secrets_delete, FOR_KEYS},
    {"POST", "/cloche/v1/run", runs_perform, FOR_COMMANDS},
    {"GET", "/cloche/v1/events", events_stream, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes", overview_list, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*", overview_get, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*/usage", overview_get_usage, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*/log", log_routes_send_sandbox, FOR_READERS},
    {"POST", "/cloche/v1/sandboxes/*/exec", execs_perform, FOR_COMMANDS},
    {"POST", "/cloche/v1/attach", tether_serve, FOR_KEYS},
    {"GET", "/cloche/v1/ended", lists_ended, FOR_READERS},
    {"POST", "/cloche/v1/sandboxes/*/rollback", snapshots_roll_back, FOR_ACTORS},
    {"GET", "/cloche/v1/sandboxes/*/denials", sandboxes_get_denials, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*/receipt", tasks_get_sandbox_receipt, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*/policy", learnt_policy_of_sandbox, FOR_READERS},
    {"GET", "/cloche/v1/sandboxes/*/labels", sandboxes_get_labels, FOR_READERS},
    {"POST", "/cloche/v1/sandboxes/*/labels", sandboxes_add_labels, FOR_KEYS},
    {"GET", "/cloche/v1/sandboxes/*/files", file_routes_list, FOR_ACTORS},
    {"POST", "/cloche/v1/sandboxes/*/file-links", file_routes_link, FOR_ACTORS},
    {"POST", "/cloche/v1/sandboxes/*/terminals", terminals_open, FOR_ACTORS},
    {"POST", "/cloche/v1/sandboxes/*/terminals/*/input", terminals_type, FOR_ACTORS},
    {"POST", "/cloche/v1/sandboxes/*/terminals/*/size", terminals_resize, FOR_ACTORS},
    {"DELETE", "/cloche/v1/sandboxes/*/terminals/*", terminals_kill, FOR_ACTORS},
    {"GET", "/cloche/v1/templates", stock_list_templates, FOR_READERS},
    {"GET", "/cloche/v1/pools", stock_list_pools, FOR_READERS},
    {"POST", "/cloche/v1/tasks", tasks_create, FOR_KEYS},
    {"GET", "/cloche/v1/tasks", tasks_list, FOR_READERS},
    {"GET", "/cloche/v1/tasks/*", tasks_get, FOR_READERS},
    {"DELETE", "/cloche/v1/tasks/*", tasks_remove, FOR_APPROVERS},
    {"POST", "/cloche/v1/tasks/*/reads", tasks_note_read, FOR_KEYS},
    {"POST", "/cloche/v1/tasks/*/calls", tasks_check_call, FOR_KEYS},
    {"GET", "/cloche/v1/tasks/*/log", log_routes_send_task, FOR_READERS},
    {"GET", "/cloche/v1/tasks/*/policy", learnt_policy_of_task, FOR_READERS},
    {"GET", "/cloche/v1/tasks/*/receipt", tasks_get_receipt, FOR_READERS},
    {"GET", "/cloche/v1/receipt-key", tasks_get_public_key, FOR_READERS},
    {"GET", "/cloche/v1/approvals", tasks_list_approvals, FOR_APPROVERS},
    {"POST", "/cloche/v1/approvals/*/approve", tasks_approve, FOR_APPROVERS},
    {"POST", "/cloche/v1/approvals/*/deny", tasks_deny, FOR_APPROVERS},
    {"POST", "/cloche/v1/keys", keys_create, FOR_OPERATOR},
    {"GET", "/cloche/v1/keys", keys_list, FOR_OPERATOR},
    {"DELETE", "/cloche/v1/keys/*", keys_revoke, FOR_OPERATOR},
    {"POST", "/cloche/v1/console/links", console_sessions_make_link, FOR_READERS},
    {"POST", "/cloche/v1/console/sign-out", console_sessions_end_all, FOR_READERS},
    {"POST", "/console/session", console_sessions_sign_in, FOR_ANYONE},
    {"GET", "/console/session", console_sessions_describe, FOR_READERS},
    {"DELETE", "/console/session", console_sessions_sign_out, FOR_READERS},
    {"GET", "/console", console_address_redirect, FOR_ANYONE},
    {"GET", "/console/", console_address_redirect, FOR_ANYONE},
    {"GET", NODE_LOAD, node_report_load, FOR_GATEWAYS},
    {"GET", NODE_SANDBOXES "*", node_locate, FOR_GATEWAYS},
    {"GET", NODE_SIGNER, inward_name_signer, FOR_GATEWAYS},
    {"GET", "/openapi.json", describe_routes, FOR_ANYONE},
    {"GET", "/healthz", report_health, FOR_ANYONE},
    {"GET", "/metrics", report_metrics, FOR_ANYONE},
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

static bool has_path(const struct route *route, struct client *client)
{
    return (route->audience != FOR_GATEWAYS || api.is_behind_gateways) &&
           matches(route->path, client->link.reader.head.text, client);
}

static const struct route *find_route(struct client *client)
{
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (str_equal(routes[i].method, client->link.reader.head.method) &&
            has_path(&routes[i], client))
            return &routes[i];
    }
    return NULL;
}

static int authenticate(struct client *client, struct error *err)
{
    int r = client->is_at_console ? console_sessions_authenticate(client, err)
                                  : keys_authenticate(client, err);

    if (r < 0)
        return r;
    return connections_claim(client->owner, false, err);
}

static int authorise(struct client *client, const struct route *route, struct error *err)
{
    bool needs_key = route->audience == FOR_KEYS || route->audience == FOR_COMMANDS;

    if (route->audience == FOR_ANYONE || route->audience == FOR_GATEWAYS)
        return 0;
    int r = authenticate(client, err);
    if (r < 0)
        return r;
    if (route->audience == FOR_OPERATOR && (!client->sees_all || client->is_at_console))
        return err_set(err, -EPERM,
                       "keys are managed only on the server's host, with 'cloche key'");
    if (needs_key && client->is_at_console)
        return err_set(err, -EPERM, "a session in the console cannot do this; it takes an API key");
    if (route->audience == FOR_APPROVERS && !client->may_approve)
        return err_set(err, -EPERM,
                       "an agent's key cannot do this; it takes one from "
                       "'cloche key create --approver'");
    if ((needs_key || route->audience == FOR_ACTORS) && !client->may_act)
        return err_set(err, -EPERM,
                       "an approver's key only reads, decides approvals and removes tasks, so "
                       "that no agent needs one");
    return 0;
}

static int refuse_unknown_route(struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    AUTO_BUFFER struct buffer methods = {0};
    const char *path = "";

    /* The longer of two is the more exact, as /sandboxes/metrics is. */
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (strlen(routes[i].path) > strlen(path) && has_path(&routes[i], client))
            path = routes[i].path;
    }
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (str_equal(routes[i].path, path))
            buffer_printf(&methods, "%s%s", methods.len ? ", " : "", routes[i].method);
    }
    if (methods.len > 0)
        return listener_refuse_method(&client->link, buffer_text(&methods) ?: "", err);
    return unknown_routes_refuse(request, err);
}

/* Names go on to the database and into JSON, and a NUL would make one another. */
static int check_target(const char *target, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer text = {0};

    percent_take(&bytes, target, strlen(target), false);
    if (!text_to_utf8(&text, bytes.data, bytes.len) ||
        strlen(buffer_text(&bytes) ?: "") < bytes.len)
        return err_set(err, -EINVAL, "the path and the query must be UTF-8, with no NUL");
    return 0;
}

static int serve_control_plane(struct client *client, struct error *err)
{
    const struct route *route = find_route(client);
    json_auto_t *body = NULL;
    AUTO_REVOCABLE(revocable);

    if (!route)
        return refuse_unknown_route(client, err);
    if (route->audience == FOR_UPLOADS)
        return route->handle(client, err);
    int r = authorise(client, route, err);
    if (r < 0)
        return r;
    r = check_target(client->link.reader.head.text, err);
    if (r < 0)
        return r;
    r = route->audience == FOR_COMMANDS ? 0 : body_read(&client->link, &body, err);
    if (r < 0)
        return r;
    client->body = body;
    client->link.timeout_ms = ANSWER_MS;
    revocation_watch(&revocable, client);
    return route->handle(client, err);
}

static int serve_request(void *context, struct error *err)
{
    struct client *client = context;
    struct destination destination;
    AUTO_USE(use);

    client->use = &use;
    int r =
        destination_read(&client->link, client->is_operator ? NULL : api.domain, &destination, err);
    if (r < 0)
        return r;
    client->is_at_console = destination.is_console;
    client->credential = (struct credential){0};
    if (destination.is_console && console_page_answer(&client->link))
        return 0;
    if (client->is_operator) {
        r = connections_claim("the operator", false, err);
        if (r < 0)
            return r;
    }
    if (destination.port)
        return inward_serve(client, &destination, err);
    return serve_control_plane(client, err);
}

static void serve(int fd, bool is_operator)
{
    struct client client = {.is_operator = is_operator, .guest.fd = -1};

    listener_serve_requests(&client.link, fd, serve_request, &client, telemetry_request);
    http_link_done(&client.guest);
}

void routes_serve_operator(int fd)
{
    serve(fd, true);
}

void routes_serve_client(int fd)
{
    serve(fd, false);
}
