#include "guest/agent/ledger.h"

#include "base/io.h"
#include "base/sorted.h"
#include "guest/agent/closing.h"

#include <sys/inotify.h>

struct stamp stamp_of(const struct stat *info)
{
    return (struct stamp){info->st_ino, info->st_size, info->st_mtim, info->st_ctim};
}

bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

void ledger_put(struct buffer *notes, const struct ledger_entry *entry)
{
    buffer_put(notes, &entry->stamp, sizeof(entry->stamp));
    buffer_put_u64(notes, entry->sum);
    buffer_put_u32(notes, (uint32_t)entry->watch);
    buffer_put_u32(notes, entry->is_ignored);
    buffer_put_str(notes, entry->path);
}

int ledger_append(int fd, struct buffer *notes, struct error *err)
{
    if (notes->failed || write_all(fd, notes->data, notes->len) < 0)
        return err_sys(err, "keep notes on the inputs");
    notes->len = 0;
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct ledger_entry *)a)->path, ((const struct ledger_entry *)b)->path);
}

int ledger_load(struct ledger *ledger, int fd, struct error *err)
{
    if (lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, &ledger->notes, GIB) < 0)
        return err_sys(err, "read the notes on the inputs");
    ledger->entries =
        calloc(ledger->notes.len / sizeof(struct stamp) + 1, sizeof(*ledger->entries));
    if (!ledger->entries)
        return err_set(err, -ENOMEM, "out of memory");

    struct cursor next = cursor_over(ledger->notes.data, ledger->notes.len);
    while (cursor_left(&next) > 0) {
        struct ledger_entry *entry = &ledger->entries[ledger->count];
        entry->offset = next.pos;
        const uint8_t *stamp = cursor_take(&next, sizeof(entry->stamp));
        entry->sum = cursor_u64(&next);
        entry->watch = (int)cursor_u32(&next);
        entry->is_ignored = cursor_u32(&next) != 0;
        entry->path = cursor_str(&next);
        if (next.failed)
            break;
        memcpy(&entry->stamp, stamp, sizeof(entry->stamp));
        ledger->count++;
    }
    qsort(ledger->entries, ledger->count, sizeof(*ledger->entries), by_path);
    return 0;
}

void ledger_distrust(int fd, struct ledger_entry *entry)
{
    entry->stamp = (struct stamp){0};
    write_all_at(fd, &entry->stamp, sizeof(entry->stamp), entry->offset);
}

void ledger_done(struct ledger *ledger)
{
    buffer_done(&ledger->notes);
    free(ledger->entries);
    *ledger = (struct ledger){0};
}

void ledger_sum_tap(void *state, const void *data, size_t len)
{
    XXH3_64bits_update(state, data, len);
}

static bool has_same_sum(const struct ledger_entry *entry)
{
    AUTO_CLOSE_LATER int fd = open_beneath(AT_FDCWD, entry->path, O_RDONLY | O_NONBLOCK);
    static uint8_t block[256 * KIB];
    XXH3_state_t state;

    XXH3_64bits_reset(&state);
    for (ssize_t left = entry->stamp.size, len; left > 0; left -= len) {
        len = read(fd, block, sizeof(block));
        if (len <= 0)
            return false;
        ledger_sum_tap(&state, block, (size_t)len);
    }
    return XXH3_64bits_digest(&state) == entry->sum;
}

/* The watch ends with its first event. Until then, asking for it again gives the same number. */
int ledger_watch(int watch_fd, const char *path)
{
    int number = inotify_add_watch(watch_fd, path, IN_CLOSE_WRITE | IN_ONESHOT | IN_DONT_FOLLOW);

    return MAX(number, 0);
}

bool ledger_is_untouched(const struct ledger_entry *entry, const struct stat *info, int watch_fd)
{
    const struct stamp stamp = stamp_of(info);

    if (!stamp_equal(&entry->stamp, &stamp))
        return false;
    if (entry->sum == 0 || (entry->watch && ledger_watch(watch_fd, entry->path) == entry->watch))
        return true;
    return has_same_sum(entry);
}

/* How many come before `path`. */
static size_t place_of(const struct ledger *ledger, const char *path)
{
    const struct ledger_entry key = {.path = path};

    return sorted_place(&key, ledger->entries, ledger->count, sizeof(key), by_path);
}

struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path)
{
    size_t at = place_of(ledger, path);

    return at < ledger->count && str_equal(ledger->entries[at].path, path) ? &ledger->entries[at]
                                                                           : NULL;
}

size_t ledger_beneath(const struct ledger *ledger, const char *folder,
                      struct ledger_entry **ret_first)
{
    char bound[PATH_MAX + 1];

    *ret_first = ledger->entries;
    if (!*folder)
        return ledger->count;
    snprintf(bound, sizeof(bound), "%s/", folder);
    size_t first = place_of(ledger, bound);
    snprintf(bound, sizeof(bound), "%s%c", folder, '/' + 1);
    *ret_first += first;
    return place_of(ledger, bound) - first;
}
