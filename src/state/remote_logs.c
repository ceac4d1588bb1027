#include "state/remote_logs.h"

#include "audit/recorder.h"
#include "base/clock.h"
#include "cluster/s3.h"
#include "cluster/s3_protocol.h"
#include "state/storage.h"

#include <inttypes.h>

#define LOGS "logs/"
#define INDEX LOGS "index/"
#define PART_BYTES S3_DOCUMENT_MAX_BYTES
#define HANDING_OVER_MS 10000 /* for so long, a log may be there before its sandbox's entry */

static struct s3_key head_key(const char *id)
{
    return s3_key(LOGS "%s/head", id);
}

static struct s3_key part_key(const char *id, size_t index)
{
    return s3_key(LOGS "%s/%zu", id, index);
}

static struct s3_key index_key(const char *owner, const char *id, uint64_t size)
{
    return s3_key(INDEX "%s/%s/%" PRIu64, owner, id, size);
}

/* Gives NULL if there is none. */
static int load_head(const char *id, json_t **ret_head, struct error *err)
{
    int r = s3_load(this_host.cluster, head_key(id).text, ret_head, NULL, err);

    return r == -ENOENT ? 0 : r;
}

/* Appends their digests to `parts`. */
static int send_parts(const char *id, const struct buffer *text, const json_t *before,
                      json_t *parts, struct error *err)
{
    for (size_t at = 0, index = 0; at < text->len; at += PART_BYTES, index++) {
        const struct buffer part = {.data = text->data + at,
                                    .len = MIN(text->len - at, PART_BYTES)};
        const struct digest_hex digest = digest_of(part.data, part.len);
        json_array_append_new(parts, json_string(digest.text));
        if (str_equal(digest.text, json_text_at(json_object_get(before, "parts"), index)))
            continue;
        int r = s3_put(this_host.cluster, part_key(id, index).text, &part, S3_ANY, NULL, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int send_text(const struct sandbox_log_info *info, const struct chain *chain,
                     const struct buffer *text, struct error *err)
{
    const struct cluster *cluster = this_host.cluster;
    json_auto_t *parts = json_array();
    json_auto_t *before = NULL;

    int r = load_head(info->id, &before, err);
    if (r < 0 || str_equal(json_get_text(before, "head", ""), chain->head.text))
        return r;
    /* First, so that a sweep finds whatever a failure leaves. */
    r = s3_put(cluster, index_key(info->owner, info->id, text->len).text, &(struct buffer){0},
               S3_ANY, NULL, err);
    if (r < 0)
        return r;
    r = send_parts(info->id, text, before, parts, err);
    if (r < 0)
        return r;
    json_t *head = json_pack("{s:s, s:I, s:s, s:O}", "owner", info->owner, "size",
                             (json_int_t)text->len, "head", chain->head.text, "parts", parts);
    r = s3_save(cluster, head_key(info->id).text, head, S3_ANY, NULL, err);
    uint64_t old_size = (uint64_t)json_get_int(before, "size");
    if (r < 0 || !before || old_size == text->len)
        return r;
    return s3_delete(cluster, index_key(info->owner, info->id, old_size).text, err);
}

int remote_logs_send(const char *id, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct sandbox_log_info info;
    AUTO_LOG(log);

    recorder_finish(id);
    int r = sandbox_log_open(&log, &this_host.home, id, NULL, &info, err);
    if (r < 0 || !log.is_own)
        return r == -ENOENT ? 0 : r;
    r = log_text(&log, &text, err);
    if (r < 0) /* a damaged log must not tie the sandbox to its node */
        return r == -EBADMSG ? 0 : r;
    return send_text(&info, &log.chain, &text, err);
}

static int fetch_parts(const char *id, const json_t *head, struct buffer *text, struct error *err)
{
    const json_t *parts = json_object_get(head, "parts");
    uint64_t size = MIN((uint64_t)json_get_int(head, "size"), LOG_OWN_MAX_BYTES);
    AUTO_BUFFER struct buffer part = {0};

    for (size_t index = 0; text->len < size; index++) {
        int r = s3_get(this_host.cluster, part_key(id, index).text, PART_BYTES, &part, NULL, err);
        if (r < 0 && r != -ENOENT)
            return r;
        size_t len = MIN(part.len, size - text->len); /* it may have grown since the head */
        if (r < 0 || len == 0 ||
            !str_equal(digest_of(part.data, len).text, json_text_at(parts, index)))
            return err_set(err, -EBADMSG, "the log of %s in the cluster's store is damaged", id);
        buffer_put(text, part.data, len);
        if (text->failed)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

static bool has_copy(const char *id, const json_t *head)
{
    struct error ignored;
    AUTO_LOG(log);

    return sandbox_log_open(&log, &this_host.home, id, NULL, NULL, &ignored) == 0 &&
           log_refresh(&log, &ignored) == 0 &&
           str_equal(log.chain.head.text, json_get_text(head, "head", ""));
}

int remote_logs_fetch(const char *id, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *head = NULL;

    int r = log_is_sandbox_id(id) ? load_head(id, &head, err) : 0;
    if (r < 0 || !head)
        return r;
    r = sandbox_log_set_ended(&this_host.home, id, true, err);
    if (r < 0 || has_copy(id, head))
        return r;
    r = fetch_parts(id, head, &text, err);
    if (r < 0)
        return r;
    return sandbox_log_replace(&this_host.home, id, cursor_over(text.data, text.len), err);
}

static int remove_log(const struct sandbox_log_info *info, void *unused, struct error *err)
{
    const struct cluster *cluster = this_host.cluster;
    json_auto_t *head = NULL;

    (void)unused;
    int r = load_head(info->id, &head, err);
    if (r < 0)
        return r;
    /* Otherwise the index's entry is one that a later send failed to remove. */
    if ((uint64_t)json_get_int(head, "size") <= info->size) {
        r = s3_delete(cluster, head_key(info->id).text, err);
        for (size_t index = 0; r == 0 && index < howmany(info->size, PART_BYTES); index++)
            r = s3_delete(cluster, part_key(info->id, index).text, err);
    }
    if (r < 0)
        return r;
    return s3_delete(cluster, index_key(info->owner, info->id, info->size).text, err);
}

static bool read_index_key(const char *key, struct sandbox_log_info *info)
{
    const char *owner = key + strlen(INDEX), *id = strchr(owner, '/');

    if (!id || strlen(id + 1) <= LOG_SANDBOX_DIGITS)
        return false;
    snprintf(info->owner, sizeof(info->owner), "%.*s", (int)(id - owner), owner);
    snprintf(info->id, sizeof(info->id), "%.*s", LOG_SANDBOX_DIGITS, id + 1);
    info->size = MIN(strtoull(basename(key), NULL, 10), LOG_OWN_MAX_BYTES);
    return log_is_sandbox_id(info->id);
}

int remote_logs_sweep(const struct log_bounds *bounds, struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list list = {0};
    json_auto_t *sandboxes = json_object();
    json_auto_t *index = json_object();
    const char *key;
    json_t *facts;

    int r = s3_list(this_host.cluster, INDEX, index, err);
    if (r < 0 || json_object_size(index) == 0)
        return r;
    r = s3_list(this_host.cluster, "sandboxes/", sandboxes, err);
    if (r < 0)
        return r;
    list.items = calloc(json_object_size(index), sizeof(*list.items));
    if (!list.items)
        return err_set(err, -ENOMEM, "out of memory");
    json_object_foreach (index, key, facts) {
        struct sandbox_log_info info = {.changed_ms = json_get_int(facts, "modified_ms")};
        if (!read_index_key(key, &info))
            continue;
        info.has_ended = !json_object_get(sandboxes, s3_key("sandboxes/%s", info.id).text) &&
                         info.changed_ms < clock_date_ms() - HANDING_OVER_MS;
        list.items[list.count++] = info;
    }
    return log_sweep_list(&list, bounds, remove_log, NULL, err);
}
