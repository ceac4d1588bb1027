#include "base/sparse.h"

#include "base/io.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#define BLOCK_BYTES (4 * KIB)
#define CHUNK_BYTES (256 * KIB) /* stays in the processor's cache */

static bool is_zero(const uint8_t *block, size_t len)
{
    static const uint8_t zero[BLOCK_BYTES];

    return memcmp(block, zero, MIN(len, BLOCK_BYTES)) == 0;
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
