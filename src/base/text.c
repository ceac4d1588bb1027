#include "base/text.h"

#include "base/io.h"

#include <iconv.h>
#include <stdarg.h>

static bool has_mark(const struct buffer *text, const char *mark)
{
    return text->len >= strlen(mark) && memcmp(text->data, mark, strlen(mark)) == 0;
}

static bool convert_utf16(struct buffer *text)
{
    AUTO_BUFFER struct buffer utf16 = *text;
    size_t room = 2 * utf16.len, left = room;

    *text = (struct buffer){0};
    char *from = (char *)utf16.data, *to = (char *)buffer_reserve(text, room);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    bool whole = to && iconv(converter, &from, &utf16.len, &to, &left) != (size_t)-1;
    iconv_close(converter);
    text->len = room - left;
    return whole;
}

int text_decode(struct buffer *text, const char *name, struct error *err)
{
    static const char utf8_mark[] = "\xef\xbb\xbf";

    if ((has_mark(text, "\xff\xfe") || has_mark(text, "\xfe\xff")) && !convert_utf16(text))
        return err_set(err, -EINVAL, "%s cannot be read as UTF-16; save it as UTF-8", name);
    if (has_mark(text, utf8_mark))
        buffer_consume(text, strlen(utf8_mark));
    const char *chars = buffer_text(text);
    if (!chars)
        return err_set(err, -ENOMEM, "out of memory");
    if (strlen(chars) != text->len)
        return err_set(err, -EINVAL, "%s is not UTF-8 text, since it holds a NUL; save it as UTF-8",
                       name);
    return 0;
}

static bool is_continuation(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

static size_t sequence_length(uint8_t lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/* Returns the length of the character at `bytes`, or 0 if there is no valid one. */
static size_t decode(const uint8_t *bytes, size_t len, uint32_t *ret_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t need = sequence_length(bytes[0]);

    if (need == 0 || need > len)
        return 0;
    uint32_t point = need == 1 ? bytes[0] : bytes[0] & (0x7fU >> need);
    for (size_t i = 1; i < need; i++) {
        if (!is_continuation(bytes[i]))
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    if (point < smallest[need] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return 0;
    *ret_point = point;
    return need;
}

static bool is_inert(uint32_t point, enum text_layout layout)
{
    if (point == '\n' || point == '\r' || point == '\t')
        return layout == TEXT_OUTPUT;
    bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool reorders = (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return !control && !reorders;
}

void text_escape(struct buffer *out, const void *data, size_t len, enum text_layout layout)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < len;) {
        uint32_t point = 0;
        size_t n = decode(bytes + i, len - i, &point);
        if (n > 0 && is_inert(point, layout)) {
            buffer_put(out, bytes + i, n);
            i += n;
        } else {
            char spelled[sizeof("\\xff")];
            snprintf(spelled, sizeof(spelled), "\\x%02x", bytes[i++]);
            buffer_put(out, spelled, strlen(spelled));
        }
    }
}

bool text_to_utf8(struct buffer *out, const void *data, size_t len)
{
    static const char replacement[] = "\xef\xbf\xbd";
    const uint8_t *bytes = data;
    size_t run = 0; /* where the valid bytes that are not yet copied begin */

    for (size_t i = 0; i < len;) {
        uint32_t point;
        size_t n = decode(bytes + i, len - i, &point);
        if (n == 0) {
            buffer_put(out, bytes + run, i - run);
            buffer_put(out, replacement, strlen(replacement));
            run = i + 1;
        }
        i += MAX(n, 1);
    }
    if (run < len)
        buffer_put(out, bytes + run, len - run);
    return run == 0;
}

size_t text_unfinished(const void *data, size_t len)
{
    const uint8_t *bytes = data;

    for (size_t tail = 1; tail <= MIN(len, 3); tail++) {
        if (!is_continuation(bytes[len - tail]))
            return sequence_length(bytes[len - tail]) > tail ? tail : 0;
    }
    return 0;
}

void text_quote_for_shell(struct buffer *out, const char *text)
{
    buffer_put(out, "'", 1);
    for (; *text; text++)
        buffer_put(out, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    buffer_put(out, "'", 1);
}

void say(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = {0};
    char message[2048] = "cloche: ";
    size_t prefix = strlen(message);
    va_list args;

    va_start(args, format);
    vsnprintf(message + prefix, sizeof(message) - prefix, format, args);
    va_end(args);
    text_escape(&line, message, strlen(message), TEXT_ONE_LINE);
    buffer_put(&line, "\n", 1);
    write_all(STDERR_FILENO, line.data, line.len);
}
