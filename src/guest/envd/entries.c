#include "guest/envd/entries.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "guest/envd/command.h"
#include "wire/batch.h"

#include <sys/xattr.h>

#define LIST_MAX_ENTRIES 100000

json_t *entry_metadata(const char *path)
{
    char names[16 * KIB], value[4 * KIB + 1];
    json_t *metadata = NULL;

    ssize_t len = listxattr(path, names, sizeof(names));
    for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
        ssize_t n =
            str_starts(name, METADATA_PREFIX) ? getxattr(path, name, value, sizeof(value) - 1) : -1;
        if (n < 0)
            continue;
        value[n] = '\0';
        metadata = metadata ?: json_object();
        json_object_set_new(metadata, name + strlen(METADATA_PREFIX), json_text(value));
    }
    return metadata;
}

/* A brief one lacks the members that take most of the system calls. */
static json_t *describe(const char *path, bool is_brief)
{
    char permissions[] = "-rwxrwxrwx", target[PATH_MAX] = {0};
    struct stat own, info;

    if (lstat(path, &own) < 0)
        return NULL;
    bool is_link = S_ISLNK(own.st_mode);
    if (!is_link || stat(path, &info) < 0) /* a link has its target's type, if it has a target */
        info = own;
    if (is_link && !realpath(path, target) &&
        readlink(path, memset(target, 0, sizeof(target)), sizeof(target) - 1) < 0)
        return NULL;
    permissions[0] = *(is_link ? "L" : S_ISDIR(own.st_mode) ? "d" : "-");
    for (size_t bit = 0; bit < 9; bit++) {
        if (!(own.st_mode & S_IRUSR >> bit))
            permissions[1 + bit] = '-';
    }

    const char *type = S_ISDIR(info.st_mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(info.st_mode) ? "FILE_TYPE_SYMLINK"
                                               : "FILE_TYPE_FILE";
    int64_t modified_ms =
        MIN(MAX(own.st_mtim.tv_sec, 0), INT64_MAX / 2000) * 1000 + own.st_mtim.tv_nsec / 1000000;
    json_t *entry = json_pack(
        "{s:o, s:s, s:o, s:o, s:i, s:s, s:s, s:b, s:o*}", "name",
        json_text(path[1] ? strrchr(path, '/') + 1 : path), "type", type, "path", json_text(path),
        "size", json_sprintf("%jd", (intmax_t)own.st_size), "mode", info.st_mode & ACCESSPERMS,
        "permissions", permissions, "modifiedTime", clock_format(modified_ms).text, "isSymlink",
        is_link, "symlinkTarget", is_link ? json_text(target) : NULL);
    if (!is_brief)
        json_object_update_new(entry, json_pack("{s:o, s:o, s:o*}", "owner",
                                                json_text(user_name(own.st_uid).text), "group",
                                                json_text(group_name(own.st_gid).text), "metadata",
                                                entry_metadata(path)));
    return entry;
}

json_t *entry_describe(const char *path)
{
    return describe(path, false);
}

static int answer_with(struct call *call, const char *path, struct error *err)
{
    json_t *entry = entry_describe(path);

    if (!entry && errno == ENOTDIR)
        errno = ENOENT;
    if (!entry)
        return err_sys(err, "%s", path);
    if (json_object_get(call->request, BATCH_FEATURE))
        json_object_set_new(entry, BATCH_FEATURE, json_true());
    call->response = json_pack("{s:o}", "entry", entry);
    return 0;
}

static int read_path(const struct call *call, const char *key, char path[PATH_MAX],
                     struct error *err)
{
    return call_path(call, json_get_text(call->request, key, ""), path, err);
}

static int make_folder(const struct call *call, const char *path)
{
    return mkdir(path, 0755) < 0 ? -1 : lchown(path, call->user.uid, call->user.gid);
}

int entry_make_parents(const struct call *call, char *path, struct error *err)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int r = access(path, F_OK) < 0 && make_folder(call, path) < 0 && errno != EEXIST
                    ? err_sys(err, "create %s", path)
                    : 0;
        *slash = '/';
        if (r < 0)
            return r;
    }
    return 0;
}

int entry_open_folder(const struct call *call, char path[PATH_MAX], struct error *err)
{
    int r = read_path(call, "path", path, err);
    if (r < 0)
        return r;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? err_sys(err, "%s", path) : fd;
}

int entries_stat(struct call *call, struct error *err)
{
    char path[PATH_MAX];

    int r = read_path(call, "path", path, err);
    if (r < 0)
        return r;
    return answer_with(call, path, err);
}

int entry_make_folder(const struct call *call, const char *path, const uint32_t *mode,
                      struct error *err)
{
    struct stat info;

    if (make_folder(call, path) == 0) {
        if (mode && chmod(path, *mode & ACCESSPERMS) < 0)
            return err_sys(err, "set the permissions of %s", path);
        return 0;
    }
    int r = err_sys(err, "create %s", path);
    return r == -EEXIST && (stat(path, &info) < 0 || !S_ISDIR(info.st_mode))
               ? err_set(err, -EINVAL, "%s exists, and is not a directory", path)
               : r;
}

