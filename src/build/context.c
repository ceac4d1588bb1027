#include "build/context.h"

#include "base/io.h"
#include "base/paths.h"
#include "base/walk.h"
#include "jail/child.h"
#include "jail/seccomp.h"
#include "wire/tree.h"

#include <fnmatch.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define WILDCARDS "*?["
#define AT_CONTEXT "/context" /* in the child's root */

struct search {
    int root_fd;
    const struct ignore *ignore;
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

/* Where an open file lies in the context, with no link on the way. */
static int find_real_path(int fd, char path[PATH_MAX])
{
    char self[32], whole[PATH_MAX];

    snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
    if (!realpath(self, whole))
        return -1;
    const char *inside = whole + MIN(strlen(AT_CONTEXT), strlen(whole));
    return path_format(path, "%s", inside + (*inside == '/'));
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
        return tree_write_file(selection->stream, entry->path, 0, fd, digest_tap, selection->digest,
                               err);
    return S_ISDIR(mode) || S_ISLNK(mode) ? tree_write(selection->stream, &record, err) : 0;
}

static int refuse_state_folder(const char *path, struct error *err)
{
    return err_set(err, -EPERM,
                   "%s is Cloche's state folder, which holds keys; add it to .dockerignore", path);
}

static int send_member(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct search *search = context;
    char path[PATH_MAX];

    if (path_format(path, "%s%s", search->folder, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    bool is_state = is_state_folder(&entry->info);
    if (ignore_covers(search->ignore, path))
        return search->ignore->has_exceptions && !is_state ? 0 : WALK_SKIP;
    if (is_state)
        return refuse_state_folder(path, err);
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
    char real[PATH_MAX], folder[PATH_MAX];

    if (fd < 0 || fstat(fd, &entry.info) < 0 || find_real_path(fd, real) < 0 ||
        path_format(folder, "%s%s", real, *real ? "/" : "") < 0)
        return errno == ENOENT ? 0 : err_sys(err, "open %s", path);
    /* A link is followed only if it is not left out, and does not bring in what is. */
    if (!str_equal(path, real) && ignore_covers(search.ignore, path))
        return 0;
    bool is_folder = S_ISDIR(entry.info.st_mode);
    search.folder = folder;
    if (*search.rest)
        return is_folder ? walk_dir(fd, try_name, &search, err) : 0;
    if (ignore_covers(search.ignore, real) && !(is_folder && search.ignore->has_exceptions))
        return 0;
    if (is_state_folder(&entry.info))
        return ignore_covers(search.ignore, real) ? 0 : refuse_state_folder(real, err);
    search.selection->matches++;
    search.selection->has_folder |= is_folder;
    return is_folder ? walk_tree(fd, "", send_member, &search, err)
                     : send(search.selection, &entry, fd, err);
}

struct request {
    const struct ignore *ignore;
    const json_t *sources;
    size_t count;
    FILE *stream;
};

/* Answers: str the digest, u64 how many matched, u32 whether one was a folder. */
static int select_all(void *context, struct buffer *answer, struct error *err)
{
    const struct request *request = context;
    AUTO_CLOSE int root_fd = open_dir_at(AT_FDCWD, AT_CONTEXT);
    struct digest digest;
    struct selection selection = {request->stream, &digest, 0, false};

    if (root_fd < 0)
        return err_sys(err, "open the context");
    digest_init(&digest);
    for (size_t i = 0; i < request->count; i++) {
        const char *source = json_string_value(json_array_get(request->sources, i)) ?: "";
        const struct search search = {root_fd, request->ignore, &selection,
                                      .rest = skip_dots(source)};
        size_t before = selection.matches;
        int r = select_beneath(search, "", err);
        if (r < 0)
            return r;
        if (selection.matches == before && !strpbrk(source, WILDCARDS))
            return err_set(err, -ENOENT,
                           "'%s' is not in the build's context, or .dockerignore leaves it out",
                           source);
    }
    if (selection.matches == 0)
        return err_set(err, -ENOENT, "no file in the build's context matches");
    buffer_put_str(answer, digest_finish(&digest).text);
    buffer_put_u64(answer, selection.matches);
    buffer_put_u32(answer, selection.has_folder);
    return tree_write_end(request->stream, err);
}

static int select_or_explain(void *context, struct buffer *answer, struct error *err)
{
    int r = select_all(context, answer, err);

    return r == -EPIPE ? err_sys(err, "write the selected files") : r;
}

int context_select(const char *context, const struct ignore *ignore, const json_t *sources,
                   size_t count, struct selection *selection, struct error *err)
{
    const struct privilege_path paths[] = {
        {PRIVILEGE_READ, .path = context, .at = AT_CONTEXT},
        {PRIVILEGE_READ, .path = "/proc/self/fd"},
    };
    const struct privilege_spec confinement = {
        .has_own_root = true,
        .paths = paths,
        .path_count = ARRAY_LEN(paths),
        .capabilities = 1U << CAP_DAC_READ_SEARCH, /* the files are usually another user's */
        .forgets_environment = true,
        .seccomp = &seccomp_files,
    };
    struct request request = {ignore, sources, count, selection->stream};
    const int stream_fd = fileno(selection->stream);
    const struct child_job job = {
        "the reader of the context", select_or_explain, &request,
        .fds = &stream_fd,           .fd_count = 1,     .confinement = &confinement};
    AUTO_BUFFER struct buffer bytes = {0};

    if (access(context, F_OK) < 0)
        return err_sys(err, "open the context %s", context);
    int r = child_call(&job, &bytes, err);
    if (r < 0)
        return r;
    struct cursor answer = cursor_over(bytes.data, bytes.len);
    digest_add_str(selection->digest, cursor_str(&answer));
    selection->matches = cursor_u64(&answer);
    selection->has_folder = cursor_u32(&answer) != 0;
    if (!cursor_finished(&answer))
        return err_set(err, -EPROTO, "%s gave a malformed answer", job.name);
    return 0;
}
