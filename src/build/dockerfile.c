#include "build/dockerfile.h"

#include <ctype.h>
#include <strings.h>

#define BLANKS " \t"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define MAX_NESTING 8
#define MAX_WORD_BYTES (64 * KIB)

/* Past one word, with its quotes and its ${...}. */
static const char *end_of_word(const char *next)
{
    unsigned braces = 0;

    for (char quote = 0; *next && (quote || braces || !isblank(*next)); next++) {
        if (*next == '\\' && quote != '\'' && next[1])
            next++;
        else if (*next == quote || (!quote && (*next == '"' || *next == '\'')))
            quote = (char)(quote ? 0 : *next);
        else if (quote != '\'' && str_starts(next, "${"))
            braces++;
        else if (*next == '}' && braces > 0)
            braces--;
    }
    return next;
}

static json_t *split_words(const char *text)
{
    json_t *words = json_array();

    while (*(text += strspn(text, BLANKS))) {
        const char *end = end_of_word(text);
        json_array_append_new(words, json_stringn(text, (size_t)(end - text)));
        text = end;
    }
    return words;
}

/* The form ["a", "b"], or NULL. */
static json_t *as_list(const char *text)
{
    json_auto_t *list = *text == '[' && text[1 + strspn(text + 1, BLANKS)] == '"'
                            ? json_loads(text, 0, NULL)
                            : NULL;

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    }
    return json_incref(list);
}

static bool has_here_document(const json_t *words)
{
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (str_starts(word, "<<") && (isalpha(word[2]) || (word[2] && strchr("-\"'", word[2]))))
            return true;
    }
    return false;
}

static int take_flags(json_t *step, const char **rest, struct error *err)
{
    const char *type = json_get_text(step, "type", "");

    while (str_starts(*rest, "--")) {
        const char *flag = *rest + 2, *end = end_of_word(flag), *value = flag + strlen("chown=");
        if (!str_equal(type, "COPY") || !(str_starts(flag, "chown=") || str_starts(flag, "chmod=")))
            return err_set(
                err, -ENOTSUP,
                "%s --%.*s is not supported; the only flags are COPY's --chown and --chmod", type,
                (int)strcspn(flag, "=" BLANKS), flag);
        json_object_setn_new(step, flag, strlen("chown"),
                             json_stringn(value, (size_t)(end - value)));
        *rest = end + strspn(end, BLANKS);
    }
    return 0;
}

static json_t *words_of(const char *type, const char *rest)
{
    json_auto_t *list = str_equal(type, "COPY") ? as_list(rest) : NULL;
    size_t name_len = strcspn(rest, "=" BLANKS);

    for (size_t i = 0; i < json_array_size(list); i++)
        json_array_set_new(list, i,
                           dockerfile_quote(json_string_value(json_array_get(list, i)), true));
    if (str_equal(type, "WORKDIR") && *rest)
        return json_pack("[s]", rest);
    if (str_equal(type, "ENV") && isblank(rest[name_len])) /* the old form: ENV NAME all the rest */
        return json_pack("[o]", json_sprintf("%.*s=%s", (int)name_len, rest,
                                             rest + name_len + strspn(rest + name_len, BLANKS)));
    return json_incref(list) ?: split_words(rest);
}

static int check_words(const char *type, const json_t *words, struct error *err)
{
    size_t count = json_array_size(words);

    if (has_here_document(words))
        return err_set(err, -ENOTSUP,
                       "here-documents are not supported; put the text in a file, and COPY it");
    if (count < (str_equal(type, "COPY") ? 2U : 1U) || (str_equal(type, "USER") && count > 1) ||
        (str_equal(type, "FROM") && count > 1 &&
         (count != 3 || strcasecmp(json_string_value(json_array_get(words, 1)), "as") != 0)))
        return err_set(err, -EINVAL, "%s has too %s arguments", type, count < 2 ? "few" : "many");
    for (size_t i = 0; str_equal(type, "ENV") && i < count; i++) {
        if (!strchr(json_string_value(json_array_get(words, i)), '='))
            return err_set(err, -EINVAL,
                           "write ENV NAME=VALUE, with quotes around a value that has spaces");
    }
    return 0;
}

static int check_order(const char *type, const json_t *steps, struct error *err)
{
    bool has_from = false;

    for (size_t i = 0; i < json_array_size(steps); i++)
        has_from |= str_equal(json_get_text(json_array_get(steps, i), "type", ""), "FROM");
    if (has_from && str_equal(type, "FROM"))
        return err_set(err, -ENOTSUP,
                       "a second stage is not supported; build the image with another tool, and "
                       "use 'cloche template import'");
    if (!has_from && !str_equal(type, "FROM") && !str_equal(type, "ARG"))
        return err_set(err, -EINVAL,
                       "a Dockerfile begins with FROM, and only ARG may come before that");
    return json_array_size(steps) < DOCKERFILE_MAX_STEPS
               ? 0
               : err_set(err, -E2BIG, "there are more than %d steps", DOCKERFILE_MAX_STEPS);
}