int entries_make_dir(struct call *call, struct error *err)
{
    const json_t *given = json_object_get(call->request, "mode"); /* not E2B's */
    const uint32_t mode = (uint32_t)json_integer_value(given);
    char path[PATH_MAX];

    int r = read_path(call, "path", path, err);
    if (r < 0)
        return r;
    r = entry_make_parents(call, path, err);
    if (r < 0)
        return r;
    r = entry_make_folder(call, path, given ? &mode : NULL, err);
    if (r < 0)
        return r;
    return answer_with(call, path, err);
}

int entry_make_link(const struct call *call, const char *path, const char *target,
                    struct error *err)
{
    if ((unlink(path) < 0 && errno != ENOENT) || symlink(target, path) < 0 ||
        lchown(path, call->user.uid, call->user.gid) < 0)
        return err_sys(err, "create the link %s", path);
    return 0;
}

int entries_make_link(struct call *call, struct error *err)
{
    char path[PATH_MAX];

    int r = read_path(call, "path", path, err);
    if (r < 0)
        return r;
    r = entry_make_parents(call, path, err);
    if (r < 0)
        return r;
    return entry_make_link(call, path, json_get_text(call->request, "source", ""), err);
}

/* The home, /tmp and the system are separate mounts, and an overlay cannot rename the image's
 * folders. */
static int move_across(const struct call *call, const char *source, const char *destination,
                       struct error *err)
{
    json_auto_t *request = json_pack("{s:{s:s, s:[s, s, s]}, s:b}", "process", "cmd", "mv", "args",
                                     "-fT", source, destination, "stdin", false);
    struct call as_root = {
        call->guest, call->link, {{"root"}, 0, 0, "/"}, request, .deadline_ms = call->deadline_ms};
    AUTO_COMMAND struct command *command = NULL;

    int r = command_start(&as_root, NULL, &command, err);
    if (r < 0)
        return r;
    struct pollfd over = {command->over_fd, POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(&over, 1, -1)) < 0 || command->status != 0)
        return err_set(err, -EIO, "mv could not move %s to %s", source, destination);
    return 0;
}

static int move(const struct call *call, const char *source, const char *destination,
                struct error *err)
{
    if (rename(source, destination) == 0)
        return 0;
    if (errno != EXDEV)
        return err_sys(err, "move %s to %s", source, destination);
    return move_across(call, source, destination, err);
}

int entries_move(struct call *call, struct error *err)
{
    char source[PATH_MAX], destination[PATH_MAX];
    struct stat info;

    int r = read_path(call, "source", source, err);
    if (r < 0)
        return r;
    r = read_path(call, "destination", destination, err);
    if (r < 0)
        return r;
    if (lstat(source, &info) < 0)
        return err_sys(err, "%s", source);
    r = entry_make_parents(call, destination, err);
    if (r < 0)
        return r;
    r = move(call, source, destination, err);
    if (r < 0)
        return r;
    return answer_with(call, destination, err);
}

int entries_remove(struct call *call, struct error *err)
{
    char path[PATH_MAX];

    int r = read_path(call, "path", path, err);
    if (r < 0)
        return r;
    if (!path[1])
        return err_set(err, -EINVAL, "/ cannot be removed");
    char *name = strrchr(path, '/');
    *name++ = '\0';
    AUTO_CLOSE int parent = open(*path ? path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : err_sys(err, "open %s", path);
    return remove_tree(parent, name, err);
}

struct listing {
    json_t *entries;
    const char *top;
    json_int_t depth;
    size_t limit; /* not E2B's: at most this many brief entries, and no error; or 0 */
};

static bool is_full(const struct listing *listing)
{
    return listing->limit > 0 && json_array_size(listing->entries) == listing->limit;
}

static int list_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct listing *listing = context;
    json_int_t depth = 1;
    char path[PATH_MAX];

    if (str_starts(entry->name, DRAFT_PREFIX))
        return WALK_SKIP;
    if (is_full(listing))
        return err_set(err, -ECANCELED, "the list is full");
    if (json_array_size(listing->entries) == LIST_MAX_ENTRIES)
        return err_set(err, -EFBIG, "there are more than %d entries; lower the depth",
                       LIST_MAX_ENTRIES);
    if (path_format(path, "%s/%s", listing->top[1] ? listing->top : "", entry->path) == 0)
        json_array_append_new(listing->entries, describe(path, listing->limit > 0));
    for (const char *next = entry->path; *next; next++)
        depth += *next == '/';
    return depth >= listing->depth || entry->too_deep ? WALK_SKIP : 0;
}

int entries_list(struct call *call, struct error *err)
{
    char path[PATH_MAX];
    AUTO_CLOSE int folder = entry_open_folder(call, path, err);
    struct listing listing = {json_array(), path, json_get_int(call->request, "depth"),
                              (size_t)json_get_int(call->request, "limit")};

    call->response = json_pack("{s:o}", "entries", listing.entries);
    if (folder < 0)
        return folder;
    int r = walk_tree(folder, "", list_entry, &listing, err);
    return is_full(&listing) ? 0 : r;
}
