#include "audit/receipt.h"

#include <inttypes.h>

#define PAYLOAD_TYPE "application/vnd.in-toto+json"
#define STATEMENT_TYPE "https://in-toto.io/Statement/v1"
#define PREDICATE_TYPE "urn:cloche:receipt:v1"

/* Which list of the predicate an entry goes in. The last takes the rest. */
static const struct {
    const char *name, *events[4];
} sections[] = {
    {"tasks", {"task"}},
    {"sandboxes", {"sandbox", "lifecycle"}},
    {"inputs", {"input", "read", "mount"}},
    {"commands", {"command", "result"}},
    {"artifacts", {"artifact", "patch"}},
    {"network", {"network"}},
    {"calls", {"call"}},
    {"approvals", {"ask", "approval"}},
    {"other", {NULL}},
};

static size_t section_of(const char *event)
{
    size_t i = 0;

    for (; i + 1 < ARRAY_LEN(sections); i++) {
        for (const char *const *known = sections[i].events; *known; known++) {
            if (str_equal(*known, event))
                return i;
        }
    }
    return i;
}

/* The lists are kept as text. Parsed, a long log would take ten times its size. */
struct statement {
    json_t *first; /* entry */
    struct buffer lists[ARRAY_LEN(sections)];
    struct buffer artifacts; /* as subjects, each after a comma */
};

static void statement_done(struct statement *statement)
{
    json_decref(statement->first);
    for (size_t i = 0; i < ARRAY_LEN(sections); i++)
        buffer_done(&statement->lists[i]);
    buffer_done(&statement->artifacts);
}

/* Releases `value`. */
static void put_json(struct buffer *out, json_t *value, size_t flags)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | flags);

    buffer_put(out, text ?: "", strlen(text ?: ""));
    out->failed |= !text;
    json_decref(value);
}

static void put_subject(struct buffer *out, json_t *name, const char *sha256)
{
    put_json(out, json_pack("{s:o, s:{s:s}}", "name", name, "digest", "sha256", sha256), 0);
}

static int add_to_statement(void *context, json_t *entry, struct error *err)
{
    struct statement *statement = context;
    const char *event = json_get_text(entry, "event", "");
    const char *sha256 = json_get_text(entry, "sha256", NULL);
    struct buffer *list = &statement->lists[section_of(event)];
    json_t *path = json_object_get(entry, "path");

    statement->first = statement->first ?: json_incref(entry);
    buffer_put(list, ",", list->len > 0);
    put_json(list, json_incref(entry), 0);
    if (str_equal(event, "artifact") && path && sha256 && !json_object_get(entry, "range")) {
        buffer_put(&statement->artifacts, ",", 1);
        put_subject(&statement->artifacts, json_incref(path), sha256);
    }
    return list->failed || statement->artifacts.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static void put_statement(struct buffer *out, const struct statement *statement,
                          const struct buffer *lines, const struct chain *chain)
{
    bool is_tasks = json_object_get(statement->first, "task") != NULL;
    const char *whose = is_tasks ? "task" : "sandbox";
    const char *id = json_get_text(statement->first, whose, "");

    buffer_printf(out, "{\"_type\":\"" STATEMENT_TYPE "\",\"subject\":[");
    put_subject(out, json_sprintf(is_tasks ? "cloche:tasks/%s/log" : "cloche:logs/%s", id),
                digest_of(lines->data, lines->len).text);
    buffer_put(out, statement->artifacts.data, statement->artifacts.len);
    buffer_printf(out, "],\"predicateType\":\"" PREDICATE_TYPE "\",\"predicate\":{");
    put_json(out,
             json_pack("{s:s, s:s, s:o, s:{s:I, s:s}}", "cloche", CLOCHE_VERSION, whose, id,
                       "labels", labels_to_json(chain->labels), "log", "entries",
                       (json_int_t)chain->entries, "head", chain->head.text),
             JSON_EMBED);
    for (size_t i = 0; i < ARRAY_LEN(sections); i++) {
        buffer_printf(out, ",\"%s\":[", sections[i].name);
        buffer_put(out, statement->lists[i].data, statement->lists[i].len);
        buffer_printf(out, "]");
    }
    buffer_printf(out, "}}");
}

int receipt_draft(struct log *log, struct buffer *draft, struct error *err)
{
    AUTO(statement_done) struct statement statement = {0};
    AUTO_BUFFER struct buffer lines = {0};
    struct chain chain = {0};

    int r = log_text(log, &lines, err);
    if (r < 0)
        return r;
    /* What has been signed must not be lost from the log afterwards. */
    r = log_sync(log, err);
    if (r < 0)
        return r;
    r = log_walk(&lines, UINT64_MAX, add_to_statement, &statement, &chain, err);
    if (r < 0)
        return r;
    put_statement(draft, &statement, &lines, &chain);
    return draft->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int receipt_sign(const struct home *home, struct buffer *draft, struct buffer *envelope,
                 struct error *err)
{
    const char *payload = buffer_text(draft);

    if (!payload)
        return err_set(err, -ENOMEM, "out of memory");
    return signing_sign(home, PAYLOAD_TYPE, payload, envelope, err);
}

int receipt_make(const struct home *home, struct log *log, struct buffer *envelope,
                 struct error *err)
{
    AUTO_BUFFER struct buffer draft = {0};

    int r = receipt_draft(log, &draft, err);
    if (r < 0)
        return r;
    return receipt_sign(home, &draft, envelope, err);
}

int receipt_open(const struct buffer *envelope, const struct public_key *key,
                 json_t **ret_predicate, struct error *err)
{
    AUTO_BUFFER struct buffer payload = {0};

    int r = signing_open(envelope, PAYLOAD_TYPE, key, &payload, err);
    if (r < 0)
        return r;
    json_auto_t *statement = json_loadb((char *)payload.data, payload.len,
                                        JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    if (!str_equal(json_get_text(statement, "_type", ""), STATEMENT_TYPE) ||
        !str_equal(json_get_text(statement, "predicateType", ""), PREDICATE_TYPE))
        return err_set(err, -EPROTONOSUPPORT,
                       "it is signed, but this release of Cloche reads only " PREDICATE_TYPE);
    *ret_predicate = json_incref(json_object_get(statement, "predicate"));
    return 0;
}

json_t *receipt_entries(const json_t *predicate)
{
    json_auto_t *entries = json_array();
    size_t next[ARRAY_LEN(sections)] = {0};

    for (bool found = true; found;) {
        found = false;
        for (size_t i = 0; i < ARRAY_LEN(sections); i++) {
            json_t *entry = json_array_get(json_object_get(predicate, sections[i].name), next[i]);
            if (!entry || (size_t)json_get_int(entry, "seq") != json_array_size(entries))
                continue;
            if (json_array_append(entries, entry) < 0)
                return NULL;
            next[i]++;
            found = true;
        }
    }
    return json_incref(entries);
}

int receipt_check_log(const json_t *predicate, const struct buffer *lines, struct error *err)
{
    const json_t *signed_end = json_object_get(predicate, "log");
    uint64_t entries = (uint64_t)json_get_int(signed_end, "entries");
    struct chain chain;

    int r = log_verify(lines, entries, NULL, &chain, err);
    if (r == 0 && chain.entries < entries)
        return err_set(err, -EBADMSG,
                       "the log has been cut short: it has %" PRIu64 " of the %" PRIu64
                       " entries that were signed",
                       chain.entries, entries);
    if (r == 0 && !str_equal(chain.head.text, json_get_text(signed_end, "head", "")))
        return err_set(err, -EBADMSG, "the log has been changed, or is another task's");
    return r;
}
