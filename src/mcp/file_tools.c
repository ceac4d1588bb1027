#include "mcp/file_tools.h"

#include "base/encoding.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "client/command_entries.h"
#include "client/files.h"
#include "mcp/media_type.h"
#include "mcp/text_edit.h"
#include "mcp/utf16.h"

#include <inttypes.h>
#include <unistr.h>

#define GUEST_HOME "/home/user"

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

static int log_path(struct tool_call *call, const char *route, struct error *err)
{
    const json_t *path = json_object_get(call->arguments, "path");
    json_t *fields = json_pack("{s:s}", "route", route);

    command_entry_set_text(fields, "path", json_string_value(path), json_string_length(path),
                           call->masks);
    return mcp_log_command(&call->box->log, fields, &call->logged, err);
}

static json_t *describe_contents(const struct tool_call *call, const char *path,
                                 const struct buffer *bytes)
{
    const struct mcp_sandbox *box = call->box;
    struct digest_hex sum = digest_of(bytes->data, bytes->len);

    return command_entry_file(path, bytes->len, &sum, box->sandbox.labels, call->masks);
}

static int log_contents(struct tool_call *call, const char *event, const char *path,
                        const struct buffer *bytes, struct error *err)
{
    return mcp_log_add(&call->box->log, event, 0, describe_contents(call, path, bytes), err);
}

/* As for a download, the size and the digest of a part are that part's. */
static int log_reading(struct tool_call *call, const char *path, const struct http_link *link,
                       uint64_t offset, const struct buffer *bytes, struct error *err)
{
    const struct http_head *head = &link->reader.head;
    json_t *fields = describe_contents(call, path, bytes);

    if (bytes->len > 0 &&
        (offset > 0 || (head->chunked ? link->in_body : bytes->len != head->length)))
        json_object_set_new(
            fields, "range",
            json_sprintf("bytes %" PRIu64 "-%" PRIu64 "/*", offset, offset + bytes->len - 1));
    return mcp_log_add(&call->box->log, "artifact", 0, fields, err);
}

static int refuse_cut_file(int code, struct error *err)
{
    return err_set(err, code == -ETIMEDOUT ? code : -EIO, "the file was cut short; try again");
}

/* -EFBIG past `limit`, and the caller then says what to do. */
static int read_whole(struct tool_call *call, const char *path, size_t limit, struct buffer *bytes,
                      struct error *err)
{
    AUTO_HTTP_LINK(link);

    int r = files_open(&call->peer, path, &link, err);
    if (r < 0)
        return advise(call, r);
    r = http_link_read_all(&link, bytes, limit);
    if (r == -EFBIG)
        return err_set(err, r, "the file has more than %s", format_size(limit).text);
    return r < 0 || bytes->failed ? refuse_cut_file(r, err) : 0;
}

/* Drops up to `*offset` bytes from the start. */
static void skip_to(struct buffer *bytes, uint64_t *offset)
{
    size_t len = MIN(*offset, bytes->len);

    buffer_consume(bytes, len);
    *offset -= len;
}

/* Until there is more than `limit`, or the file ends. */
static int read_on(struct http_link *link, uint64_t offset, size_t limit, struct buffer *bytes,
                   struct error *err)
{
    struct cursor part;
    int r = 0;

    skip_to(bytes, &offset);
    while (bytes->len <= limit && (r = http_link_read(link, &part)) > 0) {
        buffer_put(bytes, part.data, part.len);
        skip_to(bytes, &offset);
    }
    return r < 0 || bytes->failed ? refuse_cut_file(r, err) : 0;
}

/* Offsets in such a file are those of its text as UTF-8. */
static int read_utf16(struct http_link *link, uint64_t offset, struct buffer *bytes,
                      struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = read_on(link, 0, TEXT_EDIT_MAX_BYTES, bytes, err);
    if (r < 0)
        return r;
    if (bytes->len > TEXT_EDIT_MAX_BYTES || !utf16_take(&text, bytes))
        return err_set(err, -EINVAL,
                       "the file begins as UTF-16, but is too large or is not that; examine it "
                       "with run_code or run_command");
    skip_to(&text, &offset);
    bytes->len = 0;
    buffer_put(bytes, text.data, text.len);
    return 0;
}

