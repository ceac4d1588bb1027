#include "guest/agent/files.h"

#include "base/io.h"
#include "base/walk.h"
#include "guest/agent/closing.h"
#include "guest/agent/ledger.h"
#include "policy/holdback.h"
#include "wire/tree.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#define NOTES_AT_ONCE_BYTES (64 * KIB)
#define WATCHED_BYTES MIB /* a smaller input is read again about as quickly as it is watched */

struct unpacker {
    struct tree_reader reader;
    const struct files_place *place;
    struct buffer notes; /* that the ledger does not have yet */
};

/* File times advance in ticks of some milliseconds. One nanosecond off the tick, the time of a
 * fresh input cannot be mistaken for that of a write which follows at once. */
static struct timespec time_for(const struct tree_record *record)
{
    uint64_t ns = record->mtime_ns - (record->mtime_ns % 1000000000 != 0);

    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

static int note_input(struct unpacker *unpacker, const struct tree_record *record,
                      struct ledger_entry entry, struct error *err)
{
    /* Work that is put back must differ from the note on its input. */
    bool is_work = record->flags & TREE_IS_WORK && record->kind != TREE_NOTED;

    if (unpacker->place->ledger_fd < 0 || is_work)
        return 0;
    entry.path = record->path;
    entry.is_ignored = record->flags & TREE_IS_IGNORED;
    ledger_put(&unpacker->notes, &entry);
    if (unpacker->notes.len < NOTES_AT_ONCE_BYTES)
        return 0;
    return ledger_append(unpacker->place->ledger_fd, &unpacker->notes, err);
}

static bool looks_untouched(const struct tree_record *record, const struct stat *info)
{
    const struct timespec time = time_for(record);
    char target[PATH_MAX] = {0};

    if (record->flags & TREE_IS_WORK)
        return false;
    if (*record->target)
        return readlink(record->path, target, sizeof(target) - 1) > 0 &&
               str_equal(target, record->target);
    return S_ISREG(info->st_mode) && (uint64_t)info->st_size == record->length &&
           (info->st_mode & S_IXUSR) == (record->mode & S_IXUSR) &&
           info->st_mtim.tv_sec == time.tv_sec && info->st_mtim.tv_nsec == time.tv_nsec;
}

/* Restored files have kept their sizes and dates, but nothing else of their stamps. */
static int note_restored(struct unpacker *unpacker, const struct tree_record *record,
                         struct error *err)
{
    struct stat info;

    if (lstat(record->path, &info) < 0 || !looks_untouched(record, &info))
        info = (struct stat){0};
    return note_input(unpacker, record, (struct ledger_entry){.stamp = stamp_of(&info)}, err);
}

bool files_shows_through(const struct files_place *place, const char *path)
{
    struct stat info;

    return place->own_fd >= 0 && fstatat(place->own_fd, path, &info, AT_SYMLINK_NOFOLLOW) < 0;
}

/* On gVisor's overlay, a watch would miss what is done through another hard link. */
static bool can_be_watched(int fd)
{
    struct statfs info;

    return fstatfs(fd, &info) == 0 && info.f_type == TMPFS_MAGIC;
}

static int unpack_file(struct unpacker *unpacker, const struct tree_record *record,
                       struct error *err)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, time_for(record)};
    const bool has_sum = unpacker->place->needs_sums && record->length > 0;
    XXH3_state_t sum;
    struct stat info;

    AUTO_CLOSE_LATER int fd =
        open(record->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, record->mode | S_IRUSR);
    if (fd < 0)
        return err_sys(err, "create");
    XXH3_64bits_reset(&sum);
    int r = tree_read_contents(&unpacker->reader, fd, has_sum ? ledger_sum_tap : NULL, &sum, err);
    if (r < 0)
        return r;
    if (futimens(fd, times) < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "set the time");

    struct ledger_entry entry = {.stamp = stamp_of(&info),
                                 .sum = has_sum ? XXH3_64bits_digest(&sum) : 0};
    if (has_sum && record->length >= WATCHED_BYTES && can_be_watched(fd)) {
        close_fd(&fd);
        entry.watch = ledger_watch(unpacker->place->watch_fd, record->path);
    }
    return note_input(unpacker, record, entry, err);
}

static int unpack_link(struct unpacker *unpacker, const struct tree_record *record,
                       struct error *err)
{
    struct stat info;

    if (symlink(record->target, record->path) < 0 || lstat(record->path, &info) < 0)
        return err_sys(err, "link");
    return note_input(unpacker, record, (struct ledger_entry){.stamp = stamp_of(&info)}, err);
}

static int create(struct unpacker *unpacker, const struct tree_record *record, struct error *err)
{
    switch (record->kind) {
    case TREE_FILE:
        return unpack_file(unpacker, record, err);
    case TREE_DIR:
        return mkdir(record->path, record->mode | S_IRWXU) < 0 ? err_sys(err, "create") : 0;
    case TREE_LINK:
        return unpack_link(unpacker, record, err);
    default:
        return err_set(err, -EPROTO, "not a file, folder or link");
    }
}

static int put_back_work(struct unpacker *unpacker, const struct tree_record *record,
                         struct error *err)
{
    char folder[PATH_MAX];

