#include "unpack/copy.h"

#include "base/io.h"
#include "base/mode.h"
#include "base/users.h"
#include "unpack/decompress.h"
#include "unpack/streams.h"

#define MAX_LINKS 40
#define READ_BYTES (256 * KIB)

struct copy {
    const struct placer *placer;
    const char *to, *mode;
    unsigned rules;
    bool sets_owner;
    char folder[PATH_MAX];      /* `to` without links, once that has been made */
    struct buffer folder_times; /* to set when no more goes into them */
};

static void copy_done(struct copy *copy)
{
    buffer_done(&copy->folder_times);
}

static int find_owner(struct placer *placer, const char *text, struct error *err)
{
    struct user owner;

    int r = user_find(text, &owner, err);
    placer->uid = owner.uid;
    /* A bare number is the group's too. */
    placer->gid = text[strspn(text, "0123456789")] ? owner.gid : owner.uid;
    return r;
}

int copy_make_folder(struct placer *placer, const char *path, const char *owner, struct error *err)
{
    char real[PATH_MAX];

    int r = find_owner(placer, owner, err);
    if (r < 0)
        return r;
    return place_folder(placer, path, real, err);
}

static int place_owned(struct copy *copy, struct entry entry, struct error *err)
{
    char real[PATH_MAX];

    if (copy->sets_owner) {
        entry.uid = copy->placer->uid;
        entry.gid = copy->placer->gid;
    }
    int r = place_entry(copy->placer, &entry, real, err);
    if (r < 0 || !S_ISDIR(entry.mode) || entry.merges)
        return r;
    buffer_put_str(&copy->folder_times, real);
    buffer_put_u64(&copy->folder_times, (uint64_t)entry.time.tv_sec);
    buffer_put_u32(&copy->folder_times, (uint32_t)entry.time.tv_nsec);
    return 0;
}

static int set_folder_times(struct copy *copy, struct error *err)
{
    struct cursor list = cursor_over(copy->folder_times.data, copy->folder_times.len);

    if (copy->folder_times.failed)
        return err_set(err, -ENOMEM, "out of memory");
    while (cursor_left(&list) > 0) {
        const char *path = cursor_str(&list);
        struct timespec time = {(time_t)cursor_u64(&list), 0};
        time.tv_nsec = cursor_u32(&list);
        /* A later entry may have removed it. */
        if (utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) < 0 &&
            errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
            return err_sys(err, "set the time of %.200s", path);
    }
    copy->folder_times.len = 0;
    return 0;
}

/* For --link, whose path has only folders in it, whatever the image had there. */
static int clear_way(const char *to, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    for (size_t len = 0; to[len];) {
        len += 1 + strcspn(to + len + 1, "/");
        path_format(path, "%.*s", (int)len, to);
        if (lstat(path, &info) == 0 && !S_ISDIR(info.st_mode) && unlink(path) < 0)
            return err_sys(err, "remove %s", path);
    }
    return 0;
}

/* A file goes where a link at its destination leads, even if nothing is there yet. */
static int follow_links(const struct copy *copy, char path[PATH_MAX], struct error *err)
{
    char target[PATH_MAX], next[PATH_MAX], folder[PATH_MAX];

    int r = place_resolve(copy->placer, copy->to, path, err);
    for (unsigned count = 0; r == 0; count++) {
        ssize_t len = readlink(path, target, sizeof(target) - 1);
        if (len < 0)
            return 0;
        target[len] = '\0';
        int above = *target == '/' ? 0 : (int)(basename(path) - path);
        if (count == MAX_LINKS || path_format(next, "%.*s%s", above, path, target) < 0)
            return err_set(err, -ELOOP, "the links at %s go round in a circle", copy->to);
        char *name = strrchr(next, '/');
        *name++ = '\0';
        r = place_folder(copy->placer, next, folder, err);
        if (r == 0 && path_format(path, "%s/%s", folder, name) < 0)
            return err_sys(err, "follow the link at %s", copy->to);
    }
    return r;
}

static int make_destination(struct copy *copy, struct error *err)
{
    return *copy->folder ? 0 : place_folder(copy->placer, copy->to, copy->folder, err);
}

/* Where the stream's `name` goes. */
static int find_place(struct copy *copy, const char *name, char path[PATH_MAX], struct error *err)
{
    if (copy->rules & COPY_ONE_FILE)
        return follow_links(copy, path, err);
    int r = make_destination(copy, err);
    if (r < 0)
        return r;
    if (path_format(path, "%s%s", copy->folder, name) < 0)
        return err_sys(err, "name %.200s", name);
    return 0;
}

/* Docker replaces neither a file with a folder, nor a folder with a file. */
static int fit_in(const struct copy *copy, struct entry *entry, struct error *err)
{
    const bool is_folder = S_ISDIR(entry->mode);
    struct stat old;

    if (copy->rules & COPY_NO_LINKS || lstat(entry->path, &old) < 0)
        return 0;
    entry->merges = is_folder && (S_ISLNK(old.st_mode) || copy->rules & COPY_SPARES_FOLDERS);
    if (is_folder && S_ISLNK(old.st_mode) && stat(entry->path, &old) < 0)
        old.st_mode = S_IFLNK;
    if (is_folder == S_ISDIR(old.st_mode))
        return 0;
    return err_set(err, -EEXIST, "%.200s is a %s in the image, and so cannot become a %s",
                   entry->path + str_starts(entry->path, "//"), is_folder ? "file" : "folder",
                   is_folder ? "folder" : "file");
}

