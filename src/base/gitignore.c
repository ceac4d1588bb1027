#include "base/gitignore.h"

#include "base/io.h"

#include <wctype.h>

#define FILE_MAX_BYTES MIB
#define RULES_MAX_BYTES (4 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The later one overrules the earlier. */
static const char *const rule_files[] = {".git/info/exclude", ".gitignore"};

/* A rule is stored as one byte of these, its pattern, and a NUL. */
enum rule_flags {
    RULE = 0x40, /* so that the byte is never a NUL */
    RULE_EXCEPTION = 1,
    RULE_FOLDERS_ONLY = 2,
    RULE_ANCHORED = 4,
};

void gitignore_done(struct gitignore *ignore)
{
    buffer_done(&ignore->rules);
    ignore->depth = 0;
}

/* Trailing spaces do not count, unless they are escaped. */
static size_t trimmed_length(const char *line, size_t len)
{
    size_t kept = 0;

    for (size_t i = 0; i < len; i++) {
        if (line[i] == ' ')
            continue;
        i += line[i] == '\\' && i + 1 < len;
        kept = i + 1;
    }
    return kept;
}

static void add_rule(struct buffer *rules, const char *line, size_t len)
{
    uint8_t flags = RULE;

    len -= len > 0 && line[len - 1] == '\r';
    len = trimmed_length(line, len);
    if (len == 0 || *line == '#')
        return;
    if (*line == '!') {
        flags |= RULE_EXCEPTION;
        line++, len--;
    }
    if (len > 0 && line[len - 1] == '/') {
        flags |= RULE_FOLDERS_ONLY;
        len--;
    }
    if (memchr(line, '/', len))
        flags |= RULE_ANCHORED;
    if (len > 0 && *line == '/')
        line++, len--;
    if (len == 0 || !buffer_reserve(rules, len + 2))
        return;
    buffer_put(rules, &flags, 1);
    buffer_put(rules, line, len);
    buffer_put(rules, "", 1);
}

