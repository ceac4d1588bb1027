/* Files that are mostly zeros, such as a guest's disk or memory. These cost only as much as the
 * data. They return -1 and set errno on failure. */
#pragma once

#include "base/util.h"

typedef int (*sparse_fn)(void *context, uint64_t offset, const uint8_t *data, size_t len);

/* Visits, in order, the 4 KiB blocks that are not all zero, several at a time. So a file is seen
 * the same wherever its holes are. */
int sparse_visit(int fd, sparse_fn visit, void *context);

/* Fills an empty file. The two share their blocks, where the file system can do that. */
int sparse_copy(int from_fd, int to_fd);
