#include "api/node.h"

#include "api/query.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/server_link.h"
#include "cluster/catalog_names.h"
#include "cluster/s3.h"
#include "state/admission.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/lifecycle.h"
#include "state/live_runs.h"
#include "state/remote_records.h"
#include "state/remote_secrets.h"
#include "state/sandbox_logs.h"
#include "state/telemetry.h"

#define ADDRESSES "nodes/" /* for gateways to find a node that Nomad has stopped listing */
#define CHORES_EVERY_S 3

static int write_once(const char *name, const void *data, size_t len, struct error *err)
{
    AUTO_CLOSE int fd = openat(this_host.home.fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd < 0 || write_all(fd, data, len) < 0 || publish_once(fd, this_host.home.fd, name) < 0)
        return err_sys(err, "write %s/%s", this_host.home.path, name);
    return 0;
}

/* The name that is drawn counts only if the node has none yet. */
int node_find_name(struct error *err)
{
    char *name = this_host.node;

    if (random_hex(name, sizeof(this_host.node)) < 0)
        return err_sys(err, "draw a name");
    int r = write_once(NODE_NAME_FILE, name, NODE_NAME_DIGITS, err);
    if (r < 0)
        return r;
    if (read_text_at(this_host.home.fd, NODE_NAME_FILE, name, sizeof(this_host.node)) < 0 ||
        strspn(name, "0123456789abcdef") != NODE_NAME_DIGITS)
        return err_set(err, -EBADMSG,
                       "%s/" NODE_NAME_FILE " is damaged; delete it, and the node gets a new name",
                       this_host.home.path);
    return 0;
}

int node_join(struct error *err)
{
    int r = remote_secrets_init(err);

    if (r < 0)
        return r;
    return s3_save(this_host.cluster, s3_key(ADDRESSES "%s", this_host.node).text,
                   json_pack("{s:s}", "address", api.address), S3_ANY, NULL, err);
}

void node_leave(void)
{
    struct error ignored;

    s3_delete(this_host.cluster, s3_key(ADDRESSES "%s", this_host.node).text, &ignored);
}

static int settle(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    if (r < 0)
        return r;
    r = remote_records_settle(id, &hold.record, err);
    if (r == -EXDEV && record_exists(&hold.record)) {
        hold.record.is_unsettled = false; /* what the store has is not ours to delete */
        telemetry_event(EVENT_LOST, &hold.record, err->text);
        sandbox_logs_let_go(&hold.record);
        return lifecycle_discard(&hold.record, err);
    }
    if (r < 0 || !storage->wants(&hold.record))
        return r;
    return storage->hand_over(&hold.record, err);
}

/* Finding one that a drain has paused wakes it. Any other has come to the end of its retention. */
static int attend(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = lifecycle_find(&hold, id, err);
    if (r < 0)
        return r;
    if (!record_is_in_store(&hold.record) || !record_is_due(&hold.record, clock_date_ms()))
        return 0;
    return lifecycle_end(&hold.record, ENDING_EXPIRED, err);
}

/* `hopeless` has the ids that have failed here for a reason that will not pass, and are left to
 * others. */
static void for_each(const char *sql, json_t *parameters,
                     int (*act)(const char *id, struct error *err), json_t *hopeless)
{
    json_auto_t *ids = NULL;
    struct error err;

    if (db_run(sql, parameters, &ids, &err) < 0)
        telemetry_trouble(NULL, err.text);
    for (size_t i = 0; i < json_array_size(ids) && !this_host.is_draining; i++) {
        const char *id = json_text_at(ids, i);
        if (json_object_get(hopeless, id))
            continue;
        int r = act(id, &err);
        if (r == 0 || r == -EXDEV || r == -EAGAIN)
            continue;
        telemetry_trouble(id, err.text);
        if (r != -ECOMM)
            json_object_set_new(hopeless, id, json_true());
    }
}

/* A pull starts a program, so it is asked for only when the store's templates have changed. */
static int follow_templates(struct digest_hex *pulled, struct error *err)
{
    struct digest_hex present;

    int r = catalog_digest(this_host.cluster, &present, err);
    if (r < 0 || str_equal(present.text, pulled->text))
        return r;
    r = storage->pull_templates(err);
    if (r < 0)
        return r;
    *pulled = present;
    return 0;
}

