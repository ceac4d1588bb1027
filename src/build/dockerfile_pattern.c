#include "build/dockerfile_pattern.h"

static bool spend(const struct pattern_edit *edit, size_t effort)
{
    *edit->effort_left -= MIN(effort, *edit->effort_left);
    return *edit->effort_left > 0;
}

static const char *next_character(const char *text)
{
    do
        text++;
    while ((*text & 0xc0) == 0x80);
    return text;
}

struct position {
    const char *pattern, *text;
};

/* Matches the pattern up to its next * or its end, and moves past what has matched. */
static bool match_part(const struct pattern_edit *edit, struct position *at)
{
    for (; spend(edit, 1) && *at->pattern && *at->pattern != '*'; at->pattern++) {
        bool is_any = *at->pattern == '?';
        at->pattern += *at->pattern == '\\' && at->pattern[1];
        if (!*at->text || (!is_any && *at->pattern != *at->text))
            return false;
        at->text = is_any ? next_character(at->text) : at->text + 1;
    }
    return true;
}

/* The length of the shortest or longest match that begins at `text`, or -1. Each part between two
 * stars is best placed as early as it can be, so only the last part has a choice. */
static ssize_t match(const struct pattern_edit *edit, const char *text, bool longest)
{
    struct position at = {edit->pattern, text};
    bool matches = match_part(edit, &at);

    while (matches && *at.pattern == '*' && *edit->effort_left > 0) {
        const char *part = at.pattern + 1;
        matches = false;
        for (const char *start = at.text; *edit->effort_left > 0; start = next_character(start)) {
            struct position trial = {part, start};
            if (match_part(edit, &trial)) {
                matches = true;
                at = trial;
            }
            if (!*start || (matches && (*at.pattern || !longest)))
                break;
        }
    }
    return matches ? at.text - text : -1;
}

static void remove_prefix(const struct pattern_edit *edit, const char *value, struct buffer *out)
{
    ssize_t len = match(edit, value, edit->is_doubled);

    buffer_printf(out, "%s", value + MAX(len, 0));
}

static void remove_suffix(const struct pattern_edit *edit, const char *value, struct buffer *out)
{
    const char *end = value + strlen(value), *cut = end;

    for (const char *start = value; *edit->effort_left > 0; start = next_character(start)) {
        bool matches = match(edit, start, true) == end - start;
        cut = matches ? start : cut;
        if (!*start || (matches && edit->is_doubled))
            break;
    }
    buffer_put(out, value, (size_t)(cut - value));
}

static void replace(const struct pattern_edit *edit, const char *value, struct buffer *out)
{
    size_t replacement_len = strlen(edit->replacement);

    while (*edit->pattern && *edit->effort_left > 0) {
        ssize_t len = match(edit, value, true);
        if (len < 0 && !*value)
            break;
        const char *next = len < 0 ? next_character(value) : value + len;
        if (len < 0)
            buffer_put(out, value, (size_t)(next - value));
        else if (spend(edit, replacement_len))
            buffer_put(out, edit->replacement, replacement_len);
        value = next;
        if (len >= 0 && (!edit->is_doubled || !*value))
            break;
    }
    buffer_printf(out, "%s", value);
}

int pattern_apply(const struct pattern_edit *edit, const char *value, struct buffer *out,
                  struct error *err)
{
    if (edit->sign == '#')
        remove_prefix(edit, value, out);
    else if (edit->sign == '%')
        remove_suffix(edit, value, out);
    else
        replace(edit, value, out);
    if (*edit->effort_left == 0)
        return err_set(err, -E2BIG, "the pattern '%.40s' takes too long on a value of %zu bytes",
                       edit->pattern, strlen(value));
    return 0;
}
