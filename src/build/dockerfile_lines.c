#include "build/dockerfile_lines.h"

#include "build/dockerfile_words.h"

#include <stdarg.h>
#include <strings.h>

struct line {
    const char *text;
    size_t len;
};

void lines_fault(const struct lines *lines, const char *format, ...)
{
    size_t place = json_array_size(lines->faults);
    char text[sizeof(struct error)];
    va_list args;

    if (place >= DOCKERFILE_MAX_FAULTS)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    while (place > 0 &&
           json_get_int(json_array_get(lines->faults, place - 1), "line") > lines->first)
        place--;
    json_array_insert_new(lines->faults, place,
                          json_pack("{s:i, s:o}", "line", lines->first, "text", json_text(text)));
}

static struct line without_end(struct line line, const char *characters)
{
    while (line.len > 0 && strchr(characters, line.text[line.len - 1]))
        line.len--;
    return line;
}

static struct line without_start(struct line line, const char *characters)
{
    size_t len = MIN(strspn(line.text, characters), line.len);

    return (struct line){line.text + len, line.len - len};
}

static bool line_is(struct line line, const char *text)
{
    return line.len == strlen(text) && strncmp(line.text, text, line.len) == 0;
}

/* Without its end, which may be CRLF. */
static struct line take_line(struct lines *lines)
{
    struct line line = {lines->next, strcspn(lines->next, "\n")};

    lines->next += line.len + (line.text[line.len] != '\0');
    lines->number++;
    return without_end(line, "\r");
}

/* Docker's own front end, at any version and from any mirror. */
static bool is_usual_syntax(struct line value)
{
    static const char *const names[] = {"docker/dockerfile", "docker/dockerfile-upstream"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *found = memmem(value.text, value.len, names[i], strlen(names[i]));
        if (found && (found == value.text || found[-1] == '/') &&
            strchr(":@\n" DOCKERFILE_BLANKS, found[strlen(names[i])]))
            return true;
    }
    return false;
}

enum directive {
    DIRECTIVE_SYNTAX,
    DIRECTIVE_ESCAPE,
    DIRECTIVE_CHECK, /* about Docker's warnings, which change nothing in an image */
    DIRECTIVE_NONE,
};

static const char *const directive_names[] = {"syntax", "escape", "check"};

static enum directive read_directive(struct line line, struct line *ret_value)
{
    line = without_start(line, DOCKERFILE_BLANKS);
    const char *equals = memchr(line.text, '=', line.len);
    if (!equals || *line.text != '#')
        return DIRECTIVE_NONE;

    struct line name = {line.text + 1, (size_t)(equals - line.text) - 1};
    struct line value = {equals + 1, line.len - name.len - 2};
    enum directive kind = 0;
    name = without_end(without_start(name, DOCKERFILE_BLANKS), DOCKERFILE_BLANKS);
    *ret_value = without_end(without_start(value, DOCKERFILE_BLANKS), DOCKERFILE_BLANKS);
    while (kind < DIRECTIVE_NONE && (name.len != strlen(directive_names[kind]) ||
                                     strncasecmp(name.text, directive_names[kind], name.len) != 0))
        kind++;
    return ret_value->len > 0 ? kind : DIRECTIVE_NONE;
}

void lines_begin(struct lines *lines, const char *text, json_t *faults)
{
    struct lines ahead = {text, .faults = faults};
    bool seen[DIRECTIVE_NONE] = {false};
    bool is_script = str_starts(text, "#!"); /* after which Docker still looks for a syntax */
    struct line value = {"", 0};

    *lines = (struct lines){text, .escape = '\\', .faults = faults};
    if (is_script)
        take_line(&ahead);
    for (enum directive kind; (kind = read_directive(take_line(&ahead), &value)) != DIRECTIVE_NONE;
         seen[kind] = true) {
        ahead.first = ahead.number;
        if (seen[kind])
            lines_fault(&ahead, "there is a second %s directive", directive_names[kind]);
        if (kind == DIRECTIVE_SYNTAX && !is_usual_syntax(value))
            lines_fault(&ahead, "the syntax '%.*s' is not supported; only docker/dockerfile is",
                        (int)MIN(value.len, 200), value.text);
        if (kind != DIRECTIVE_ESCAPE || is_script)
            continue;
        if (line_is(value, "`") || line_is(value, "\\"))
            lines->escape = *value.text;
        else
            lines_fault(&ahead, "the escape character must be \\ or `");
    }
}

