#include "guest/envd/layer_transfer.h"

#include "base/io.h"
#include "base/walk.h"
#include "guest/envd/entries.h"
#include "guest/step_mounts.h"
#include "wire/layer.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>

#define STREAM_BUFFER_BYTES (64 * KIB)
/* gVisor does not tell where a file's holes are, so they must be read, at a few GiB a second. */
#define SEARCHED_MAX_BYTES (512 * GIB)

const char *const scratch_parts[SCRATCH_PART_COUNT][2] = {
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

/* The list points into `texts`. The caller frees it. */
static const char **list_of(const json_t *texts)
{
    const char **list = calloc(json_array_size(texts) + 1, sizeof(*list));

    for (size_t i = 0; list && i < json_array_size(texts); i++)
        list[i] = json_string_value(json_array_get(texts, i));
    return list;
}

static int add_name(void *names, const struct walk_entry *entry, struct error *err)
{
    return json_array_append_new(names, json_string_nocheck(entry->name)) < 0
               ? err_set(err, -ENOMEM, "out of memory")
               : 0;
}

/* `on_disk` tells which names are of one file. An overlay's own inode numbers do not always. */
static int write_entry(struct layer_writer *writer, const char *path, const struct stat *info,
                       const struct stat *on_disk, int fd, struct error *err)
{
    struct layer_record record = layer_record_for(path, info);
    json_auto_t *names = json_array();
    json_auto_t *attributes = json_array();
    json_auto_t *metadata = S_ISREG(info->st_mode) ? entry_metadata(path) : NULL;
    char target[PATH_MAX] = {0};
    const char *key;
    json_t *value;

    int r = S_ISDIR(info->st_mode) ? walk_dir(fd, add_name, names, err) : 0;
    if (r < 0)
        return r;
    if (S_ISLNK(info->st_mode) && (readlink(path, target, sizeof(target) - 1) < 0 ||
                                   json_array_append_new(names, json_string_nocheck(target)) < 0))
        return err_sys(err, "read %s", path);
    json_object_foreach (metadata, key, value) {
        json_array_append_new(attributes, json_sprintf(METADATA_PREFIX "%s", key));
        json_array_append(attributes, value);
    }
    AUTO_FREE const char **name_list = record.names = list_of(names);
    AUTO_FREE const char **attribute_list = record.attributes = list_of(attributes);
    if (!name_list || !attribute_list)
        return err_set(err, -ENOMEM, "out of memory");
    return layer_write(writer, record, on_disk, fd, err);
}

/* All else that is saved can be written. A --mount's path would not do, since a folder above it may
 * have been renamed. */
static bool is_hosts_folder(const struct guest *guest, int fd)
{
    struct statvfs mount;

    return guest->has_folders && fstatvfs(fd, &mount) == 0 && mount.f_flag & ST_RDONLY;
}

struct saving {
    const struct guest *guest;
    struct layer_writer *writer;
};

/* As it is seen, and not as the overlay keeps it. So a whiteout is only a name that is not there.
 */
static int save_path(const struct saving *saving, const char *path, const struct stat *on_disk,
                     struct error *err)
{
    struct stat info;

    if (is_left_out(path) || step_mounts_hide(saving->guest, path))
        return WALK_SKIP;
    if (lstat(path, &info) < 0)
        return errno == ENOENT || errno == ENOTDIR ? WALK_SKIP : err_sys(err, "look at %s", path);
    if (!(S_ISREG(info.st_mode) || S_ISDIR(info.st_mode) || S_ISLNK(info.st_mode)))
        return WALK_SKIP;
    AUTO_CLOSE int fd =
        S_ISLNK(info.st_mode) ? -1 : open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && !S_ISLNK(info.st_mode))
        return errno == ENOENT ? WALK_SKIP : err_sys(err, "open %s", path);
    if (S_ISDIR(info.st_mode) && is_hosts_folder(saving->guest, fd))
        return WALK_SKIP;
    const bool is_same = on_disk && (on_disk->st_mode & S_IFMT) == (info.st_mode & S_IFMT);
    return write_entry(saving->writer, path, &info, is_same ? on_disk : &info, fd, err);
}

static int save_entry(void *saving, const struct walk_entry *entry, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, "/%s", entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    return save_path(saving, path, &entry->info, err);
}

static int save_part(struct saving *saving, const char *name, const char *seen, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(saving->guest->scratch_fd, name);

    if (folder < 0)
        return err_sys(err, "open the disk");
    int r = save_path(saving, *seen ? seen : "/", NULL, err);
    if (r != 0)
        return MIN(r, 0);
    return walk_tree(folder, seen + (*seen == '/'), save_entry, saving, err);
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

static int count_length(void *context, const struct walk_entry *entry, struct error *err)
{
    const uint64_t length = (uint64_t)entry->info.st_size / MAX(entry->info.st_nlink, 1);
    uint64_t *left = context;

    if (length > *left)
        return err_set(err, -EINVAL,
                       "gVisor must read the holes in sparse files to save them, and with /%.200s "
                       "they exceed %u GiB; shorten that file, or use another tier",
                       entry->path, (unsigned)(SEARCHED_MAX_BYTES / GIB));
    *left -= length;
    return 0;
}

/* Beforehand, since a stream that has begun cannot say why it ends. */
static int check_lengths(const struct guest *guest, struct error *err)
{
    uint64_t left = guest->limits.disk_bytes + SEARCHED_MAX_BYTES;
    int r = 0;

    for (size_t i = 0; r == 0 && i < SCRATCH_PART_COUNT; i++) {
        AUTO_CLOSE int folder = open_dir_at(guest->scratch_fd, scratch_parts[i][0]);
        r = walk_tree(folder, scratch_parts[i][1] + (*scratch_parts[i][1] == '/'), count_length,
                      &left, err);
    }
    return r;
}

static ssize_t write_to_link(void *link, const char *data, size_t len)
{
    return http_link_write(link, data, len) ? (ssize_t)len : 0;
}

static int save_all_changes(struct saving *saving, struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < SCRATCH_PART_COUNT; i++)
        r = save_part(saving, scratch_parts[i][0], scratch_parts[i][1], err);
    return r;
}

