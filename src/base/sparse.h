/* Files that are mostly zeros, such as a guest's disk or memory. These cost only as much as the
 * data. They return -1 and set errno on failure. */
#pragma once

#include "base/buffer.h"

typedef int (*sparse_fn)(void *context, uint64_t offset, const uint8_t *data, size_t len);

/* Visits, in order, the 4 KiB blocks that are not all zero, several at a time. So a file is seen
 * the same wherever its holes are. */
int sparse_visit(int fd, sparse_fn visit, void *context);

/* Fills an empty file. The two share their blocks, where the file system can do that. */
int sparse_copy(int from_fd, int to_fd);

bool sparse_is_zero(const void *data, size_t len);

/* Goes through a file's extents, the parts that are not holes. Where the file system does not tell
 * them, as on gVisor, it must read the file, and takes each block of zeros for a hole. Set only
 * `fd` and `size`. */
struct sparse_reader {
    int fd;
    uint64_t size;
    uint64_t start, end; /* of the current extent */
    uint64_t chunk_offset;
    struct buffer chunk; /* what was read last */
};

/* Finds the next extent, while `end` is short of `size`. An extent is empty at the end of a file
 * that ends with a hole. A search that has read 1 GiB returns what it has, which may be nothing. */
int sparse_next(struct sparse_reader *reader);
/* Some of the current extent's bytes, from `offset` on. They last until the next call. Fails with
 * ENODATA if the file has shrunk. */
int sparse_read(struct sparse_reader *reader, uint64_t offset, struct cursor *ret);
void sparse_reader_done(struct sparse_reader *reader);
