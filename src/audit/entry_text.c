#include "audit/entry_text.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/labels.h"

#define DIGEST_SHOWN 12
#define COMMAND_BYTES 1000
#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

/* {key} or {key.key} is that member of the entry, as JSON. A sign before it picks another style:
 *
 *     '  bare text      #  a size      ~  a duration      @  a digest      %  labels
 *     $  the entry's command           ?  nothing; it only tests for the member
 *
 * What stands in [brackets] is left out if the entry lacks its member. */
#define END "end" /* stands for a "lifecycle" entry with a cause */
#define STYLES "'#~@%$?"

static const char *const phrases[][2] = {
    {"task", "task {'task}[ of {'parent}]: {prompt}, with the grant {grant}"},
    {"sandbox", "sandbox[ {'sandbox}][ named {name}] from {'template}[ ({@image})] on {'isolation}"
                "[, for {'owner}][, a copy of {from}][, with the metadata {metadata}]"},
    {"lifecycle", "{'change}[ as {snapshot}][ to {from}][ to {policy}][ {%labels}]"},
    {END, "ended (cause: {'cause})[: {'error}]"},
    {"input", "input[ {path}][ of {other_files} more files], {#size}, {%labels}[ ({@sha256})]"},
    {"mount", "mount {path}, {%labels}"},
    {"patch", "patch, {#size}, {%labels} ({@sha256})"},
    {"read", "read {source}, {#size}, {%labels} ({@sha256})"},
    {"command", "command {seq}[ in {'language}][ as {user}][{?terminal} on a terminal]: {$event}"},
    {"result", "[command {command} ]ended by {'ended_by}[ {signal}][ {error}]"
               "[, with the status {exit_code}][, after {~duration_ms}]"},
    {"artifact", "artifact {path}[ {'range}], {#size}, {%labels}[ ({@sha256})]"},
    {"network", "network: {'verdict} {'target}[ {request}][: {'reason}]"},
    {"call", "call: {'verdict} {tool}[ {arguments}]: {'reason}[ ({'approvalID})]"},
    {"ask", "approval {'approval} asked for[ a connection to {'action.target}]"
            "[ a request to {'action.origin}][: {action.head}]"
            "[ a call of {action.tool}][ {action.arguments}]"},
    {"approval", "approval {'approval} {'state}[ by the {'by}][ (scope: {'scope})]"},
    {"omitted", "too many to list, and only counted: {counts}"},
    {"missed",
     "the reader has fallen behind or lost a node, and has missed some events[ ({count})]"},
    {"failure", "failed: {'error}"},
};

#define IS_AMONG(entry, key, ...) \
    str_is_among(json_get_text(entry, key, ""), (const char *const[]){__VA_ARGS__, NULL})

enum entry_level entry_level(const json_t *entry)
{
    if (IS_AMONG(entry, "event", "failure") ||
        IS_AMONG(entry, "cause", "memory", "crashed", "host stopped", "failed", "failed to start"))
        return ENTRY_ERROR;
    if (IS_AMONG(entry, "event", "ask", "omitted", "missed") ||
        IS_AMONG(entry, "verdict", "deny", "ask") || IS_AMONG(entry, "state", "denied"))
        return ENTRY_WARN;
    bool has_failed = json_get_int(entry, "exit_code") != 0 || !IS_AMONG(entry, "ended_by", "exit");
    return IS_AMONG(entry, "event", "result") && has_failed ? ENTRY_WARN : ENTRY_INFO;
}

void entry_put_value(struct buffer *out, const json_t *value, size_t most)
{
    AUTO_FREE char *text =
        json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    size_t len = strlen(text ?: "");

    buffer_put(out, text, MIN(len, most));
    if (len > most)
        buffer_printf(out, "...");
}

static void put_word(struct buffer *out, const char *word)
{
    if (out->len > 0)
        buffer_put(out, " ", 1);
    if (*word && !word[strspn(word, SHELL_SAFE)])
        buffer_printf(out, "%s", word);
    else
        text_quote_for_shell(out, word);
}

