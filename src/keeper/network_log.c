#include "keeper/network_log.h"

#include "base/clock.h"
#include "client/masking.h"
#include "wire/session_protocol.h"

#include <ctype.h>

#define UNREAD_MS 800 /* time enough for a TLS handshake with a far server */
#define LATE_MS 100
#define TEXT_BYTES 1000
/* A flood of connections must leave room for a task's results. */
#define TASK_SHARE_BYTES (LOG_MAX_BYTES / 4 * 3)
/* In a host's name. A shorter value, or one with a dot, is most likely the name's own. */
#define HOST_MASK_LEAST_BYTES 16

void network_log_done(struct network_log *entries)
{
    log_budget_done(&entries->budget);
    json_decref(entries->masks);
    json_decref(entries->host_masks);
    entries->masks = entries->host_masks = NULL;
}

/* One that is added again becomes the newest, and the oldest makes way. */
static void keep_mask(json_t **masks, const char *value, const char *name)
{
    *masks = *masks ?: json_object();
    json_object_del(*masks, value);
    json_object_set_new_nocheck(*masks, value, json_text(name));
    if (json_object_size(*masks) > SESSION_MASKS_MAX)
        json_object_del(*masks, json_object_iter_key(json_object_iter(*masks)));
}

void network_log_mask(struct network_log *entries, const char *value, const char *name)
{
    char start[SESSION_MASK_BYTES + 1], shown[SESSION_MASK_BYTES + 1];

    if (!*value)
        return;
    snprintf(start, sizeof(start), "%s", value);
    snprintf(shown, sizeof(shown), "%s", name);
    keep_mask(&entries->masks, start, shown);
    for (char *letter = start; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (strlen(start) >= HOST_MASK_LEAST_BYTES && !strchr(start, '.'))
        keep_mask(&entries->host_masks, start, shown);
}

/* The first `kept` bytes stay as they are. */
static json_t *masked(const json_t *masks, const char *text, size_t kept)
{
    AUTO_BUFFER struct buffer out = {0};

    buffer_put(&out, text, kept);
    masking_apply(&out, masks, text + kept, strlen(text + kept), TEXT_BYTES);
    return json_text(buffer_text(&out) ?: "");
}

/* `text` is a reason or a request. Its words are ours as far as its path. */
static json_t *describe(const struct network_log *entries, const char *target, const char *verdict,
                        const char *key, const char *text)
{
    const char *path = strstr(text, " /");
    json_t *shown = NULL;

    if (*text)
        shown = path ? masked(entries->masks, text, (size_t)(path - text))
                     : masked(entries->host_masks, text, 0);
    return json_pack("{s:o, s:s, s:o*}", "target", masked(entries->host_masks, target, 0),
                     "verdict", verdict, key, shown);
}

void network_log_denial(struct network_log *entries, struct log *log, const char *target,
                        const char *reason)
{
    if (log)
        log_budget_add(&entries->budget, log, "network", 0,
                       describe(entries, target, "deny", "reason", reason), NULL);
}

static json_t *describe_allowance(const struct network_log *entries,
                                  const struct allowance *allowance)
{
    json_t *fields = describe(entries, allowance->target, "allow", "request", allowance->request);

    json_object_set_new(fields, "labels", labels_to_json(allowance->labels));
    return fields;
}

static struct unread_connection take_unread(struct network_log *entries, size_t index)
{
    struct unread_connection taken = entries->unread[index];

    entries->unread_count--;
    memmove(&entries->unread[index], &entries->unread[index + 1],
            (entries->unread_count - index) * sizeof(taken));
    return taken;
}

static void write_unread(struct network_log *entries, struct log *log, size_t index)
{
    const struct unread_connection unread = take_unread(entries, index);
    const struct allowance allowance = {unread.id, unread.target.text, "", unread.labels};
    json_t *fields = describe_allowance(entries, &allowance);
    int64_t waited_ms = (int64_t)(clock_ms() - unread.since_ms);

    if (waited_ms >= LATE_MS)
        json_object_set_new(fields, "first",
                            json_string(clock_format(clock_date_ms() - waited_ms).text));
    log_budget_add(&entries->budget, log, "network", unread.labels, fields, NULL);
}

/* Returns `unread_count` if it is not there. */
static size_t find_unread(const struct network_log *entries, uint32_t connection)
{
    size_t index = 0;

    while (index < entries->unread_count && entries->unread[index].id != connection)
        index++;
    return index;
}

void network_log_unread(struct network_log *entries, struct log *log, uint32_t connection)
{
    size_t index = find_unread(entries, connection);

    if (index < entries->unread_count)
        write_unread(entries, log, index);
}

static void add_unread(struct network_log *entries, struct log *log,
                       const struct allowance *allowance)
{
    network_log_unread(entries, log, allowance->connection); /* an earlier one with that id */
    if (entries->unread_count == NETWORK_LOG_UNREAD_MAX)
        write_unread(entries, log, 0);
    struct unread_connection *unread = &entries->unread[entries->unread_count++];
    *unread = (struct unread_connection){allowance->connection, allowance->labels,
                                         .since_ms = clock_ms()};
    snprintf(unread->target.text, sizeof(unread->target.text), "%s", allowance->target);
}

int network_log_allowance(struct network_log *entries, struct log *log,
                          const struct allowance *allowance, struct error *err)
{
    if (!log->is_own && log->chain.size >= TASK_SHARE_BYTES)
        return err_set(err, -EFBIG, "the task's log is nearly full");
    if (!log->is_own)
        return log_add(log, "network", allowance->labels, describe_allowance(entries, allowance),
                       err);
    if (!*allowance->request) {
        add_unread(entries, log, allowance);
        return 0;
    }
    size_t index = find_unread(entries, allowance->connection);
    if (index < entries->unread_count)
        take_unread(entries, index);
    log_budget_add(&entries->budget, log, "network", allowance->labels,
                   describe_allowance(entries, allowance), NULL);
    return 0;
}

uint64_t network_log_advance(struct network_log *entries, struct log *log)
{
    if (!log)
        return NO_DEADLINE;
    while (entries->unread_count > 0 && clock_ms() >= entries->unread[0].since_ms + UNREAD_MS)
        write_unread(entries, log, 0);
    uint64_t next_ms = log_budget_advance(&entries->budget, log);
    return entries->unread_count > 0 ? MIN(next_ms, entries->unread[0].since_ms + UNREAD_MS)
                                     : next_ms;
}

void network_log_flush(struct network_log *entries, struct log *log, bool is_last)
{
    if (!log)
        return;
    while (entries->unread_count > 0)
        write_unread(entries, log, 0);
    log_budget_flush(&entries->budget, log, is_last);
}

int network_log_take_masks(struct network_log *entries, struct cursor *body, struct error *err)
{
    while (cursor_left(body) > 0) {
        const char *value = cursor_str(body), *name = cursor_str(body);
        if (body->failed)
            return err_set(err, -EINVAL, "the masks are malformed");
        network_log_mask(entries, value, name);
    }
    return 0;
}
