#include "monitor/seal_requests.h"

#include "audit/task.h"
#include "base/json.h"
#include "egress/definition.h"
#include "egress/seal.h"
#include "monitor/task_requests.h"

int on_seal_value(struct monitor_call *call, struct error *err)
{
    const char *value = cursor_str(call->body);
    const char *owner = cursor_str(call->body);
    AUTO_FREE char *seal = NULL;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = seal_value(call->grant->home, owner, value, &seal, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, seal);
    return 0;
}

/* Runs in a confined child. The answer comes from the log, and the request only selects it. */
static int find_granted(struct monitor_call *call, struct buffer *answer, struct error *err)
{
    const char *id = cursor_str(call->body);
    const char *text = cursor_str(call->body);
    AUTO_TASK(task);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = task_open(&task, call->grant->home, id, NULL, err);
    if (r < 0)
        return r;
    json_auto_t *wanted = json_is_shallow(text) ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = 0; i < task.policy.secret_count; i++) {
        if (json_equal(json_array_get(json_object_get(task.policy.json, "secrets"), i), wanted)) {
            definition_put(answer, &task.policy.secrets[i]);
            return 0;
        }
    }
    return err_set(err, -EPERM, "the task %.60s does not grant that secret", id);
}

int on_seal_granted(struct monitor_call *call, struct error *err)
{
    AUTO(definition_done) struct definition granted = {0};
    const struct secret *secret = &granted.secret;
    AUTO_FREE char *seal = NULL;

    int r = monitor_work_among_tasks(call, find_granted, &granted.bytes, err);
    if (r < 0)
        return r;
    r = definition_parse(&granted, err);
    if (r < 0)
        return r;
    if (secret->source == SECRET_FROM_ENV && !getenv(secret->origin))
        return err_set(err, -EINVAL,
                       "the task grants the secret %s, but the server has no variable %s; start "
                       "the server with it, or give the grant a \"stored\" secret",
                       secret->name, secret->origin);
    if (secret->source == SECRET_FROM_FILE && *secret->origin != '/')
        return err_set(err, -EINVAL,
                       "the task grants the secret %s from a relative path, which means nothing to "
                       "the server; give the grant the file's whole path",
                       secret->name);
    r = definition_seal(call->grant->home, secret, &seal, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, seal);
    return 0;
}

/* This gives nothing that a rule does not: the value comes from the client, here or in a keyring.
 */
int on_seal_own(struct monitor_call *call, struct error *err)
{
    AUTO(definition_done) struct definition asked = {0};
    size_t len = cursor_left(call->body);
    AUTO_FREE char *seal = NULL;

    buffer_put(&asked.bytes, cursor_take(call->body, len), len);
    int r = definition_parse(&asked, err);
    if (r < 0)
        return r;
    bool has_value = asked.secret.source == SECRET_FROM_ENV && asked.keys;
    if (asked.secret.source != SECRET_FROM_STORE && !has_value)
        return err_set(err, -EPERM, "the monitor reads no variable, file or command for the API");
    r = seal_make(call->grant->home, SEAL_FOR_SECRET, "", &asked.bytes, &seal, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, seal);
    return 0;
}