static int copy_entry(struct copy *copy, struct entry entry, struct error *err)
{
    char path[PATH_MAX], original[PATH_MAX];

    int r = find_place(copy, entry.path, path, err);
    if (r < 0)
        return r;
    entry.path = path;
    if (entry.is_hard_link) {
        r = find_place(copy, entry.target, original, err);
        if (r < 0)
            return r;
        entry.target = original;
    }
    if (*copy->mode)
        mode_change(copy->mode, &entry.mode);
    r = fit_in(copy, &entry, err);
    if (r < 0)
        return r;
    return place_owned(copy, entry, err);
}

static int extract_all(struct copy *copy, struct archive *archive, struct archive_entry *header,
                       struct error *err)
{
    struct entry entry;
    int status;

    do {
        int r = tar_entry(archive, header, &entry, err);
        if (r < 0)
            return r;
        r = place_owned(copy, entry, err);
        if (r < 0)
            return r;
        status = archive_read_next_header(archive, &header);
    } while (status == ARCHIVE_OK || status == ARCHIVE_WARN);
    return status == ARCHIVE_EOF ? set_folder_times(copy, err) : tar_damaged(archive, err);
}

/* With the destination as the root, so that none of the archive's links leads out of that. */
static int extract(struct copy *copy, struct archive *archive, struct archive_entry *first,
                   struct error *err)
{
    AUTO_CLOSE int image = open_dir_at(AT_FDCWD, "/");

    int r = make_destination(copy, err);
    if (r < 0)
        return r;
    r = set_folder_times(copy, err);
    if (r < 0)
        return r;
    if (image < 0 || chroot(copy->folder) < 0 || chdir("/") < 0)
        return err_sys(err, "enter %s", copy->folder);
    r = extract_all(copy, archive, first, err);
    if (fchdir(image) < 0 || chroot(".") < 0)
        return err_sys(err, "leave %s", copy->folder);
    return r;
}

/* Returns 0 if it is no archive, which as for Docker means that it has no first entry. */
static int try_to_extract(struct copy *copy, int fd, struct error *err)
{
    AUTO_ARCHIVE struct archive *archive = archive_read_new();
    struct archive_entry *first;

    int r = decompress_support(archive, err);
    if (r < 0)
        return r;
    if (archive_read_support_format_tar(archive) != ARCHIVE_OK)
        return tar_damaged(archive, err);
    if (archive_read_open_fd(archive, fd, READ_BYTES) != ARCHIVE_OK)
        return 0;
    int status = archive_read_next_header(archive, &first);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
        return 0;
    r = extract(copy, archive, first, err);
    return r < 0 ? r : 1;
}

static int write_aside(void *fd, uint64_t offset, const void *data, size_t len, struct error *err)
{
    return write_all_at(*(int *)fd, data, len, offset) < 0 ? err_sys(err, "write it") : 0;
}

/* The stream can be read only once, so the file is put aside until it is known what it is. */
static int copy_or_extract(struct copy *copy, struct layer_reader *reader, struct error *err)
{
    struct entry entry = streams_entry(reader);
    char aside[] = "/.cloche-XXXXXX";

    AUTO_CLOSE int fd = mkostemp(aside, O_CLOEXEC);
    if (fd < 0 || unlink(aside) < 0 || ftruncate(fd, (off_t)entry.size) < 0)
        return err_sys(err, "make room for %.200s", entry.path + 1);
    int r = layer_read_contents(reader, write_aside, &fd, err);
    if (r < 0)
        return r;
    r = try_to_extract(copy, fd, err);
    if (r != 0)
        return r < 0 ? err_wrap(err, r, "unpack %.200s", entry.path + 1) : 0;
    entry.fill = place_fill_from_file;
    entry.context = &fd;
    return copy_entry(copy, entry, err);
}

static bool may_be_archive(const struct layer_record *record)
{
    return S_ISREG(record->mode) && str_equal(record->attributes[0] ?: "", COPY_MAY_BE_ARCHIVE);
}

int copy_apply(struct placer *placer, FILE *stream, char *const words[4], struct error *err)
{
    AUTO(layer_reader_done) struct layer_reader reader = {.stream = stream};
    AUTO(copy_done)
    struct copy copy = {placer, words[0], words[3], (unsigned)strtoul(words[1], NULL, 10),
                        .sets_owner = *words[2] != '\0'};
    struct stat info;

    int r = copy.sets_owner ? find_owner(placer, words[2], err) : 0;
    if (r < 0)
        return r;
    r = copy.rules & COPY_NO_LINKS ? clear_way(copy.to, err) : 0;
    if (r < 0)
        return r;
    if (stat(copy.to, &info) == 0 && S_ISDIR(info.st_mode))
        copy.rules &= ~COPY_ONE_FILE;
    r = copy.rules & COPY_ONE_FILE ? 0 : make_destination(&copy, err);
    if (r < 0)
        return r;

    while ((r = layer_read(&reader, err)) > 0) {
        r = may_be_archive(&reader.record) ? copy_or_extract(&copy, &reader, err)
                                           : copy_entry(&copy, streams_entry(&reader), err);
        if (r < 0)
            return r;
    }
    return r < 0 ? r : set_folder_times(&copy, err);
}
