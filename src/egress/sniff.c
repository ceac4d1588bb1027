#include "egress/sniff.h"

#include "base/buffer.h"

#include <ctype.h>
#include <strings.h>

#define TLS_HANDSHAKE 22
#define TLS_MAJOR 3
#define TLS_CLIENT_HELLO 1
#define TLS_SERVER_NAME 0

/* Bytes that follow their own length. */
static struct cursor take_vector(struct cursor *cur, size_t width)
{
    size_t len = cursor_big_endian(cur, width);
    const uint8_t *bytes = cursor_take(cur, len);

    return (struct cursor){.data = bytes, .len = bytes ? len : 0, .failed = cur->failed};
}

static bool read_server_name(struct cursor *hello, struct host *ret_name)
{
    const size_t version_and_random = 2 + 32;
    unsigned found = 0;

    cursor_take(hello, version_and_random);
    take_vector(hello, 1); /* the session */
    take_vector(hello, 2); /* the ciphers */
    take_vector(hello, 1); /* the kinds of compression */
    struct cursor extensions = take_vector(hello, 2);
    while (!extensions.failed && cursor_left(&extensions) > 0) {
        size_t type = cursor_big_endian(&extensions, 2);
        struct cursor extension = take_vector(&extensions, 2);
        if (type != TLS_SERVER_NAME)
            continue;
        struct cursor list = take_vector(&extension, 2);
        size_t kind = cursor_big_endian(&list, 1);
        struct cursor name = take_vector(&list, 2);
        if (kind != 0 || !cursor_finished(&list) || !cursor_finished(&extension) ||
            !host_parse((const char *)name.data, name.len, ret_name))
            return false;
        found++;
    }
    return found == 1 && !extensions.failed && cursor_finished(hello);
}

/* A hello may be cut across any number of records. */
static enum sniffed sniff_tls(const uint8_t *data, size_t len, struct host *ret_name)
{
    struct cursor records = cursor_over(data, len);
    AUTO_BUFFER struct buffer joined = {0};

    for (;;) {
        size_t type = cursor_big_endian(&records, 1);
        cursor_take(&records, 2);
        struct cursor record = take_vector(&records, 2);
        if (records.failed)
            return len < SNIFF_MAX_BYTES ? SNIFFED_TOO_LITTLE : SNIFFED_TLS;
        if (type != TLS_HANDSHAKE)
            return SNIFFED_TLS;
        buffer_put(&joined, record.data, record.len);

        struct cursor messages = cursor_over(joined.data, joined.len);
        size_t message_type = cursor_big_endian(&messages, 1);
        struct cursor hello = take_vector(&messages, 3);
        if (messages.failed)
            continue;
        if (message_type != TLS_CLIENT_HELLO || !read_server_name(&hello, ret_name))
            *ret_name = (struct host){0};
        return SNIFFED_TLS;
    }
}

/* As loosely as any server might: a word, a space, and "HTTP/" later on that line. */
static enum sniffed sniff_text(const char *text, size_t len)
{
    const size_t longest_method = 32;
    size_t at = 0, word = 0;

    while (at < len && isspace((uint8_t)text[at]))
        at++;
    for (; at < len && (isalnum((uint8_t)text[at]) || text[at] == '-' || text[at] == '_'); at++)
        word++;
    if (word > longest_method || (at < len && (!isspace((uint8_t)text[at]) || text[at] == '\n')))
        return SNIFFED_OTHER;

    bool has_path = len - at > 1 && text[at + 1] == '/';
    for (; at < len && text[at] != '\n'; at++) {
        if (len - at > 5 && isspace((uint8_t)text[at]) &&
            strncasecmp(text + at + 1, "HTTP/", 5) == 0)
            return SNIFFED_HTTP;
    }
    if (at < len)
        return SNIFFED_OTHER;
    return len >= SNIFF_MAX_BYTES ? SNIFFED_HTTP : has_path ? SNIFFED_TOO_LITTLE : SNIFFED_UNSURE;
}

enum sniffed sniff(const uint8_t *data, size_t len, struct host *ret_name)
{
    *ret_name = (struct host){0};
    if (len == 0)
        return SNIFFED_TOO_LITTLE;
    if (data[0] == TLS_HANDSHAKE && (len == 1 || data[1] == TLS_MAJOR))
        return sniff_tls(data, len, ret_name);
    return sniff_text((const char *)data, len);
}