void *node_do_chores(void *unused)
{
    static json_t *hopeless;
    struct digest_hex pulled = {""};
    struct error err;

    hopeless = json_object();
    for (; !this_host.is_draining; sleep(CHORES_EVERY_S)) {
        if (follow_templates(&pulled, &err) < 0)
            telemetry_trouble(NULL, err.text);
        if (storage->refresh(STORAGE_SANDBOXES, &err) < 0) {
            telemetry_trouble(NULL, err.text);
            continue;
        }
        /* Those about which this node and the store disagree. */
        for_each(
            "SELECT id FROM remote_records WHERE node = ? "
            "AND (doc NOT NULL OR id NOT IN (SELECT id FROM sandboxes)) "
            "UNION SELECT id FROM sandboxes WHERE (state != 'hibernated' AND doc ->> 'unsettled') "
            "OR (state = 'paused' AND doc -> 'saved' NOT NULL AND doc -> 'task' IS NULL) "
            "OR id IN (SELECT id FROM remote_records WHERE node != ?1)",
            json_pack("[s]", this_host.node), settle, NULL);
        /* In no order, so that the nodes seldom reach for the same one. */
        for_each("SELECT id FROM remote_sandboxes WHERE due_ms <= ? ORDER BY random()",
                 json_pack("[I]", (json_int_t)clock_date_ms()), attend, hopeless);
    }
    return unused;
}

int node_report_load(struct client *client, struct error *err)
{
    json_auto_t *status = NULL;
    uint64_t running = 0;

    int r = admission_count(&running, err);
    if (r < 0)
        return r;
    json_t *ready = json_object();
    server_status(&this_host.home, &status,
                  err); /* it has stopped answering by the time of a drain */
    const json_t *pools = json_object_get(status, "pools");
    for (size_t i = 0; i < json_array_size(pools); i++)
        json_object_set(ready, json_get_text(json_array_get(pools, i), "template", ""),
                        json_object_get(json_array_get(pools, i), "ready"));
    return client_answer(client, 200,
                         json_pack("{s:s, s:I, s:I, s:b, s:o}", "name", this_host.node, "running",
                                   (json_int_t)running, "capacity",
                                   (json_int_t)MAX(this_host.max_sandboxes, 1), "has_room",
                                   admission_has_room(), "pools", ready));
}

/* Of the other nodes whose names begin so. */
static int find_addresses(const char *prefix, json_t *addresses, struct error *err)
{
    json_auto_t *nodes = json_object();
    const char *key;
    json_t *facts;

    int r = s3_list(this_host.cluster, s3_key(ADDRESSES "%s", prefix).text, nodes, err);
    if (r < 0)
        return r;
    json_object_foreach (nodes, key, facts) {
        json_auto_t *entry = NULL;
        if (str_equal(basename(key), this_host.node))
            continue;
        r = s3_load(this_host.cluster, key, &entry, NULL, err);
        if (r == -ENOENT) /* it has just left */
            continue;
        if (r < 0)
            return r;
        json_array_append(addresses, json_object_get(entry, "address"));
    }
    return 0;
}

/* For a sandbox of which neither this node nor the store has a record. */
static int locate_unknown(const char *id, const char **ret_where, json_t *addresses,
                          struct error *err)
{
    char prefix[NODE_PREFIX_DIGITS + 1];
    AUTO_RECORD(last);

    snprintf(prefix, sizeof(prefix), "%.*s", NODE_PREFIX_DIGITS, id);
    int r = find_addresses(prefix, addresses, err);
    if (r < 0)
        return r;
    /* Only the node on which it ended can say why, or bring it back. */
    r = ended_load(id, NULL, &last, err);
    if (r < 0)
        return r;
    *ret_where = record_exists(&last) ? "here" : "unknown";
    return 0;
}

static int look_in_store(const struct client *client, struct hold *hold, const char **ret_where,
                         json_t *addresses, struct error *err)
{
    AUTO_FREE char *take = query_text(client, "take");
    char holder[NODE_NAME_DIGITS + 1] = "";

    int r = remote_records_find(client->id, &hold->record, holder, err);
    if (r == -EXDEV) {
        *ret_where = "elsewhere";
        return find_addresses(holder, addresses, err);
    }
    if (r < 0)
        return r;
    if (!record_exists(&hold->record))
        return locate_unknown(client->id, ret_where, addresses, err);
    *ret_where = "store";
    if (!take || this_host.is_draining)
        return 0;
    r = lifecycle_wake(hold, err);
    if (r == -EXDEV || r == -EAGAIN) /* the gateway asks another node */
        return 0;
    *ret_where = "here";
    return r;
}

int node_locate(struct client *client, struct error *err)
{
    json_auto_t *addresses = json_array();
    const char *where = "here";
    AUTO_HOLD(hold);

    /* This waits for a pause or a resume that is under way. */
    int r = hold_take(&hold, client->id, err);
    if (r < 0)
        return r;
    if (!record_exists(&hold.record) && !live_runs_have(client->id, NULL)) {
        r = look_in_store(client, &hold, &where, addresses, err);
        if (r < 0)
            return r;
    }
    json_t *answer = json_pack("{s:s, s:O, s:s*}", "where", where, "addresses", addresses, "owner",
                               record_exists(&hold.record) ? hold.record.owner : NULL);
    hold_release(&hold);
    return client_answer(client, 200, answer);
}
