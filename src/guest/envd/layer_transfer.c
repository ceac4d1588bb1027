#include "guest/envd/layer_transfer.h"

#include "base/io.h"
#include "base/walk.h"
#include "guest/envd/entries.h"
#include "wire/layer.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>

#define CHUNK_BYTES (256 * KIB)
#define NS_PER_S 1000000000

/* The parts of the scratch space, and where each is seen. */
static const char *const parts[][2] = {
    {"upper", ""},           {"home", GUEST_HOME}, {"tmp", "/tmp"},
    {"var-tmp", "/var/tmp"}, {"shm", "/dev/shm"},
};

/* The agent's own, a mount that is saved by itself, or half an upload. */
static bool is_left_out(const char *path)
{
    static const char *const paths[] = {"/dev", "/etc/hostname", "/etc/hosts", "/etc/machine-id"};

    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        if (str_equal(path, paths[i]))
            return true;
    }
    return str_starts(basename(path), DRAFT_PREFIX);
}

static void put_texts(struct buffer *out, const json_t *texts)
{
    buffer_put_u32(out, (uint32_t)json_array_size(texts));
    for (size_t i = 0; i < json_array_size(texts); i++)
        buffer_put_str(out, json_string_value(json_array_get(texts, i)));
}

static int add_name(void *names, const struct walk_entry *entry, struct error *err)
{
    return json_array_append_new(names, json_string_nocheck(entry->name)) < 0
               ? err_set(err, -ENOMEM, "out of memory")
               : 0;
}

static int describe(struct buffer *record, const char *path, const struct stat *info, int fd,
                    struct error *err)
{
    json_auto_t *names = json_array();
    json_auto_t *attributes = json_array();
    json_auto_t *metadata = S_ISREG(info->st_mode) ? entry_metadata(path) : NULL;
    char target[PATH_MAX] = {0};
    const char *key;
    json_t *value;

    int r = S_ISDIR(info->st_mode) ? walk_dir(fd, add_name, names, err) : 0;
    if (S_ISLNK(info->st_mode) && (readlink(path, target, sizeof(target) - 1) < 0 ||
                                   json_array_append_new(names, json_string_nocheck(target)) < 0))
        return err_sys(err, "read %s", path);
    json_object_foreach (metadata, key, value) {
        json_array_append_new(attributes, json_sprintf(METADATA_PREFIX "%s", key));
        json_array_append(attributes, value);
    }
    buffer_put_u32(record, info->st_mode);
    buffer_put_u32(record, info->st_uid);
    buffer_put_u32(record, info->st_gid);
    buffer_put_u64(record, (uint64_t)MAX(info->st_mtim.tv_sec, 0) * NS_PER_S +
                               (uint64_t)info->st_mtim.tv_nsec);
    buffer_put_u64(record, S_ISREG(info->st_mode) ? (uint64_t)info->st_size : 0);
    buffer_put_str(record, path);
    put_texts(record, names);
    put_texts(record, attributes);
    return r;
}

/* All else that is saved can be written. A --mount's path would not do, since a folder above it may
 * have been renamed. */
static bool is_hosts_folder(const struct guest *guest, int fd)
{
    struct statvfs mount;

    return guest->has_folders && fstatvfs(fd, &mount) == 0 && mount.f_flag & ST_RDONLY;
}

/* As it is seen, and not as the overlay keeps it. So a whiteout is only a name that is not there.
 */
