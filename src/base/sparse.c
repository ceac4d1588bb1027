#include "base/sparse.h"

#include "base/io.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#define BLOCK_BYTES (4 * KIB)
#define CHUNK_BYTES (256 * KIB) /* stays in the processor's cache */
#define SEARCH_BYTES GIB

bool sparse_is_zero(const void *data, size_t len)
{
    static const uint8_t zero[BLOCK_BYTES];

    for (size_t at = 0; at < len; at += BLOCK_BYTES) {
        if (memcmp((const uint8_t *)data + at, zero, MIN(len - at, BLOCK_BYTES)) != 0)
            return false;
    }
    return true;
}

static bool is_zero(const uint8_t *block, size_t len)
{
    return sparse_is_zero(block, MIN(len, BLOCK_BYTES));
}

static int visit_chunk(uint64_t offset, struct cursor chunk, sparse_fn visit, void *context)
{
    for (size_t start = 0, end; start < chunk.len; start = end + BLOCK_BYTES) {
        for (end = start; end < chunk.len && !is_zero(chunk.data + end, chunk.len - end);)
            end += BLOCK_BYTES;
        size_t len = MIN(end, chunk.len) - start;
        if (len > 0 && visit(context, offset + start, chunk.data + start, len) < 0)
            return -1;
    }
    return 0;
}

int sparse_visit(int fd, sparse_fn visit, void *context)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    off_t size = lseek(fd, 0, SEEK_END), start, end = 0;

    if (!chunk || size < 0)
        return -1;
    while ((start = lseek(fd, end, SEEK_DATA)) >= 0) {
        off_t hole = lseek(fd, start, SEEK_HOLE);
        if (hole < 0)
            return -1;
        end = MIN(roundup(hole, (off_t)BLOCK_BYTES), size);
        for (off_t at = start - start % (off_t)BLOCK_BYTES; at < end; at += (off_t)CHUNK_BYTES) {
            size_t len = MIN((size_t)(end - at), CHUNK_BYTES);
            if (read_exactly_at(fd, chunk, len, (uint64_t)at) < 0)
                return -1;
            if (visit_chunk((uint64_t)at, cursor_over(chunk, len), visit, context) < 0)
                return -1;
        }
        if (end == size)
            return 0;
    }
    return errno == ENXIO ? 0 : -1;
}

static int write_blocks(void *fd, uint64_t offset, const uint8_t *data, size_t len)
{
    return write_all_at(*(const int *)fd, data, len, offset);
}

int sparse_copy(int from_fd, int to_fd)
{
    if (ioctl(to_fd, FICLONE, from_fd) == 0)
        return 0;
    off_t size = lseek(from_fd, 0, SEEK_END);
    if (size < 0 || ftruncate(to_fd, size) < 0)
        return -1;
    return sparse_visit(from_fd, write_blocks, &to_fd);
}

static int load(struct sparse_reader *reader, uint64_t offset, struct cursor *ret)
{
    struct buffer *chunk = &reader->chunk;

    if (offset < reader->chunk_offset || offset - reader->chunk_offset >= chunk->len) {
        const size_t len = MIN(reader->size - offset, CHUNK_BYTES);
        chunk->len = 0;
        if (!buffer_reserve(chunk, len) ||
            read_exactly_at(reader->fd, chunk->data, len, offset) < 0)
            return -1;
        chunk->len = len;
        reader->chunk_offset = offset;
    }
    const size_t skipped = offset - reader->chunk_offset;
    *ret = cursor_over(chunk->data + skipped, chunk->len - skipped);
    return 0;
}

/* Moves `end` past blocks that are all zero, or past those that are not. */
static int pass_blocks(struct sparse_reader *reader, bool of_zeros, uint64_t limit)
{
    struct cursor bytes;

    while (reader->end < limit) {
        if (load(reader, reader->end, &bytes) < 0)
            return -1;
        if (is_zero(bytes.data, bytes.len) != of_zeros)
            break;
        reader->end += MIN(bytes.len, BLOCK_BYTES);
    }
    return 0;
}

static int search(struct sparse_reader *reader)
{
    const uint64_t limit = MIN(reader->end + SEARCH_BYTES, reader->size);

    if (pass_blocks(reader, true, limit) < 0)
        return -1;
    reader->start = reader->end;
    return pass_blocks(reader, false, limit);
}

int sparse_next(struct sparse_reader *reader)
{
    if (reader->size <= BLOCK_BYTES) {
        reader->end = reader->size;
        return 0;
    }
    off_t start = lseek(reader->fd, (off_t)reader->end, SEEK_DATA);
    if (start < 0 && errno == EINVAL)
        return search(reader);
    off_t end = start < 0 ? -1 : lseek(reader->fd, start, SEEK_HOLE);
    if (end < 0 && errno != ENXIO)
        return -1;
    /* A file that has shrunk would look as if it ended with a hole. */
    if (end < 0 && lseek(reader->fd, 0, SEEK_END) < (off_t)reader->size) {
        errno = ENODATA;
        return -1;
    }
    reader->start = end < 0 ? reader->size : MIN((uint64_t)start, reader->size);
    reader->end = end < 0 ? reader->size : MIN((uint64_t)end, reader->size);
    return 0;
}

int sparse_read(struct sparse_reader *reader, uint64_t offset, struct cursor *ret)
{
    if (load(reader, offset, ret) < 0)
        return -1;
    ret->len = MIN(ret->len, reader->end - offset);
    return 0;
}

void sparse_reader_done(struct sparse_reader *reader)
{
    buffer_done(&reader->chunk);
}
