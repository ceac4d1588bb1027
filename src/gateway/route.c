#include "gateway/route.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/encoding.h"
#include "gateway/locate.h"
#include "gateway/merge.h"
#include "gateway/merge_events.h"
#include "net/console_page.h"
#include "net/console_site.h"
#include "net/listener.h"
#include "net/signed_request.h"
#include "wire/node.h"
#include "wire/remote_link.h"

#include <ctype.h>

#define REPEATABLE_BYTES MIB /* as much as a control request may have */
#define REPEATABLE_MS (UINT64_C(5) * 60 * 1000)
#define MAX_DETOURS 5
#define MISDIRECTED 421
#define RUN_PATH "/cloche/v1/run"

static const char *own_domain;

void route_init(const char *domain)
{
    own_domain = domain;
}

/* The segment of the path that follows one of these, or NULL. The caller frees it. */
static char *segment_after(const char *target, const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        if (str_starts(target, *prefixes))
            return strndup(target + strlen(*prefixes), strcspn(target + strlen(*prefixes), "/?"));
    }
    return NULL;
}

static int send_to_sandbox(struct client *client, const char *id, struct http_link **ret_link,
                           struct error *err)
{
    struct node_address node;

    int r = locate_sandbox(client, id, &node, err);
    if (r < 0)
        return r;
    return client_send(client, &node, ret_link, err);
}

static int to_sandbox(struct client *client, const char *id, bool is_inward, struct error *err)
{
    for (int detours = 0;; detours++) {
        json_auto_t *unused = NULL;
        struct http_link *link = NULL;

        int r = send_to_sandbox(client, id, &link, err);
        if (r == -EHOSTDOWN && detours < MAX_DETOURS)
            continue;
        if (r < 0 || !link)
            return r == -ESRCH && is_inward ? -EHOSTDOWN : r;
        /* An application may answer so too, but not as a node does. */
        if (link->reader.head.status != MISDIRECTED ||
            !http_get(&link->reader.head, NODE_MOVED_HEADER) || !client->can_repeat ||
            detours >= MAX_DETOURS) {
            client_relay(client, link);
            return 0;
        }
        client_read(link, &unused, err);
    }
}

/* Tries each in turn, until one has what is asked for, and room. Takes `nodes`. */
static int to_first_able(struct client *client, json_t *nodes, const char *template,
                         struct error *err)
{
    json_auto_t *owned = nodes;
    json_auto_t *refusal = NULL;
    unsigned refusal_status = 0;

    for (size_t i = 0; i < json_array_size(owned); i++) {
        const struct node_address node = node_address_at(owned, i);
        json_auto_t *answer = NULL;
        struct http_link *link;

        if (template)
            fleet_note_placed(&node, template);
        int r = client_send(client, &node, &link, err);
        if (r == -EHOSTDOWN)
            continue;
        if (r < 0)
            return r;
        unsigned status = link->reader.head.status;
        if (!client->can_repeat || (status != 404 && status != 429)) {
            client_relay(client, link);
            return 0;
        }
        r = client_read(link, &answer, err);
        if (r < 0)
            return r;
        if (status > refusal_status) { /* "full" says more than "not here" */
            json_decref(refusal);
            refusal = json_incref(answer);
            refusal_status = status;
        }
    }
    if (!refusal_status)
        return err_set(err, -ECOMM, NO_NODE);
    http_link_answer(&client->link, refusal_status, json_incref(refusal), "");
    return 0;
}

static bool reads_log(const struct http_head *request, const char *id)
{
    static const char *const ends[] = {"/log", "/logs", "/receipt", "/policy"};
    const char *end = strstr(request->text, id) + strlen(id);

    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        if (http_path_is(end, ends[i]))
            return str_equal(request->method, "GET");
    }
    return false;
}

