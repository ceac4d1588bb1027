#include "guest/agent/files.h"

#include "base/io.h"
#include "base/walk.h"
#include "policy/holdback.h"
#include "wire/tree.h"

struct ledger_entry {
    uint64_t path_hash; /* so that a moved file counts as a new one */
    uint64_t inode;
    int64_t size;
    struct timespec modified;
    struct timespec changed;
};

static struct ledger_entry ledger_entry_for(const char *path, const struct stat *info)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    for (; *path; path++)
        hash = (hash ^ (uint8_t)*path) * UINT64_C(0x100000001b3);
    return (struct ledger_entry){hash, info->st_ino, info->st_size, info->st_mtim, info->st_ctim};
}

static int ledger_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ledger_entry));
}

/* The ledger has each entry, and then its path. */
static int note_input(int ledger_fd, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer note = {0};
    struct stat info;

    if (lstat(path, &info) < 0)
        return err_sys(err, "examine");
    struct ledger_entry entry = ledger_entry_for(path, &info);
    buffer_put(&note, &entry, sizeof(entry));
    buffer_put_str(&note, path);
    return note.failed || write_all(ledger_fd, note.data, note.len) < 0
               ? err_sys(err, "keep a note")
               : 0;
}

static bool shows_through(const struct files_place *place, const char *path)
{
    struct stat info;

    return place->own_fd >= 0 && fstatat(place->own_fd, path, &info, AT_SYMLINK_NOFOLLOW) < 0;
}

static int unpack_file(struct tree_reader *reader, const struct tree_record *record,
                       struct error *err)
{
    /* File times advance in ticks of some milliseconds. One nanosecond off the tick, the time of a
     * fresh input cannot be mistaken for that of a write which follows at once. */
    uint64_t mtime_ns = record->mtime_ns - (record->mtime_ns % 1000000000 != 0);
    struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {.tv_sec = (time_t)(mtime_ns / 1000000000), .tv_nsec = (long)(mtime_ns % 1000000000)},
    };

    AUTO_CLOSE int fd =
        open(record->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, record->mode | S_IRUSR);
    if (fd < 0)
        return err_sys(err, "create");
    int r = tree_read_contents(reader, fd, NULL, NULL, err);
    if (r < 0)
        return r;
    return futimens(fd, times) < 0 ? err_sys(err, "set the time") : 0;
}

static int unpack_record(struct tree_reader *reader, const struct tree_record *record,
                         struct error *err)
{
    switch (record->kind) {
    case TREE_FILE:
        return unpack_file(reader, record, err);
    case TREE_DIR:
        return mkdir(record->path, record->mode | S_IRWXU) < 0 ? err_sys(err, "create") : 0;
    case TREE_LINK:
        return symlink(record->target, record->path) < 0 ? err_sys(err, "link") : 0;
    default:
        return err_set(err, -EPROTO, "not a file, folder or link");
    }
}

static int unpack_and_note(struct tree_reader *reader, const struct tree_record *record,
                           int ledger_fd, struct error *err)
{
    int r = unpack_record(reader, record, err);
    if (r < 0 || record->kind == TREE_DIR || ledger_fd < 0)
        return r;
    return note_input(ledger_fd, record->path, err);
}

int files_unpack(FILE *stream, const struct files_place *place, struct error *err)
{
    struct tree_reader reader = {.stream = stream};
    struct tree_record record;

    for (;;) {
        int r = tree_read(&reader, &record, err);
        if (r < 0 || record.kind == TREE_END)
            return r;
        /* An input takes the place of the image's file, and joins its folder. */
        if (shows_through(place, record.path) && unlink(record.path) < 0 && errno == EISDIR &&
            record.kind == TREE_DIR)
            continue;
        r = unpack_and_note(&reader, &record, place->ledger_fd, err);
        if (r == -ENOSPC)
            return err_set(err, r, "there is no room for %s; raise --disk", record.path);
        if (r == -EEXIST)
            return err_set(err, r, "two inputs are named %s; rename one", record.path);
        if (r < 0)
            return err_wrap(err, r, "%s", record.path);
    }
}

struct packer {
    FILE *stream;
    const struct files_place *place;
    struct buffer ledger; /* its entries alone, sorted */
    uint64_t entries_left;
    uint64_t bytes_left;
    uint64_t excess; /* entries past the count */
    char first_excess[PATH_MAX];
    char last_held[PATH_MAX];
};

static bool is_untouched_input(const struct packer *packer, const struct walk_entry *entry)
{
    struct ledger_entry key = ledger_entry_for(entry->path, &entry->info);

    return bsearch(&key, packer->ledger.data, packer->ledger.len / sizeof(key), sizeof(key),
                   ledger_compare) != NULL;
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
    AUTO_CLOSE int fd = openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW);
    return tree_write_file(packer->stream, entry->path, fd, NULL, NULL, err);
}

static int pack_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct packer *packer = context;

    if (shows_through(packer->place, entry->path))
        return WALK_SKIP;
    if ((S_ISDIR(entry->info.st_mode) && !entry->too_deep) || is_untouched_input(packer, entry))
        return 0;
    int r = send_entry(packer, classify(packer, entry), entry, err);
    if (r < 0)
        return r;
    return WALK_SKIP;
}

static int read_ledger(struct packer *packer, bool with_removals, struct error *err)
{
    const int fd = packer->place->ledger_fd;
    AUTO_BUFFER struct buffer notes = {0};
    int r = 0;

    if (lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, &notes, GIB) < 0 ||
        !buffer_reserve(&packer->ledger, notes.len + 1))
        return err_sys(err, "read the notes on the inputs");
    for (struct cursor next = cursor_over(notes.data, notes.len);
         r == 0 && cursor_left(&next) > 0;) {
        const uint8_t *noted = cursor_take(&next, sizeof(struct ledger_entry));
        struct walk_entry entry = {.path = cursor_str(&next)};
        if (next.failed)
            break;
        buffer_put(&packer->ledger, noted, sizeof(struct ledger_entry));
        if (with_removals && (lstat(entry.path, &entry.info) < 0 || S_ISDIR(entry.info.st_mode)))
            r = send_entry(packer, TREE_REMOVED, &entry, err);
    }
    return r;
}

static int pack_changes(struct packer *packer, bool with_removals, struct error *err)
{
    int r = read_ledger(packer, with_removals, err);
    if (r < 0)
        return r;
    qsort(packer->ledger.data, packer->ledger.len / sizeof(struct ledger_entry),
          sizeof(struct ledger_entry), ledger_compare);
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
               uint64_t max_bytes, bool with_removals, struct error *err)
{
    struct packer packer = {stream, place, .entries_left = max_files, .bytes_left = max_bytes};

    int r = pack_changes(&packer, with_removals, err);
    buffer_done(&packer.ledger);
    if (r < 0)
        return r;
    return tree_write_end(stream, err);
}
