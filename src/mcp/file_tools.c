#include "mcp/file_tools.h"

#include "base/encoding.h"
#include "base/text.h"
#include "client/files.h"
#include "client/log_entries.h"

#include <inttypes.h>

static int check_path(const struct tool_call *call, struct error *err)
{
    const char *path = json_get_text(call->arguments, "path", "");

    if (!*path || strlen(path) >= PATH_MAX ||
        strlen(path) != json_string_length(json_object_get(call->arguments, "path")))
        return err_set(err, -EINVAL, "give a path, such as notes.txt or /tmp/out.csv");
    return 0;
}

/* Returns `code`, which is that of a failed request. */
static int advise(struct tool_call *call, int code)
{
    if (code == -EREMOTEIO)
        buffer_printf(
            &call->reply.notes,
            "[Paths start in /home/user. To see what is there, use run_command with ls -la.]\n");
    return code;
}

static const char *image_type(const struct buffer *bytes)
{
    static const char *const types[][2] = {{"\x89PNG\r\n", "image/png"},
                                           {"\xff\xd8\xff", "image/jpeg"},
                                           {"GIF87a", "image/gif"},
                                           {"GIF89a", "image/gif"}};

    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (bytes->len >= strlen(types[i][0]) &&
            memcmp(bytes->data, types[i][0], strlen(types[i][0])) == 0)
            return types[i][1];
    }
    return NULL;
}

/* Up to one byte past what can be returned, which shows that there is more. */
static int read_from(struct http_link *link, uint64_t offset, size_t limit, struct buffer *bytes,
                     struct error *err)
{
    struct cursor part;
    int r = 0;

    while (bytes->len <= (image_type(bytes) ? IMAGE_MAX_BYTES : MAX(limit, KIB)) &&
           (r = http_link_read(link, &part)) > 0) {
        size_t skipped = MIN(offset, part.len);
        offset -= skipped;
        buffer_put(bytes, part.data + skipped, part.len - skipped);
    }
    return r < 0 || bytes->failed ? err_set(err, -EIO, "the file was cut short; try again") : 0;
}

static int show_file(struct reply *reply, const struct buffer *bytes, uint64_t offset,
                     struct error *err)
{
    if (bytes->len == 0)
        return 0;
    if (offset == 0 && image_type(bytes)) {
        reply_add_image(reply, image_type(bytes), bytes->data, bytes->len);
        return 0;
    }
    size_t len = MIN(bytes->len, reply->limit);
    if (memchr(bytes->data, '\0', len))
        return err_set(err, -EINVAL,
                       "the file is neither text nor a PNG, JPEG or GIF image; examine it with "
                       "run_code or run_command");
    if (len < bytes->len) {
        len -= text_unfinished(bytes->data, len);
        buffer_printf(&reply->notes,
                      "[The file was cut here. For more, call read_file with the offset %" PRIu64
                      ".]\n",
                      offset + len);
    }
    reply_add(reply, bytes->data, len);
    return 0;
}

int file_tools_read(struct tool_call *call, struct error *err)
{
    const char *path = json_get_text(call->arguments, "path", "");
    uint64_t offset = (uint64_t)json_get_int(call->arguments, "offset");
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_HTTP_LINK(link);

    json_t *fields = json_pack("{s:s}", "route", "read_file");
    log_entry_set_text(fields, "path", path,
                       json_string_length(json_object_get(call->arguments, "path")));
    int r = mcp_session_log(call->mcp, "command", fields, err);
    if (r < 0)
        return r;
    r = check_path(call, err);
    if (r < 0)
        return r;
    r = files_open(&call->peer, path, &link, err);
    if (r < 0)
        return advise(call, r);
    r = read_from(&link, offset, call->reply.limit, &bytes, err);
    if (r < 0)
        return r;
    return show_file(&call->reply, &bytes, offset, err);
}

int file_tools_write(struct tool_call *call, struct error *err)
{
    const json_t *content = json_object_get(call->arguments, "content");
    const char *path = json_get_text(call->arguments, "path", "");
    AUTO_BUFFER struct buffer bytes = {0};

    if (!str_equal(json_get_text(call->arguments, "encoding", ""), "base64"))
        buffer_put(&bytes, json_string_value(content), json_string_length(content));
    else if (json_string_length(content) > 0 &&
             !base64_take(&bytes, json_string_value(content), json_string_length(content)))
        return err_set(err, -EINVAL, "the content is not base64; for text, leave out the encoding");
    int r = check_path(call, err);
    if (r < 0)
        return r;
    r = files_put_bytes(&call->peer, path, &bytes, err);
    if (r < 0)
        return advise(call, r);
    struct digest_hex sum = digest_of(bytes.data, bytes.len);
    json_t *fields = log_entry_file(path, bytes.len, &sum, call->mcp->sandbox.labels);
    r = mcp_session_log(call->mcp, "input", fields, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Wrote %zu bytes to %s.\n", bytes.len, path);
    return 0;
}
