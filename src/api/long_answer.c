#include "api/long_answer.h"

#include "base/encoding.h"
#include "base/io.h"
#include "base/text.h"

#define PIECE_BYTES (48 * KIB) /* a multiple of 3, so that base64 needs no padding in between */
#define DUMP_FLAGS (JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9))

struct long_answer long_answer_begin(struct http_link *link)
{
    http_link_begin(link, 200, "application/json", -1, "");
    return (struct long_answer){link, {0}};
}

static void send_text(struct long_answer *answer, size_t at_least)
{
    answer->link->failed |= answer->text.failed;
    if (answer->text.len < at_least)
        return;
    http_link_write(answer->link, answer->text.data, answer->text.len);
    answer->text.len = 0;
}

void long_answer_end(struct long_answer *answer)
{
    long_answer_put(answer, "\n");
    send_text(answer, 0);
    http_link_end(answer->link);
    buffer_done(&answer->text);
}

void long_answer_put(struct long_answer *answer, const char *json)
{
    buffer_put(&answer->text, json, strlen(json));
    send_text(answer, PIECE_BYTES);
}

/* Without its last character, and the first `skipped`. Releases `value`. */
static void put_part(struct long_answer *answer, json_t *value, size_t skipped)
{
    AUTO_FREE char *text = json_dumps(value, DUMP_FLAGS);

    json_decref(value);
    answer->link->failed |= !text;
    if (!text)
        return;
    text[strlen(text) - 1] = '\0';
    long_answer_put(answer, text + skipped);
}

void long_answer_open_object(struct long_answer *answer, json_t *object)
{
    put_part(answer, object, 0);
}

/* Returns the length of what it has read from the start of `rest`, or 0 if there is no more to do.
 */
static size_t read_piece(struct long_answer *answer, const struct spool *spool, struct extent rest,
                         uint8_t piece[PIECE_BYTES])
{
    size_t len = MIN(rest.size, PIECE_BYTES);

    answer->link->failed |= len > 0 && read_exactly_at(spool->fd, piece, len, rest.offset) < 0;
    return answer->link->failed ? 0 : len;
}

void long_answer_add_base64(struct long_answer *answer, const char *key, const struct spool *spool,
                            struct extent extent)
{
    uint8_t piece[PIECE_BYTES];

    buffer_printf(&answer->text, ",\"%s_base64\":\"", key);
    for (size_t len; (len = read_piece(answer, spool, extent, piece)) > 0;) {
        base64_put(&answer->text, piece, len);
        send_text(answer, PIECE_BYTES);
        extent = (struct extent){extent.offset + len, extent.size - len};
    }
    long_answer_put(answer, "\"");
}

void long_answer_add_bytes(struct long_answer *answer, const char *key, const struct spool *spool)
{
    AUTO_BUFFER struct buffer valid = {0};
    struct extent rest = {0, spool->size};
    uint8_t piece[PIECE_BYTES];
    bool is_faithful = true;

    buffer_printf(&answer->text, ",\"%s\":\"", key);
    for (size_t len; (len = read_piece(answer, spool, rest, piece)) > 0;) {
        len -= len < rest.size ? text_unfinished(piece, len) : 0;
        valid.len = 0;
        is_faithful &= text_to_utf8(&valid, piece, len);
        put_part(answer, json_stringn_nocheck(buffer_text(&valid), valid.len), strlen("\""));
        rest = (struct extent){rest.offset + len, rest.size - len};
    }
    long_answer_put(answer, "\"");
    if (!is_faithful)
        long_answer_add_base64(answer, key, spool, (struct extent){0, spool->size});
}
