#include "guest/envd/download.h"

#include "base/io.h"
#include "guest/envd/contents.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>
#include <time.h>

#define CHUNK_BYTES (256 * KIB)
#define FILE_TYPE "application/octet-stream"
#define NO_SNIFFING "X-Content-Type-Options: nosniff\r\n"
#define RANGE_UNIT "bytes="

struct download {
    struct http_link *link;
    char path[PATH_MAX];
    int fd;
    uint8_t *chunk;
    uint64_t size;
    bool is_in_chunk; /* all of it has been read already */
    char tag[80], date[40];
};

struct span {
    uint64_t start, len;
};

static void download_done(struct download *download)
{
    close_fd(&download->fd);
    free(download->chunk);
}

/* Opening must not wait for the other end of a FIFO. */
static int open_regular(struct download *download, struct error *err)
{
    const char *path = download->path;
    struct stat info;
    struct tm parts = {0};

    download->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (download->fd < 0 && errno == ENOENT)
        return err_set(err, -ENOENT, "path '%s' does not exist", path);
    if (download->fd < 0 || fstat(download->fd, &info) < 0)
        return err_sys(err, "open %s", path);
    download->size = (uint64_t)info.st_size;
    snprintf(download->tag, sizeof(download->tag), "\"%jx-%jx-%jx.%lx\"", (uintmax_t)info.st_ino,
             (uintmax_t)info.st_size, (uintmax_t)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
    gmtime_r(&info.st_mtim.tv_sec, &parts);
    if (!strftime(download->date, sizeof(download->date), "%a, %d %b %Y %T GMT", &parts))
        *download->date = '\0';
    return contents_check_regular(path, &info, err);
}

/* A small file may be the kernel's, whose size means nothing until it has been read. */
static int read_small(struct download *download, struct error *err)
{
    for (download->size = 0; download->size < CHUNK_BYTES && !download->is_in_chunk;) {
        ssize_t n =
            read(download->fd, download->chunk + download->size, CHUNK_BYTES - download->size);
        if (n < 0)
            return err_sys(err, "read %s", download->path);
        download->size += (size_t)n;
        download->is_in_chunk = n == 0;
    }
    return 0;
}

static bool wants_body(const struct download *download)
{
    return !str_equal(download->link->reader.head.method, "HEAD");
}

/* For a file that has turned out longer than it said. Its first chunk has been read. */
static int send_unsized(struct download *download, struct error *err)
{
    http_link_begin(download->link, 200, FILE_TYPE, -1, NO_SNIFFING);
    download->link->chunking = wants_body(download);
    for (ssize_t n = CHUNK_BYTES; n != 0 && wants_body(download);) {
        if (n < 0 || !http_link_write(download->link, download->chunk, (size_t)n))
            return err_sys(err, "read %s", download->path);
        n = read(download->fd, download->chunk, CHUNK_BYTES);
    }
    http_link_end(download->link);
    return 0;
}

/* A file that shrinks cuts the answer. */
static int send_span(struct download *download, struct span span, struct error *err)
{
    if (download->is_in_chunk) {
        http_link_write(download->link, download->chunk + span.start, span.len);
        return 0;
    }
    while (span.len > 0) {
        ssize_t n =
            pread(download->fd, download->chunk, MIN(span.len, CHUNK_BYTES), (off_t)span.start);
        if (n <= 0 || !http_link_write(download->link, download->chunk, (size_t)n))
            return err_sys(err, "read %s", download->path);
        span = (struct span){span.start + (size_t)n, span.len - (size_t)n};
    }
    return 0;
}

/* Leaves `ret` alone if there is no number. One that is too large becomes the largest. */
static bool take_number(const char **text, uint64_t *ret)
{
    char *end;

    if (!isdigit((uint8_t) * *text))
        return false;
    *ret = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

/* Returns the status. As RFC 9110 allows, several ranges or a malformed one get the whole file. */
static unsigned read_range(const char *text, uint64_t size, struct span *ret)
{
    uint64_t first = 0, last = UINT64_MAX;

    if (strncasecmp(text, RANGE_UNIT, strlen(RANGE_UNIT)) != 0)
        return 200;
    text += strlen(RANGE_UNIT);
    bool has_first = take_number(&text, &first);
    if (*text++ != '-')
        return 200;
    bool has_last = take_number(&text, &last);
    if (*text || (!has_first && !has_last) || last < first)
        return 200;
    if (!has_first) { /* the last so many bytes */
        if (size == 0 && last > 0)
            return 200;
        first = size - MIN(last, size);
        last = UINT64_MAX;
    }
    if (first >= size)
        return 416;
    *ret = (struct span){first, MIN(last, size - 1) - first + 1};
    return 206;
}

static unsigned choose_span(const struct download *download, struct span *ret)
{
    const struct http_head *request = &download->link->reader.head;
    const char *range = http_get(request, "Range"), *version = http_get(request, "If-Range");

    *ret = (struct span){0, download->size};
    if (!range || !wants_body(download))
        return 200;
    if (version && !str_equal(version, download->tag) && !str_equal(version, download->date))
        return 200;
    return read_range(range, download->size, ret);
}

static int send_sized(struct download *download, struct error *err)
{
    AUTO_BUFFER struct buffer headers = {0};
    struct span span;

    unsigned status = choose_span(download, &span);
    buffer_printf(&headers, NO_SNIFFING "Accept-Ranges: bytes\r\nETag: %s\r\nLast-Modified: %s\r\n",
                  download->tag, download->date);
    if (status == 206)
        buffer_printf(&headers, "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64 "\r\n",
                      span.start, span.start + span.len - 1, download->size);
    if (status == 416)
        buffer_printf(&headers, "Content-Range: bytes */%" PRIu64 "\r\n", download->size);
    if (!buffer_text(&headers))
        return err_set(err, -ENOMEM, "out of memory");
    if (status == 416) {
        http_link_refuse_with(download->link, status, "the range has none of the file's bytes",
                              (char *)headers.data);
        return 0;
    }
    http_link_begin(download->link, status, FILE_TYPE, (int64_t)span.len, (char *)headers.data);
    if (wants_body(download))
        return send_span(download, span, err);
    http_link_end(download->link);
    return 0;
}

int download_serve(struct call *call, struct error *err)
{
    AUTO_FREE char *given = http_query(call->link->reader.head.text, "path");
    AUTO(download_done)
    struct download download = {.link = call->link, .fd = -1, .chunk = malloc(CHUNK_BYTES)};

    if (!download.chunk)
        return err_set(err, -ENOMEM, "out of memory");
    int r = call_path(call, given ?: "", download.path, err);
    if (r < 0)
        return r;
    r = open_regular(&download, err);
    if (r < 0)
        return r;
    if (download.size >= CHUNK_BYTES)
        return send_sized(&download, err);
    r = read_small(&download, err);
    if (r < 0)
        return r;
    return download.is_in_chunk ? send_sized(&download, err) : send_unsized(&download, err);
}
