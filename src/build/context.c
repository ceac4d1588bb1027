#include "build/context.h"

#include "base/io.h"
#include "base/walk.h"
#include "wire/tree.h"

#include <ctype.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define IGNORE_FILE ".dockerignore"
#define WILDCARDS "*?["

struct search {
    int root_fd;
    struct buffer patterns; /* each ends with a NUL */
    bool has_exceptions;
    struct selection *selection;
    const char *folder; /* that is being walked, with a slash at its end; or "" */
    const char *rest;   /* of the source, after the part that is being matched */
};

static int open_within(int root_fd, const char *path)
{
    struct open_how how = {.flags = TREE_OPEN_FLAGS,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};

    return (int)syscall(SYS_openat2, root_fd, *path ? path : ".", &how, sizeof(how));
}

static const char *skip_dots(const char *path)
{
    while (*path == '/' || (*path == '.' && strchr("/", path[1])))
        path++;
    return path;
}

static const char *next_part(const char *path)
{
    return skip_dots(strchrnul(path, '/'));
}

/* Whether the pattern matches the path, or a folder above it. */
static bool covers(const char *pattern, const char *path)
{
    char wanted[PATH_MAX], found[NAME_MAX + 1];

    if (!*pattern || !*path)
        return !*pattern;
    snprintf(wanted, sizeof(wanted), "%.*s", (int)strcspn(pattern, "/"), pattern);
    snprintf(found, sizeof(found), "%.*s", (int)strcspn(path, "/"), path);
    if (str_equal(wanted, "**"))
        return covers(next_part(pattern), path) || covers(pattern, next_part(path));
    return fnmatch(wanted, found, 0) == 0 && covers(next_part(pattern), next_part(path));
}

/* The last pattern that covers it decides. */
static bool is_ignored(const struct search *search, const char *path)
{
    bool ignored = false;

    for (size_t at = 0; at < search->patterns.len;) {
        const char *line = (char *)search->patterns.data + at,
                   *pattern = skip_dots(line + (*line == '!'));
        ignored = *pattern && covers(pattern, path) ? *line != '!' : ignored;
        at += strlen(line) + 1;
    }
    return ignored;
}

static int read_patterns(struct search *search, struct error *err)
{
    AUTO_CLOSE int fd = open_within(search->root_fd, IGNORE_FILE);
    AUTO_BUFFER struct buffer text = {0};

    if (fd < 0 ? errno != ENOENT : read_all(fd, &text, MIB) < 0)
        return err_sys(err, "read " IGNORE_FILE);
    for (char *rest = buffer_text(&text), *line; (line = strsep(&rest, "\r\n"));) {
        line += str_starts(line, "\xef\xbb\xbf") ? 3 : 0; /* a byte order mark */
        line += strspn(line, " \t");
        size_t len = strlen(line);
        while (len > 0 && isblank(line[len - 1]))
            len--;
        if (*line != '#')
            buffer_printf(&search->patterns, "%.*s%c", (int)len, line, '\0');
        search->has_exceptions |= *line == '!';
    }
    return text.failed || search->patterns.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static int send(const struct selection *selection, const struct walk_entry *entry, int fd,
                struct error *err)
{
    const mode_t mode = entry->info.st_mode;
    struct tree_record record =
        tree_record_for(S_ISDIR(mode) ? TREE_DIR : TREE_LINK, entry->path, &entry->info);
    char target[PATH_MAX] = {0};

    if (S_ISLNK(mode) && readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return err_sys(err, "read the link %s", entry->path);
    record.target = target;
    digest_add_str(selection->digest, entry->path);
    digest_add_str(selection->digest, target);
    digest_add_u64(selection->digest, mode);
    digest_add_u64(selection->digest, S_ISREG(mode) ? record.length : 0);
    if (S_ISREG(mode))
        return tree_write_file(selection->stream, entry->path, fd, digest_tap, selection->digest,
                               err);
    return S_ISDIR(mode) || S_ISLNK(mode) ? tree_write(selection->stream, &record, err) : 0;
}

static int send_member(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct search *search = context;
    char path[PATH_MAX];

    if (path_format(path, "%s%s", search->folder, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    if (is_ignored(search, path))
        return search->has_exceptions ? 0 : WALK_SKIP;
    AUTO_CLOSE int fd = S_ISREG(entry->info.st_mode)
                            ? openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW)
                            : -1;
    return send(search->selection, entry, fd, err);
}

static int select_beneath(struct search search, const char *path, struct error *err);

static int try_name(void *context, const struct walk_entry *entry, struct error *err)
{
    struct search search = *(struct search *)context;
    char wanted[PATH_MAX], path[PATH_MAX];

    snprintf(wanted, sizeof(wanted), "%.*s", (int)strcspn(search.rest, "/"), search.rest);
    if (fnmatch(wanted, entry->name, 0) != 0 && !str_equal(wanted, entry->name))
        return 0;
    search.rest = next_part(search.rest);
    return path_format(path, "%s%s", search.folder, entry->name) < 0
               ? err_sys(err, "name %s", entry->name)
               : select_beneath(search, path, err);
}

static int select_beneath(struct search search, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open_within(search.root_fd, path);
    struct walk_entry entry = {.path = basename(path)};
    char folder[PATH_MAX];

    if (fd < 0 || fstat(fd, &entry.info) < 0 ||
        path_format(folder, "%s%s", path, *path ? "/" : "") < 0)
        return errno == ENOENT ? 0 : err_sys(err, "open %s", path);
    bool is_folder = S_ISDIR(entry.info.st_mode);
    search.folder = folder;
    if (*search.rest)
        return is_folder ? walk_dir(fd, try_name, &search, err) : 0;
    if (is_ignored(&search, path) && !(is_folder && search.has_exceptions))
        return 0;
    search.selection->matches++;
    search.selection->has_folder |= is_folder;
    return is_folder ? walk_tree(fd, "", send_member, &search, err)
                     : send(search.selection, &entry, fd, err);
}

int context_select(const char *context, bool obeys_ignore_file, const char *source,
                   struct selection *selection, struct error *err)
{
    AUTO_CLOSE int root_fd = open_dir_at(AT_FDCWD, context);
    struct search search = {root_fd, .selection = selection, .rest = skip_dots(source)};
    size_t before = selection->matches;

    int r = root_fd < 0         ? err_sys(err, "open the context %s", context)
            : obeys_ignore_file ? read_patterns(&search, err)
                                : 0;
    if (r == 0)
        r = select_beneath(search, "", err);
    buffer_done(&search.patterns);
    if (r == 0 && selection->matches == before && !strpbrk(source, WILDCARDS))
        return err_set(err, -ENOENT,
                       "'%s' is not in the build's context, or " IGNORE_FILE " leaves it out",
                       source);
    return r;
}
