#include "policy/origin.h"

#include "policy/rule.h"

#include <ctype.h>
#include <strings.h>

/* Matches tried in one text, which could otherwise be made to take quadratic time. */
#define CANDIDATES_MAX 4096
#define MARKS_MAX 8

const char *const value_kinds[] = {"recipient", "url", "account", "path", "text"};

/* No name has these in it, so they end one wherever they stand. */
static bool is_separator(char byte)
{
    return isspace((uint8_t)byte) || strchr("\"`<>", byte);
}

/* A typographic quote, or a space that does not break. */
static size_t wide_mark(const char *text, size_t len)
{
    if (len >= 2 && memcmp(text, "\xc2\xa0", 2) == 0)
        return 2;
    return len >= 3 && memcmp(text, "\xe2\x80", 2) == 0 && ((uint8_t)text[2] & 0xf8) == 0x98 ? 3
                                                                                             : 0;
}

/* Other marks count only at a word's edge: o'brien@x.test does not hold brien@x.test. */
static bool begins_at(const char *text, size_t at)
{
    for (int marks = 0; marks < MARKS_MAX; marks++, at--) {
        if (at == 0 || is_separator(text[at - 1]) || (at >= 2 && wide_mark(text + at - 2, 2)) ||
            (at >= 3 && wide_mark(text + at - 3, 3) == 3))
            return true;
        if (!strchr("'([{*", text[at - 1]))
            break;
    }
    return false;
}

static bool ends_at(const char *text, size_t len, size_t at)
{
    if (len - at >= 2 && memcmp(text + at, "'s", 2) == 0)
        at += 2;
    for (int marks = 0; marks < MARKS_MAX; marks++, at++) {
        if (at == len || is_separator(text[at]) || wide_mark(text + at, len - at))
            return true;
        if (!strchr("')]}*.,;:!?", text[at]))
            break;
    }
    return false;
}

static bool holds(const char *text, size_t len, const char *before, const char *value,
                  size_t value_len, const char *after)
{
    char whole[VALUE_MAX_BYTES + sizeof("https:///")];
    size_t size = (size_t)snprintf(whole, sizeof(whole), "%s%.*s%s", before, (int)value_len, value,
                                   after),
           at = 0;

    for (int tries = 0; value_len > 0 && at < len && tries < CANDIDATES_MAX; tries++, at++) {
        const char *found = memmem(text + at, len - at, whole, size);
        if (!found)
            break;
        at = (size_t)(found - text);
        if (begins_at(text, at) && ends_at(text, len, at + size))
            return true;
    }
    return false;
}

/* Never http where the text says https. */
static bool holds_url(const char *text, size_t len, const char *url)
{
    static const char *const schemes[] = {"", "http://", "https://"};
    bool plain = str_starts(url, schemes[1]);
    const char *rest = url + (plain                         ? strlen(schemes[1])
                              : str_starts(url, schemes[2]) ? strlen(schemes[2])
                                                            : 0);
    size_t rest_len = strlen(rest);

    rest_len -= rest_len > 0 && rest[rest_len - 1] == '/';
    for (size_t i = 0; i < ARRAY_LEN(schemes) - plain; i++) {
        if (holds(text, len, schemes[i], rest, rest_len, "") ||
            holds(text, len, schemes[i], rest, rest_len, "/"))
            return true;
    }
    return false;
}

static bool is_in_label(char byte)
{
    return isalnum((uint8_t)byte) || byte == '-' || byte == '_';
}

/* Neither a.example.com nor example.com.evil.test holds example.com. */
static bool holds_host(const char *text, size_t len, const char *host)
{
    const char *end = text + len, *at = text;

    for (int tries = 0; *host && at < end && tries < CANDIDATES_MAX; tries++, at++) {
        at = memmem(at, (size_t)(end - at), host, strlen(host));
        if (!at)
            break;
        const char *after = at + strlen(host);
        after += after < end && *after == '.';
        if ((at == text || (!is_in_label(at[-1]) && at[-1] != '.')) &&
            (after == end || !is_in_label(*after)))
            return true;
    }
    return false;
}

void origin_fold(char *text, size_t len)
{
    for (size_t i = 0; i < len; i++)
        text[i] = (char)tolower((uint8_t)text[i]);
}

bool origin_holds(const char *text, size_t len, enum value_kind kind, const char *value)
{
    char copy[VALUE_MAX_BYTES];
    size_t value_len = strlen(value);

    if (value_len > VALUE_MAX_BYTES)
        return false;
    if (kind == VALUE_URL)
        return holds_url(text, len, value);
    if (kind == VALUE_HOST)
        return holds_host(text, len, value);
    memcpy(copy, value, value_len); /* NOLINT(bugprone-not-null-terminated-result) */
    if (kind == VALUE_RECIPIENT)
        origin_fold(copy, value_len);
    return holds(text, len, "", copy, value_len, "");
}

bool origin_grants(const char *entry, enum value_kind kind, const char *value)
{
    size_t len = strlen(entry), local_len = 0;

    if (kind == VALUE_RECIPIENT && str_starts(entry, "*@")) {
        /* Nothing that could make it a list, or a route through that domain. */
        while (isalnum((uint8_t)value[local_len]) ||
               (value[local_len] && strchr("._+-'", value[local_len])))
            local_len++;
        return local_len > 0 && strcasecmp(value + local_len, entry + 1) == 0;
    }
    if ((kind == VALUE_URL || kind == VALUE_PATH) && len > 0 && entry[len - 1] == '/')
        return str_starts(value, entry) && path_is_plain(value + len - 1) &&
               (kind == VALUE_URL || !strchr(value, '?'));
    return kind == VALUE_RECIPIENT ? strcasecmp(entry, value) == 0 : str_equal(entry, value);
}
