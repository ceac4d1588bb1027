#include "steward/contents.h"

#include "base/io.h"
#include "http/upload.h"
#include "steward/entries.h"

#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define CHUNK_BYTES (256 * KIB)
#define METADATA_HEADER "X-Metadata-"
#define METADATA_MAX_BYTES 4096

/* Opening must not wait for the other end of a FIFO. */
static int open_regular(const char *path, int flags, struct stat *info, struct error *err)
{
    AUTO_CLOSE int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);

    if (fd < 0 || fstat(fd, info) < 0)
        return errno == ENOENT ? err_set(err, -ENOENT, "path '%s' does not exist", path)
                               : err_sys(err, "open %s", path);
    if (!S_ISREG(info->st_mode))
        return err_set(err, -EINVAL, "path '%s' is %s", path,
                       S_ISDIR(info->st_mode) ? "a directory" : "not a regular file");
    return take_fd(&fd);
}

int contents_download(struct call *call, struct error *err)
{
    AUTO_FREE char *given = http_query(call->link->reader.head.text, "path");
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    char path[PATH_MAX];
    struct stat info = {0};

    int r =
        chunk ? call_path(call, given ?: "", path, err) : err_set(err, -ENOMEM, "out of memory");
    AUTO_CLOSE int fd = r ?: open_regular(path, O_RDONLY, &info, err);
    if (fd < 0)
        return fd;

    /* A small one may be the kernel's, whose size means nothing. One that shrinks cuts the answer.
     */
    bool sized = info.st_size > (off_t)CHUNK_BYTES;
    http_link_begin(call->link, 200, "application/octet-stream", sized ? info.st_size : -1,
                    "X-Content-Type-Options: nosniff\r\n");
    for (uint64_t left = sized ? (uint64_t)info.st_size : UINT64_MAX; left > 0;) {
        ssize_t n = read(fd, chunk, MIN(left, CHUNK_BYTES));
        if (n == 0 && !sized)
            break;
        if (n <= 0 || !http_link_write(call->link, chunk, (size_t)n))
            return err_sys(err, "read %s", path);
        left -= (size_t)n;
    }
    http_link_end(call->link);
    return 0;
}

/* Each upload replaces all of it. */
static int set_metadata(const struct http_head *head, const char *path, struct error *err)
{
    json_auto_t *old = entry_metadata(path);
    char name[sizeof(METADATA_PREFIX) + NAME_MAX];
    size_t total = 0;
    const char *key;
    json_t *value;

    json_object_foreach (old, key, value) {
        snprintf(name, sizeof(name), METADATA_PREFIX "%s", key);
        removexattr(path, name);
    }
    EACH_HEADER (header, head) {
        if (strncasecmp(header->name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        total += strlen(header->name) + strlen(header->value);
        if (snprintf(name, sizeof(name), METADATA_PREFIX "%s",
                     header->name + strlen(METADATA_HEADER)) > NAME_MAX ||
            total > METADATA_MAX_BYTES)
            return err_set(err, -EINVAL, "a file's metadata may total %d bytes, and a key 246",
                           METADATA_MAX_BYTES);
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((uint8_t)*letter);
        if (setxattr(path, name, header->value, strlen(header->value), 0) < 0)
            return err_sys(
                err, "set the metadata of %s (the container tier needs Linux 6.6 for that)", path);
    }
    return 0;
}

static int receive_file(struct call *call, struct upload *upload, const char *given,
                        struct error *err)
{
    char path[PATH_MAX];
    struct cursor part;
    struct stat info = {0};

    int r =
        *given ? call_path(call, given, path, err) : err_set(err, -EINVAL, "give the file a path");
    if (r == 0)
        r = entry_make_parents(call, path, err);
    AUTO_CLOSE int fd = r ?: open_regular(path, O_WRONLY | O_CREAT, &info, err);
    if (fd < 0)
        return fd;
    r = set_metadata(&call->link->reader.head, path, err);
    if (r == 0 && (fchown(fd, call->user.uid, call->user.gid) < 0 ||
                   (info.st_size > 0 && ftruncate(fd, 0) < 0)))
        return err_sys(err, "replace %s", path);
    while (r >= 0 && (r = upload_read(upload, &part, err)) > 0) {
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "write %s", path);
    }
    json_array_append_new(call->response,
                          json_pack("{s:o, s:s, s:o, s:o*}", "name",
                                    json_text(strrchr(path, '/') + 1), "type", "file", "path",
                                    json_text(path), "metadata", entry_metadata(path)));
    return r;
}

int contents_upload(struct call *call, struct error *err)
{
    AUTO_FREE char *given = http_query(call->link->reader.head.text, "path");
    AUTO(upload_done) struct upload upload = {0};
    char name[PATH_MAX];

    call->response = json_array();
    int r = upload_init(&upload, call->link, err);
    while (r == 0 && (r = upload_next(&upload, name, err)) > 0) {
        if (given && json_array_size(call->response) > 0)
            return err_set(err, -EINVAL, "several files cannot be written to one path");
        r = receive_file(call, &upload, given ?: name, err);
    }
    return r;
}
