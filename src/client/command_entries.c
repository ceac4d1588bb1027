#include "client/command_entries.h"

#include "audit/entry_text.h"
#include "base/text.h"
#include "client/log_entries.h"
#include "client/masking.h"

#define BRIEF_BYTES 500

static void note_masking(json_t *fields, struct masking_report report)
{
    if (report.is_masked)
        json_object_del(fields, "sha256");
    if (report.is_cut)
        json_object_set_new(fields, "cut", json_true());
}

void command_entry_set_text(json_t *fields, const char *key, const char *text, size_t len,
                            const json_t *masks)
{
    AUTO_BUFFER struct buffer shown = {0};

    struct masking_report report = masking_apply(&shown, masks, text, len, LOG_ENTRY_TEXT_BYTES);
    report.is_cut |= !buffer_text(&shown) || json_set_bytes(fields, key, shown.data, shown.len) < 0;
    note_masking(fields, report);
}

/* The words are masked as one text, so that the cost does not grow with their number. */
void command_entry_set_argv(json_t *fields, const json_t *argv, const json_t *masks)
{
    AUTO_BUFFER struct buffer joined = {0};
    AUTO_BUFFER struct buffer shown = {0};
    json_t *words = json_array();

    for (size_t i = 0; i < json_array_size(argv); i++)
        buffer_put(&joined, json_text_at(argv, i), strlen(json_text_at(argv, i)) + 1);
    note_masking(fields, masking_apply(&shown, masks, (char *)joined.data, joined.len,
                                       LOG_ENTRY_TEXT_BYTES));
    const char *text = buffer_text(&shown);
    for (size_t at = 0; text && at < shown.len; at += strlen(text + at) + 1)
        json_array_append_new(words, json_text(text + at));
    json_object_set_new(fields, "argv", words);
}

json_t *command_entry_file(const char *path, uint64_t size, const struct digest_hex *sha256,
                           unsigned labels, const json_t *masks)
{
    AUTO_BUFFER struct buffer shown = {0};

    masking_apply(&shown, masks, path, strlen(path), PATH_MAX);
    return log_entry_file(buffer_text(&shown) ?: "", size, sha256, labels);
}

json_t *command_entry_brief(const json_t *fields)
{
    const json_t *argv = json_object_get(fields, "argv");
    const char *code = json_get_text(fields, "code", NULL);
    AUTO_BUFFER struct buffer text = {0};

    if (!argv && !code)
        return NULL;
    buffer_printf(&text, "%.*s", BRIEF_BYTES, code ?: "");
    for (size_t i = entry_count_wrapping(argv); i < json_array_size(argv) && text.len < BRIEF_BYTES;
         i++)
        buffer_printf(&text, "%s%.*s", text.len ? " " : "", BRIEF_BYTES - (int)text.len,
                      json_text_at(argv, i));
    text.len -= text_unfinished(text.data, text.len);
    return json_text(buffer_text(&text) ?: "");
}

json_t *command_result_without_status(const char *ended_by)
{
    return json_pack("{s:n, s:s}", "exit_code", "ended_by", ended_by);
}

json_t *command_result_of_exit(const struct exec_result *result)
{
    int status = result->signal ? 128 + result->signal : (uint8_t)result->exit_code;
    const char *ended_by = result->signal ? "signal" : "exit";

    /* That is the only cause that envd adds to a status. */
    if (status != 0 && !str_equal(result->error, result->status))
        ended_by = "memory";
    return json_pack("{s:i, s:s, s:o*}", "exit_code", status, "ended_by", ended_by, "signal",
                     result->signal ? json_integer(result->signal) : NULL);
}

/* The interpreter writes "type" first, and in an error "name" and "value" next. */
static void read_event(struct cell_watch *watch)
{
    static const char error_start[] = "{\"type\":\"error\",\"name\":",
                      exit_start[] = "\"ExitStatus\",\"value\":\"";

    watch->has_ended |= str_starts(watch->line, "{\"type\":\"end_of_execution\"");
    if (!str_starts(watch->line, error_start))
        return;
    const char *rest = watch->line + strlen(error_start);
    json_auto_t *name =
        *rest == '"' ? json_loads(rest, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    /* A part of a longer name could not be masked. */
    bool fits = json_string_length(name) > 0 && json_string_length(name) < sizeof(watch->error);
    snprintf(watch->error, sizeof(watch->error), "%s", fits ? json_string_value(name) : "Error");
    watch->exit_code =
        str_starts(rest, exit_start) ? (uint8_t)strtol(rest + strlen(exit_start), NULL, 10) : 1;
}

void cell_watch_take(struct cell_watch *watch, struct cursor part)
{
    while (cursor_left(&part) > 0) {
        const uint8_t *start = part.data + part.pos, *end = memchr(start, '\n', cursor_left(&part));
        size_t len = end ? (size_t)(end + 1 - start) : cursor_left(&part);
        size_t kept = MIN(len, sizeof(watch->line) - 1 - watch->len);
        memcpy(watch->line + watch->len, cursor_take(&part, len), kept);
        watch->len += kept;
        if (!end)
            return;
        watch->line[watch->len] = '\0';
        watch->len = 0;
        read_event(watch);
    }
}

json_t *cell_watch_result(const struct cell_watch *watch, const json_t *masks)
{
    static const char *const causes[][2] = {
        {"", "exit"},
        {"ExitStatus", "exit"},
        {"KeyboardInterrupt", "interrupt"},
        {"MemoryError", "memory"},
        {"ContextRestarting", "kernel"},
        {"ContextNotStarted", "kernel"},
    };
    const char *ended_by = "error";

    for (size_t i = 0; i < ARRAY_LEN(causes); i++)
        ended_by = str_equal(watch->error, causes[i][0]) ? causes[i][1] : ended_by;
    json_t *fields = json_pack("{s:i, s:s}", "exit_code", watch->exit_code, "ended_by", ended_by);
    if (*watch->error)
        command_entry_set_text(fields, "error", watch->error, strlen(watch->error), masks);
    return fields;
}
