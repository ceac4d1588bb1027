#include "cli/timeline.h"

#include "audit/entry_text.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/labels.h"

#include <stdarg.h>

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

static void print_json(const char *before, const json_t *value)
{
    AUTO_BUFFER struct buffer line = {0};

    entry_put_value(&line, value, SIZE_MAX);
    timeline_print("%s%s", before, buffer_text(&line) ?: "");
}

static void print_value(const json_t *value)
{
    const json_t *documents = json_object_get(value, "documents");
    AUTO_BUFFER struct buffer line = {0};

    entry_put_value(&line, json_object_get(value, "value"), SIZE_MAX);
    buffer_printf(&line, " comes from: %s", json_get_text(value, "origin", ""));
    for (size_t i = 0; i < json_array_size(documents); i++) {
        buffer_printf(&line, ", ");
        entry_put_value(&line, json_object_get(json_array_get(documents, i), "source"),
                        ENTRY_BRIEF_BYTES);
    }
    timeline_print("  %s %s", json_get_text(value, "argument", ""), buffer_text(&line) ?: "");
}

static void print_circumstances(const json_t *action)
{
    const json_t *values = json_object_get(action, "values");

    if (json_object_get(action, "labels"))
        timeline_print("  the sandbox's data is %s",
                       labels_text(labels_stored(json_object_get(action, "labels"))));
    if (json_is_string(json_object_get(action, "command")))
        print_json("  while running: ", json_object_get(action, "command"));
    for (size_t i = 0; i < json_array_size(values); i++)
        print_value(json_array_get(values, i));
}

void timeline_print_action(const json_t *action)
{
    if (json_object_get(action, "tool")) {
        print_json("  tool: ", json_object_get(action, "tool"));
        print_json("  arguments: ", json_object_get(action, "arguments"));
        timeline_print("  held because %s", json_get_text(action, "reason", ""));
    } else if (json_object_get(action, "target")) {
        timeline_print("  connection to %s, which no rule allows",
                       json_get_text(action, "target", ""));
    } else {
        timeline_print("  request to %s", json_get_text(action, "origin", ""));
    }
    print_circumstances(action);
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

void timeline_print_entry(struct timeline *timeline, const json_t *entry)
{
    const char *time = json_get_text(entry, "time", "");
    const char *sandbox = json_get_text(entry, "sandbox", "");
    bool is_sealed = labels_seal(labels_stored(json_object_get(entry, "holds")));
    AUTO_BUFFER struct buffer line = {0};

    entry_put_text(&line, entry);
    if (timeline->is_of_many_logs) {
        timeline_print("%s  %-20s  %s  %s", time,
                       json_get_text(entry, *sandbox ? "sandbox" : "task", "-"),
                       json_get_text(entry, "owner", "-"), buffer_text(&line) ?: "");
        return;
    }
    timeline_print("%s  %-8.8s  %s", time, sandbox, buffer_text(&line) ?: "");
    if (is_sealed && !timeline->is_sealed)
        timeline_print("%s  %-8s  the %s both untrusted and private data", time, "",
                       json_object_get(entry, "task") ? "task now holds" : "sandbox has now held");
    timeline->is_sealed = is_sealed;
}
