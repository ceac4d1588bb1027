#include "mcp/text_edit.h"

#include "base/units.h"
#include "mcp/utf16.h"

#include <ctype.h>
#include <unistr.h>

#define UTF8_MARK "\xef\xbb\xbf"
#define LINES_TOLD_MAX 8

static bool is_crlf(const struct cursor *text, size_t at)
{
    return at + 1 < text->len && text->data[at] == '\r' && text->data[at + 1] == '\n';
}

static struct cursor without_mark(struct cursor text)
{
    size_t len = strlen(UTF8_MARK);

    if (text.len < len || memcmp(text.data, UTF8_MARK, len) != 0)
        return text;
    return cursor_over(text.data + len, text.len - len);
}

/* Appends the text, with `line_end` in place of each LF and CRLF. */
static void put_with_line_end(struct buffer *out, struct cursor text, const char *line_end)
{
    for (size_t at = 0; at < text.len;) {
        const uint8_t *end = memchr(text.data + at, '\n', text.len - at);
        size_t len = end ? (size_t)(end - text.data) - at : text.len - at;
        buffer_put(out, text.data + at, len - (end && len > 0 && end[-1] == '\r'));
        buffer_put(out, line_end, end ? strlen(line_end) : 0);
        at += len + 1;
    }
}

/* A file's text with LF alone, and what is sought in it. */
struct search {
    struct buffer text, wanted;
};

static void search_done(struct search *search)
{
    buffer_done(&search->text);
    buffer_done(&search->wanted);
}

/* SIZE_MAX if there is none. */
static size_t find(const struct buffer *text, size_t from, const void *wanted, size_t len)
{
    const uint8_t *found =
        from < text->len ? memmem(text->data + from, text->len - from, wanted, len) : NULL;

    return found ? (size_t)(found - text->data) : SIZE_MAX;
}

static size_t find_next(const struct search *search, size_t from)
{
    return find(&search->text, from, search->wanted.data, search->wanted.len);
}

static size_t line_of(const struct buffer *text, size_t at)
{
    size_t line = 1;

    for (size_t i = 0; i < at; i++)
        line += text->data[i] == '\n';
    return line;
}

static int refuse_none(const struct search *search, struct error *err)
{
    const uint8_t *wanted = search->wanted.data;
    size_t start = 0, end;

    while (start < search->wanted.len && isspace(wanted[start]))
        start++;
    for (end = start; end < search->wanted.len && wanted[end] != '\n';)
        end++;
    while (end > start && isspace(wanted[end - 1]))
        end--;
    if (memmem(wanted, search->wanted.len, "\\x", 2))
        return err_set(
            err, -ENOENT,
            "old_text is not in the file. If read_file spelled a byte as \\xNN, match "
            "only the text beside it; otherwise read the file again, and copy it exactly");
    size_t at = end > start ? find(&search->text, 0, wanted + start, end - start) : SIZE_MAX;
    if (at == SIZE_MAX)
        return err_set(err, -ENOENT,
                       "old_text is not in the file; read the file again, and copy it exactly");
    return err_set(err, -ENOENT,
                   "old_text is not in the file. Its first line is at line %zu, but the spaces or "
                   "the lines after it differ; read the file again, and copy it exactly",
                   line_of(&search->text, at));
}

/* Matches that overlap count, since either could be meant. */
static int refuse_several(const struct search *search, size_t at, struct error *err)
{
    AUTO_BUFFER struct buffer lines = {0};

    for (size_t i = 0; i < LINES_TOLD_MAX && at != SIZE_MAX; i++) {
        buffer_printf(&lines, "%s%zu", i ? ", " : "", line_of(&search->text, at));
        at = find_next(search, at + 1);
    }
    return err_set(err, -EINVAL,
                   "old_text is in the file more than once, at lines %s%s; add the text around "
                   "the one that you mean, or set replace_all",
                   buffer_text(&lines) ?: "", at == SIZE_MAX ? "" : " and more");
}

/* Moves through the file by `len` bytes of its text with LF alone. */
static void skip(struct cursor *file, size_t len)
{
    for (; len > 0; len--)
        file->pos += is_crlf(file, file->pos) ? 2 : 1;
}

/* How the line at a place in the file ends. The last line goes by the one before it. */
struct line_end {
    size_t until; /* the answer holds for places before this one */
    bool is_crlf;
};

static void find_line_end(const struct cursor *file, struct line_end *end)
{
    if (file->pos < end->until)
        return;
    const uint8_t *found = memchr(file->data + file->pos, '\n', cursor_left(file));
    end->until = found ? (size_t)(found - file->data) + 1 : SIZE_MAX;
    found = found ?: memrchr(file->data, '\n', file->pos);
    end->is_crlf = found && found > file->data && found[-1] == '\r';
}

