#include "api/log_tasks.h"

#include "api/fields.h"
#include "api/keys.h"
#include "state/lifecycle.h"
#include "client/session_link.h"
#include "policy/narrow.h"

#include <strings.h>

bool log_tasks_is_within(const char *id, const char *ancestor)
{
    AUTO_TASK(task);
    struct error ignored;

    return task_open(&task, &api.home, id, NULL, &ignored) == 0 &&
           task_is_within(&task, id, ancestor);
}

int log_tasks_read_metadata(const struct client *client, json_t *record, struct error *err)
{
    json_t *metadata = json_object_get(client->body, "metadata"), *value;
    const char *id = json_get_text(metadata, "cloche_task", NULL),
               *had = record_text(record, "task"), *key;
    unsigned labels = 0;
    AUTO_TASK(task);

    /* A slip here must not give a sandbox that looks bound and is not. */
    json_object_foreach (metadata, key, value) {
        if (strncasecmp(key, "cloche", strlen("cloche")) == 0 && !str_equal(key, "cloche_task") &&
            !str_equal(key, "cloche_labels"))
            return err_set(
                err, -EINVAL,
                "metadata: '%.60s' is unknown; Cloche's keys are cloche_task and cloche_labels",
                key);
    }
    int r = json_object_get(metadata, "cloche_labels")
                ? labels_parse(json_get_text(metadata, "cloche_labels", ""), &labels, err)
                : 0;
    json_object_set_new(record, "labels",
                        labels_to_json(labels | labels_stored(json_object_get(record, "labels"))));
    if (r < 0 || !id)
        return r;
    if (task_open(&task, &api.home, id, keys_scope(client), err) < 0)
        return err_wrap(err, api.cluster ? -ENOENT : -EINVAL,
                        "cloche_task"); /* a gateway tries the next node */
    if (*had && !task_is_within(&task, id, had))
        return err_set(err, -EPERM,
                       "the snapshot belongs to the task %s; name that, or one of its sub-tasks",
                       had);
    json_object_set_new(record, "task", json_string(id));
    return 0;
}

int log_tasks_narrow(json_t *record, json_t *asked, struct error *err)
{
    AUTO_POLICY struct policy wanted = {0};
    AUTO_POLICY struct policy narrowed = {0};
    struct json_place place;
    AUTO_TASK(task);

    /* What an earlier policy called private stays so. */
    json_auto_t *before = json_loads(record_text(record, "policy"), 0, NULL);
    json_object_update_missing_new(
        asked, json_pack("{s:O*}", "private_hosts", json_object_get(before, "private_hosts")));
    int r = task_open(&task, &api.home, record_text(record, "task"), NULL, err)
                ?: policy_parse(&wanted, asked, &place, err);
    if (r < 0 || (r = policy_narrow(&task.policy, &wanted, &narrowed, err)) < 0)
        return r;
    /* A new sandbox is refused for having any. One that runs already has never had them. */
    if (*record_text(record, "live"))
        json_object_del(narrowed.json, "secrets");
    json_object_set(record, "public_only", json_object_get(task.entry, "public_only"));
    return record_set_policy(record, narrowed.json, err);
}

json_t *log_tasks_origin(const json_t *saved)
{
    return json_pack("{s:s, s:s*}", "sandbox", record_text(saved, "id"), "snapshot",
                     json_get_text(saved, "name", NULL));
}

static int note(const json_t *record, unsigned labels, json_t *fields, struct error *err)
{
    json_auto_t *owned = fields;
    AUTO_LOG(log);

    if (!*record_text(record, "task"))
        return 0;
    return task_open_log(&log, &api.home, record_text(record, "task"), record_text(record, "id"),
                         err)
               ?: log_add(&log, "lifecycle", labels, json_incref(owned), err);
}

int log_tasks_note(const json_t *record, const char *change, struct error *err)
{
    return note(record, 0,
                json_pack("{s:s, s:O*, s:O*, s:o*}", "change", change, "snapshot",
                          json_object_get(record, "name"), "from",
                          str_equal(change, "rolled_back") ? json_object_get(record, "from") : NULL,
                          "policy",
                          str_equal(change, "network_changed")
                              ? json_loads(record_text(record, "policy"), 0, NULL)
                              : NULL),
                err);
}

int log_tasks_label(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"labels", JSON_ARRAY}, {0}};
    bool adds = str_equal(client->link.reader.head.method, "POST");
    unsigned added = 0, all = 0;
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    const char *live = record_text(hold.record, "live");
    if (r == 0 && adds)
        r = *live ? labels_from_json(json_object_get(client->body, "labels"), &added, err)
                  : err_set(err, -EBUSY, "the sandbox is paused; resume it first");
    if (r == 0 && *live)
        r = session_label(&api.home, live, added, &all, err);
    if (r == 0 && adds)
        r = note(hold.record, added,
                 json_pack("{s:s, s:o}", "change", "labelled", "labels", labels_to_json(added)),
                 err);
    if (r == 0)
        http_link_answer(
            &client->link, 200,
            json_pack("{s:o}", "labels",
                      labels_to_json(
                          *live ? all : labels_stored(json_object_get(hold.record, "labels")))),
            "");
    return r;
}
