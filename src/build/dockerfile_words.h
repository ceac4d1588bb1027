/* The quotes, escapes and variables in a Dockerfile's words. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define DOCKERFILE_BLANKS " \t\v\f\r"
#define DOCKERFILE_SPECIALS "\"'\\`$" /* a word with none of these expands to itself */

struct word_rules {
    /* An object. With NULL only the syntax is checked, and the result means nothing. */
    const json_t *variables;
    char escape;
    bool is_document; /* quotes are text, and so is a backslash before most characters */
};

/* Appends the word without its quotes, and with the variables' values. */
int dockerfile_expand(const char *word, const struct word_rules *rules, struct buffer *out,
                      struct error *err);
/* A word that expands to `text`; or to that with its variables' values, if it `keeps_variables`. */
json_t *dockerfile_quote(const char *text, bool keeps_variables);

/* Past the word at `text`, with its quotes and its ${...}. */
const char *dockerfile_end_of_word(const char *text, char escape);

static inline const char *dockerfile_skip_blanks(const char *text)
{
    return text + strspn(text, DOCKERFILE_BLANKS);
}

/* A source that ADD fetches. */
static inline bool dockerfile_is_address(const char *source)
{
    return str_starts(source, "http://") || str_starts(source, "https://") ||
           str_starts(source, "git://");
}

/* What a here-document that becomes a file may be called. */
static inline bool dockerfile_is_file_name(const char *name)
{
    return name[strspn(name, ".")] && !strchr(name, '/') && strlen(name) <= NAME_MAX;
}
