#include "api/tasks.h"

#include "api/fields.h"
#include "api/keys.h"
#include "audit/documents.h"
#include "audit/gate.h"
#include "audit/receipt.h"
#include "base/clock.h"

#include <poll.h>

#define NAME_MAX_BYTES 1024 /* of a tool or a source */

static int open_task(struct task *task, const struct client *client, struct error *err)
{
    return task_open(task, &api.home, client->id, keys_scope(client), err);
}

static int answer_bytes(struct client *client, int r, const char *type, const struct buffer *bytes)
{
    if (r == 0) {
        http_link_begin(&client->link, 200, type, (int64_t)bytes->len, "");
        http_link_write(&client->link, bytes->data, bytes->len);
    }
    return r;
}

static int check_name(const json_t *body, const char *key, struct error *err)
{
    size_t len = json_string_length(json_object_get(body, key));

    return len > 0 && len <= NAME_MAX_BYTES
               ? 0
               : err_set(err, -EINVAL, "give a \"%s\", of up to %d bytes", key, NAME_MAX_BYTES);
}

int tasks_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"prompt", JSON_STRING}, {"grant", JSON_OBJECT}, {"parent", JSON_STRING}, {0}};
    AUTO_TASK(task);

    int r = fields_check(client->body, fields, "", err);
    struct task_order order = {json_get_text(client->body, "prompt", NULL),
                               json_object_get(client->body, "grant"),
                               json_get_text(client->body, "parent", NULL), client->owner,
                               .public_only = !client->sees_all};
    if (r == 0 && !order.prompt)
        return err_set(err, -EINVAL, "give the user's \"prompt\"");
    if (r == 0 && (r = task_create(&task, &api.home, &order, err)) == 0)
        http_link_answer(&client->link, 201, task_view(&task), "");
    return r;
}

int tasks_list(struct client *client, struct error *err)
{
    json_auto_t *ids = json_array();

    int r = task_list(&api.home, keys_scope(client), 0, ids, err);
    if (r == 0)
        http_link_answer(&client->link, 200, json_incref(ids), "");
    return r;
}

int tasks_get(struct client *client, struct error *err)
{
    AUTO_TASK(task);

    int r = open_task(&task, client, err);
    if (r == 0)
        http_link_answer(&client->link, 200, task_view(&task), "");
    return r;
}

int tasks_remove(struct client *client, struct error *err)
{
    int r = task_remove(&api.home, client->id, keys_scope(client), err);

    if (r == 0)
        http_link_answer(&client->link, 204, NULL, "");
    return r;
}

int tasks_note_read(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"source", JSON_STRING}, {"labels", JSON_ARRAY}, {0}};
    json_auto_t *content = json_incref(json_object_get(client->body, "content"));
    AUTO_TASK(task);
    unsigned labels = 0;
    bool kept = false;

    json_object_del(client->body, "content"); /* which may be of any type */
    int r = fields_check(client->body, fields, "", err) ?: check_name(client->body, "source", err);
    if (r == 0)
        r = labels_from_json(json_object_get(client->body, "labels"), &labels, err)
                ?: open_task(&task, client, err);
    if (r == 0)
        r = documents_add(&task, json_get_text(client->body, "source", ""), content, labels, &kept,
                          err);
    if (r == 0)
        http_link_answer(
            &client->link, 201,
            json_pack("{s:b, s:o}", "kept", kept, "labels", labels_to_json(task.log.chain.labels)),
            "");
    return r;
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
    json_auto_t *answer = NULL;
    AUTO_TASK(task);

    int r = fields_check(client->body, fields, "", err) ?: check_name(client->body, "tool", err) ?: open_task(&task, client, err);
    json_auto_t *arguments =
        json_incref(json_object_get(client->body, "arguments")) ?: json_object();
    uint64_t deadline_ms = clock_ms() + 1000 * (uint64_t)json_get_int(client->body, "wait");
    for (bool again = r == 0; again;) {
        json_decref(answer);
        answer = NULL;
        r = gate_check(&task, json_get_text(client->body, "tool", ""), arguments, &approval,
                       &answer, err);
        again = r == 0 && str_equal(json_get_text(answer, "verdict", ""), "ask") &&
                await_news(client, &task, &approval, deadline_ms);
    }
    if (r == 0)
        http_link_answer(&client->link, 200, json_incref(answer), "");
    return r;
}

int tasks_get_log(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_TASK(task);

    return answer_bytes(client, open_task(&task, client, err) ?: log_text(&task.log, &text, err),
                        "application/x-ndjson", &text);
}

int tasks_get_receipt(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer envelope = {0};
    AUTO_TASK(task);

    return answer_bytes(
        client, open_task(&task, client, err) ?: receipt_make(&api.home, &task.log, &envelope, err),
        "application/json", &envelope);
}

int tasks_get_public_key(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer pem = {0};
    struct public_key key;

    int r = signing_own_key(&api.home, true, &key, err);
    if (r == 0)
        signing_put_key(&pem, &key);
    return answer_bytes(client, r, "application/x-pem-file", &pem);
}
