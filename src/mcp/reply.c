#include "mcp/reply.h"

#include "base/encoding.h"
#include "base/text.h"

#include <inttypes.h>

#define IMAGES_MAX 8

void reply_done(struct reply *reply)
{
    buffer_done(&reply->start);
    buffer_done(&reply->end);
    buffer_done(&reply->notes);
    json_decref(reply->images);
}

static size_t end_limit(const struct reply *reply)
{
    return reply->limit - reply->limit / 2;
}

void reply_add(struct reply *reply, const void *data, size_t len)
{
    size_t first = MIN(len, reply->limit / 2 - reply->start.len);

    if (len == 0)
        return;
    reply->total += len;
    buffer_put(&reply->start, data, first);
    buffer_put(&reply->end, (const uint8_t *)data + first, len - first);
    if (reply->end.len / 2 > end_limit(reply))
        buffer_consume(&reply->end, reply->end.len - end_limit(reply));
}

static bool lacks_line_break(const struct buffer *text)
{
    return text->len > 0 && text->data[text->len - 1] != '\n';
}

void reply_add_lines(struct reply *reply, const char *text)
{
    reply_add(reply, "\n", lacks_line_break(reply->end.len ? &reply->end : &reply->start));
    reply_add(reply, text, strlen(text));
}

void reply_add_image(struct reply *reply, const char *type, const void *data, size_t len)
{
    static const char note[] =
        "[An image was left out. Show at most 8 at a time, of at most 3 MiB each.]\n";
    AUTO_BUFFER struct buffer encoded = {0};

    if (len > IMAGE_MAX_BYTES || json_array_size(reply->images) == IMAGES_MAX) {
        if (!strstr(buffer_text(&reply->notes) ?: note, note))
            buffer_printf(&reply->notes, "%s", note);
        return;
    }
    base64_put(&encoded, data, len);
    reply->images = reply->images ?: json_array();
    json_array_append_new(reply->images, json_pack("{s:s, s:s, s:s}", "type", "image", "mimeType",
                                                   type, "data", buffer_text(&encoded)));
}

json_t *reply_finish(struct reply *reply)
{
    struct buffer *whole = &reply->start;
    AUTO_BUFFER struct buffer text = {0};

    buffer_consume(&reply->end, reply->end.len - MIN(reply->end.len, end_limit(reply)));
    if (reply->total > reply->limit)
        buffer_printf(whole,
                      "\n[%" PRIu64
                      " bytes of output were cut here. Print less, or write it to a file and use "
                      "read_file.]\n",
                      reply->total - reply->limit);
    buffer_put(whole, reply->end.data, reply->end.len);
    buffer_put(whole, "\n", reply->notes.len > 0 && lacks_line_break(whole));
    buffer_put(whole, reply->notes.data, reply->notes.len);
    /* Clients show it in terminals. */
    text_escape(&text, whole->data, whole->len, TEXT_OUTPUT);

    json_t *content = json_array();
    if (text.len > 0 || !reply->images)
        json_array_append_new(content, json_pack("{s:s, s:s}", "type", "text", "text",
                                                 text.len ? buffer_text(&text) : "[No output.]"));
    json_array_extend(content, reply->images);
    return json_pack("{s:o, s:b}", "content", content, "isError", reply->is_error);
}