/* A file that cannot be read ignores nothing, which loses nothing. */
static void load_rules(struct gitignore *ignore, size_t folder_len, const char *name)
{
    AUTO_BUFFER struct buffer text = {0};
    char path[PATH_MAX];
    struct stat info;

    if (path_format(path, "%.*s%s", (int)folder_len, ignore->folder, name) < 0)
        return;
    AUTO_CLOSE int fd = open_beneath(ignore->root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        ignore->rules.len > RULES_MAX_BYTES || read_all(fd, &text, FILE_MAX_BYTES) < 0)
        return;
    const char *line = buffer_text(&text) ?: "";
    line += str_starts(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    for (size_t len; *line; line += len + (line[len] != '\0')) {
        len = strcspn(line, "\n");
        add_rule(&ignore->rules, line, len);
    }
}

/* If `*at` is at a class such as [:digit:], moves past it. `ret_class` gets 0 for an unknown one.
 */
static bool take_class(const char **at, wctype_t *ret_class)
{
    const char *end = str_starts(*at, "[:") ? strchr(*at + 2, ']') : NULL;
    char name[16];

    if (!end || end == *at + 2 || end[-1] != ':')
        return false;
    snprintf(name, sizeof(name), "%.*s", (int)(end - *at - 3), *at + 2);
    *ret_class = wctype(name);
    *at = end + 1;
    return true;
}

/* Returns 0 at the pattern's end. */
static uint8_t take_byte(const char **at)
{
    *at += **at == '\\';
    return **at ? (uint8_t) * (*at)++ : 0;
}

/* `at` follows the [. Returns as match_byte() does. */
static const char *match_set(const char *at, uint8_t byte)
{
    const bool is_negated = *at == '!' || *at == '^';
    bool is_member = false;
    wctype_t class;

    at += is_negated;
    do {
        if (take_class(&at, &class)) {
            if (!class)
                return NULL;
            is_member |= byte < 0x80 && iswctype(byte, class);
            continue;
        }
        uint8_t first = take_byte(&at), last = first;
        if (first && at[0] == '-' && at[1] != ']') {
            at++;
            last = take_byte(&at);
        }
        if (!last)
            return NULL;
        is_member |= byte == first || (byte >= first && byte <= last);
    } while (*at != ']');
    return is_member != is_negated ? at + 1 : NULL;
}

/* Returns the rest of the pattern if its first element matches, or NULL. */
static const char *match_byte(const char *at, uint8_t byte)
{
    if (*at == '?')
        return byte != '/' ? at + 1 : NULL;
    if (*at == '[')
        return byte != '/' ? match_set(at + 1, byte) : NULL;
    return take_byte(&at) == byte ? at : NULL;
}

/* fnmatch() has no **, and differs from git on malformed sets. Only the latest * and the latest **
 * need ever be tried again, so no pattern takes exponential time. */
static bool glob_matches(const char *pattern, const char *path)
{
    struct {
        const char *at, *path;
    } in_part = {0}, across = {0};

    for (const char *at = pattern; *at || *path;) {
        const size_t stars = strspn(at, "*");
        const bool is_any_depth = stars >= 2 && (at == pattern || at[-1] == '/');
        const char *next = stars == 0 && *path ? match_byte(at, (uint8_t)*path) : NULL;

        if (is_any_depth && !at[stars])
            return true;
        if (is_any_depth && at[stars] == '/') {
            across.at = at += stars + 1;
            across.path = path;
            in_part.at = NULL;
        } else if (stars > 0) {
            in_part.at = at += stars;
            in_part.path = path;
        } else if (next) {
            at = next;
            in_part.at = *path++ == '/' ? NULL : in_part.at;
        } else if (in_part.at && *in_part.path && *in_part.path != '/') {
            at = in_part.at;
            path = ++in_part.path;
        } else if (across.at && strchr(across.path, '/')) {
            at = across.at;
            path = across.path = strchr(across.path, '/') + 1;
            in_part.at = NULL;
        } else {
            return false;
        }
    }
    return true;
}

static bool rule_matches(const char *rule, const char *path, bool is_folder)
{
    const char *subject = *rule & RULE_ANCHORED ? path : basename(path);

    if (*rule & RULE_FOLDERS_ONLY && !is_folder)
        return false;
    return glob_matches(rule + 1, subject);
}

/* For a path in the innermost level's folder. The last rule that matches decides. */
static bool is_named(const struct gitignore *ignore, const char *path, bool is_folder)
{
    bool is_in_top = *ignore->top && path_is_within(path, ignore->top), is_ignored = false;

    for (size_t i = is_in_top; i < ignore->depth; i++) {
        const struct gitignore_level *level = &ignore->levels[i];
        size_t end = i + 1 < ignore->depth ? level[1].first_rule : ignore->rules.len;
        for (size_t at = level->first_rule; at < end;) {
            const char *rule = (char *)ignore->rules.data + at;
            bool is_exception = *rule & RULE_EXCEPTION;
            if (is_exception == is_ignored && rule_matches(rule, path + level->len, is_folder))
                is_ignored = !is_exception;
            at += strlen(rule) + 1;
        }
    }
    return is_ignored;
}

static bool ignores_all(const struct gitignore *ignore, const struct gitignore_level *level)
{
    const char star[] = {RULE, '*', '\0'};

    return ignore->rules.len - level->first_rule == sizeof(star) &&
           memcmp(ignore->rules.data + level->first_rule, star, sizeof(star)) == 0;
}

/* Adds a level for the folder that the first `len` bytes of `path` name. */
static void enter(struct gitignore *ignore, const char *path, size_t len)
{
    struct gitignore_level level = {0};
    char *folder = ignore->folder;

    snprintf(folder, PATH_MAX, "%.*s", (int)len, path);
    bool is_top = len == 0 || str_equal(folder, ignore->top);
    if (len > 0) {
        level = ignore->levels[ignore->depth - 1];
        level.is_repository_data |= str_equal(basename(folder), ".git");
        if (!level.ignored_len && !level.is_repository_data && is_named(ignore, folder, true))
            level.ignored_len = len;
        folder[len] = '/';
        level.len = len + 1;
    }
    level.first_rule = ignore->rules.len;
    if (!level.ignored_len && !level.is_repository_data) {
        for (size_t i = 0; i < ARRAY_LEN(rule_files); i++)
            load_rules(ignore, level.len, rule_files[i]);
        if (!is_top && ignores_all(ignore, &level))
            level.ignored_len = len;
    }
    ignore->levels[ignore->depth++] = level;
}

/* Makes the levels those of the folder that the first `len` bytes of `path` name. */
static bool move_to(struct gitignore *ignore, const char *path, size_t len)
{
    if (ignore->depth == 0)
        enter(ignore, path, 0);
    while (ignore->depth > 1) {
        const struct gitignore_level *level = &ignore->levels[ignore->depth - 1];
        size_t own = level->len - 1;
        if (own <= len && memcmp(ignore->folder, path, own) == 0 &&
            (own == len || path[own] == '/'))
            break;
        ignore->rules.len = level->first_rule;
        ignore->depth--;
    }
    for (size_t at; (at = ignore->levels[ignore->depth - 1].len) < len;) {
        if (ignore->depth == ARRAY_LEN(ignore->levels))
            return false;
        enter(ignore, path, at + strcspn(path + at, "/"));
    }
    return true;
}

size_t gitignore_prefix(struct gitignore *ignore, const char *path, bool is_folder)
{
    size_t len = strlen(path), name_len = strlen(basename(path));
    size_t folder_len = is_folder ? len : len - name_len - (name_len < len);

    if (len >= PATH_MAX - 1 || !move_to(ignore, path, folder_len))
        return 0;
    const struct gitignore_level *level = &ignore->levels[ignore->depth - 1];
    if (is_folder || level->ignored_len || level->is_repository_data)
        return level->ignored_len;
    return is_named(ignore, path, false) ? len : 0;
}

ssize_t gitignore_governed_by(const char *path)
{
    size_t len = strlen(path);

    for (size_t i = 0; i < ARRAY_LEN(rule_files); i++) {
        size_t own = strlen(rule_files[i]);
        if (len < own || !str_equal(path + len - own, rule_files[i]))
            continue;
        if (len == own)
            return 0;
        if (path[len - own - 1] == '/')
            return (ssize_t)(len - own - 1);
    }
    return -1;
}