static int add_step(const char *line, json_t *steps, struct error *err)
{
    static const char *const known[] = {"FROM", "RUN", "COPY", "ENV", "ARG", "WORKDIR", "USER"};
    size_t len = strcspn(line, BLANKS);
    const char *type = NULL, *rest = line + len + strspn(line + len, BLANKS);

    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        type = strlen(known[i]) == len && strncasecmp(line, known[i], len) == 0 ? known[i] : type;
    if (!type)
        return err_set(err, -ENOTSUP,
                       "%.*s is not supported; a template takes FROM, RUN, COPY, ENV, ARG, WORKDIR "
                       "and USER, and --warm-up in place of CMD",
                       (int)MIN(len, 40), line);
    json_auto_t *step = json_pack("{s:s, s:s}", "type", type, "text", line);
    if (!step)
        return err_set(err, -EINVAL, "it is not UTF-8 text");
    int r = check_order(type, steps, err);
    if (r < 0)
        return r;
    r = take_flags(step, &rest, err);
    if (r < 0)
        return r;
    json_auto_t *words = words_of(type, rest);
    r = check_words(type, words, err);
    if (r < 0)
        return r;
    if (str_equal(type, "RUN"))
        json_object_set_new(step, "argv",
                            as_list(rest) ?: json_pack("[s, s, s]", "/bin/sh", "-c", rest));
    else
        json_object_set(step, "words", words);
    return json_array_append(steps, step) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static bool changes_escape(const char *comment, size_t len)
{
    const char *word = comment + 1 + strspn(comment + 1, BLANKS);

    return strncasecmp(word, "escape", strlen("escape")) == 0 && memchr(comment, '=', len) &&
           memchr(comment, '`', len);
}

int dockerfile_parse(const char *text, json_t *steps, struct error *err)
{
    AUTO_FREE char *copy = strdup(text);
    AUTO_BUFFER struct buffer joined = {0};
    unsigned number = 0, first = 0;
    int r = 0;

    if (!copy)
        return err_set(err, -ENOMEM, "out of memory");
    char *rest = copy;
    for (char *line; r == 0 && (line = strsep(&rest, "\n"));) {
        size_t end = strlen(line), indent = strspn(line, BLANKS);
        first = joined.len ? first : number + 1;
        number++;
        while (end > 0 && isspace(line[end - 1]))
            end--;
        if (line[indent] == '#' && json_array_size(steps) == 0 &&
            changes_escape(line + indent, end - indent))
            r = err_set(err, -ENOTSUP, "another escape character is not supported");
        bool is_blank = end == 0 || line[indent] == '#',
             goes_on = is_blank || line[end - 1] == '\\';
        if (!is_blank)
            buffer_put(&joined, line + (joined.len ? 0 : indent),
                       end - goes_on - (joined.len ? 0 : indent));
        if (r == 0 && joined.len > 0 && (!goes_on || !rest)) {
            r = buffer_text(&joined) ? add_step((char *)joined.data, steps, err)
                                     : err_set(err, -ENOMEM, "out of memory");
            joined.len = 0;
        }
    }
    if (r < 0)
        return err_wrap(err, r, "line %u", first);
    return check_order("RUN", steps, err) == -EINVAL ? -EINVAL : 0;
}

struct expansion {
    const char *next;
    const json_t *variables;
};

static int expand_until(struct expansion *expansion, char last, unsigned depth, struct buffer *out,
                        struct error *err);

/* After its $. */
static int expand_variable(struct expansion *expansion, unsigned depth, struct buffer *out,
                           struct error *err)
{
    bool braced = *expansion->next == '{';
    const char *name = expansion->next + braced;
    size_t len = strspn(name, NAME_CHARACTERS);
    const char *value = json_string_value(json_object_getn(expansion->variables, name, len)),
               *sign = name + len;
    AUTO_BUFFER struct buffer other = {0};

    if (!braced || (len > 0 && *sign == '}')) {
        buffer_printf(out, "%s", len > 0 ? value ?: "" : "$");
        expansion->next = sign + braced;
        return 0;
    }
    bool is_set = value && (*sign != ':' || *value);
    sign += *sign == ':';
    if (len == 0 || (*sign != '-' && *sign != '+') || depth == MAX_NESTING)
        return err_set(err, -ENOTSUP,
                       "write a variable as $NAME, ${NAME}, ${NAME:-default} or ${NAME:+value}");
    expansion->next = sign + 1;
    int r = expand_until(expansion, '}', depth + 1, &other, err);
    if (*sign == '-' && is_set)
        buffer_printf(out, "%s", value);
    else if (*sign == '-' || is_set)
        buffer_put(out, other.data, other.len);
    return r;
}

static int expand_until(struct expansion *expansion, char last, unsigned depth, struct buffer *out,
                        struct error *err)
{
    for (char quote = 0; out->len <= MAX_WORD_BYTES;) {
        char c = *expansion->next, after = (char)(c ? expansion->next[1] : 0);
        int r = 0;
        if (!c && (quote || last))
            return err_set(err, -EINVAL, "a %c is missing", quote ?: last);
        expansion->next += c != '\0';
        if (c == last && !quote)
            return 0;
        if (c == quote || (!quote && (c == '"' || c == '\'')))
            quote = (char)(quote ? 0 : c);
        else if (c == '\\' && after && (!quote || (quote == '"' && strchr("\"$\\", after))))
            buffer_put(out, expansion->next++, 1);
        else if (c == '$' && quote != '\'')
            r = expand_variable(expansion, depth, out, err);
        else
            buffer_put(out, &c, 1);
        if (r < 0)
            return r;
        if (out->failed)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return err_set(err, -E2BIG, "a value has more than %d KiB", (int)(MAX_WORD_BYTES / KIB));
}

int dockerfile_expand(const char *word, const json_t *variables, struct buffer *out,
                      struct error *err)
{
    int r = expand_until(&(struct expansion){word, variables}, '\0', 0, out, err);
    if (r < 0)
        return r;
    return buffer_text(out) ? 0 : err_set(err, -ENOMEM, "out of memory");
}

json_t *dockerfile_quote(const char *text, bool keeps_variables)
{
    AUTO_BUFFER struct buffer word = {0};

    for (; *text; text++) {
        buffer_put(&word, "\\", strchr("\\\"'", *text) || (*text == '$' && !keeps_variables));
        buffer_put(&word, text, 1);
    }
    return json_string(buffer_text(&word));
}
