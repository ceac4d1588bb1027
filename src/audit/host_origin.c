#include "audit/host_origin.h"

#include "audit/documents.h"
#include "audit/log_reader.h"
#include "base/text.h"

#include <fcntl.h>

#define COMMAND_SHOWN_BYTES 1000

static bool text_names(const char *text, const struct host *host)
{
    AUTO_FREE char *folded = strdup(text);

    if (!folded)
        return false;
    origin_fold(folded, strlen(folded));
    return origin_holds(folded, strlen(folded), VALUE_HOST, host->name);
}

/* In any key or string. */
static bool json_names(const json_t *value, const struct host *host)
{
    const char *key;
    json_t *item;

    for (size_t i = 0; i < json_array_size(value); i++) {
        if (json_names(json_array_get(value, i), host))
            return true;
    }
    json_object_foreach ((json_t *)value, key, item) {
        if (text_names(key, host) || json_names(item, host))
            return true;
    }
    return json_is_string(value) && text_names(json_string_value(value), host);
}

static json_t *spell_command(const json_t *entry)
{
    const json_t *words = json_object_get(entry, "argv");
    AUTO_BUFFER struct buffer text = {0};

    for (size_t i = 0; i < json_array_size(words); i++)
        buffer_printf(&text, "%s%s", i ? " " : "", json_text_at(words, i));
    if (!words)
        buffer_printf(&text, "%s", json_get_text(entry, "code", ""));
    if (text.len > COMMAND_SHOWN_BYTES) {
        text.len = COMMAND_SHOWN_BYTES - text_unfinished(text.data, COMMAND_SHOWN_BYTES);
        buffer_printf(&text, "...");
    }
    return json_text(buffer_text(&text) ?: "");
}

/* Of the sandbox's commands and cells, sets the latest that has no result. Returns whether any of
 * them names the host. */
static bool search_commands(struct log *log, const struct host *host, json_t *action)
{
    json_auto_t *entries = json_array();
    json_auto_t *ended = json_object();
    const json_t *running = NULL;
    bool is_named = false;
    struct error ignored;
    char seq[32];

    log_find(log, (const char *const[]){"command", "result", NULL}, entries, &ignored);
    for (size_t i = json_array_size(entries); i-- > 0;) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *words = json_object_get(entry, "argv") ?: json_object_get(entry, "code");
        if (!str_equal(json_get_text(entry, "sandbox", ""), log->sandbox))
            continue;
        snprintf(seq, sizeof(seq), "%lld", json_get_int(entry, words ? "seq" : "command"));
        if (!words)
            json_object_set_new(ended, seq, json_true());
        else if (!running && !json_object_get(ended, seq))
            running = entry;
        is_named = is_named || json_names(words, host);
    }
    json_object_set_new(action, "command", running ? spell_command(running) : json_null());
    return is_named;
}

/* Returns whether the grant names it. The grant is not parsed as a policy, since this is root. */
static bool search_task(const struct log *log, const struct host *host, struct traced *traced)
{
    AUTO_HOME struct home home = {.fd = -1};
    struct error ignored;
    AUTO_TASK(task);

    if (log->is_own || home_open(&home, &ignored) < 0)
        return false;
    /* The same open file, since the caller may have its lock. */
    task.log = *log;
    task.log.fd = fcntl(log->fd, F_DUPFD_CLOEXEC, 0);
    task.folder_fd = task_open_folder(&home, log->task, &ignored);
    if (task_refresh(&task, &ignored) < 0)
        return false;
    documents_trace(&task, traced, 1, &ignored);
    return json_names(json_object_get(task_root(&task), "grant"), host);
}

void host_origin_describe(struct log *log, const struct host *host, unsigned labels, json_t *action)
{
    json_auto_t *documents = json_array();
    json_auto_t *places = json_array();
    struct host copy = *host;
    struct traced traced = {copy.name, VALUE_HOST, ORIGIN_NOWHERE, documents};

    json_object_set_new(action, "labels", labels_to_json(labels));
    bool is_in_grant = search_task(log, host, &traced);
    bool is_in_command = search_commands(log, host, action);
    json_auto_t *first = log->is_own ? log_read_first(log) : NULL; /* a run's may have a prompt */
    /* An agent wrote the command, perhaps from the document, so the document says more. */
    const struct {
        const char *name;
        bool holds;
    } origins[] = {
        {"prompt",
         traced.origin == ORIGIN_PROMPT || json_names(json_object_get(first, "prompt"), host)},
        {"grant", is_in_grant},
        {"trusted", traced.origin == ORIGIN_TRUSTED},
        {"untrusted", traced.origin == ORIGIN_UNTRUSTED},
        {"command", is_in_command},
    };
    for (size_t i = 0; i < ARRAY_LEN(origins); i++) {
        if (origins[i].holds)
            json_array_append_new(places, json_string(origins[i].name));
    }
    json_object_set(action, "foundIn", places);
    json_object_set_new(action, "values",
                        json_pack("[{s:s, s:s, s:s, s:s, s:O}]", "argument", "host", "kind", "host",
                                  "value", host->name, "origin",
                                  json_array_size(places) ? json_text_at(places, 0) : "nowhere",
                                  "documents", documents));
}
