#include "cli/timeline.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/labels.h"

#include <stdarg.h>

#define BRIEF_BYTES 300
#define DIGEST_SHOWN 12

void timeline_print(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = {0};
    AUTO_FREE char *text = NULL;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    if (len < 0)
        text = NULL;
    text_escape(&line, text, (size_t)MAX(len, 0), TEXT_ONE_LINE);
    puts(buffer_text(&line) ?: "");
}

/* In ASCII, where a letter that only looks like another cannot pass for it. */
static void put_json(struct buffer *out, const json_t *value, size_t most)
{
    AUTO_FREE char *text =
        json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    size_t len = strlen(text ?: "");

    buffer_put(out, text, MIN(len, most));
    if (len > most)
        buffer_printf(out, "...");
}

static void print_json(const char *before, const json_t *value)
{
    AUTO_BUFFER struct buffer line = {0};

    put_json(&line, value, SIZE_MAX);
    timeline_print("%s%s", before, buffer_text(&line) ?: "");
}

static void print_value(const json_t *value)
{
    const json_t *documents = json_object_get(value, "documents");
    AUTO_BUFFER struct buffer line = {0};

    put_json(&line, json_object_get(value, "value"), SIZE_MAX);
    buffer_printf(&line, " comes from: %s", json_get_text(value, "origin", ""));
    for (size_t i = 0; i < json_array_size(documents); i++) {
        buffer_printf(&line, ", ");
        put_json(&line, json_object_get(json_array_get(documents, i), "source"), BRIEF_BYTES);
    }
    timeline_print("  %s %s", json_get_text(value, "argument", ""), buffer_text(&line) ?: "");
}

void timeline_print_action(const json_t *action)
{
    const json_t *values = json_object_get(action, "values");

    if (json_object_get(action, "tool")) {
        print_json("  tool: ", json_object_get(action, "tool"));
        print_json("  arguments: ", json_object_get(action, "arguments"));
        timeline_print("  held because %s", json_get_text(action, "reason", ""));
        for (size_t i = 0; i < json_array_size(values); i++)
            print_value(json_array_get(values, i));
        return;
    }
    timeline_print("  request to %s", json_get_text(action, "origin", ""));
    for (const char *line = json_get_text(action, "head", ""); *(line += strspn(line, "\r\n"));
         line += strcspn(line, "\r\n"))
        timeline_print("    %.*s", (int)strcspn(line, "\r\n"), line);
    if (json_get_int(action, "size") > 0) {
        timeline_print("  body of %s%s:", format_size((uint64_t)json_get_int(action, "size")).text,
                       json_is_true(json_object_get(action, "cut"))
                           ? ", of which this is ONLY THE START"
                           : "");
        print_json("    ", json_object_get(action, "body"));
    }
}

/* {key} is that member of the entry: {'key} as bare text, {#key} as a size, {@key} as a digest,
 * {%key} as labels. What stands in [brackets] is left out if its member is. */
static const char *const phrases[][2] = {
    {"task", "task {'task}[ of {'parent}]: {prompt}, with the grant {grant}"},
    {"sandbox", "sandbox from {'template} ({@image}) on {'isolation}[, a copy of {from}]"},
    {"lifecycle", "{'change}[ as {snapshot}][ to {from}][ to {policy}][ {%labels}]"},
    {"input", "input {path}, {#size}, {%labels} ({@sha256})"},
    {"mount", "mount {path}, {%labels}"},
    {"patch", "patch, {#size}, {%labels} ({@sha256})"},
    {"read", "read {source}, {#size}, {%labels} ({@sha256})"},
    {"command", "command[ {'route}][ {argv}][ {path}][ {code}]"},
    {"result", "ended by {'ended_by}, with the status {exit_code}"},
    {"artifact", "artifact {path}[ {'range}], {#size}, {%labels} ({@sha256})"},
    {"network", "network: {'verdict} {'target}[ {request}][: {'reason}]"},
    {"call", "call: {'verdict} {tool}[ {arguments}]: {'reason}[ ({'approvalID})]"},
    {"ask", "approval {'approval} asked for {action}"},
    {"approval", "approval {'approval} {'state}[ by the {'by}]"},
    {"failure", "failed: {'error}"},
};

/* Returns whether the entry has it. */
static bool put_member(struct buffer *out, const json_t *entry, const char *name, size_t len)
{
    size_t styled = strchr("'#@%", *name) != NULL;
    const json_t *value = json_object_getn(entry, name + styled, len - styled);

    if (*name == '#')
        buffer_printf(out, "%s", format_size((uint64_t)json_integer_value(value)).text);
    else if (*name == '%')
        buffer_printf(out, "%s", labels_text(labels_stored(value)));
    else if (styled)
        buffer_printf(out, "%.*s", *name == '@' ? DIGEST_SHOWN : 2 * BRIEF_BYTES,
                      json_string_value(value) ?: "");
    else
        put_json(out, value, BRIEF_BYTES);
    return value && !json_is_null(value);
}

static void put_phrase(struct buffer *out, const json_t *entry, const char *phrase)
{
    size_t optional_from = 0;
    bool present = true;

    for (; *phrase; phrase++) {
        if (*phrase == '[') {
            optional_from = out->len;
        } else if (*phrase == ']') {
            out->len = present ? out->len : optional_from;
        } else if (*phrase == '{') {
            size_t len = strcspn(++phrase, "}");
            present = put_member(out, entry, phrase, len);
            phrase += len;
        } else {
            buffer_put(out, phrase, 1);
        }
    }
}

void timeline_print_entries(const json_t *entries)
{
    unsigned held = 0;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *phrase = "{'event}", *time = json_get_text(entry, "time", "");
        unsigned holds = labels_stored(json_object_get(entry, "holds"));
        AUTO_BUFFER struct buffer line = {0};
        for (size_t j = 0; j < ARRAY_LEN(phrases); j++)
            phrase = str_equal(phrases[j][0], json_get_text(entry, "event", "")) ? phrases[j][1]
                                                                                 : phrase;
        put_phrase(&line, entry, phrase);
        timeline_print("%s  %-8.8s  %s", time, json_get_text(entry, "sandbox", ""),
                       buffer_text(&line) ?: "");
        if (labels_seal(holds) && !labels_seal(held))
            timeline_print("%s  %-8s  the task now holds both untrusted and private data", time,
                           "");
        held = holds;
    }
}