/* Up to one byte past what can be returned, which shows that there is more. */
static int read_from(struct http_link *link, uint64_t offset, size_t limit, struct buffer *bytes,
                     struct error *err)
{
    int r = read_on(link, 0, KIB, bytes, err);
    if (r < 0)
        return r;
    if (utf16_has_mark(bytes))
        return read_utf16(link, offset, bytes, err);
    bool is_image = offset == 0 && media_type_of_image(bytes);
    return read_on(link, offset, is_image ? IMAGE_MAX_BYTES : limit, bytes, err);
}

static int show_file(struct reply *reply, const struct buffer *bytes, uint64_t offset,
                     struct error *err)
{
    if (bytes->len == 0)
        return 0;
    if (offset == 0 && media_type_of_image(bytes)) {
        reply_add_image(reply, media_type_of_image(bytes), bytes->data, bytes->len);
        return 0;
    }
    size_t len = reply_room_for(reply, bytes->data, bytes->len);
    if (memchr(bytes->data, '\0', len))
        return err_set(err, -EINVAL,
                       "the file is neither text nor a PNG, JPEG or GIF image; examine it with "
                       "run_code or run_command, or give it to the user with export_file");
    if (offset == 0 && u8_check(bytes->data, len))
        buffer_printf(&reply->notes,
                      "[The file is not UTF-8. Each \\xNN stands for one byte, which write_file "
                      "would not put back.]\n");
    if (len < bytes->len)
        buffer_printf(&reply->notes,
                      "[The file was cut here. For more, call read_file with the offset %" PRIu64
                      ".]\n",
                      offset + len);
    reply_add(reply, bytes->data, len);
    return 0;
}

