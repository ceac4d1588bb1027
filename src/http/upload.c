#include "http/upload.h"

#include <strings.h>

#define INFLATED_BYTES (256 * KIB)
#define PART_HEAD_MAX_BYTES (16 * KIB)
#define GZIP_FORMAT (16 + MAX_WBITS)

int upload_init(struct upload *upload, struct http_link *link, struct error *err)
{
    const char *type = http_get(&link->reader.head, "Content-Type") ?: "",
               *boundary = strcasestr(type, "boundary=");

    upload->link = link;
    if (http_is(&link->reader.head, "Content-Encoding", "gzip"))
        upload->compressed = inflateInit2(&upload->inflater, GZIP_FORMAT) == Z_OK;
    if (!upload->compressed && http_get(&link->reader.head, "Content-Encoding") &&
        !http_is(&link->reader.head, "Content-Encoding", "identity"))
        return err_set(err, -EINVAL, "the only Content-Encoding is gzip");
    if (strncasecmp(type, "multipart/", strlen("multipart/")) != 0)
        return 0;
    if (!boundary)
        return err_set(err, -EINVAL, "the form has no boundary");
    boundary += strlen("boundary=");
    boundary += *boundary == '"';
    snprintf(upload->delimiter, sizeof(upload->delimiter), "\r\n--%.*s",
             (int)strcspn(boundary, "\";"), boundary);
    buffer_printf(&upload->pending, "\r\n"); /* which the first delimiter goes without */
    return 0;
}

void upload_done(struct upload *upload)
{
    if (upload->compressed)
        inflateEnd(&upload->inflater);
    buffer_done(&upload->inflated);
    buffer_done(&upload->pending);
}

static int read_decoded(struct upload *upload, struct cursor *ret_part, struct error *err)
{
    z_stream *inflater = &upload->inflater;

    for (;;) {
        bool has_more = upload->compressed && !upload->whole && inflater->total_in > 0 &&
                        inflater->avail_out == 0;
        if (inflater->avail_in == 0 && !has_more) {
            int r = http_link_read(upload->link, ret_part);
            if (r < 0 || (r == 0 && upload->compressed && !upload->whole))
                return err_set(err, -EINVAL, "the upload was cut short");
            if (r > 0 && upload->copy &&
                !http_link_write(upload->copy, ret_part->data, ret_part->len))
                return err_set(err, -EPIPE, "the upload was not taken");
            if (r == 0 || !upload->compressed)
                return r;
            inflater->next_in = (uint8_t *)ret_part->data;
            inflater->avail_in = (unsigned)ret_part->len;
        }
        if (upload->whole) /* another member follows */
            inflateReset(inflater);
        inflater->next_out = buffer_reserve(&upload->inflated, INFLATED_BYTES);
        inflater->avail_out = INFLATED_BYTES;
        int status = inflate(inflater, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return err_set(err, -EINVAL, "the upload is not valid gzip");
        upload->whole = status == Z_STREAM_END;
        *ret_part = cursor_over(upload->inflated.data, INFLATED_BYTES - inflater->avail_out);
        if (ret_part->len > 0)
            return 1;
    }
}

static int fill(struct upload *upload, struct error *err)
{
    struct cursor part;

    int r = read_decoded(upload, &part, err);
    if (r > 0)
        buffer_put(&upload->pending, part.data, part.len);
    return r < 0                              ? r
           : r == 0 || upload->pending.failed ? err_set(err, -EINVAL, "the form was cut short")
                                              : 0;
}

int upload_read(struct upload *upload, struct cursor *ret_part, struct error *err)
{
    struct buffer *pending = &upload->pending;
    size_t size = strlen(upload->delimiter);

    if (size == 0)
        return read_decoded(upload, ret_part, err);
    buffer_consume(pending, upload->handed_out);
    upload->handed_out = 0;
    while (pending->len < size) {
        int r = fill(upload, err);
        if (r < 0)
            return r;
    }
    const uint8_t *end = memmem(pending->data, pending->len, upload->delimiter, size);
    upload->handed_out = end ? (size_t)(end - pending->data) : pending->len - size + 1;
    *ret_part = cursor_over(pending->data, upload->handed_out);
    return upload->handed_out > 0;
}

/* Browsers and the SDKs write a quote in it as %22, and some put a backslash before another. */
static bool read_file_name(const char *head, char name[PATH_MAX])
{
    const char *next = strstr(head, "; filename=\"");
    size_t len = 0;

    for (next = next ? next + strlen("; filename=\"") : "";
         *next && *next != '"' && len + 1 < PATH_MAX; next++) {
        bool quote = str_starts(next, "%22");
        next += quote ? 2 : next[0] == '\\' && (next[1] == '\\' || next[1] == '"');
        name[len++] = (char)(quote ? '"' : *next);
    }
    name[len] = '\0';
    return strstr(head, " name=\"file\"") != NULL;
}

/* With a delimiter at the front. Returns the length of that part's head, or 0 after the last part.
 */
static int await_part_head(struct upload *upload, struct error *err)
{
    struct buffer *pending = &upload->pending;
    size_t size = strlen(upload->delimiter);

    for (int r = 0; r == 0; r = fill(upload, err)) {
        const uint8_t *end = memmem(pending->data + size, pending->len - size, "\r\n\r\n", 4);
        if (pending->len >= size + 2 && memcmp(pending->data + size, "--", 2) == 0)
            return 0;
        if (end)
            return (int)(end + 4 - pending->data);
        if (pending->len > PART_HEAD_MAX_BYTES)
            break;
    }
    return err_set(err, -EINVAL, "the form is malformed, or was cut short");
}

int upload_next(struct upload *upload, char name[PATH_MAX], struct error *err)
{
    struct cursor skipped;
    int r;

    *name = '\0';
    if (!*upload->delimiter) {
        upload->begun = !upload->begun;
        return upload->begun;
    }
    for (bool is_file = false; !is_file;) {
        while ((r = upload_read(upload, &skipped, err)) > 0)
            continue;
        if (r < 0)
            return r;
        int len = await_part_head(upload, err);
        while (len == 0 && read_decoded(upload, &skipped, err) > 0)
            continue;
        if (len <= 0)
            return len;
        upload->pending.data[len - 1] = '\0';
        is_file = read_file_name((char *)upload->pending.data, name);
        upload->handed_out = (size_t)len;
    }
    return 1;
}
