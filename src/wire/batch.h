/* Many small files in one request to envd, for `cloche cp`. A request for each would cost far more
 * than its file. These routes are not E2B's.
 *
 * Both take `?path=FOLDER`, and a *batch*: tree records whose paths start in that folder, with no
 * TREE_END. To write, it has files, folders and links, each after its own folder. To read, it has
 * empty files that only give the paths, and the answer is a batch with a record for each, in order.
 * That is the file, or TREE_TOO_LARGE if it must be asked for on its own, for whatever reason.
 */
#pragma once

#include "wire/tree.h"

#define BATCH_WRITE_ROUTE "/filesystem.Filesystem/WriteBatch"
#define BATCH_READ_ROUTE "/filesystem.Filesystem/ReadBatch"
/* If a request to Stat has this member, so has the entry from an envd that serves them. */
#define BATCH_FEATURE "batches"

#define BATCH_MAX_BYTES (4 * MIB)
#define BATCH_MAX_RECORDS 1024
#define BATCH_FILE_MAX_BYTES MIB
/* A batch that has less has room for any record. */
#define BATCH_FULL_BYTES (BATCH_MAX_BYTES - BATCH_FILE_MAX_BYTES - 4 * PATH_MAX)

/* Appends the record of a regular file, with the length that it turns out to have, and its
 * contents. Returns false, and appends nothing, if it is too large or cannot be read. */
bool batch_put_file(struct buffer *batch, const char *path, int fd);

typedef int (*batch_visit_fn)(void *context, const struct tree_record *record,
                              struct cursor contents, struct error *err);

/* Stops at the first failure, which is -EINVAL if the batch is malformed. */
int batch_visit(const struct buffer *batch, batch_visit_fn visit, void *context, struct error *err);
