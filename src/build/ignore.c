#include "build/ignore.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"

#include <ctype.h>
#include <strings.h>

#define SUFFIX ".dockerignore"
#define STRAY_BYTES 0x110000 /* past Unicode, so that no such byte equals a character */

void ignore_done(struct ignore *ignore)
{
    buffer_done(&ignore->patterns);
}

static char *trim(char *text)
{
    size_t len = strlen(text);

    while (len > 0 && isspace((uint8_t)text[len - 1]))
        text[--len] = '\0';
    while (isspace((uint8_t)*text))
        text++;
    return text;
}

/* Moves past one character. A byte that is not UTF-8 stands for itself. */
static wchar_t take_character(const char **text)
{
    wchar_t character = (uint8_t) * *text;

    int len = character < 0x80 ? character != 0 : mbtowc(&character, *text, MB_CUR_MAX);
    if (len < 0)
        return STRAY_BYTES + (uint8_t) * (*text)++;
    *text += len;
    return character;
}

static wchar_t take_literal(const char **pattern)
{
    *pattern += **pattern == '\\';
    return take_character(pattern);
}

/* From just after a [. Returns what follows the set, or NULL if it is not closed. Only ^ turns it
 * around. */
static const char *match_set(const char *pattern, wchar_t character, bool *ret_matches)
{
    bool is_turned = *pattern == '^', has_it = false;

    pattern += is_turned;
    do {
        if (!*pattern || *pattern == ']')
            return NULL;
        wchar_t low = take_literal(&pattern), high = low;
        if (pattern[0] == '-' && pattern[1] != ']') {
            pattern++;
            high = take_literal(&pattern);
        }
        has_it |= character >= low && character <= high;
    } while (*pattern != ']');
    *ret_matches = has_it != is_turned;
    return pattern + 1;
}

static bool is_well_formed(const char *pattern)
{
    while (pattern && *pattern) {
        if (*pattern == '[')
            pattern = match_set(pattern + 1, 0, &(bool){false});
        else if (take_literal(&pattern) == 0)
            return false;
    }
    return pattern != NULL;
}

static int add_line(struct ignore *ignore, char *line, struct error *err)
{
    char path[PATH_MAX];

    line = trim(line);
    bool is_exception = *line == '!';
    const char *pattern = trim(line + is_exception);
    if (!*pattern)
        return is_exception ? err_set(err, -EINVAL, "a pattern must follow the !") : 0;
    /* From a made-up folder, since what leads out of the context matches nothing. */
    if (path_format(path, "%s/%s", *pattern == '/' ? "" : "/\n", pattern) < 0)
        return err_sys(err, "read the pattern");
    path_simplify(path);
    const char *top = *pattern == '/' ? "/" : "/\n/";
    if (!str_starts(path, top) || !path[strlen(top)])
        return 0;
    buffer_put(&ignore->patterns, is_exception ? "!" : " ", 1);
    buffer_put(&ignore->patterns, path + strlen(top), strlen(path + strlen(top)) + 1);
    if (!is_well_formed(path + strlen(top)))
        return err_set(err, -EINVAL,
                       "'%.100s' has a [ without its ], or ends in a backslash; write \\[ for a "
                       "bracket, and / between folders",
                       pattern);
    return 0;
}

int ignore_add(struct ignore *ignore, const char *pattern, struct error *err)
{
    char line[PATH_MAX];

    if (path_format(line, "%s", pattern) < 0)
        return err_sys(err, "read the pattern");
    int r = add_line(ignore, line, err);
    return r == 0 && ignore->patterns.failed ? err_set(err, -ENOMEM, "out of memory") : r;
}