/* Any node can fetch a log from the store: also if it is full, or if the sandbox's own has gone. */
static int to_sandbox_or_its_log(struct client *client, const char *id, struct error *err)
{
    int r = to_sandbox(client, id, false, err);

    if ((r != -ESRCH && r != -EAGAIN) || !reads_log(&client->link.reader.head, id))
        return r;
    return to_first_able(client, fleet_by_room(NULL), NULL, err);
}

static int create(struct client *client, const json_t *body, struct error *err)
{
    const char *key = http_get(&client->link.reader.head, "Idempotency-Key"),
               *template = json_get_text(body, "templateID", "base");

    template = str_starts(template, "code-interpreter") ? "python" : template;
    /* A repeat must meet the node that knows of the first. */
    return to_first_able(client, key ? fleet_by_key(key) : fleet_by_room(template), template, err);
}

static json_t *parse_body(struct client *client)
{
    const char *text = buffer_text(&client->body);

    return text && json_is_shallow(text) ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
}

/* Only the node that has the task, if one does. Takes `nodes`. */
static json_t *narrow_to_task(struct client *client, json_t *nodes, const char *task)
{
    const char *key = http_get(&client->link.reader.head, "X-API-Key") ?: "";
    AUTO_BUFFER struct buffer target = {0};
    AUTO_BUFFER struct buffer header = {0};
    json_auto_t *owned = nodes;
    struct error ignored; /* the node that gets the request says what is wrong */

    buffer_printf(&target, "/cloche/v1/tasks/");
    percent_put(&target, task, strlen(task), "");
    buffer_printf(&header, "X-API-Key: %s\r\n", key);
    for (size_t i = 0; buffer_text(&target) && buffer_text(&header) && i < json_array_size(owned);
         i++) {
        const struct node_address node = node_address_at(owned, i);
        json_auto_t *answer = NULL;
        if (client_ask(client, &node, (char *)target.data, (char *)header.data, &answer,
                       &ignored) == 0)
            return json_pack("[O]", json_array_get(owned, i));
    }
    return json_incref(owned);
}

/* A long body streams, so it can neither be looked into nor be sent to a second node. */
static int run(struct client *client, struct error *err)
{
    AUTO_FREE char *task = http_query(client->link.reader.head.text, "task");
    json_auto_t *body = parse_body(client);
    bool is_python = json_object_get(body, "code") || json_object_get(body, "script");
    const char *template = json_get_text(body, "template", is_python ? "python" : "base");
    json_t *nodes = fleet_by_room(template);

    return to_first_able(client, task ? narrow_to_task(client, nodes, task) : nodes, template, err);
}

/* Whether a body that comes in chunks may be longer than we can keep. */
static bool may_be_long(const struct http_head *request)
{
    const char *last = memrchr(request->text, '/', strcspn(request->text, "?"));

    return str_equal(request->method, "PUT") || http_path_is(request->text, RUN_PATH) ||
           http_path_is(last, "/exec");
}

static const char *template_in(const json_t *body)
{
    const char *target = json_get_text(body, "target", "");

    return json_get_text(body, "name", json_get_text(body, "alias", target));
}

/* All requests about one template meet the same node, which alone knows its unfinished builds. The
 * name counts as it does there: in any case, and without its tag or outer spaces. */
static int to_template(struct client *client, const char *reference, struct error *err)
{
    const char *start = reference + strspn(reference, " \t\r\n");
    AUTO_FREE char *name = strndup(start, strcspn(start, ":% \t\r\n"));

    if (!name)
        return err_set(err, -ENOMEM, "out of memory");
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return to_first_able(client, fleet_by_key(name), NULL, err);
}

static int report(struct client *client, bool is_health, struct error *err)
{
    json_auto_t *nodes = fleet_by_room(NULL);
    AUTO_BUFFER struct buffer out = {0};

    if (is_health && json_array_size(nodes) == 0)
        return err_set(err, -ECOMM, NO_NODE);
    if (is_health)
        buffer_printf(&out, "{\"status\":\"ok\"}");
    else
        fleet_put_metrics(&out);
    http_link_begin(&client->link, 200,
                    is_health ? "application/json" : "text/plain; version=0.0.4", (int64_t)out.len,
                    "");
    http_link_write(&client->link, out.data, out.len);
    return 0;
}

