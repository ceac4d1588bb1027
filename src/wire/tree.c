#include "wire/tree.h"

#include "base/io.h"
#include "base/walk.h"

#include <sys/sendfile.h>

/* Few system calls, since each is dear on gVisor, but small enough to stay in the CPU's cache. */
#define CHUNK_BYTES (256 * KIB)
#define FLAGS_SHIFT 16

struct tree_record tree_record_for(enum tree_kind kind, const char *path, const struct stat *info)
{
    return (struct tree_record){
        .kind = kind,
        .mode = info->st_mode & ACCESSPERMS,
        .length = (uint64_t)info->st_size,
        .mtime_ns =
            (uint64_t)MAX(info->st_mtim.tv_sec, 0) * 1000000000 + (uint64_t)info->st_mtim.tv_nsec,
        .path = path,
        .target = "",
    };
}

static int emit(FILE *stream, const void *data, size_t len, struct error *err)
{
    if (fwrite(data, 1, len, stream) != len)
        return err_set(err, -EPIPE, "the receiver stopped reading");
    return 0;
}

void tree_put(struct buffer *out, const struct tree_record *record)
{
    const size_t start = out->len;

    buffer_put_u32(out, 0);
    buffer_put_u32(out, record->kind);
    buffer_put_u32(out, record->mode | record->flags << FLAGS_SHIFT);
    buffer_put_u64(out, record->length);
    buffer_put_u64(out, record->mtime_ns);
    buffer_put_str(out, record->path);
    buffer_put_str(out, record->target);

    const uint32_t size = htole32((uint32_t)(out->len - start - sizeof(size)));
    if (!out->failed)
        memcpy(out->data + start, &size, sizeof(size));
}

int tree_write(FILE *stream, const struct tree_record *record, struct error *err)
{
    AUTO_BUFFER struct buffer header = {0};

    tree_put(&header, record);
    if (header.failed)
        return err_set(err, -ENOMEM, "out of memory");
    return emit(stream, header.data, header.len, err);
}

int tree_write_file(FILE *stream, const char *path, uint32_t flags, int fd, tree_tap_fn tap,
                    void *context, struct error *err)
{
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "open %s", path);
    if (!S_ISREG(info.st_mode))
        return err_set(err, -EINVAL, "%s is no longer a regular file", path);

    struct tree_record record = tree_record_for(TREE_FILE, path, &info);
    record.flags = flags;
    return tree_write_contents(stream, &record, fd, tap, context, err);
}

static int emit_rest(FILE *stream, const char *path, int fd, uint64_t left, tree_tap_fn tap,
                     void *context, struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(MIN(left, CHUNK_BYTES) + 1);
    int r = chunk ? 0 : err_set(err, -ENOMEM, "out of memory");

    while (r == 0 && left > 0) {
        ssize_t n = read(fd, chunk, MIN(left, CHUNK_BYTES));
        if (n < 0)
            return err_sys(err, "read %s", path);
        if (n == 0)
            return err_set(err, -EIO, "%s shrank while it was being copied", path);
        if (tap)
            tap(context, chunk, (size_t)n);
        r = emit(stream, chunk, (size_t)n, err);
        left -= (uint64_t)n;
    }
    return r;
}

int tree_write_contents(FILE *stream, const struct tree_record *record, int fd, tree_tap_fn tap,
                        void *context, struct error *err)
{
    int r = tree_write(stream, record, err);
    if (r < 0)
        return r;
    return emit_rest(stream, record->path, fd, record->length, tap, context, err);
}

int tree_lend_contents(FILE *stream, const struct tree_record *record, int fd, struct error *err)
{
    uint64_t left = record->length;

    int r = tree_write(stream, record, err);
    if (r < 0)
        return r;
    if (left >= CHUNK_BYTES && fflush(stream) != 0)
        return err_set(err, -EPIPE, "the receiver stopped reading");
    for (ssize_t n; left >= CHUNK_BYTES; left -= (uint64_t)n) {
        n = sendfile(fileno(stream), fd, NULL, left);
        if (n <= 0) /* a plain copy then does it, or finds the reason */
            break;
    }
    return emit_rest(stream, record->path, fd, left, NULL, NULL, err);
}

