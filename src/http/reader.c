/* The only file that knows the parsing library. Each callback that has an event pauses it. */
#include "http/reader.h"

#include <ctype.h>
#include <http_parser.h>

struct http_parsing {
    http_parser parser;
    enum http_event event;
    struct buffer text, name, value; /* each may come in pieces */
    size_t head_bytes;
    bool has_value;
    bool past_head;
};

static int announce(http_parser *parser, enum http_event event)
{
    ((struct http_reader *)parser->data)->parsing->event = event;
    http_parser_pause(parser, 1);
    return 0;
}

static int refuse(struct http_reader *reader, const char *problem)
{
    reader->problem = problem;
    return -1;
}

static int gather(struct http_reader *reader, struct buffer *part, const char *data, size_t len)
{
    reader->parsing->head_bytes += len;
    if (reader->parsing->head_bytes > HTTP_MAX_HEAD_BYTES)
        return refuse(reader, "its head is too long");
    if (memchr(data, '\0', len))
        return refuse(reader, "its head holds a NUL");
    buffer_put(part, data, len);
    return 0;
}

static int finish_header(struct http_reader *reader)
{
    struct http_parsing *parsing = reader->parsing;
    struct buffer *value = &parsing->value;

    if (!parsing->has_value)
        return 0;
    while (value->len > 0 && isblank(value->data[value->len - 1]))
        value->len--;
    const char *name = buffer_text(&parsing->name), *text = buffer_text(value);
    bool added = name && text && (parsing->past_head || http_add(&reader->head, name, text));
    parsing->name.len = value->len = 0;
    parsing->has_value = false;
    return added ? 0 : refuse(reader, "a header is malformed, or there are too many");
}

static int on_begin(http_parser *parser)
{
    struct http_reader *reader = parser->data;
    struct http_parsing *parsing = reader->parsing;

    http_head_done(&reader->head);
    parsing->text.len = parsing->name.len = parsing->value.len = parsing->head_bytes = 0;
    parsing->has_value = parsing->past_head = false;
    return 0;
}

static int on_text(http_parser *parser, const char *data, size_t len)
{
    struct http_reader *reader = parser->data;

    for (size_t i = 0; i < len; i++) {
        if (iscntrl((uint8_t)data[i]))
            return refuse(reader, "its first line holds a control character");
    }
    return gather(reader, &reader->parsing->text, data, len);
}

static int on_name(http_parser *parser, const char *data, size_t len)
{
    struct http_reader *reader = parser->data;

    if (finish_header(reader) < 0)
        return -1;
    return gather(reader, &reader->parsing->name, data, len);
}

static int on_value(http_parser *parser, const char *data, size_t len)
{
    struct http_reader *reader = parser->data;

    reader->parsing->has_value = true;
    return gather(reader, &reader->parsing->value, data, len);
}

/* What will be sent on must say the same of the body's length as the library has understood. */
static bool framing_is_plain(const struct http_head *head, const http_parser *parser)
{
    const char *length = http_get(head, "Content-Length");
    size_t encodings = http_count(head, "Transfer-Encoding");

    if (encodings + http_count(head, "Content-Length") > 1 || head->chunked != (encodings == 1))
        return false;
    if (head->chunked)
        return !head->is_1_0 && http_is(head, "Transfer-Encoding", "chunked");
    if (!length)
        return !(parser->flags & F_CONTENTLENGTH);
    return *length && !length[strspn(length, "0123456789")] &&
           strtoull(length, NULL, 10) == parser->content_length;
}

static int on_head(http_parser *parser)
{
    struct http_reader *reader = parser->data;
    struct http_head *head = &reader->head;
    bool is_request = parser->type == HTTP_REQUEST;

    if (finish_header(reader) < 0)
        return -1;
    reader->parsing->past_head = true;
    const char *text = buffer_text(&reader->parsing->text);
    head->text = text ? strdup(text) : NULL;
    head->method = is_request ? http_method_str(parser->method) : NULL;
    head->status = parser->status_code;
    head->is_1_0 = parser->http_minor == 0;
    head->keep_alive = http_should_keep_alive(parser);
    head->chunked = parser->flags & F_CHUNKED;
    head->length = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
    if (!head->text || parser->http_major != 1 || parser->http_minor > 1)
        return refuse(reader, "it is not HTTP/1.0 or HTTP/1.1");
    if (!framing_is_plain(head, parser))
        return refuse(reader, "its length is ambiguous");

    bool bodiless = !is_request && (reader->answers_head || head->status < 200 ||
                                    head->status == 204 || head->status == 304);
    head->chunked &= !bodiless;
    announce(parser, HTTP_GOT_HEAD);
    return bodiless; /* 1 tells the library so */
}

static int on_body(http_parser *parser, const char *data, size_t len)
{
    ((struct http_reader *)parser->data)->body = cursor_over(data, len);
    return announce(parser, HTTP_GOT_BODY);
}

static int on_end(http_parser *parser)
{
    return announce(parser, HTTP_GOT_END);
}

static const http_parser_settings callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_text,
    .on_status = on_text,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

bool http_reader_init(struct http_reader *reader, enum http_kind kind)
{
    *reader = (struct http_reader){.parsing = calloc(1, sizeof(*reader->parsing))};
    if (!reader->parsing)
        return false;
    http_parser_init(&reader->parsing->parser,
                     kind == HTTP_REQUESTS ? HTTP_REQUEST : HTTP_RESPONSE);
    reader->parsing->parser.data = reader;
    return true;
}

void http_reader_done(struct http_reader *reader)
{
    http_head_done(&reader->head);
    if (reader->parsing) {
        buffer_done(&reader->parsing->text);
        buffer_done(&reader->parsing->name);
        buffer_done(&reader->parsing->value);
    }
    free(reader->parsing);
    reader->parsing = NULL;
}

static enum http_event execute(struct http_reader *reader, const uint8_t *data, size_t len,
                               size_t *ret_used)
{
    http_parser *parser = &reader->parsing->parser;

    reader->parsing->event = HTTP_MORE;
    *ret_used = http_parser_execute(parser, &callbacks, (const char *)data, len);
    if (HTTP_PARSER_ERRNO(parser) == HPE_OK || HTTP_PARSER_ERRNO(parser) == HPE_PAUSED) {
        http_parser_pause(parser, 0);
        return reader->parsing->event;
    }
    reader->problem = reader->problem ?: http_errno_description(HTTP_PARSER_ERRNO(parser));
    return HTTP_MALFORMED;
}

enum http_event http_read(struct http_reader *reader, struct cursor *input)
{
    size_t used = 0;

    if (cursor_left(input) == 0) /* which the library would take for the end */
        return HTTP_MORE;
    enum http_event event = execute(reader, input->data + input->pos, cursor_left(input), &used);
    cursor_take(input, used);
    return event;
}

bool http_read_end(struct http_reader *reader)
{
    size_t used;

    return execute(reader, NULL, 0, &used) == HTTP_GOT_END;
}