static int replace(struct text_edit *edit, const struct search *search, struct cursor file,
                   struct cursor new_text, struct buffer *out, struct error *err)
{
    struct line_end end = {0};

    for (size_t done = 0, at; (at = find_next(search, done)) != SIZE_MAX; edit->count++) {
        size_t from = file.pos;
        skip(&file, at - done);
        buffer_put(out, file.data + from, file.pos - from);
        find_line_end(&file, &end);
        put_with_line_end(out, new_text, end.is_crlf ? "\r\n" : "\n");
        skip(&file, search->wanted.len);
        done = at + search->wanted.len;
        if (out->len + cursor_left(&file) > TEXT_EDIT_MAX_BYTES)
            return err_set(err, -EFBIG, "the file would grow past %s; use run_command",
                           format_size(TEXT_EDIT_MAX_BYTES).text);
    }
    buffer_put(out, file.data + file.pos, cursor_left(&file));
    return 0;
}

static bool is_ascii(struct cursor text)
{
    while (text.pos < text.len && text.data[text.pos] < 0x80)
        text.pos++;
    return cursor_left(&text) == 0;
}

static bool has_byte(struct cursor text, char byte)
{
    return text.len > 0 && memchr(text.data, byte, text.len);
}

/* Only ASCII is spelled the same in UTF-8 as in Latin-1, Windows-1252 and their like. */
static int check_encoding(const struct text_edit *edit, struct cursor file, struct error *err)
{
    if (file.len == 0)
        return 0;
    if (has_byte(file, '\0'))
        return err_set(err, -EINVAL,
                       "the file has NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte "
                       "order mark; change it with run_code");
    bool has_lines = has_byte(edit->old_text, '\n') || has_byte(edit->new_text, '\n');
    if (has_lines && has_byte(file, '\r') && !has_byte(file, '\n'))
        return err_set(err, -EINVAL, "the file's lines end in CR alone; end yours the same way");
    if (u8_check(file.data, file.len) && !(is_ascii(edit->old_text) && is_ascii(edit->new_text)))
        return err_set(err, -EINVAL,
                       "the file is not UTF-8, so both texts must be plain ASCII; otherwise change "
                       "it with run_code, in its own encoding, which may be Windows-1252");
    return 0;
}

static int edit_bytes(struct text_edit *edit, const struct buffer *bytes, struct buffer *out,
                      struct error *err)
{
    const struct cursor file = without_mark(cursor_over(bytes->data, bytes->len));
    bool has_mark = file.len < bytes->len;
    AUTO(search_done) struct search search = {0};

    int r = check_encoding(edit, file, err);
    if (r < 0)
        return r;
    put_with_line_end(&search.text, file, "\n");
    put_with_line_end(&search.wanted, has_mark ? without_mark(edit->old_text) : edit->old_text,
                      "\n");
    if (bytes->failed || search.text.failed || search.wanted.failed)
        return err_set(err, -ENOMEM, "out of memory");
    if (search.wanted.len == 0)
        return err_set(err, -EINVAL,
                       "old_text is empty; to insert, replace a line nearby with itself and the "
                       "new text, and for a whole file use write_file");
    size_t first = find_next(&search, 0);
    if (first == SIZE_MAX)
        return refuse_none(&search, err);
    if (!edit->replaces_all && find_next(&search, first + 1) != SIZE_MAX)
        return refuse_several(&search, first, err);

    edit->count = 0;
    edit->first_line = line_of(&search.text, first);
    buffer_put(out, bytes->data, bytes->len - file.len);
    return replace(edit, &search, file, has_mark ? without_mark(edit->new_text) : edit->new_text,
                   out, err);
}

static int edit_utf16(struct text_edit *edit, const struct buffer *file, struct buffer *out,
                      struct error *err)
{
    AUTO_BUFFER struct buffer before = {0};
    AUTO_BUFFER struct buffer after = {0};

    if (!utf16_take(&before, file))
        return err_set(err, -EINVAL, "the file begins as UTF-16 but is not that; use run_code");
    int r = edit_bytes(edit, &before, &after, err);
    if (r < 0)
        return r;
    out->failed = after.failed || !utf16_put(out, &after, file);
    return 0;
}

int text_edit_apply(struct text_edit *edit, const struct buffer *file, struct buffer *out,
                    struct error *err)
{
    int r =
        utf16_has_mark(file) ? edit_utf16(edit, file, out, err) : edit_bytes(edit, file, out, err);
    if (r < 0)
        return r;
    return out->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}
