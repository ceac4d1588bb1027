#include "guest/envd/batches.h"

#include "base/io.h"
#include "guest/envd/contents.h"
#include "guest/envd/entries.h"
#include "wire/batch.h"

struct batch_call {
    struct call *call;
    char folder[PATH_MAX];
    struct buffer answer;
};

static void batch_call_done(struct batch_call *batch)
{
    buffer_done(&batch->answer);
}

static int visit_request(struct batch_call *batch, batch_visit_fn visit, struct error *err)
{
    struct http_link *link = batch->call->link;
    AUTO_FREE char *given = http_query(link->reader.head.text, "path");
    AUTO_BUFFER struct buffer body = {0};

    int r = call_path(batch->call, given ?: "", batch->folder, err);
    if (r < 0)
        return r;
    if (http_link_read_all(link, &body, BATCH_MAX_BYTES) < 0)
        return err_set(err, -EINVAL, "the batch is too large, or was cut short");
    return batch_visit(&body, visit, batch, err);
}

static int write_record(void *context, const struct tree_record *record, struct cursor contents,
                        struct error *err)
{
    const struct batch_call *batch = context;
    char path[PATH_MAX];
    int r;

    if (path_format(path, "%s/%s", batch->folder, record->path) < 0)
        return err_sys(err, "name %s", record->path);
    switch (record->kind) {
    case TREE_FILE:
        return contents_store(batch->call, path, record, contents, err);
    case TREE_DIR:
        r = entry_make_folder(batch->call, path, &record->mode, err);
        return r == -EEXIST ? 0 : r;
    case TREE_LINK:
        return entry_make_link(batch->call, path, record->target, err);
    default:
        return err_set(err, -EINVAL, "%s is not a file, folder or link", path);
    }
}

int batches_write(struct call *call, struct error *err)
{
    AUTO(batch_call_done) struct batch_call batch = {call, .folder = ""};

    return visit_request(&batch, write_record, err);
}

static int read_record(void *context, const struct tree_record *record, struct cursor contents,
                       struct error *err)
{
    const struct tree_record notice = {TREE_TOO_LARGE, .path = record->path, .target = ""};
    struct batch_call *batch = context;
    char path[PATH_MAX];

    (void)contents;
    bool has_room = batch->answer.len < BATCH_FULL_BYTES;
    bool is_named = path_format(path, "%s/%s", batch->folder, record->path) == 0;
    AUTO_CLOSE int fd = has_room && is_named ? open(path, TREE_OPEN_FLAGS) : -1;
    if (fd < 0 || !batch_put_file(&batch->answer, record->path, fd))
        tree_put(&batch->answer, &notice);
    return batch->answer.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int batches_read(struct call *call, struct error *err)
{
    AUTO(batch_call_done) struct batch_call batch = {call, .folder = ""};

    int r = visit_request(&batch, read_record, err);
    if (r < 0)
        return r;
    http_link_begin(call->link, 200, "application/octet-stream", (int64_t)batch.answer.len, "");
    http_link_write(call->link, batch.answer.data, batch.answer.len);
    return 0;
}