    path_format(folder, "./%.*s", (int)(basename(record->path) - record->path), record->path);
    if (record->kind != TREE_REMOVED && make_dirs(folder, 0755) < 0)
        return err_sys(err, "create its folder");
    int r = remove_tree(AT_FDCWD, record->path, err);
    if (r < 0 || record->kind == TREE_REMOVED)
        return r;
    return create(unpacker, record, err);
}

static int unpack_record(struct unpacker *unpacker, const struct tree_record *record,
                         struct error *err)
{
    if (record->kind == TREE_NOTED)
        return note_restored(unpacker, record, err);
    if (record->flags & TREE_IS_WORK)
        return put_back_work(unpacker, record, err);
    /* An input takes the place of the image's file, and joins its folder. */
    if (files_shows_through(unpacker->place, record->path) && unlink(record->path) < 0 &&
        errno == EISDIR && record->kind == TREE_DIR)
        return 0;
    return create(unpacker, record, err);
}

static int unpack_all(struct unpacker *unpacker, struct error *err)
{
    struct tree_record record;

    for (;;) {
        int r = tree_read(&unpacker->reader, &record, err);
        if (r < 0)
            return r;
        if (record.kind == TREE_END)
            return ledger_append(unpacker->place->ledger_fd, &unpacker->notes, err);
        r = unpack_record(unpacker, &record, err);
        if (r == -ENOSPC)
            return err_set(err, r, "there is no room for %s; raise --disk", record.path);
        if (r == -EEXIST)
            return err_set(err, r, "two inputs are named %s; rename one", record.path);
        if (r < 0)
            return err_wrap(err, r, "%s", record.path);
    }
}

int files_unpack(FILE *stream, const struct files_place *place, struct error *err)
{
    struct unpacker unpacker = {.reader.stream = stream, .place = place};

    int r = unpack_all(&unpacker, err);
    buffer_done(&unpacker.notes);
    return r;
}

struct packer {
    FILE *stream;
    const struct files_place *place;
    struct ledger ledger;
    uint64_t entries_left;
    uint64_t bytes_left;
    uint64_t excess; /* entries past the count */
    char first_excess[PATH_MAX];
    char last_held[PATH_MAX];
};

static bool is_untouched_input(const struct packer *packer, const struct walk_entry *entry)
{
    const struct ledger_entry *input = ledger_find(&packer->ledger, entry->path);

    return input && ledger_is_untouched(input, &entry->info, packer->place->watch_fd);
}

static enum tree_kind classify(const struct packer *packer, const struct walk_entry *entry)
{
    if (entry->too_deep)
        return TREE_TOO_DEEP;
    if (!S_ISREG(entry->info.st_mode))
        return TREE_NOT_REGULAR;
    /* By apparent size: a sparse file would fill the host's disk just the same. */
    return (uint64_t)entry->info.st_size > packer->bytes_left ? TREE_TOO_LARGE : TREE_FILE;
}

static int send_entry(struct packer *packer, enum tree_kind kind, const struct walk_entry *entry,
                      struct error *err)
{
    struct tree_record record = tree_record_for(kind, entry->path, &entry->info);

    /* The host would refuse these. One notice for a whole .git keeps it from using up the count. */
    size_t held = holdback_prefix(entry->path);
    if (held > 0) {
        if (strlen(packer->last_held) == held && str_starts(entry->path, packer->last_held))
            return 0;
        path_format(packer->last_held, "%.*s", (int)held, entry->path);
        record.kind = TREE_HELD_BACK;
        record.path = packer->last_held;
    }

    if (packer->entries_left == 0) {
        if (packer->excess++ == 0)
            path_format(packer->first_excess, "%s", record.path);
        return 0;
    }
    packer->entries_left--;
    if (record.kind != TREE_FILE)
        return tree_write(packer->stream, &record, err);

    packer->bytes_left -= record.length;
    AUTO_CLOSE_LATER int fd = openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW);
    if (fd < 0)
        return err_sys(err, "open %s", entry->path);
    return tree_lend_contents(packer->stream, &record, fd, err);
}

static int pack_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct packer *packer = context;

    if (files_shows_through(packer->place, entry->path))
        return WALK_SKIP;
    if ((S_ISDIR(entry->info.st_mode) && !entry->too_deep) || is_untouched_input(packer, entry))
        return 0;
    int r = send_entry(packer, classify(packer, entry), entry, err);
    if (r < 0)
        return r;
    return WALK_SKIP;
}

static int pack_changes(struct packer *packer, struct error *err)
{
    int r = ledger_load(&packer->ledger, packer->place->ledger_fd, err);
    if (r < 0)
        return r;
    r = walk_tree(AT_FDCWD, "", pack_entry, packer, err);
    if (r < 0 || packer->excess == 0)
        return r;

    const struct tree_record notice = {
        .kind = TREE_TOO_MANY,
        .length = packer->excess,
        .path = packer->first_excess,
        .target = "",
    };
    return tree_write(packer->stream, &notice, err);
}

int files_pack(FILE *stream, const struct files_place *place, uint64_t max_files,
               uint64_t max_bytes, struct error *err)
{
    struct packer packer = {stream, place, .entries_left = max_files, .bytes_left = max_bytes};

    int r = pack_changes(&packer, err);
    ledger_done(&packer.ledger);
    if (r < 0)
        return r;
    return tree_write_end(stream, err);
}
