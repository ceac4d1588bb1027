#include "base/mode.h"

#define EVERYONE(bits) ((mode_t)(bits)*0111)

/* Moves past any of `letters`, and returns the bits that they stand for. */
static mode_t take_letters(const char **text, const char *letters, const mode_t *bits)
{
    mode_t all = 0;

    for (const char *found; **text && (found = strchr(letters, **text)); ++*text)
        all |= bits[found - letters];
    return all;
}

static mode_t take_permissions(const char **text, mode_t mode)
{
    static const char classes[] = "ogu";
    const mode_t searchable = S_ISDIR(mode) || mode & EVERYONE(1) ? EVERYONE(1) : 0;
    const mode_t bits[] = {EVERYONE(4), EVERYONE(2),       EVERYONE(1),
                           searchable,  S_ISUID | S_ISGID, S_ISVTX};
    const char *copied = **text ? strchr(classes, **text) : NULL;

    if (!copied)
        return take_letters(text, "rwxXst", bits);
    ++*text;
    return EVERYONE(mode >> 3 * (copied - classes) & 7);
}

static bool take_clause(const char **text, mode_t *mode)
{
    static const mode_t classes[] = {S_ISUID | S_IRWXU, S_ISGID | S_IRWXG, S_ISVTX | S_IRWXO,
                                     ALLPERMS};
    const mode_t affected = take_letters(text, "ugoa", classes) ?: ALLPERMS;
    const char *start = *text;

    while (**text && strchr("+-=", **text)) {
        const char action = *(*text)++;
        const mode_t bits = take_permissions(text, *mode) & affected;
        if (action == '=')
            *mode &= ~affected;
        *mode = action == '-' ? *mode & ~bits : *mode | bits;
    }
    return *text != start;
}

bool mode_change(const char *text, mode_t *mode)
{
    if (*text && !text[strspn(text, "01234567")]) {
        unsigned long bits = strtoul(text, NULL, 8);
        *mode = (*mode & S_IFMT) | (bits & ALLPERMS);
        return bits <= ALLPERMS;
    }
    while (take_clause(&text, mode)) {
        if (*text != ',')
            return !*text;
        text++;
    }
    return false;
}
