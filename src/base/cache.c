#include "base/cache.h"

#include "base/io.h"
#include "base/walk.h"

#include <time.h>

#define FOLDER "cache"
#define MAX_AGE_S (30 * 24 * 3600)

bool cache_load(const struct home *home, const char *topic, const struct digest_hex *key,
                struct buffer *value)
{
    char path[PATH_MAX];

    path_format(path, FOLDER "/%s-%.16s", topic, key->text);
    AUTO_CLOSE int fd = open_beneath(home->fd, path, O_RDONLY);
    if (fd < 0 || read_all(fd, value, MIB) < 0)
        value->len = 0;
    return value->len > 0;
}

static int remove_if_before(void *limit, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    if (entry->info.st_mtime < *(const time_t *)limit)
        unlinkat(entry->dir_fd, entry->name, 0);
    return 0;
}

void cache_store(const struct home *home, const char *topic, const struct digest_hex *key,
                 const struct buffer *value)
{
    char name[PATH_MAX], partial[PATH_MAX];
    struct error ignored;

    AUTO_CLOSE int dir = home_open_dir(home, FOLDER, &ignored);
    if (dir < 0 || value->failed)
        return;
    walk_dir(dir, remove_if_before, &(time_t){time(NULL) - MAX_AGE_S}, &ignored);
    path_format(name, "%s-%.16s", topic, key->text);
    path_format(partial, "%s.%d", name, getpid());
    if (create_file_at(dir, partial, 0600, value->data, value->len) < 0 ||
        renameat(dir, partial, dir, name) < 0)
        unlinkat(dir, partial, 0);
}

void cache_clear(const struct home *home)
{
    struct error ignored;

    remove_tree(home->fd, FOLDER, &ignored);
}

bool cache_recall(const struct home *home, const char *topic, const struct digest_hex *key,
                  int *ret_verdict, struct error *err)
{
    AUTO_BUFFER struct buffer entry = {0};

    cache_load(home, topic, key, &entry);
    struct cursor cur = cursor_over(entry.data, entry.len);
    int code = -(int)(cursor_u32(&cur) & 0xfff);
    const char *reason = cursor_str(&cur);
    if (cursor_finished(&cur))
        *ret_verdict = code < 0 ? err_set(err, code, "%s", reason) : 0;
    return cursor_finished(&cur);
}

void cache_remember(const struct home *home, const char *topic, const struct digest_hex *key,
                    int verdict, const struct error *err)
{
    AUTO_BUFFER struct buffer entry = {0};

    if (is_shortage(-verdict) || verdict == -ENOSPC)
        return;
    buffer_put_u32(&entry, (uint32_t)-verdict);
    buffer_put_str(&entry, verdict < 0 ? err->text : "");
    cache_store(home, topic, key, &entry);
}