int tree_write_end(FILE *stream, struct error *err)
{
    int r = tree_write(stream, &(struct tree_record){.path = "", .target = ""}, err);
    if (r < 0)
        return r;
    if (fflush(stream) != 0)
        return err_set(err, -EPIPE, "the receiver stopped reading");
    return 0;
}

bool tree_path_is_safe(const char *path)
{
    if (strlen(path) >= PATH_MAX)
        return false;
    for (unsigned depth = 1; depth <= WALK_MAX_DEPTH + 1; depth++) {
        size_t len = strcspn(path, "/");
        bool only_dots = len <= 2 && strspn(path, ".") == len; /* "", "." or ".." */
        if (only_dots || len > NAME_MAX)
            return false;
        if (path[len] == '\0')
            return true;
        path += len + 1;
    }
    return false;
}

static int parse_header(struct cursor cur, struct tree_record *record, struct error *err)
{
    uint32_t kind = cursor_u32(&cur);
    uint32_t mode = cursor_u32(&cur);

    record->mode = mode & ACCESSPERMS;
    record->flags = mode >> FLAGS_SHIFT;
    record->length = cursor_u64(&cur);
    record->mtime_ns = cursor_u64(&cur);
    record->path = cursor_str(&cur);
    record->target = cursor_str(&cur);
    if (!cursor_finished(&cur) || kind > TREE_NOTED || record->length > INT64_MAX)
        return err_set(err, -EPROTO, "a file's record is malformed");
    if (kind != TREE_END && !tree_path_is_safe(record->path))
        return err_set(err, -EPROTO, "the path '%s' is not allowed", record->path);
    record->kind = kind;
    return 0;
}

bool tree_take(struct cursor *cur, struct tree_record *record, struct cursor *ret_contents)
{
    const uint32_t size = cursor_u32(cur);
    const uint8_t *header = cursor_take(cur, size);
    struct error ignored;

    if (!header || parse_header(cursor_over(header, size), record, &ignored) < 0)
        return false;
    const uint64_t len = record->kind == TREE_FILE ? record->length : 0;
    *ret_contents = cursor_over(cursor_take(cur, len), len);
    return !cur->failed && record->kind != TREE_END;
}

static int fetch(struct tree_reader *reader, void *data, size_t len, struct error *err)
{
    if (fread(data, 1, len, reader->stream) != len)
        return err_set(err, -EPIPE, "the stream of files ended early");
    return 0;
}

int tree_read(struct tree_reader *reader, struct tree_record *record, struct error *err)
{
    uint32_t size = 0;

    int r = tree_read_contents(reader, -1, NULL, NULL, err);
    if (r < 0)
        return r;
    r = fetch(reader, &size, sizeof(size), err);
    if (r < 0)
        return r;
    size = le32toh(size);
    if (size > sizeof(reader->header))
        return err_set(err, -EPROTO, "a file's record is too large");
    r = fetch(reader, reader->header, size, err);
    if (r < 0)
        return r;
    r = parse_header(cursor_over(reader->header, size), record, err);
    if (r < 0)
        return r;
    reader->unread = record->kind == TREE_FILE ? record->length : 0;
    return 0;
}

int tree_read_contents(struct tree_reader *reader, int fd, tree_tap_fn tap, void *context,
                       struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(MIN(reader->unread, CHUNK_BYTES) + 1);

    if (!chunk)
        return err_set(err, -ENOMEM, "out of memory");
    while (reader->unread > 0) {
        size_t len = MIN(reader->unread, CHUNK_BYTES);
        int r = fetch(reader, chunk, len, err);
        if (r < 0)
            return r;
        reader->unread -= len;
        if (tap)
            tap(context, chunk, len);
        if (fd >= 0 && write_all(fd, chunk, len) < 0)
            return err_sys(err, "write");
    }
    return 0;
}
