#include "api/node.h"

#include "state/admission.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/lifecycle.h"
#include "state/remote_records.h"
#include "state/telemetry.h"
#include "audit/signing.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "client/server_link.h"
#include "cluster/catalog.h"
#include "egress/authority_file.h"

#define NAME_FILE "node-v1"
#define ADDRESSES "nodes/" /* for gateways to find a node that Nomad has stopped listing */
#define CHORES_EVERY_S 3
#define SECRET_MAX_BYTES (16 * KIB)

static int write_once(const char *name, const void *data, size_t len, struct error *err)
{
    AUTO_CLOSE int fd = openat(api.home.fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    return fd < 0 || write_all(fd, data, len) < 0 || publish_once(fd, api.home.fd, name) < 0
               ? err_sys(err, "write %s/%s", api.home.path, name)
               : 0;
}

static int find_name(struct error *err)
{
    int r = random_hex(api.node, sizeof(api.node)) < 0
                ? err_sys(err, "draw a name")
                : write_once(NAME_FILE, api.node, NODE_NAME_DIGITS, err);

    if (r == 0 && (read_text_at(api.home.fd, NAME_FILE, api.node, sizeof(api.node)) < 0 ||
                   strspn(api.node, "0123456789abcdef") != NODE_NAME_DIGITS))
        return err_set(err, -EBADMSG,
                       "%s/" NAME_FILE " is damaged; delete it, and the node gets a new name",
                       api.home.path);
    return r;
}

static int make_receipt_key(struct error *err)
{
    return signing_own_key(&api.home, true, &(struct public_key){0}, err);
}

static int make_authority(struct error *err)
{
    AUTO_BUFFER struct buffer pem = {0};

    return authority_file_read(&api.home, &pem, &(const char *){NULL}, err);
}

/* The first node's becomes every node's. One that a node had before it joined is never replaced. */
static int share_secret(const char *name, int (*make)(struct error *err), struct error *err)
{
    const struct s3_key key = s3_key("secrets/%s", name);
    bool had = faccessat(api.home.fd, name, F_OK, 0) == 0;
    AUTO_BUFFER struct buffer own = {0};
    AUTO_BUFFER struct buffer common = {0};

    int r = make(err);
    AUTO_CLOSE int fd = open_beneath(api.home.fd, name, O_RDONLY);
    if (r == 0 && read_all(fd, &own, SECRET_MAX_BYTES) < 0)
        r = err_sys(err, "read %s", name);
    r = r ?: s3_put(api.cluster, key.text, &own, S3_ABSENT, NULL, err);
    if (r < 0 && !had)
        unlinkat(api.home.fd, name, 0);
    if (r != -ESTALE || (r = s3_get(api.cluster, key.text, 0, &common, NULL, err)) < 0)
        return r;
    if (had && (own.len != common.len || !own.data || memcmp(own.data, common.data, own.len) != 0))
        say("this node's %s is not the cluster's; move it away and restart, to get that", name);
    return had ? 0 : write_once(name, common.data, common.len, err);
}

int node_join(struct error *err)
{
    return s3_check(api.cluster, err) ?: find_name(err) ?: share_secret(SIGNING_KEY_FILE, make_receipt_key, err) ?: share_secret(AUTHORITY_FILE, make_authority, err)
        ?: s3_save(api.cluster, s3_key(ADDRESSES "%s", api.node).text, json_pack("{s:s}", "address", api.address), S3_ANY, NULL, err);
}

void node_leave(void)
{
    struct error ignored;

    s3_delete(api.cluster, s3_key(ADDRESSES "%s", api.node).text, &ignored);
}

static int settle(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    if (r < 0)
        return r;
    r = remote_records_settle(id, hold.record, err);
    if (r == -EXDEV && hold.record) {
        json_object_del(hold.record, "unsettled"); /* what the store has is not ours to delete */
        telemetry_event(EVENT_LOST, hold.record, err->text);
        return lifecycle_discard(hold.record, err);
    }
    return r == 0 && lifecycle_belongs_in_store(hold.record) ? remote_records_put(hold.record, err)
                                                             : r;
}

/* Finding one that a drain has paused wakes it. */
static int attend(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = lifecycle_find(&hold, id, err);
    if (r < 0 || !json_object_get(hold.record, "etag") || !record_due_ms(hold.record) ||
        record_due_ms(hold.record) > clock_date_ms())
        return r;
    r = lifecycle_end(hold.record, ENDING_EXPIRED, err);
    return r;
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
    for (size_t i = 0; i < json_array_size(ids) && !api.is_draining; i++) {
        const char *id = json_string_value(json_array_get(ids, i)) ?: "";
        int r = json_object_get(hopeless, id) ? 0 : act(id, &err);
        if (r == 0 || r == -EXDEV || r == -EAGAIN)
            continue;
        telemetry_trouble(id, err.text);
        if (r != -ECOMM)
            json_object_set_new(hopeless, id, json_true());
    }
}

void *node_do_chores(void *unused)
{
    static json_t *hopeless;
    struct error err;

    hopeless = json_object();
    for (; !api.is_draining; sleep(CHORES_EVERY_S)) {
        if (catalog_pull(api.cluster, &api.home, &err) < 0)
            telemetry_trouble(NULL, err.text);
        if (remote_records_refresh(REMOTE_RECORDS_SANDBOXES, &err) < 0) {
            telemetry_trouble(NULL, err.text);
            continue;
        }
        for_each(
            "SELECT id FROM remote_records WHERE node = ? AND (doc NOT NULL OR id NOT IN (SELECT id FROM sandboxes)) UNION SELECT id FROM sandboxes "
            "WHERE doc ->> 'unsettled' OR (doc -> 'saved' NOT NULL AND doc -> 'task' IS NULL) OR id IN (SELECT id FROM remote_records WHERE node != ?1)",
            json_pack("[s]", api.node), settle, NULL);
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
    server_status(&api.home, &status, err); /* it has stopped answering by the time of a drain */
    const json_t *pools = json_object_get(status, "pools");
    for (size_t i = 0; i < json_array_size(pools); i++)
        json_object_set(ready, record_text(json_array_get(pools, i), "template"),
                        json_object_get(json_array_get(pools, i), "ready"));
    http_link_answer(&client->link, 200,
                     json_pack("{s:s, s:I, s:I, s:b, s:o}", "name", api.node, "running",
                               (json_int_t)running, "capacity",
                               (json_int_t)MAX(api.max_sandboxes, 1), "has_room",
                               admission_has_room(), "pools", ready),
                     "");
    return 0;
}

/* Of the other nodes whose names begin so. */
static int find_addresses(const char *prefix, json_t *addresses, struct error *err)
{
    json_auto_t *nodes = json_object();
    const char *key;
    json_t *facts;

    int r = s3_list(api.cluster, s3_key(ADDRESSES "%s", prefix).text, nodes, err);
    json_object_foreach (nodes, key, facts) {
        json_auto_t *entry = NULL;
        if (r == 0 && !str_equal(basename(key), api.node) &&
            (r = s3_load(api.cluster, key, &entry, NULL, err)) == 0)
            json_array_append(addresses, json_object_get(entry, "address"));
        r = r == -ENOENT ? 0 : r;
    }
    return r;
}

static int look_in_store(const struct client *client, struct hold *hold, const char **ret_where,
                         json_t *addresses, struct error *err)
{
    AUTO_FREE char *take = http_query(client->link.reader.head.text, "take");
    char name[NODE_NAME_DIGITS + 1];

    snprintf(name, sizeof(name), "%.*s", NODE_PREFIX_DIGITS, client->id);
    int r = remote_records_find(client->id, &hold->record, name, err);
    *ret_where = r == -EXDEV ? "elsewhere" : hold->record ? "store" : "unknown";
    if (r == -EXDEV || (r == 0 && !hold->record))
        return find_addresses(name, addresses, err);
    if (r < 0 || !take || api.is_draining)
        return r;
    r = record_is_moved(hold->record) ? lifecycle_wake(hold, err) : 0;
    *ret_where = r == 0 ? "here" : "store";
    return r == -EXDEV || r == -EAGAIN ? 0 : r;
}

int node_locate(struct client *client, struct error *err)
{
    json_auto_t *addresses = json_array();
    const char *where = "here";
    AUTO_HOLD(hold);

    /* Which waits for a pause or a resume that is under way. */
    int r = hold_take(&hold, client->id, err);
    if (r == 0 && !hold.record)
        r = look_in_store(client, &hold, &where, addresses, err);
    json_auto_t *owner = json_deep_copy(json_object_get(hold.record, "owner"));
    hold_release(&hold);
    /* Only the node on which it ended can say why, or bring it back. */
    json_auto_t *last = NULL;
    if (r == 0 && str_equal(where, "unknown"))
        r = ended_load(client->id, NULL, &last, err);
    if (last)
        where = "here";
    if (r == 0)
        http_link_answer(
            &client->link, 200,
            json_pack("{s:s, s:O, s:O*}", "where", where, "addresses", addresses, "owner", owner),
            "");
    return r;
}