int file_tools_read(struct tool_call *call, struct error *err)
{
    const char *path = json_get_text(call->arguments, "path", "");
    uint64_t offset = (uint64_t)json_get_int(call->arguments, "offset");
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_HTTP_LINK(link);

    int r = log_path(call, "read_file", err);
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
    r = log_reading(call, path, &link, offset, &bytes, err);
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
    r = log_contents(call, "input", path, &bytes, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Wrote %zu bytes to %s.\n", bytes.len, path);
    return 0;
}

/* Of the file itself, if the path is a link's. */
static int look_through_links(struct tool_call *call, const char *path, json_t **ret_entry,
                              struct error *err)
{
    json_auto_t *entry = NULL;

    int r = files_stat(&call->peer, path, &entry, err);
    if (r < 0)
        return r;
    const char *target = json_get_text(entry, "symlinkTarget", NULL);
    if (target)
        return files_stat(&call->peer, target, ret_entry, err);
    *ret_entry = json_incref(entry);
    return 0;
}

/* envd keeps the mode, and gives the file to whoever sends it. */
static int write_as_its_owner(struct tool_call *call, const char *path, const struct buffer *bytes,
                              struct error *err)
{
    struct http_peer peer = call->peer;
    json_auto_t *entry = NULL;

    int r = look_through_links(call, path, &entry, err);
    if (r < 0)
        return r;
    json_auto_t *owner =
        json_sprintf("%s:%s", json_get_text(entry, "owner", ""), json_get_text(entry, "group", ""));
    if (!owner)
        return err_set(err, -ENOMEM, "out of memory");
    peer.user = json_string_value(owner);
    return files_put_bytes(&peer, json_get_text(entry, "path", ""), bytes, err);
}

static struct cursor text_argument(const struct tool_call *call, const char *name)
{
    const json_t *text = json_object_get(call->arguments, name);

    return cursor_over(json_string_value(text), json_string_length(text));
}

int file_tools_edit(struct tool_call *call, struct error *err)
{
    const char *path = json_get_text(call->arguments, "path", "");
    AUTO_BUFFER struct buffer before = {0};
    AUTO_BUFFER struct buffer after = {0};
    struct text_edit edit = {
        .old_text = text_argument(call, "old_text"),
        .new_text = text_argument(call, "new_text"),
        .replaces_all = json_is_true(json_object_get(call->arguments, "replace_all")),
    };

    int r = log_path(call, "edit_file", err);
    if (r < 0)
        return r;
    r = check_path(call, err);
    if (r < 0)
        return r;
    r = read_whole(call, path, TEXT_EDIT_MAX_BYTES, &before, err);
    if (r < 0)
        return r == -EFBIG ? err_wrap(err, r, "change it with run_command") : r;
    r = text_edit_apply(&edit, &before, &after, err);
    if (r < 0)
        return r;
    if (after.len == before.len && memcmp(after.data, before.data, after.len) == 0)
        return err_set(err, -EINVAL,
                       "that would change nothing: the two texts are the same, or differ only in "
                       "line ends, which this tool keeps");
    r = write_as_its_owner(call, path, &after, err);
    if (r < 0)
        return r;
    r = log_contents(call, "input", path, &after, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Replaced %zu %s in %s, %s line %zu.\n", edit.count,
                  edit.count == 1 ? "match" : "matches", path, edit.count == 1 ? "at" : "from",
                  edit.first_line);
    return 0;
}

static int make_absolute(const char *path, char whole[PATH_MAX], struct error *err)
{
    const char *rest = str_starts(path, "~/") ? path + strlen("~/") : path;

    if (path_format(whole, "%s/%s", *path == '/' ? "" : GUEST_HOME, rest) < 0)
        return err_sys(err, "the path");
    path_simplify(whole);
    return 0;
}

/* A file in the home keeps its place, as it does among the other results. */
static const char *name_for_the_user(const char *whole)
{
    return str_starts(whole, GUEST_HOME "/") ? whole + strlen(GUEST_HOME "/") : basename(whole);
}

static int save_to_out(struct tool_call *call, const char *path, const char *whole,
                       struct error *err)
{
    struct mcp_sandbox *box = call->box;
    AUTO_HTTP_LINK(link);

    int r = files_open(&call->peer, path, &link, err);
    if (r < 0)
        return advise(call, r);
    return results_export(box->results, &box->sandbox, name_for_the_user(whole), &link,
                          &call->reply.notes, err);
}

static int attach_file(struct tool_call *call, const char *path, const char *whole,
                       struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer uri = {0};

    int r = read_whole(call, path, ATTACHED_MAX_BYTES, &bytes, err);
    if (r < 0)
        return r;
    if (call->box->run.out_fd < 0) {
        /* The file may hold what the sandbox has fetched since the call began. */
        r = mcp_sandbox_prepare(call->box, err);
        if (r < 0)
            return r;
        r = log_contents(call, "artifact", name_for_the_user(whole), &bytes, err);
        if (r < 0)
            return r;
    }
    /* Not file://, which a client would take for a file of the host's. */
    buffer_printf(&uri, "cloche://%s", call->box->name);
    percent_put(&uri, whole, strlen(whole), "/");
    const char *type = media_type_of_name(whole);
    reply_add_file(&call->reply, buffer_text(&uri), type, &bytes);
    buffer_printf(&call->reply.notes, "Attached %s: %zu bytes of %s.\n", basename(whole), bytes.len,
                  type);
    return 0;
}

int file_tools_export(struct tool_call *call, struct error *err)
{
    const char *path = json_get_text(call->arguments, "path", "");
    bool attaches = !json_is_false(json_object_get(call->arguments, "attach"));
    bool has_out = call->box->run.out_fd >= 0;
    char whole[PATH_MAX];

    int r = log_path(call, "export_file", err);
    if (r < 0)
        return r;
    r = check_path(call, err);
    if (r < 0)
        return r;
    if (!attaches && !has_out)
        return err_set(err, -EINVAL, "the user has no output folder; leave out attach");
    r = make_absolute(path, whole, err);
    if (r < 0)
        return r;
    r = has_out ? save_to_out(call, path, whole, err) : 0;
    if (r < 0 || !attaches)
        return r;
    r = attach_file(call, path, whole, err);
    if (r != -EFBIG)
        return r;
    if (!has_out)
        return err_set(err, r,
                       "a file of more than %s does not fit in a reply. Compress or split it, or "
                       "ask the user to restart this server with --out DIR",
                       format_size(ATTACHED_MAX_BYTES).text);
    buffer_printf(&call->reply.notes, "It is too large to attach as well.\n");
    return 0;
}
