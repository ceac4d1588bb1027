#include "client/masking.h"

#include "egress/placeholder.h"

#include <ctype.h>

#define SHORTEST_BYTES 4
#define WHOLE_WORD_BELOW_BYTES 8
#define NAME_SHOWN_BYTES 64
#define SEARCHED_MAX_BYTES GIB /* which is 16,000 values in the longest text that a log shows */

/* A value that was read from a file often ends in a line break, and is pasted without it. */
static void add_value(json_t *masks, const char *name, size_t name_len, const char *value)
{
    size_t len = strlen(value);

    while (len > 0 && isspace((uint8_t)value[len - 1]))
        len--;
    for (; len > 0 && isspace((uint8_t)*value); len--)
        value++;
    if (len >= SHORTEST_BYTES)
        json_object_setn_new_nocheck(masks, value, len,
                                     json_stringn_nocheck(name, MIN(name_len, NAME_SHOWN_BYTES)));
}

void masking_add(json_t *masks, const json_t *variables)
{
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)variables, name, value) {
        /* The interpreter takes a number too. */
        AUTO_FREE char *number = json_is_number(value) ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
        add_value(masks, name, strlen(name), number ?: json_string_value(value) ?: "");
    }
}

void masking_add_list(json_t *masks, const char *const *variables)
{
    for (; variables && *variables; variables++) {
        size_t len = strcspn(*variables, "=");
        add_value(masks, *variables, len, *variables + len + ((*variables)[len] != '\0'));
    }
}

struct search {
    const char *text;
    size_t len;
    size_t shown; /* only a match that begins before this matters */
    /* For each of those places, the longest match that begins there. NULL until there is one. */
    struct match {
        size_t len;
        const char *name; /* NULL for a placeholder */
    } * matches;
    bool failed;
};

static bool joins_words(const struct search *search, size_t place)
{
    return place > 0 && place < search->len && isalnum((uint8_t)search->text[place - 1]) &&
           isalnum((uint8_t)search->text[place]);
}

static void note_match(struct search *search, size_t start, size_t len, const char *name)
{
    search->matches = search->matches ?: calloc(search->shown, sizeof(*search->matches));
    search->failed = !search->matches;
    if (search->matches && len > search->matches[start].len)
        search->matches[start] = (struct match){len, name};
}

/* A match covers `extra` more bytes than the value. */
static void find_all(struct search *search, const char *value, size_t extra, const char *name)
{
    size_t len = strlen(value), end = MIN(search->len, search->shown + len - 1);
    const char *found;

    for (size_t at = 0;
         !search->failed && (found = memmem(search->text + at, end - at, value, len));) {
        size_t start = (size_t)(found - search->text);
        bool counts = len >= WHOLE_WORD_BELOW_BYTES ||
                      (!joins_words(search, start) && !joins_words(search, start + len));
        if (counts)
            note_match(search, start, MIN(len + extra, search->len - start), name);
        at = start + (counts ? len : 1);
    }
}

/* Returns how much of the text it has dealt with. Matches may overlap. */
static size_t put_masked(struct buffer *out, const struct search *search, size_t limit)
{
    size_t done = 0, end = out->len + limit;

    for (size_t at = 0; at < search->shown && out->len < end; at++) {
        const struct match *match = &search->matches[at];
        if (at + match->len > done && match->len > 0) {
            buffer_printf(out, "[%s%s]", match->name ? "$" : "", match->name ?: "placeholder");
            done = at + match->len;
        } else if (at == done) {
            buffer_put(out, &search->text[done++], 1);
        }
    }
    return done;
}

struct masking_report masking_apply(struct buffer *out, const json_t *masks, const char *text,
                                    size_t len, size_t limit)
{
    struct search search = {text, len, MIN(len, limit), NULL, false};
    size_t done = 0;
    const char *value;
    json_t *name;

    if (search.shown == 0)
        return (struct masking_report){.is_cut = len > 0};
    if (json_object_size(masks) * search.shown > SEARCHED_MAX_BYTES) {
        buffer_printf(out, "[$" MASKING_WITHHELD "]");
        return (struct masking_report){.is_masked = true};
    }
    find_all(&search, PLACEHOLDER_PREFIX, PLACEHOLDER_DIGITS, NULL);
    json_object_foreach ((json_t *)masks, value, name)
        find_all(&search, value, 0, json_string_value(name) ?: "");
    AUTO_FREE struct match *matches = search.matches;
    if (matches) {
        done = put_masked(out, &search, limit);
    } else if (!search.failed) {
        done = search.shown;
        buffer_put(out, text, done);
    }
    return (struct masking_report){matches || search.failed, done < len};
}
