#include "build/dockerfile_words.h"

#include "build/dockerfile_pattern.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS
#define SPECIAL_NAMES "@*#?-$!"
#define MAX_NESTING 32
#define MAX_WORD_BYTES (128 * KIB) /* the most that Linux passes to a program */
#define MAX_DOCUMENT_BYTES (8 * MIB)

/* What becomes of an escape character that has done its work. */
enum escapes {
    ESCAPES_DROPPED,
    ESCAPES_KEPT,    /* as Docker does in a replacement, unlike a shell */
    ESCAPES_PATTERN, /* kept, and a backslash that is only text gets one too */
};

struct expansion {
    const char *next;
    struct word_rules rules;
    unsigned depth;
    size_t max_bytes;
    uint64_t effort_left; /* for patterns */
};

static int expand_until(struct expansion *expansion, char last, enum escapes escapes,
                        struct buffer *out, struct error *err);

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool take(struct expansion *expansion, char c)
{
    bool is_next = *expansion->next == c;

    expansion->next += is_next;
    return is_next;
}

static size_t name_length(const char *name)
{
    if (is_one_of(*name, SPECIAL_NAMES))
        return 1;
    return strspn(name, is_one_of(*name, DIGITS) ? DIGITS : NAME_CHARACTERS);
}

/* The word of ${NAME-word}, ${NAME+word} or ${NAME?word}. `value` is NULL if it counts as unset. */
static int choose(struct expansion *expansion, char sign, const char *value, struct buffer *out,
                  struct error *err)
{
    const json_t *variables = expansion->rules.variables;
    bool needs_word = (sign == '+') == (value != NULL);
    AUTO_BUFFER struct buffer word = {0};

    expansion->rules.variables = needs_word ? variables : NULL;
    int r = expand_until(expansion, '}', ESCAPES_DROPPED, &word, err);
    expansion->rules.variables = variables;
    if (r < 0)
        return r;
    if (sign == '?' && needs_word && variables)
        return err_set(err, -ENOKEY, "%s", word.len ? (char *)word.data : "it needs a value");
    buffer_printf(out, "%s", needs_word ? (char *)word.data : value ?: "");
    return 0;
}

/* After the first sign of ${NAME#pattern}, ${NAME%pattern} or ${NAME/pattern/replacement}. */
static int edit(struct expansion *expansion, char sign, const char *value, struct buffer *out,
                struct error *err)
{
    AUTO_BUFFER struct buffer pattern = {0};
    AUTO_BUFFER struct buffer replacement = {0};
    bool is_doubled = take(expansion, sign);

    int r = expand_until(expansion, sign == '/' ? '/' : '}', ESCAPES_PATTERN, &pattern, err);
    if (r < 0)
        return r;
    r = sign == '/' ? expand_until(expansion, '}', ESCAPES_KEPT, &replacement, err) : 0;
    if (r < 0)
        return r;
    const struct pattern_edit order = {sign, is_doubled, (char *)pattern.data,
                                       (char *)replacement.data, &expansion->effort_left};
    return pattern_apply(&order, value, out, err);
}

/* After its $. */
static int expand_variable(struct expansion *expansion, struct buffer *out, struct error *err)
{
    bool is_braced = take(expansion, '{');
    const char *name = expansion->next;
    size_t len = name_length(name);
    const char *value = json_string_value(json_object_getn(expansion->rules.variables, name, len));

    expansion->next += len;
    if (!is_braced || (len > 0 && take(expansion, '}'))) {
        buffer_printf(out, "%s", len > 0 ? value ?: "" : "$");
        return 0;
    }
    bool has_colon = take(expansion, ':');
    char sign = *expansion->next;
    if (!sign)
        return err_set(err, -EINVAL, "a } is missing");
    if (len == 0 || !is_one_of(sign, has_colon ? "-+?" : "-+?#%/"))
        return err_set(err, -EINVAL,
                       "'${%.*s' begins no variable that Docker knows; write \\$ for a plain $",
                       (int)MIN(len + has_colon + 1, 40), name);
    expansion->next++;
    if (is_one_of(sign, "#%/"))
        return edit(expansion, sign, value ?: "", out, err);
    int r = choose(expansion, sign, value && has_colon && !*value ? NULL : value, out, err);
    return r == -ENOKEY ? err_wrap(err, -EINVAL, "%.*s", (int)len, name) : r;
}

/* Whether the escape character that was just read takes the meaning from the next character. */
static bool is_escaping(const struct expansion *expansion, char quote)
{
    char next = *expansion->next;

    if (quote == '"')
        return is_one_of(next, "\"$") || next == expansion->rules.escape;
    if (expansion->rules.is_document && expansion->depth == 1)
        return is_one_of(next, "$`\\\n");
    return !quote;
}

static void put_escaped(struct expansion *expansion, enum escapes escapes, struct buffer *out)
{
    if (!*expansion->next || (expansion->rules.is_document && take(expansion, '\n')))
        return;
    buffer_put(out, "\\", escapes != ESCAPES_DROPPED);
    buffer_put(out, expansion->next++, 1);
}

/* Leaves `out` ended with a NUL. */
static int expand_until(struct expansion *expansion, char last, enum escapes escapes,
                        struct buffer *out, struct error *err)
{
    if (expansion->depth++ > MAX_NESTING)
        return err_set(err, -E2BIG, "variables are nested more than %d deep", MAX_NESTING);
    for (char quote = 0; out->len <= expansion->max_bytes;) {
        char c = *expansion->next;
        int r = 0;
        if (!c && (quote || last))
            return err_set(err, -EINVAL, "a %c is missing", quote ?: last);
        expansion->next += c != '\0';
        if (c == last && !quote) {
            expansion->depth--;
            return buffer_text(out) ? 0 : err_set(err, -ENOMEM, "out of memory");
        }
        if (c == quote || (!quote && !expansion->rules.is_document && is_one_of(c, "\"'")))
            quote = (char)(quote ? 0 : c);
        else if (c == expansion->rules.escape && is_escaping(expansion, quote))
            put_escaped(expansion, escapes, out);
        else if (c == '$' && quote != '\'')
            r = expand_variable(expansion, out, err);
        else if (c == '\\' && escapes == ESCAPES_PATTERN)
            buffer_put(out, "\\\\", 2);
        else
            buffer_put(out, &c, 1);
        if (r < 0)
            return r;
    }
    return err_set(err, -E2BIG, "a value has more than %zu KiB", expansion->max_bytes / 1024);
}

int dockerfile_expand(const char *word, const struct word_rules *rules, struct buffer *out,
                      struct error *err)
{
    struct expansion expansion = {
        .next = word,
        .rules = *rules,
        .max_bytes = rules->is_document ? MAX_DOCUMENT_BYTES : MAX_WORD_BYTES,
        .effort_left = PATTERN_MAX_EFFORT,
    };

    return expand_until(&expansion, '\0', ESCAPES_DROPPED, out, err);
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

const char *dockerfile_end_of_word(const char *text, char escape)
{
    unsigned braces = 0;

    for (char quote = 0; *text && (quote || braces || !strchr(DOCKERFILE_BLANKS, *text)); text++) {
        if (*text == escape && quote != '\'' && text[1])
            text++;
        else if (*text == quote || (!quote && is_one_of(*text, "\"'")))
            quote = (char)(quote ? 0 : *text);
        else if (quote != '\'' && str_starts(text, "${"))
            braces++;
        else if (*text == '}' && braces > 0)
            braces--;
    }
    return text;
}