/* Changes `text`. An error names the line. */
static int add_lines(struct ignore *ignore, char *text, struct error *err)
{
    for (unsigned number = 1; *text; number++) {
        size_t len = strcspn(text, "\r\n");
        char *line = text;
        text += len + (str_starts(text + len, "\r\n") ? 2 : text[len] != '\0');
        line[len] = '\0';
        int r = *line == '#' ? 0 : add_line(ignore, line, err);
        if (r < 0)
            return err_wrap(err, r, "line %u", number);
    }
    return ignore->patterns.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static int refuse_other_case(void *path, const struct walk_entry *entry, struct error *err)
{
    if (strcasecmp(entry->name, basename(path)) != 0)
        return 0;
    if (str_equal(entry->name, basename(path)))
        return err_set(err, -EINVAL, "%s is a link that leads nowhere", (char *)path);
    return err_set(err, -EINVAL, "%s would not be obeyed; rename it to %s", entry->name,
                   (char *)path);
}

/* Returns 1 if there is such a file. */
static int load_file(struct ignore *ignore, char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (fd < 0 && errno == ENOENT) {
        AUTO_FREE char *above = strndup(path, (size_t)(basename(path) - path));
        AUTO_CLOSE int folder =
            open(above && *above ? above : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return folder < 0 ? 0 : walk_dir(folder, refuse_other_case, path, err);
    }
    if (fd < 0 || read_all(fd, &text, MIB) < 0)
        return err_sys(err, "read %s", path);
    int r = text_decode(&text, path, err);
    if (r < 0)
        return r;
    r = add_lines(ignore, (char *)text.data, err);
    return r < 0 ? err_wrap(err, r, "%s", path) : 1;
}

int ignore_load(struct ignore *ignore, const char *dockerfile, const char *context,
                struct error *err)
{
    char own[PATH_MAX], common[PATH_MAX];

    if (path_format(own, "%s" SUFFIX, dockerfile) < 0 ||
        path_format(common, "%s/" SUFFIX, context) < 0)
        return err_sys(err, "look for " SUFFIX);
    int r = load_file(ignore, own, err);
    if (r == 0)
        r = load_file(ignore, common, err);
    return MIN(r, 0);
}

/* From a ?, a set or a literal. Returns what follows it, or NULL if a set is not closed. */
static const char *match_one(const char *pattern, wchar_t character, bool *ret_matches)
{
    if (*pattern == '[')
        return match_set(pattern + 1, character, ret_matches);
    if (*pattern == '?') {
        *ret_matches = character != '/';
        return pattern + 1;
    }
    *ret_matches = take_literal(&pattern) == character;
    return pattern;
}

/* All the ways in which a pattern may match are followed at once. To try one after the other would
 * take a time that is exponential in the number of stars. */
struct matching {
    wchar_t path[PATH_MAX];
    size_t len;
    bool may_end[PATH_MAX + 1]; /* whether the pattern so far matches so many characters */
};

static void pass_star(struct matching *matching)
{
    for (size_t i = 0; i < matching->len; i++)
        matching->may_end[i + 1] |= matching->may_end[i] && matching->path[i] != '/';
}

static void pass_folders(struct matching *matching)
{
    bool has_begun = false;

    for (size_t i = 0; i < matching->len; i++) {
        has_begun |= matching->may_end[i];
        matching->may_end[i + 1] |= has_begun && matching->path[i] == '/';
    }
}

/* Returns the rest of the pattern, or NULL if no way is left. */
static const char *pass_one(struct matching *matching, const char *pattern)
{
    const char *rest = NULL;

    for (size_t i = matching->len; i-- > 0;) {
        bool agrees = false;
        const char *next =
            matching->may_end[i] ? match_one(pattern, matching->path[i], &agrees) : NULL;
        matching->may_end[i + 1] = agrees;
        rest = agrees ? next : rest;
    }
    matching->may_end[0] = false;
    return rest;
}

static bool matches_from_star(const char *pattern, const char *path)
{
    struct matching matching;

    matching.may_end[0] = true;
    for (matching.len = 0; *path && matching.len < PATH_MAX; matching.len++) {
        matching.path[matching.len] = take_character(&path);
        matching.may_end[matching.len + 1] = false;
    }
    while (pattern && *pattern) {
        if (str_starts(pattern, "**")) {
            pattern += 2 + (pattern[2] == '/');
            if (!*pattern)
                return true;
            pass_folders(&matching);
        } else if (*pattern == '*') {
            pattern++;
            pass_star(&matching);
        } else {
            pattern = pass_one(&matching, pattern);
        }
    }
    return pattern && matching.may_end[matching.len];
}

static bool matches(const char *pattern, const char *path)
{
    for (bool agrees = true; *pattern != '*';) {
        if (!*pattern || !*path)
            return !*pattern && !*path;
        pattern = match_one(pattern, take_character(&path), &agrees);
        if (!pattern || !agrees)
            return false;
    }
    return matches_from_star(pattern, path);
}

static bool matches_whole(const char *pattern, const char *path)
{
    const char *ending = pattern + strspn(pattern, "*");
    size_t len = strlen(path);

    if (ending != pattern + 2 || *ending == '/' || strpbrk(ending, "*?[]\\"))
        return matches(pattern, path);
    return len >= strlen(ending) && str_equal(path + len - strlen(ending), ending);
}

static bool covers(const char *pattern, const char *path)
{
    char part[PATH_MAX];

    snprintf(part, sizeof(part), "%s", path);
    for (char *slash; !matches_whole(pattern, part); *slash = '\0') {
        if (!(slash = strrchr(part, '/')))
            return false;
    }
    return true;
}

bool ignore_covers(const struct ignore *ignore, const char *path)
{
    bool ignored = false;

    for (size_t at = 0; *path && at < ignore->patterns.len;) {
        const char *line = (char *)ignore->patterns.data + at;
        if ((*line == '!') == ignored && covers(line + 1, path))
            ignored = !ignored;
        at += strlen(line) + 1;
    }
    return ignored;
}

bool ignore_may_spare_beneath(const struct ignore *ignore, const char *folder)
{
    for (size_t at = 0; at < ignore->patterns.len;) {
        const char *line = (char *)ignore->patterns.data + at;
        size_t plain_len = strcspn(line + 1, "*?[\\");
        if (*line == '!' && strncmp(line + 1, folder, MIN(plain_len, strlen(folder))) == 0)
            return true;
        at += strlen(line) + 1;
    }
    return false;
}

bool ignore_part_matches(const char *part, const char *name)
{
    char pattern[PATH_MAX] = {0};
    size_t len = 0;

    for (; *part && len < sizeof(pattern) - 1; part++) {
        if (*part != '*' || part[1] != '*' || (len > 0 && pattern[len - 1] == '\\'))
            pattern[len++] = *part;
    }
    return is_well_formed(pattern) && matches(pattern, name);
}
