#include "api/sandboxes.h"

#include "state/db.h"
#include "api/fields.h"
#include "state/lifecycle.h"
#include "api/log_tasks.h"
#include "state/network_change.h"
#include "state/saved_state.h"
#include "api/settings.h"
#include "api/snapshots.h"
#include "api/templates.h"
#include "api/views.h"
#include "base/clock.h"
#include "client/session_link.h"
#include "net/listener.h"

#define FORKS_MAX 100

static int answer(struct client *client, int r, unsigned status, json_t *(*view)(const json_t *),
                  const json_t *record)
{
    if (r == 0)
        http_link_answer(&client->link, status, view ? view(record) : NULL, "");
    return r;
}

/* A template that a key has built has its own limits. Its disk is the server's usual one, unless it
 * has asked for more. */
static json_t *limits_of_template(const struct image *image)
{
    const json_t *own = json_object_get(image->manifest, "limits");
    json_t *limits = limits_to_json(&api.bounds.usual);
    json_int_t disk = MAX(json_get_int(limits, "disk"), json_get_int(own, "least_disk"));

    json_object_update_existing(limits, (json_t *)own);
    json_object_set_new(limits, "disk", json_integer(disk));
    return limits;
}

/* Returns a record to build on: a snapshot's, with its hold, or one with only a template. */
static int find_origin(const struct client *client, json_t **ret_record, int *ret_hold_fd,
                       struct error *err)
{
    const char *alias = json_get_text(client->body, "templateID", "base");
    struct template_name name;
    AUTO_IMAGE(image);

    int r = snapshots_hold(client, alias, ret_record, ret_hold_fd, err);
    if (r == 0 && !*ret_record)
        r = templates_open(client, alias, &name, &image, err);
    if (r < 0)
        return r;
    if (!*ret_record)
        *ret_record =
            json_pack("{s:s, s:o}", "template", name.text, "limits", limits_of_template(&image));
    json_object_set_new(*ret_record, "alias", json_string(alias));
    return 0;
}

int sandboxes_create(struct client *client, struct error *err)
{
    const char *key = http_get(&client->link.reader.head, "Idempotency-Key");
    json_auto_t *record = NULL;
    struct digest digest;
    AUTO_CLOSE int snapshot_fd = -1;
    AUTO_HOLD(once);
    int r = 0;

    digest_init(&digest);
    digest_add_str(&digest, client->owner);
    digest_add_str(&digest, key ?: "");
    struct digest_hex mark = digest_finish(&digest);
    if (key) {
        hold_key(&once, mark.text);
        r = db_get("SELECT doc FROM sandboxes WHERE owner = ? AND instr(doc, ?2) AND "
                   "doc ->> 'idempotency' = ?2",
                   json_pack("[s, s]", client->owner, mark.text), &record, err);
    }
    if (r < 0 || record)
        return answer(client, r, 201, view_handle, record);

    r = find_origin(client, &record, &snapshot_fd, err);
    if (r == 0)
        r = settings_for_create(client, record, err);
    if (r == 0 && key)
        json_object_set_new(record, "idempotency", json_string(mark.text));
    if (r == 0)
        r = lifecycle_create(record, err);
    return answer(client, r, 201, view_handle, record);
}

int sandboxes_get(struct client *client, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_for_client(&hold, client, err);
    return answer(client, r, 200, view_detail, hold.record);
}

int sandboxes_kill(struct client *client, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_for_client(&hold, client, err);
    if (r == 0)
        r = lifecycle_end(hold.record, ENDING_KILLED, err);
    return answer(client, r, 204, NULL, NULL);
}

int sandboxes_connect(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {"memory", JSON_TRUE}, {0}};
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    if (r < 0)
        return r;
    if (!record_is_running(hold.record)) {
        const json_t *saved = json_object_get(hold.record, "saved");
        /* Its files are inside its memory, and only it can bring them out. */
        if (json_is_false(json_object_get(client->body, "memory")) &&
            (!saved || record_flag(saved, "memory")))
            r = lifecycle_resume(&hold, client->body, err) ?: lifecycle_pause(&hold, false, err);
        if (r == 0)
            r = lifecycle_resume(&hold, client->body, err);
        return answer(client, r, 201, view_handle, hold.record);
    }

    json_int_t end_ms = json_get_int(hold.record, "end_ms");
    r = settings_set_timeout(client->body, hold.record, err);
    if (r == 0 && json_get_int(hold.record, "end_ms") > end_ms) /* it is never shortened */
        r = record_store(hold.record, false, err);
    return answer(client, r, 200, view_handle, hold.record);
}