size_t entry_count_wrapping(const json_t *argv)
{
    size_t count = json_array_size(argv);
    const char *program = json_text_at(argv, 0);

    if (count > 2 && str_equal(program, "/usr/bin/env") && str_equal(json_text_at(argv, 1), "--"))
        return 2;
    if (count > 2 && str_equal(program, "/bin/bash") &&
        str_equal(json_text_at(argv, count - 2), "-c"))
        return count - 1;
    return 0;
}

/* The start of it, as its user typed it. */
static void put_command(struct buffer *out, const json_t *entry)
{
    static const char *const operands[] = {"path", "source", "destination"};
    const json_t *argv = json_object_get(entry, "argv"), *code = json_object_get(entry, "code");
    const char *route = json_get_text(entry, "route", json_get_text(entry, "tool", ""));
    size_t first = entry_count_wrapping(argv);
    AUTO_BUFFER struct buffer text = {0};

    if (json_is_string(code)) {
        buffer_put(&text, json_string_value(code), json_string_length(code));
    } else if (first + 1 == json_array_size(argv)) { /* which may be a whole script */
        buffer_printf(&text, "%s", json_text_at(argv, first));
    } else if (argv) {
        for (size_t i = first; i < json_array_size(argv) && text.len <= COMMAND_BYTES; i++)
            put_word(&text, json_text_at(argv, i));
    } else {
        buffer_printf(&text, "%s", route);
        for (size_t i = 0; i < ARRAY_LEN(operands); i++) {
            if (json_get_text(entry, operands[i], NULL))
                put_word(&text, json_get_text(entry, operands[i], ""));
        }
    }
    size_t len = MIN(text.len, COMMAND_BYTES);
    len -= text_unfinished(text.data, len);
    buffer_put(out, text.data, len);
    if (len < text.len)
        buffer_printf(out, "...");
}

static void put_quoted_command(struct buffer *out, const json_t *entry)
{
    AUTO_BUFFER struct buffer text = {0};

    put_command(&text, entry);
    json_auto_t *value = json_stringn(buffer_text(&text) ?: "", text.failed ? 0 : text.len);
    entry_put_value(out, value, SIZE_MAX);
}

static bool is_present(const json_t *value)
{
    return value && !json_is_null(value) && !json_is_false(value) &&
           !(json_is_object(value) && json_object_size(value) == 0);
}

static const json_t *find_member(const json_t *entry, const char *name, size_t len)
{
    const char *dot = memchr(name, '.', len);

    if (!dot)
        return json_object_getn(entry, name, len);
    size_t outer_len = (size_t)(dot - name);
    return json_object_getn(json_object_getn(entry, name, outer_len), dot + 1, len - outer_len - 1);
}

/* Returns whether the entry has it. */
static bool put_member(struct buffer *out, const json_t *entry, const char *name, size_t len)
{
    size_t styled = strchr(STYLES, *name) != NULL;
    const json_t *value = find_member(entry, name + styled, len - styled);

    switch (*name) {
    case '\'':
    case '@':
        buffer_printf(out, "%.*s", *name == '@' ? DIGEST_SHOWN : 2 * ENTRY_BRIEF_BYTES,
                      json_string_value(value) ?: "");
        break;
    case '#':
        buffer_printf(out, "%s", format_size((uint64_t)json_integer_value(value)).text);
        break;
    case '~':
        buffer_printf(out, "%s", format_duration((uint64_t)json_number_value(value)).text);
        break;
    case '%':
        buffer_printf(out, "%s", labels_text(labels_stored(value)));
        break;
    case '$':
        put_quoted_command(out, entry);
        break;
    case '?':
        break;
    default:
        entry_put_value(out, value, ENTRY_BRIEF_BYTES);
    }
    return is_present(value);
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

void entry_put_text(struct buffer *out, const json_t *entry)
{
    AUTO_BUFFER struct buffer line = {0};
    const char *event = json_object_get(entry, "cause") ? END : json_get_text(entry, "event", "");
    const char *phrase = "{'event}";

    for (size_t i = 0; i < ARRAY_LEN(phrases); i++) {
        if (str_equal(phrases[i][0], event))
            phrase = phrases[i][1];
    }
    put_phrase(&line, entry, phrase);
    if (json_object_get(entry, "last")) /* it stands for several */
        put_phrase(&line, entry, "[ ({count} times)]");
    text_escape(out, line.data, line.len, TEXT_ONE_LINE);
    out->failed |= line.failed;
}