static int save_path(const struct call *call, const char *path, struct error *err)
{
    struct http_link *link = call->link;
    AUTO_BUFFER struct buffer record = {0};
    struct stat info;

    if (is_left_out(path))
        return WALK_SKIP;
    if (lstat(path, &info) < 0)
        return errno == ENOENT || errno == ENOTDIR ? WALK_SKIP : err_sys(err, "look at %s", path);
    if (!(S_ISREG(info.st_mode) || S_ISDIR(info.st_mode) || S_ISLNK(info.st_mode)))
        return WALK_SKIP;
    AUTO_CLOSE int fd =
        S_ISLNK(info.st_mode) ? -1 : open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && !S_ISLNK(info.st_mode))
        return errno == ENOENT ? WALK_SKIP : err_sys(err, "open %s", path);
    if (S_ISDIR(info.st_mode) && is_hosts_folder(call->guest, fd))
        return WALK_SKIP;
    buffer_put_u32(&record, 0);
    int r = describe(&record, path, &info, fd, err);
    if (r < 0)
        return r;
    if (!buffer_reserve(&record, CHUNK_BYTES))
        return err_set(err, -ENOMEM, "out of memory");
    memcpy(record.data, &(uint32_t){htole32((uint32_t)record.len - sizeof(uint32_t))},
           sizeof(uint32_t));
    http_link_write(link, record.data, record.len);

    for (uint64_t left = S_ISREG(info.st_mode) ? (uint64_t)info.st_size : 0;
         left > 0 && !link->failed;) {
        ssize_t n = read(fd, record.data, MIN(left, CHUNK_BYTES));
        if (n <= 0)
            return err_set(err, -EIO, "%s shrank while it was being saved", path);
        http_link_write(link, record.data, (size_t)n);
        left -= (size_t)n;
    }
    return link->failed ? err_set(err, -ECANCELED, "the host has stopped reading") : 0;
}

static int save_entry(void *call, const struct walk_entry *entry, struct error *err)
{
    char path[PATH_MAX];

    return path_format(path, "/%s", entry->path) < 0 ? err_sys(err, "name %s", entry->path)
                                                     : save_path(call, path, err);
}

static int save_part(struct call *call, const char *name, const char *seen, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(call->guest->scratch_fd, name);

    if (folder < 0)
        return err_sys(err, "open the disk");
    int r = save_path(call, *seen ? seen : "/", err);
    if (r != 0)
        return MIN(r, 0);
    return walk_tree(folder, seen + (*seen == '/'), save_entry, call, err);
}

/* A restore puts each --mount where it was at first, so nothing else may have taken that place. */
static int check_mount_points(const struct guest *guest, struct error *err)
{
    for (char *const *point = guest->mount_points; *point; point++) {
        AUTO_CLOSE int root = open_dir_at(AT_FDCWD, "/");
        AUTO_CLOSE int fd = open_beneath(root, *point + 1, O_RDONLY | O_DIRECTORY);
        if (fd < 0 ? errno != ENOENT : !is_hosts_folder(guest, fd))
            return err_set(err, -EINVAL,
                           "the mount on %s has been moved, and something else is in its place; "
                           "move that away",
                           *point);
    }
    return 0;
}

int layer_save(struct call *call, struct error *err)
{
    int r = check_mount_points(call->guest, err);
    if (r < 0)
        return r;
    http_link_begin(call->link, 200, "application/octet-stream", -1, "");
    http_link_write(call->link, &(uint32_t){htole32(LAYER_VERSION)}, sizeof(uint32_t));
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        r = save_part(call, parts[i][0], parts[i][1], err);
        if (r < 0)
            return r;
    }
    http_link_write(call->link, &(uint32_t){0}, sizeof(uint32_t));
    http_link_end(call->link);
    return 0;
}

struct source {
    const struct guest *guest;
    struct http_link *link;
    struct cursor part;
};

/* Into `out`, or else to `fd`. */
static int take(struct source *source, uint64_t len, struct buffer *out, int fd, struct error *err)
{
    while (len > 0) {
        if (cursor_left(&source->part) == 0 && http_link_read(source->link, &source->part) <= 0)
            return err_set(err, -EINVAL, "the saved files are cut short");
        size_t size = MIN(len, cursor_left(&source->part));
        const uint8_t *bytes = cursor_take(&source->part, size);
        if (out)
            buffer_put(out, bytes, size);
        else if (write_all(fd, bytes, size) < 0)
            return err_sys(err, "write a saved file");
        len -= size;
    }
    return 0;
}

static int take_number(struct source *source, uint32_t *ret, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};

    int r = take(source, sizeof(*ret), &bytes, -1, err);
    *ret = cursor_u32(&(struct cursor){.data = bytes.data, .len = bytes.len});
    return r;
}