int sandboxes_pause(struct client *client, struct error *err)
{
    /* A guest that does not answer is never paused. */
    static const struct field fields[] = {
        {"memory", JSON_TRUE}, {"requireHealthyGuest", JSON_TRUE}, {0}};
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    if (r < 0)
        return r;
    if (record_is_running(hold.record))
        r = lifecycle_pause(&hold, !json_is_false(json_object_get(client->body, "memory")), err);
    else if (lifecycle_belongs_in_store(hold.record)) /* a repeat of one that the store missed */
        r = lifecycle_move_to_store(&hold, err);
    else
        r = err_set(err, -EBUSY, "the sandbox is paused already");
    return answer(client, r, 204, NULL, NULL);
}

static json_t *start_fork(const struct client *client, const json_t *origin)
{
    json_auto_t *record = json_deep_copy(origin);
    struct error err;

    int r = settings_set_timeout(client->body, record, &err) ?: lifecycle_create(record, &err);
    if (r < 0)
        return json_pack("{s:{s:i, s:o}}", "error", "code", listener_status(r), "message",
                         json_text(err.text));
    return json_pack("{s:o}", "sandbox", view_handle(record));
}

int sandboxes_fork(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {"count", JSON_INTEGER}, {0}};
    json_auto_t *origin = NULL;
    AUTO_HOLD(forking); /* which only keeps the server from stopping */
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    json_int_t count =
        json_object_get(client->body, "count") ? json_get_int(client->body, "count") : 1;
    if (r == 0 && (count < 1 || count > FORKS_MAX))
        return err_set(err, -EINVAL, "\"count\" must be from 1 to %d", FORKS_MAX);
    if (r == 0 && !lifecycle_saves_memory(hold.record))
        return err_set(
            err, -ENOTSUP,
            "the container tier cannot copy memory, and so cannot fork; create sandboxes from a snapshot of its files, or use gvisor");
    if (r == 0)
        r = lifecycle_capture(hold.record, true, false, &origin, err);
    if (r < 0)
        return r;

    hold_key(&forking, record_text(json_object_get(origin, "saved"), "folder"));
    hold_release(&hold);
    json_t *results = json_array();
    while (count-- > 0)
        json_array_append_new(results, start_fork(client, origin));
    saved_remove(origin);
    http_link_answer(&client->link, 201, results, "");
    return 0;
}

static int hold_running(struct hold *hold, const struct client *client, struct error *err)
{
    int r = hold_for_client(hold, client, err);

    return r == 0 && !record_is_running(hold->record)
               ? err_set(err, -EBUSY, "the sandbox is paused; resume it first")
               : r;
}

int sandboxes_set_timeout(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {0}};
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_running(&hold, client, err)
        ?: settings_set_timeout(client->body, hold.record, err) ?: record_store(hold.record, false, err);
    return answer(client, r, 204, NULL, NULL);
}

int sandboxes_set_retention(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"pausedRetentionSeconds", JSON_INTEGER}, {0}};
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    if (r == 0)
        json_object_set_new(hold.record, "retention_s",
                            json_integer(json_get_int(client->body, fields[0].key)));
    return answer(client, r ?: record_store(hold.record, true, err), 204, NULL, NULL);
}

int sandboxes_set_network(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"allowOut", JSON_ARRAY}, {"denyOut", JSON_ARRAY},   {"allow_internet_access", JSON_TRUE},
        {"rules", JSON_NULL},     {"dnsServers", JSON_NULL}, {0},
    };
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_running(&hold, client, err);
    if (r < 0)
        return r;
    /* What concerns inward traffic stays. */
    json_auto_t *network = json_object();
    json_object_update(network, json_object_get(hold.record, "network"));
    json_object_del(network, "allowOut");
    json_object_del(network, "denyOut");
    json_object_update(network, client->body);
    json_object_del(network, "allow_internet_access");
    json_auto_t *changed = json_deep_copy(hold.record);
    r = settings_for_network(network, json_object_get(client->body, "allow_internet_access"),
                             changed, err);
    if (r == 0)
        r = network_change_apply(hold.record, changed, err);
    return answer(client, r, 204, NULL, NULL);
}

int sandboxes_get_denials(struct client *client, struct error *err)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_PACKET struct packet packet = {0};
    AUTO_HOLD(hold);

    int r = hold_running(&hold, client, err)
                ?: session_ask(&api.home, record_text(hold.record, "live"), SESSION_DENIALS, NULL,
                               &packet, err);
    if (r < 0)
        return r;
    denials_take(&packet.body, &denials);
    http_link_answer(&client->link, 200,
                     json_pack("{s:o, s:I}", "denied", denials_to_json(&denials), "denied_unlisted",
                               (json_int_t)denials.dropped),
                     "");
    return 0;
}
