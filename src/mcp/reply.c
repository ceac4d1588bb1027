#include "mcp/reply.h"

#include "base/encoding.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>

#define IMAGES_MAX 8
/* For the output and what is attached. The rest of the 10 MiB is for the notes, at up to five times
 * their size, for the envelope, and for the start of the next message, which the client counts. */
#define SENT_MAX_BYTES (9 * MIB)
#define NOTES_MAX_BYTES (128 * KIB)

void reply_done(struct reply *reply)
{
    buffer_done(&reply->start);
    buffer_done(&reply->end);
    buffer_done(&reply->notes);
    json_decref(reply->attached);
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

static json_t *encode(const void *data, size_t len)
{
    AUTO_BUFFER struct buffer encoded = {0};

    base64_put(&encoded, data, len);
    return json_string(buffer_text(&encoded));
}

/* Releases `content`. */
static void attach(struct reply *reply, json_t *content, size_t len)
{
    reply->attached = reply->attached ?: json_array();
    reply->attached_bytes += len;
    reply->notes.failed |= json_array_append_new(reply->attached, content) < 0;
}

void reply_add_image(struct reply *reply, const char *type, const void *data, size_t len)
{
    static const char note[] = "[An image was left out. Show at most 8 at a time, of at most 3 MiB "
                               "each and 6 MiB together.]\n";

    if (len > IMAGE_MAX_BYTES || reply->attached_bytes + len > ATTACHED_MAX_BYTES ||
        json_array_size(reply->attached) == IMAGES_MAX) {
        if (!strstr(buffer_text(&reply->notes) ?: note, note))
            buffer_printf(&reply->notes, "%s", note);
        return;
    }
    attach(
        reply,
        json_pack("{s:s, s:s, s:o}", "type", "image", "mimeType", type, "data", encode(data, len)),
        len);
}

void reply_add_file(struct reply *reply, const char *uri, const char *type,
                    const struct buffer *bytes)
{
    attach(reply,
           json_pack("{s:s, s:{s:s, s:s, s:o}}", "type", "resource", "resource", "uri", uri,
                     "mimeType", type, "blob", encode(bytes->data, bytes->len)),
           bytes->len);
}

/* Of output, once it has been made safe to show and then put in JSON that is all ASCII. */
static size_t size_as_sent(const void *data, size_t len)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t size = 0;

    text_escape(&text, data, len, TEXT_OUTPUT);
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (byte >= 0xc0) /* it begins a character that takes one \uXXXX, or two */
            size += byte >= 0xf0 ? 12 : 6;
        else if (byte < 0x80)
            size += byte < ' ' || byte == '"' || byte == '\\' ? 2 : 1;
    }
    return size;
}

/* How many bytes at one end of `data` can be sent within `room`. */
static size_t fit(const uint8_t *data, size_t len, size_t room, bool from_end)
{
    const size_t worst_growth = 5; /* a byte as \\xNN */
    size_t kept = MIN(len, room);

    while (kept * worst_growth > room) {
        size_t size = size_as_sent(from_end ? data + len - kept : data, kept);
        if (size <= room)
            break;
        kept = (size_t)((uint64_t)kept * room / size) / 16 * 15;
    }
    return kept;
}

size_t reply_room_for(const struct reply *reply, const void *data, size_t len)
{
    size_t kept = fit(data, MIN(len, reply->limit), SENT_MAX_BYTES, false);

    return kept < len ? kept - text_unfinished(data, kept) : len;
}

/* Joins the output's two ends in `start`, with a notice in place of what is missing. */
static void join_output(struct reply *reply)
{
    struct buffer *start = &reply->start, *end = &reply->end;
    size_t room = SENT_MAX_BYTES - reply->attached_bytes / 3 * 4;

    buffer_consume(end, end->len - MIN(end->len, end_limit(reply)));
    size_t first = start->len;
    buffer_put(start, end->data, end->len);
    size_t len = start->len, last = len - first;
    if (fit(start->data, len, room, false) < len) {
        bool has_gap = reply->total > len;
        first = fit(start->data, has_gap ? first : len / 2, room / 2, false);
        last = has_gap ? last : len / 2;
        last = fit(start->data + len - last, last, room / 2, true);
    }
    if (first + last >= reply->total)
        return;
    end->len = 0;
    buffer_put(end, start->data + len - last, last);
    start->len = first;
    buffer_printf(start,
                  "\n[%" PRIu64 " bytes of output were cut here. Print less, or write it to a file "
                  "and use read_file.]\n",
                  reply->total - first - last);
    buffer_put(start, end->data, end->len);
}

json_t *reply_finish(struct reply *reply)
{
    struct buffer *whole = &reply->start, *notes = &reply->notes;
    AUTO_BUFFER struct buffer text = {0};

    if (whole->failed || reply->end.failed || notes->failed)
        return NULL;
    join_output(reply);
    if (notes->len > NOTES_MAX_BYTES) {
        notes->len = NOTES_MAX_BYTES;
        buffer_printf(notes, "\n[More notices were cut here.]\n");
    }
    buffer_put(whole, "\n", notes->len > 0 && lacks_line_break(whole));
    buffer_put(whole, notes->data, notes->len);
    /* Clients show it in terminals. */
    text_escape(&text, whole->data, whole->len, TEXT_OUTPUT);

    json_t *content = json_array();
    if (text.len > 0 || !reply->attached)
        json_array_append_new(content, json_pack("{s:s, s:s}", "type", "text", "text",
                                                 text.len ? buffer_text(&text) : "[No output.]"));
    json_array_extend(content, reply->attached);
    return json_pack("{s:o, s:b}", "content", content, "isError", reply->is_error);
}

json_t *reply_refusal(const char *format, ...)
{
    AUTO(reply_done) struct reply reply = {.is_error = true};
    struct error err;
    va_list args;

    va_start(args, format);
    vsnprintf(err.text, sizeof(err.text), format, args);
    va_end(args);
    buffer_printf(&reply.notes, "[Error: %s]\n", err.text);
    return reply_finish(&reply);
}
