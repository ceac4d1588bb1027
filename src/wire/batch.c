#include "wire/batch.h"

bool batch_put_file(struct buffer *batch, const char *path, int fd)
{
    struct stat info;

    if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        (uint64_t)info.st_size > BATCH_FILE_MAX_BYTES)
        return false;
    const struct tree_record record = tree_record_for(TREE_FILE, path, &info);
    const size_t start = batch->len;
    tree_put(batch, &record);
    /* A byte more shows a file that has grown, or one of the kernel's, whose size means nothing. */
    uint8_t *room = buffer_reserve(batch, record.length + 1);
    bool is_whole = room && pread(fd, room, record.length + 1, 0) == info.st_size;
    batch->len = is_whole ? batch->len + record.length : start;
    return is_whole;
}

int batch_visit(const struct buffer *batch, batch_visit_fn visit, void *context, struct error *err)
{
    struct cursor rest = cursor_over(batch->data, batch->len);
    struct tree_record record;
    struct cursor contents;

    for (size_t count = 0; cursor_left(&rest) > 0; count++) {
        if (count == BATCH_MAX_RECORDS || !tree_take(&rest, &record, &contents))
            return err_set(err, -EINVAL, "a batch of files is malformed");
        int r = visit(context, &record, contents, err);
        if (r < 0)
            return r;
    }
    return 0;
}