static int save_step_caches(struct saving *saving, struct error *err)
{
    static const char changes[] = "upper" GUEST_STEP_CACHES;

    if (faccessat(saving->guest->scratch_fd, changes, F_OK, 0) < 0)
        return 0;
    return save_part(saving, changes, GUEST_STEP_CACHES, err);
}

static int send_stream(struct call *call, int (*save)(struct saving *saving, struct error *err),
                       struct error *err)
{
    char room[STREAM_BUFFER_BYTES];
    AUTO_FCLOSE FILE *stream =
        fopencookie(call->link, "w", (cookie_io_functions_t){.write = write_to_link});
    AUTO(layer_writer_done) struct layer_writer writer = {.stream = stream};
    struct saving saving = {call->guest, &writer};

    if (!stream || setvbuf(stream, room, _IOFBF, sizeof(room)) != 0)
        return err_set(err, -ENOMEM, "out of memory");
    int r = check_mount_points(call->guest, err);
    if (r < 0)
        return r;
    r = call->guest->kernel == KERNEL_GVISOR ? check_lengths(call->guest, err) : 0;
    if (r < 0)
        return r;

    http_link_begin(call->link, 200, "application/octet-stream", -1, "");
    r = layer_write_begin(&writer, err);
    if (r < 0)
        return r;
    r = save(&saving, err);
    if (r < 0)
        return r;
    r = layer_write_end(&writer, err);
    if (r < 0)
        return r;
    http_link_end(call->link);
    return 0;
}

int layer_save(struct call *call, struct error *err)
{
    return send_stream(call, save_all_changes, err);
}

int layer_save_step_caches(struct call *call, struct error *err)
{
    return send_stream(call, save_step_caches, err);
}

struct source {
    struct http_link *link;
    struct cursor part;
};

static ssize_t read_from_link(void *context, char *data, size_t len)
{
    struct source *source = context;

    if (cursor_left(&source->part) == 0 && http_link_read(source->link, &source->part) <= 0)
        return 0;
    len = MIN(len, cursor_left(&source->part));
    memcpy(data, cursor_take(&source->part, len), len);
    return (ssize_t)len;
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

static int restore_folder(const struct guest *guest, const struct layer_record *record,
                          struct error *err)
{
    mkdir(record->path, 0700); /* it may be there */
    AUTO_CLOSE int fd = open(record->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_sys(err, "create %s", record->path);
    int r = prune(guest, record, fd, err);
    if (r < 0)
        return r;
    return restore_attributes(record, err);
}

struct written {
    int fd;
    uint64_t length;
};

static int write_data(void *context, uint64_t offset, const void *data, size_t len,
                      struct error *err)
{
    struct written *file = context;

    file->length = offset + len;
    return write_all_at(file->fd, data, len, offset) < 0 ? err_sys(err, "write a saved file") : 0;
}

static int restore_file(struct layer_reader *reader, struct error *err)
{
    const struct layer_record *record = &reader->record;
    AUTO_CLOSE int fd = open(record->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct written file = {fd, 0};

    if (fd < 0)
        return err_sys(err, "create %s", record->path);
    int r = layer_read_contents(reader, write_data, &file, err);
    if (r < 0)
        return r;
    if (file.length < record->length && ftruncate(fd, (off_t)record->length) < 0)
        return err_sys(err, "restore the length of %s", record->path);
    r = restore_attributes(record, err);
    if (r < 0)
        return r;
    if (file_capabilities_write(fd, &record->capabilities, 0) < 0)
        return err_sys(err, "restore the capabilities of %s", record->path);
    return 0;
}

/* Removes what is at the record's path, unless both are folders. */
static int make_way(const struct layer_record *record, struct error *err)
{
    struct stat old;

    if (lstat(record->path, &old) < 0 || (S_ISDIR(old.st_mode) && S_ISDIR(record->mode)))
        return 0;
    return remove_tree(AT_FDCWD, record->path, err);
}

static int restore_record(const struct guest *guest, struct layer_reader *reader, struct error *err)
{
    const struct layer_record *record = &reader->record;
    const char *path = record->path;

    int r = make_way(record, err);
    if (r < 0)
        return r;
    if (*record->first_name)
        return link(record->first_name, path) < 0 ? err_sys(err, "link %s", path) : 0;
    if (S_ISDIR(record->mode))
        return restore_folder(guest, record, err);
    if (!S_ISLNK(record->mode))
        return restore_file(reader, err);
    if (symlink(record->names[0] ?: "", path) < 0)
        return err_sys(err, "create %s", path);
    return restore_attributes(record, err);
}

int layer_restore(struct call *call, struct error *err)
{
    struct source source = {.link = call->link};
    AUTO_FCLOSE FILE *stream =
        fopencookie(&source, "r", (cookie_io_functions_t){.read = read_from_link});
    AUTO(layer_reader_done) struct layer_reader reader = {.stream = stream};

    if (!stream)
        return err_set(err, -ENOMEM, "out of memory");
    for (;;) {
        int r = layer_read(&reader, err);
        if (r <= 0)
            return r;
        r = restore_record(call->guest, &reader, err);
        if (r < 0)
            return r;
    }
}