static int control(struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    const char *target = request->text;
    AUTO_FREE char *sandbox =
        segment_after(target, (const char *const[]){"/sandboxes/", "/v2/sandboxes/",
                                                    "/cloche/v1/sandboxes/", NULL});
    AUTO_FREE char *template =
        segment_after(target, (const char *const[]){"/templates/aliases/", "/templates/",
                                                    "/v2/templates/", NULL});
    bool is_get = str_equal(request->method, "GET"),
         names_template =
             http_path_is(target, "/v3/templates") || http_path_is(target, "/templates/tags");
    bool is_create =
        !is_get && (http_path_is(target, "/sandboxes") || http_path_is(target, "/v2/sandboxes"));

    if (str_starts(target, NODE_ROUTES))
        return err_set(err, -EPERM, "only a gateway may ask that");
    if (is_get && (http_path_is(target, "/healthz") || http_path_is(target, "/metrics")))
        return report(client, target[1] == 'h', err);
    if (is_get && client->can_repeat && merge_form(target))
        return merge_lists(client, merge_form(target), err);
    if (is_get && client->can_repeat && http_path_is(target, "/cloche/v1/events"))
        return merge_events(client, err);
    if (sandbox)
        return to_sandbox_or_its_log(client, sandbox, err);

    if (http_path_is(target, RUN_PATH) || http_path_is(target, REMOTE_ROUTE))
        return run(client, err);

    json_auto_t *body = is_create || names_template ? parse_body(client) : NULL;
    if (is_create)
        return create(client, body, err);
    if (names_template)
        return to_template(client, template_in(body), err);
    if (template)
        return to_template(client, template, err);
    return to_first_able(client, fleet_by_room(NULL), NULL, err);
}

static int route(void *context, struct error *err)
{
    struct client *client = context;
    struct http_head *request = &client->link.reader.head;
    struct destination destination;

    int r = destination_read(&client->link, own_domain, &destination, err);
    if (r < 0)
        return r;
    if (destination.is_signed && signed_request_answer_preflight(&client->link))
        return 0;
    if (destination.is_console && console_page_answer(&client->link))
        return 0;
    http_remove(request, NODE_REMOTE_HEADER);
    const char *key =
        http_get(request, destination.is_console ? CONSOLE_PROOF_HEADER : "X-API-Key") ?: "";
    snprintf(client->party, sizeof(client->party), "key %s", digest_of(key, strlen(key)).text);
    client->is_visitor = destination.is_visitor;
    client->body.len = 0;
    /* A sandbox's chunks may be a stream that waits for the answer. */
    client->can_repeat = request->chunked ? !destination.port && !may_be_long(request)
                                          : request->length <= REPEATABLE_BYTES;
    client->link.deadline_ms = clock_ms() + REPEATABLE_MS;
    r = client->can_repeat ? http_link_read_all(&client->link, &client->body, REPEATABLE_BYTES) : 0;
    client->link.deadline_ms = 0;
    if (r == -EFBIG)
        return err_set(err, r, "this request's body may have at most 1 MiB");
    if (r < 0)
        return err_set(err, -EINVAL, "the request's body was cut short, or came too slowly");
    if (!destination.port)
        return control(client, err);
    if (!*destination.id) {
        r = locate_signer(client, destination.id, err);
        if (r < 0)
            return r;
    }
    return to_sandbox(client, destination.id, true, err);
}

void route_serve(int fd)
{
    struct client client;

    client_init(&client);
    listener_serve_requests(&client.link, fd, route, &client, NULL);
    client_done(&client);
}