/* It spares the way to each --mount, which was not among the saved names if it had been renamed. */
static int prune(const struct guest *guest, const struct layer_record *record, int fd,
                 struct error *err)
{
    size_t count = 0, folder_len = str_equal(record->path, "/") ? 0 : strlen(record->path);
    char ways[FOLDERS_MAX][NAME_MAX + 1];
    struct layer_record kept = *record;

    while (record->names[count])
        count++;
    AUTO_FREE const char **names = calloc(count + FOLDERS_MAX + 1, sizeof(*names));
    if (!names)
        return err_set(err, -ENOMEM, "out of memory");
    kept.names = memcpy(names, record->names, count * sizeof(*names));
    for (size_t i = 0; guest->mount_points[i]; i++) {
        const char *point = guest->mount_points[i];
        if (strncmp(point, record->path, folder_len) != 0 || point[folder_len] != '/')
            continue;
        const char *rest = point + folder_len + 1;
        snprintf(ways[i], sizeof(ways[i]), "%.*s", (int)strcspn(rest, "/"), rest);
        names[count++] = ways[i];
    }
    return layer_prune(&kept, fd, err);
}

static int make_entry(struct source *source, const struct layer_record *record, struct error *err)
{
    const char *path = record->path;
    const mode_t mode = record->mode;
    AUTO_FREE char *folder = strndup(path, (size_t)(strrchr(path, '/') + 1 - path));
    AUTO_CLOSE int parent = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct stat old;

    bool stays = lstat(path, &old) == 0 && S_ISDIR(old.st_mode) && S_ISDIR(mode);
    int r = stays ? 0 : remove_tree(parent, strrchr(path, '/') + 1, err);
    if (r < 0)
        return r;
    if (S_ISLNK(mode))
        return symlink(record->names[0] ?: "", path) < 0 ? err_sys(err, "create %s", path) : 0;
    if (S_ISDIR(mode) && !stays)
        mkdir(path, 0700);
    AUTO_CLOSE int fd =
        open(path, (S_ISDIR(mode) ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT) | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_sys(err, "create %s", path);
    return S_ISDIR(mode) ? prune(source->guest, record, fd, err)
                         : take(source, record->length, NULL, fd, err);
}

static int restore_attributes(const struct layer_record *record, struct error *err)
{
    const struct timespec times[] = {record->time, record->time};
    const char *path = record->path;

    for (const char **pair = record->attributes; pair[0] && pair[1]; pair += 2) {
        if (setxattr(path, pair[0], pair[1], strlen(pair[1]), 0) < 0)
            return err_sys(err, "set the metadata of %s", path);
    }
    if (lchown(path, record->user, record->group) < 0)
        return err_sys(err, "restore the owner of %s", path);
    if (!S_ISLNK(record->mode) && chmod(path, record->mode & ALLPERMS) < 0)
        return err_sys(err, "restore the permissions of %s", path);
    if (utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "restore the date of %s", path);
    return 0;
}

static int restore_record(struct source *source, uint32_t len, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO(layer_record_done) struct layer_record record = {0};

    if (len > LAYER_RECORD_MAX_BYTES)
        return err_set(err, -EINVAL, "the saved files are damaged");
    int r = take(source, len, &bytes, -1, err);
    if (r < 0)
        return r;
    r = layer_record_take(cursor_over(bytes.data, bytes.len), &record, err);
    if (r < 0)
        return r;
    r = make_entry(source, &record, err);
    if (r < 0)
        return r;
    return restore_attributes(&record, err);
}

int layer_restore(struct call *call, struct error *err)
{
    struct source source = {.guest = call->guest, .link = call->link};
    uint32_t version = 0, len = 0;

    int r = take_number(&source, &version, err);
    if (r < 0)
        return r;
    if (version != LAYER_VERSION)
        return err_set(err, -EINVAL,
                       "the saved files are of version %u, which needs a later release", version);
    for (;;) {
        r = take_number(&source, &len, err);
        if (r < 0 || len == 0)
            return r;
        r = restore_record(&source, len, err);
        if (r < 0)
            return r;
    }
}
