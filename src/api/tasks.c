#include "api/tasks.h"

#include "api/fields.h"
#include "audit/approvals_rulings.h"
#include "audit/documents.h"
#include "audit/gate.h"
#include "base/clock.h"
#include "state/sandbox_logs.h"
#include "wire/monitor_link.h"

#include <poll.h>

#define NAME_MAX_BYTES 1024 /* of a tool or a source */

static int open_task(struct task *task, const struct client *client, struct error *err)
{
    return task_open(task, &this_host.home, client->id, client_scope(client), err);
}

static int answer_bytes(struct client *client, const char *type, const void *data, size_t len)
{
    http_link_begin(&client->link, 200, type, (int64_t)len, "");
    http_link_write(&client->link, data, len);
    return 0;
}

static int check_name(const json_t *body, const char *key, struct error *err)
{
    size_t len = json_string_length(json_object_get(body, key));

    if (len == 0 || len > NAME_MAX_BYTES)
        return err_set(err, -EINVAL, "give a \"%s\", of up to %d bytes", key, NAME_MAX_BYTES);
    return 0;
}

int tasks_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"prompt", JSON_STRING}, {"grant", JSON_OBJECT}, {"parent", JSON_STRING}, {0}};
    AUTO_TASK(task);

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const struct task_order order = {
        .prompt = json_get_text(client->body, "prompt", NULL),
        .grant = json_object_get(client->body, "grant"),
        .parent = json_get_text(client->body, "parent", NULL),
        .owner = client->owner,
        .public_only = !client->sees_all,
    };
    if (!order.prompt)
        return err_set(err, -EINVAL, "give the user's \"prompt\"");
    r = task_create(&task, &this_host.home, &order, err);
    if (r < 0)
        return r;
    return client_answer(client, 201, task_view(&task));
}

int tasks_list(struct client *client, struct error *err)
{
    json_auto_t *ids = json_array();

    int r = task_list(&this_host.home, client_scope(client), 0, ids, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_incref(ids));
}

int tasks_get(struct client *client, struct error *err)
{
    AUTO_TASK(task);

    int r = open_task(&task, client, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, task_view(&task));
}

int tasks_remove(struct client *client, struct error *err)
{
    int r = task_remove(&this_host.home, client->id, client_scope(client), err);

    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

int tasks_note_read(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"source", JSON_STRING}, {"labels", JSON_ARRAY}, {0}};
    json_auto_t *content = json_incref(json_object_get(client->body, "content"));
    AUTO_TASK(task);
    unsigned labels = 0;
    bool kept = false;

    json_object_del(client->body, "content"); /* which may be of any type */
    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = check_name(client->body, "source", err);
    if (r < 0)
        return r;
    r = labels_from_json(json_object_get(client->body, "labels"), &labels, err);
    if (r < 0)
        return r;
    r = open_task(&task, client, err);
    if (r < 0)
        return r;
    r = documents_add(&task, json_get_text(client->body, "source", ""), content, labels, &kept,
                      err);
    if (r < 0)
        return r;
    return client_answer(
        client, 201,
        json_pack("{s:b, s:o}", "kept", kept, "labels", labels_to_json(task.log.chain.labels)));
}

/* Returns whether there is news. An approval must not be spent on a client that has gone. */
static bool await_news(const struct client *client, const struct task *task,
                       const struct approval *approval, uint64_t deadline_ms)
{
    while (clock_ms() < deadline_ms &&
           poll(&(struct pollfd){client->link.fd, POLLRDHUP, 0}, 1, APPROVAL_POLL_MS) == 0) {
        if (approvals_have_news(&task->log, approval))
            return true;
    }
    return false;
}

int tasks_check_call(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"tool", JSON_STRING}, {"arguments", JSON_OBJECT}, {"wait", JSON_INTEGER}, {0}};
    struct approval approval = {0};
    AUTO_TASK(task);

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = check_name(client->body, "tool", err);
    if (r < 0)
        return r;
    r = open_task(&task, client, err);
    if (r < 0)
        return r;
    const char *tool = json_get_text(client->body, "tool", "");
    json_auto_t *arguments =
        json_incref(json_object_get(client->body, "arguments")) ?: json_object();
    uint64_t deadline_ms = clock_ms() + 1000 * (uint64_t)json_get_int(client->body, "wait");
    for (;;) {
        json_auto_t *answer = NULL;
        r = gate_check(&task, tool, arguments, &approval, &answer, err);
        if (r < 0)
            return r;
        bool asks = str_equal(json_get_text(answer, "verdict", ""), "ask");
        if (!asks || !await_news(client, &task, &approval, deadline_ms))
            return client_answer(client, 200, json_incref(answer));
    }
}

/* The signing key is out of this process's reach. */
static int answer_from_monitor(struct client *client, enum monitor_request request,
                               const struct buffer *body, const char *type, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = monitor_ask(request, body, &answer, err);
    if (r < 0)
        return r;
    size_t len = cursor_left(&answer.body);
    return answer_bytes(client, type, cursor_take(&answer.body, len), len);
}

int tasks_get_receipt(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    AUTO_TASK(task);

    int r = open_task(&task, client, err);
    if (r < 0)
        return r;
    buffer_put_str(&body, task.log.task);
    return answer_from_monitor(client, MONITOR_RECEIPT, &body, "application/json", err);
}

int tasks_get_sandbox_receipt(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    AUTO_LOG(log);

    int r = sandbox_logs_find(client->id, client_scope(client), &log, NULL, err);
    if (r < 0)
        return r;
    sandbox_logs_settle(client->id);
    buffer_put_str(&body, log.task);
    return answer_from_monitor(client, MONITOR_RECEIPT, &body, "application/json", err);
}

int tasks_get_public_key(struct client *client, struct error *err)
{
    return answer_from_monitor(client, MONITOR_PUBLIC_KEY, NULL, "application/x-pem-file", err);
}

int tasks_list_approvals(struct client *client, struct error *err)
{
    json_auto_t *list = json_array();

    int r = approvals_list(&this_host.home, client_scope(client), list, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_incref(list));
}

static int decide(struct client *client, bool approves, struct error *err)
{
    static const struct field fields[] = {{"digest", JSON_STRING}, {"scope", JSON_STRING}, {0}};
    json_t *view = NULL;

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const struct ruling ruling = {client->id, approves, json_get_text(client->body, "digest", NULL),
                                  client_scope(client), json_get_text(client->body, "scope", NULL)};
    r = approvals_decide(&this_host.home, &ruling, &view, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view);
}

int tasks_approve(struct client *client, struct error *err)
{
    return decide(client, true, err);
}

int tasks_deny(struct client *client, struct error *err)
{
    return decide(client, false, err);
}
