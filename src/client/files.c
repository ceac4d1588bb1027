#include "client/files.h"

#include "base/io.h"
#include "base/walk.h"
#include "policy/labels.h"
#include "wire/batch.h"

#define FILESYSTEM "/filesystem.Filesystem/"
#define CONTENTS "/files?path="
#define BYTES_TYPE "application/octet-stream"
#define CHUNK_BYTES (256 * KIB)
#define RECEIPT_MAX_BYTES (64 * KIB)

static int refuse_for_its_age(struct error *err)
{
    return err_set(err, -ENOTSUP,
                   "this sandbox is from an earlier release, and cannot be given links or execute "
                   "bits; renew it with 'cloche pause --files-only' and 'cloche resume'");
}

int files_put_bytes(const struct http_peer *peer, const char *path, const struct buffer *bytes,
                    struct error *err)
{
    const struct http_target target = http_target(CONTENTS, path, "");
    const struct http_request request = {"POST", target.text, .type = BYTES_TYPE};
    AUTO_HTTP_LINK(link);

    return http_peer_ask(peer, &request, bytes, &link, err);
}

/* It stops early if the peer does, whose answer then says why. */
static int send_contents(struct http_link *link, int fd, const char *path, struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);

    if (!chunk)
        return err_set(err, -ENOMEM, "out of memory");
    for (;;) {
        ssize_t n = read(fd, chunk, CHUNK_BYTES);
        if (n < 0)
            return err_sys(err, "read what should become %s", path);
        if (n == 0 || !http_link_write(link, chunk, (size_t)n))
            return 0;
    }
}

int files_put(const struct http_peer *peer, const char *path, int fd, unsigned labels,
              struct error *err)
{
    char attributes[80] = "";
    json_auto_t *answer = NULL;
    AUTO_HTTP_LINK(link);
    struct stat info;

    bool is_regular = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    if (is_regular)
        snprintf(attributes, sizeof(attributes), "&mode=%o&modified=%lld%09ld",
                 info.st_mode & ACCESSPERMS, (long long)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
    const struct http_target target = http_target(CONTENTS, path, attributes);
    const struct http_request request = {"POST", target.text, BYTES_TYPE,
                                         .labels = labels_text(labels)};

    int r = http_peer_begin(peer, &request, &link, err);
    if (r < 0)
        return r;
    r = send_contents(&link, fd, path, err);
    if (r < 0)
        return r;
    r = http_peer_finish(peer, &link, err);
    if (r < 0)
        return r;
    r = http_peer_read_json(peer, &link, RECEIPT_MAX_BYTES, &answer, err);
    if (r < 0)
        return r;
    bool has_its_mode = json_object_get(json_array_get(answer, 0), "modeSet") != NULL;
    return is_regular && info.st_mode & S_IXUSR && !has_its_mode ? refuse_for_its_age(err) : 0;
}

int files_put_link(const struct http_peer *peer, const char *path, const char *target,
                   unsigned labels, struct error *err)
{
    const struct http_request request = {"POST", FILESYSTEM "MakeLink",
                                         .labels = labels_text(labels)};

    int r = http_peer_call(peer, &request, json_pack("{s:s, s:s}", "path", path, "source", target),
                           NULL, err);
    return r == -ENOSYS ? refuse_for_its_age(err) : r;
}

int files_put_folder(const struct http_peer *peer, const char *path, mode_t mode, struct error *err)
{
    const struct http_request request = {"POST", .target = FILESYSTEM "MakeDir"};

    int r = http_peer_call(peer, &request,
                           json_pack("{s:s, s:i}", "path", path, "mode", mode & ACCESSPERMS), NULL,
                           err);
    return r == -EEXIST ? 0 : r;
}

int files_open(const struct http_peer *peer, const char *path, struct http_link *link,
               struct error *err)
{
    const struct http_target target = http_target(CONTENTS, path, "");

    return http_peer_ask(peer, &(struct http_request){"GET", .target = target.text}, NULL, link,
                         err);
}

int files_get(const struct http_peer *peer, const char *path, int fd, uint64_t *room,
              struct error *err)
{
    AUTO_HTTP_LINK(link);
    struct cursor part;

    int r = files_open(peer, path, &link, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
        if (part.len > *room)
            return err_set(err, -EFBIG, FILES_NO_ROOM);
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "write the copy of %s", path);
        *room -= part.len;
    }
    return r < 0 ? err_set(err, -EIO, "%s was cut short", path) : 0;
}

bool files_takes_batches(const json_t *entry)
{
    return json_is_true(json_object_get(entry, BATCH_FEATURE));
}

int files_put_batch(const struct http_peer *peer, const char *folder, const struct buffer *batch,
                    unsigned labels, struct error *err)
{
    const struct http_target target = http_target(BATCH_WRITE_ROUTE "?path=", folder, "");
    const struct http_request request = {"POST", target.text, BYTES_TYPE,
                                         .labels = labels_text(labels)};
    AUTO_HTTP_LINK(link);

    return http_peer_ask(peer, &request, batch, &link, err);
}

int files_get_batch(const struct http_peer *peer, const char *folder, const struct buffer *wanted,
                    struct buffer *answer, struct error *err)
{
    const struct http_target target = http_target(BATCH_READ_ROUTE "?path=", folder, "");
    const struct http_request request = {"POST", target.text, .type = BYTES_TYPE};
    AUTO_HTTP_LINK(link);

    int r = http_peer_ask(peer, &request, wanted, &link, err);
    if (r < 0)
        return r;
    r = http_link_read_all(&link, answer, BATCH_MAX_BYTES);
    return r < 0 ? http_peer_broke_off(peer, r, err) : 0;
}

/* Releases `question`. */
static int look(const struct http_peer *peer, const char *target, json_t *question, const char *key,
                json_t **ret, struct error *err)
{
    json_auto_t *answer = NULL;

    int r = http_peer_call(peer, &(struct http_request){"POST", .target = target}, question,
                           &answer, err);
    if (r < 0)
        return r;
    *ret = json_incref(json_object_get(answer, key));
    return 0;
}

int files_stat(const struct http_peer *peer, const char *path, json_t **ret_entry,
               struct error *err)
{
    json_t *question = json_pack("{s:s, s:b}", "path", path, BATCH_FEATURE, true);

    return look(peer, FILESYSTEM "Stat", question, "entry", ret_entry, err);
}

int files_list(const struct http_peer *peer, const char *path, json_t **ret_entries,
               struct error *err)
{
    /* With a limit the entries are brief, and so far cheaper. envd's own limit comes first. */
    json_t *question =
        json_pack("{s:s, s:i, s:i}", "path", path, "depth", WALK_MAX_DEPTH, "limit", INT_MAX);

    return look(peer, FILESYSTEM "ListDir", question, "entries", ret_entries, err);
}

bool files_is_folder(const json_t *entry)
{
    return str_equal(json_get_text(entry, "type", ""), "FILE_TYPE_DIRECTORY");
}
