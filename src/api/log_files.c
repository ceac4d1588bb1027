#include "api/log_files.h"

#include "client/command_entries.h"
#include "client/log_entries.h"
#include "client/session_link.h"
#include "http/upload.h"
#include "state/commands.h"
#include "state/storage.h"
#include "wire/batch.h"

#define RANGE_MAX_BYTES 80

static json_t *describe(const struct file_witness *files, const char *path, struct digest *digest,
                        unsigned labels, bool is_whole)
{
    json_auto_t *masks =
        commands_masks(files->log->record, NULL, json_pack("[o]", json_text(path)));
    struct digest_hex sum = digest_finish(digest);
    json_t *fields = command_entry_file(path, digest->size, &sum, labels, masks);

    if (!is_whole) /* some of it may have arrived all the same */
        json_object_set_new(fields, "cut", json_true());
    return fields;
}

static int pass_file(struct file_witness *files, struct upload *upload, const char *path)
{
    unsigned labels = files->log->labels;
    struct digest digest;
    struct cursor part;
    int r;

    digest_init(&digest);
    while ((r = upload_read(upload, &part, files->err)) > 0)
        digest_add(&digest, part.data, part.len);
    json_t *fields = describe(files, path, &digest, labels, r == 0);
    int logged = request_log_add(files->log, "input", labels, fields, files->err);
    return logged < 0 ? logged : r;
}

/* The guest gets the bytes as they came, and reads them with the same code. */
static bool pass_upload(struct witness *witness, struct http_link *client, struct http_link *guest)
{
    struct file_witness *files = (struct file_witness *)witness;
    AUTO_FREE char *given = http_query(client->reader.head.text, "path");
    AUTO(upload_done) struct upload upload = {.copy = guest};
    char name[PATH_MAX];

    int r = upload_init(&upload, client, files->err);
    while (r == 0 && (r = upload_next(&upload, name, files->err)) > 0)
        r = pass_file(files, &upload, given ?: name);
    if (r == 0 || guest->failed)
        return r == 0 && http_link_end(guest);
    /* Without a task, it is for the guest to refuse what cannot be read. */
    if (!*files->log->record->task)
        return forward_rest(client, guest);
    files->failure = r;
    return false;
}

struct batch_entries {
    struct file_witness *files;
    const char *event;
    unsigned labels, raised;
};

static int log_record(void *context, const struct tree_record *record, struct cursor contents,
                      struct error *err)
{
    const struct batch_entries *entries = context;
    struct file_witness *files = entries->files;
    AUTO_FREE char *folder = http_query(files->client->reader.head.text, "path");
    char path[2 * PATH_MAX];
    struct digest digest;

    if (record->kind == TREE_LINK)
        contents = cursor_over(record->target, strlen(record->target));
    else if (record->kind != TREE_FILE)
        return 0;
    snprintf(path, sizeof(path), "%.*s/%s", PATH_MAX - 1, folder && *folder ? folder : ".",
             record->path);
    digest_init(&digest);
    digest_add(&digest, contents.data, contents.len);
    json_t *fields = describe(files, path, &digest, entries->labels, true);
    if (record->kind == TREE_LINK)
        json_object_set_new(fields, "link", json_true());
    return request_log_add(files->log, entries->event, entries->raised, fields, err);
}

static int log_batch_going_in(struct file_witness *files)
{
    struct batch_entries entries = {files, "input", files->log->labels, files->log->labels};

    if (http_link_read_all(files->client, &files->batch, BATCH_MAX_BYTES) < 0)
        return err_set(files->err, -EINVAL, "the batch is too large, or was cut short");
    return batch_visit(&files->batch, log_record, &entries, files->err);
}

/* The guest gets none of it until all has been logged. */
static bool pass_batch(struct witness *witness, struct http_link *client, struct http_link *guest)
{
    struct file_witness *files = (struct file_witness *)witness;

    (void)client;
    files->failure = log_batch_going_in(files);
    return files->failure == 0 && http_link_write(guest, files->batch.data, files->batch.len) &&
           http_link_end(guest);
}