/* An escape character at the end continues a line, unless another comes before it. */
static bool take_continuation(struct line *line, char escape)
{
    size_t len = without_end(*line, " \t").len;

    if (len == 0 || line->text[len - 1] != escape || (len > 1 && line->text[len - 2] == escape))
        return false;
    line->len = len - 1;
    return true;
}

bool lines_next(struct lines *lines, struct buffer *instruction)
{
    instruction->len = 0;
    for (bool goes_on = true; *lines->next && (goes_on || instruction->len == 0);) {
        struct line line = take_line(lines), bare = without_start(line, DOCKERFILE_BLANKS);
        if (bare.len == 0 || *bare.text == '#')
            continue;
        if (instruction->len == 0) {
            lines->first = lines->number;
            line = bare;
        }
        goes_on = take_continuation(&line, lines->escape);
        buffer_put(instruction, line.text, line.len);
    }
    struct line whole = {(char *)instruction->data, instruction->len};
    instruction->len = without_end(whole, DOCKERFILE_BLANKS).len;
    if (!buffer_text(instruction))
        lines_fault(lines, "out of memory");
    return instruction->len > 0 && !instruction->failed;
}

static void take_body(struct lines *lines, json_t *document, bool strips_tabs)
{
    const char *name = json_get_text(document, "name", "");
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer raw = {0};
    bool has_ended = false;

    while (*lines->next && !has_ended) {
        struct line line = take_line(lines), bare = without_start(line, strips_tabs ? "\t" : "");
        has_ended = line_is(bare, name);
        buffer_printf(&raw, "\n%.*s", (int)line.len, line.text);
        if (!has_ended)
            buffer_printf(&text, "%.*s\n", (int)bare.len, bare.text);
    }
    if (!has_ended)
        lines_fault(lines, "the here-document has no line that is just '%.80s' to end it", name);
    json_t *body = json_pack("{s:s, s:s}", "text", buffer_text(&text), "raw", buffer_text(&raw));
    if (json_object_update_new(document, body) < 0)
        lines_fault(lines, "out of memory");
}

/* Without its quotes. A variable in it is only text. */
static json_t *delimiter(const char *word, const char *end)
{
    AUTO_BUFFER struct buffer name = {0};

    for (char quote = 0; word < end; word++) {
        if (*word == quote || (!quote && strchr("\"'", *word))) {
            quote = (char)(quote ? 0 : *word);
            continue;
        }
        word += *word == '\\' && !quote && word + 1 < end;
        buffer_put(&name, word, 1);
    }
    return json_string(buffer_text(&name));
}

/* Returns the end of the word at `start`, or of the marker that begins there: [N]<<[-] NAME. */
static const char *take_document(struct lines *lines, const char *arguments, const char *start,
                                 json_t *documents)
{
    const char *signs = start + strspn(start, "0123456789");

    if (!str_starts(signs, "<<"))
        return dockerfile_end_of_word(start, '\\');
    bool strips_tabs = signs[2] == '-';
    const char *word = dockerfile_skip_blanks(signs + 2 + strips_tabs);
    const char *end = dockerfile_end_of_word(word, '\\');
    size_t len = (size_t)(end - word);
    if (len == 0 || memchr(word, '<', len))
        return end;

    json_t *name = delimiter(word, end);
    json_t *document =
        json_pack("{s:o, s:b, s:I, s:I}", "name", name, "expands", json_string_length(name) == len,
                  "start", (json_int_t)(start - arguments), "end", (json_int_t)(end - arguments));
    take_body(lines, document, strips_tabs);
    json_array_append_new(documents, document);
    return end;
}

void lines_take_documents(struct lines *lines, const char *arguments, json_t *documents)
{
    bool is_arithmetic = false; /* in which << is a shift */

    for (const char *next = arguments; *(next = dockerfile_skip_blanks(next));) {
        const char *end = is_arithmetic ? dockerfile_end_of_word(next, '\\')
                                        : take_document(lines, arguments, next, documents);
        size_t len = (size_t)(end - next);
        const char *opening = memmem(next, len, "$((", 3);
        is_arithmetic |= opening && strcspn(next, "\"'$") == (size_t)(opening - next);
        is_arithmetic &= !memmem(next, len, "))", 2);
        next = end;
    }
}
