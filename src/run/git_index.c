#include "run/git_index.h"

#include "base/io.h"
#include "base/sorted.h"
#include "wire/tree.h"

#define INDEX_MAX_BYTES (512 * MIB)
#define NAMES_MAX_BYTES (512 * MIB)
#define STAT_BYTES 40
#define HAS_MORE_FLAGS 0x4000
#define NAME_LENGTH_MASK 0xfff
#define LINK_PREFIX "gitdir: "

void git_index_done(struct git_index *index)
{
    buffer_done(&index->names);
    buffer_done(&index->offsets);
}

/* How many bytes of the previous name version 4 drops. */
static size_t take_dropped(struct cursor *cur)
{
    uint32_t byte = cursor_big_endian(cur, 1);
    size_t value = byte & 0x7f;

    while (byte & 0x80 && value < PATH_MAX) {
        byte = cursor_big_endian(cur, 1);
        value = (value + 1) << 7 | (byte & 0x7f);
    }
    return value;
}

/* `name` holds the previous one. */
static bool take_entry(struct cursor *cur, uint32_t version, size_t hash_bytes, char name[PATH_MAX])
{
    size_t start = cur->pos, kept = 0;

    cursor_take(cur, STAT_BYTES + hash_bytes);
    uint32_t flags = cursor_big_endian(cur, 2);
    if (flags & HAS_MORE_FLAGS)
        cursor_take(cur, 2);
    if (version == 4)
        kept = strlen(name) - take_dropped(cur);
    size_t len = strnlen((const char *)cur->data + cur->pos, cursor_left(cur));
    const uint8_t *rest = cursor_take(cur, len + 1);
    if (!rest || kept > strlen(name) || kept + len >= PATH_MAX)
        return false;
    memcpy(name + kept, rest, len + 1);
    if (version < 4)
        cursor_take(cur, (start - cur->pos) % 8);
    return !cur->failed && (flags & NAME_LENGTH_MASK) == MIN(kept + len, NAME_LENGTH_MASK);
}

static bool parse(struct git_index *index, const struct buffer *bytes, size_t hash_bytes)
{
    struct cursor cur = cursor_over(bytes->data, bytes->len);
    const uint8_t *magic = cursor_take(&cur, 4);
    uint32_t version = cursor_big_endian(&cur, 4), count = cursor_big_endian(&cur, 4);
    char name[PATH_MAX] = "";

    index->names.len = index->offsets.len = 0;
    if (cur.failed || memcmp(magic, "DIRC", 4) != 0 || version < 2 || version > 4)
        return false;
    for (; count > 0; count--) {
        if (!take_entry(&cur, version, hash_bytes, name) || index->names.len > NAMES_MAX_BYTES)
            return false;
        buffer_put(&index->offsets, &index->names.len, sizeof(size_t));
        buffer_put(&index->names, name, strlen(name) + 1);
    }
    while (!cur.failed && cursor_left(&cur) > hash_bytes) {
        const uint8_t *extension = cursor_take(&cur, 4);
        if (!extension || memcmp(extension, "link", 4) == 0) /* the rest is in another file */
            return false;
        cursor_take(&cur, cursor_big_endian(&cur, 4));
    }
    return !cur.failed && cursor_left(&cur) == hash_bytes && !index->names.failed &&
           !index->offsets.failed;
}

static int read_regular(int dir_fd, const char *path, size_t limit, struct buffer *bytes)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, TREE_OPEN_FLAGS);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return -errno;
    return S_ISREG(info.st_mode) && read_all(fd, bytes, limit) == 0 ? 0 : -EINVAL;
}

/* In a submodule or an added working tree, .git is a file that says where the folder is. */
static int open_repository(const char *top)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, top);
    AUTO_BUFFER struct buffer link = {0};

    if (read_regular(folder, ".git", PATH_MAX, &link) < 0)
        return open_dir_at(folder, ".git");
    char *text = buffer_text(&link);
    if (!text || !str_starts(text, LINK_PREFIX))
        return -1;
    text[strcspn(text, "\r\n")] = '\0';
    return open_dir_at(folder, text + strlen(LINK_PREFIX));
}

static bool load(struct git_index *index)
{
    const size_t sha1_bytes = 20, sha256_bytes = 32;
    AUTO_CLOSE int repository = open_repository(index->top);
    AUTO_BUFFER struct buffer bytes = {0};

    index->names.len = index->offsets.len = 0;
    int r = read_regular(repository, "index", INDEX_MAX_BYTES, &bytes);
    if (r < 0)
        return r == -ENOENT; /* nothing has been added yet */
    return parse(index, &bytes, sha1_bytes) || parse(index, &bytes, sha256_bytes);
}

/* Returns the length of its path with the slash, or 0 if there is none. */
static size_t find_top(const char *path)
{
    char candidate[PATH_MAX];

    for (size_t len = strlen(path); len > 0; len--) {
        if (path[len - 1] == '/' && path_format(candidate, "%.*s.git", (int)len, path) == 0 &&
            access(candidate, F_OK) == 0)
            return len;
    }
    return 0;
}

struct sought {
    const char *name, *names;
};

static int by_name(const void *key, const void *offset)
{
    const struct sought *sought = key;

    return strcmp(sought->name, sought->names + *(const size_t *)offset);
}

static const char *first_from(const struct git_index *index, const char *name)
{
    const struct sought sought = {name, (const char *)index->names.data};
    const size_t *offsets = (const void *)index->offsets.data;
    size_t count = index->offsets.len / sizeof(*offsets);
    size_t at = sorted_place(&sought, offsets, count, sizeof(*offsets), by_name);

    return at < count ? sought.names + offsets[at] : "";
}

bool git_index_tracks(struct git_index *index, const char *path)
{
    size_t len = find_top(path);
    char folder[PATH_MAX];

    if (len == 0)
        return false;
    if (strlen(index->top) != len || !str_starts(path, index->top)) {
        path_format(index->top, "%.*s", (int)len, path);
        index->is_unreadable = !load(index);
    }
    if (index->is_unreadable || path_format(folder, "%s/", path + len) < 0)
        return true;
    return str_equal(first_from(index, path + len), path + len) ||
           str_starts(first_from(index, folder), folder);
}