static int find_held_labels(struct request_log *log, unsigned *ret_labels, struct error *err)
{
    if (!*log->record->task)
        return session_label(&this_host.home, log->record->session, 0, ret_labels, err);
    int r = log_refresh(&log->task_log, err);
    *ret_labels = log->task_log.chain.labels;
    return r;
}

static void see_batch(struct witness *witness, struct cursor part);

/* With a range, the size and the digest are that part's. It is too late to refuse: a task's next
 * request meets the same fault. */
static void log_download(struct file_witness *files, bool is_whole)
{
    AUTO_FREE char *path = http_query(files->client->reader.head.text, "path");
    unsigned labels = files->log->record->labels;
    struct error ignored;

    files->is_pending = false;
    find_held_labels(files->log, &labels, &ignored);
    if (files->witness.see_response == see_batch) {
        struct batch_entries entries = {files, "artifact", labels, 0};
        if (batch_visit(&files->batch, log_record, &entries, &ignored) == 0 && is_whole)
            return;
        /* One more entry, in the folder's name, stands for whatever else was passed on. */
        digest_add(&files->digest, files->batch.data, files->batch.len);
        is_whole = false;
    }
    json_t *fields = describe(files, path ?: "", &files->digest, labels, is_whole);
    if (files->range)
        log_entry_set_text(fields, "range", files->range, strlen(files->range));
    request_log_add(files->log, "artifact", 0, fields, &ignored);
}

/* The entry is there by the time that the client has the last byte. */
static void see_download(struct witness *witness, struct cursor part)
{
    struct file_witness *files = (struct file_witness *)witness;

    if (!files->is_pending)
        return;
    digest_add(&files->digest, part.data, part.len);
    if (files->digest.size == files->guest->reader.head.length)
        log_download(files, true);
}

static void see_batch(struct witness *witness, struct cursor part)
{
    struct file_witness *files = (struct file_witness *)witness;

    if (!files->is_pending)
        return;
    buffer_put(&files->batch, part.data, part.len);
    if (files->batch.len == files->guest->reader.head.length)
        log_download(files, true);
}

void file_witness_init(struct file_witness *files, struct request_log *log,
                       struct http_link *client, struct http_link *guest, struct error *err)
{
    *files = (struct file_witness){
        .log = log,
        .client = client,
        .guest = guest,
        .err = err,
    };
    if (http_path_is(client->reader.head.text, BATCH_WRITE_ROUTE))
        files->witness.pass_body = pass_batch;
    else if (http_path_is(client->reader.head.text, BATCH_READ_ROUTE))
        files->witness.see_response = see_batch;
    else if (str_equal(client->reader.head.method, "GET"))
        files->witness.see_response = see_download;
    else
        files->witness.pass_body = pass_upload;
    digest_init(&files->digest);
}

void file_witness_see_head(struct file_witness *files)
{
    const struct http_head *response = &files->guest->reader.head;
    struct error ignored;

    files->is_pending =
        files->witness.see_response && (response->status == 200 || response->status == 206);
    /* An answer that need not fit in memory is no batch, and is logged as one file. */
    if (files->witness.see_response &&
        (response->length == 0 || response->length > BATCH_MAX_BYTES))
        files->witness.see_response = see_download;
    if (response->status == 206)
        files->range = strndup(http_get(response, "Content-Range") ?: "", RANGE_MAX_BYTES);
    /* The entries of an upload were written as its bytes went in. */
    if (files->witness.pass_body && response->status >= 400)
        request_log_add(files->log, "failure", 0,
                        json_pack("{s:o}", "error",
                                  json_sprintf("the sandbox refused the upload, with the status %u",
                                               response->status)),
                        &ignored);
}

void file_witness_done(struct file_witness *files)
{
    if (files->is_pending)
        log_download(files, files->witness.response_is_whole);
    free(files->range);
    buffer_done(&files->batch);
}
