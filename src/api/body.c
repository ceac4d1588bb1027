/* Jansson parses only what is in memory, at several times its size. So a long body goes through a
 * sieve, which knows only where strings begin and end and how deep they lie. It hands each long
 * string to Jansson in pieces, and leaves "OFFSET+SIZE" in its place. Jansson then judges the rest.
 */
#include "api/body.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <nettle/base64.h>
#include <strings.h>

#define BODY_MAX_BYTES MIB
#define BODY_MS 60000
#define LONG_MAX_BYTES GIB
#define LONG_LEAST_BYTES_PER_MS 16
#define REST_MAX_VALUES 300000 /* which cost far more memory than their text */
#define PIECE_BYTES (64 * KIB)
#define FILE_DEPTH 3 /* the body, its list, and a file */

/* Clients such as curl give a form's type, or none, to whatever they send. */
static int check_type(const struct http_link *link, struct error *err)
{
    static const char *const taken[] = {"application/json", "application/x-www-form-urlencoded",
                                        "application/octet-stream"};
    const char *type = http_get(&link->reader.head, "Content-Type") ?: taken[0];
    const char *encoding = http_get(&link->reader.head, "Content-Encoding") ?: "identity";

    if (!link->in_body)
        return 0;
    if (strcasecmp(encoding, "identity") != 0)
        return err_set(err, -EMEDIUMTYPE, "the body must not be compressed, and this is %.40s",
                       encoding);
    for (size_t i = 0; i < ARRAY_LEN(taken); i++) {
        if (strncasecmp(type, taken[i], strlen(taken[i])) == 0)
            return 0;
    }
    return err_set(err, -EMEDIUMTYPE,
                   "the body must be JSON, with the Content-Type application/json, not %.*s",
                   (int)MIN(strcspn(type, ";"), 80), type);
}

static int explain_reading(int code, uint64_t limit, struct error *err)
{
    if (code == -EFBIG)
        return err_set(err, code, "this request's body may have at most %s",
                       format_size(limit).text);
    if (code == -ETIMEDOUT)
        return err_set(err, -EINVAL, "the request's body came too slowly");
    return err_set(err, -EINVAL, "the request's body was cut short");
}

/* Without Jansson's quotation, which may be part of a secret. */
static const char *describe_problem(json_error_t *problem)
{
    char *quoted = strstr(problem->text, " near '");

    if (json_error_code(problem) == json_error_null_character)
        return "only a file's content and stdin can have \\u0000";
    if (quoted)
        *quoted = '\0';
    return problem->text;
}

/* `is_whole` says that a place in the text is the same place in the body. */
static int parse(struct buffer *text, bool is_whole, json_t **ret_object, struct error *err)
{
    json_error_t problem = {0};

    int r = text_decode(text, "the body", err);
    if (r < 0)
        return r;
    if (!json_is_shallow((char *)text->data))
        return err_set(err, -EFBIG, "JSON may be nested at most %d deep", JSON_NESTING_MAX);
    json_auto_t *value = text->len ? json_loadb((char *)text->data, text->len,
                                                JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem)
                                   : json_object();
    if (json_is_object(value)) {
        *ret_object = json_incref(value);
        return 0;
    }
    if (value)
        return err_set(err, -EINVAL, "the body must be a JSON object, in { and }");
    if (!is_whole)
        return err_set(err, -EINVAL, "the body must be a JSON object: %s on line %d",
                       describe_problem(&problem), problem.line);
    return err_set(err, -EINVAL, "the body must be a JSON object: %s at byte %d",
                   describe_problem(&problem), problem.position);
}

int body_read(struct http_link *link, json_t **ret_object, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = check_type(link, err);
    if (r < 0)
        return r;
    link->deadline_ms = clock_ms() + BODY_MS;
    r = http_link_read_all(link, &text, BODY_MAX_BYTES);
    link->deadline_ms = 0;
    if (r < 0)
        return explain_reading(r, BODY_MAX_BYTES, err);
    return parse(&text, true, ret_object, err);
}

static const struct long_member {
    const char *key;
    int depth;
    bool is_base64;
} long_members[] = {
    {"stdin", 1, false},
    {"stdin_base64", 1, true},
    {"content", FILE_DEPTH, false},
    {"content_base64", FILE_DEPTH, true},
};

struct sieve {
    struct long_body *body;
    struct buffer rest;
    size_t rest_limit, values;
    int depth;
    bool has_sifted;

    bool in_string;
    enum {
        ESCAPE_NONE = 0, /* from 1 to 4, the digits of \uXXXX that are still to come */
        ESCAPE_BEGUN = 5,
    } escape;
    size_t string_start, string_end; /* in `rest`, of the latest, with its quotes */

    /* The long member whose value comes next, or is being read. */
    const struct long_member *member;
    struct spool *spool;
    uint64_t offset;
    struct buffer piece; /* begins with a quote */
    struct base64_decode_ctx base64;
};

static void sieve_done(struct sieve *sieve)
{
    buffer_done(&sieve->rest);
    buffer_done(&sieve->piece);
}

static const struct long_member *find_member(const struct sieve *sieve)
{
    size_t len = sieve->string_end - sieve->string_start;
    bool may_be = (sieve->depth == 1 || sieve->depth == FILE_DEPTH) && len < KIB;
    json_auto_t *key = may_be ? json_loadb((char *)sieve->rest.data + sieve->string_start, len,
                                           JSON_DECODE_ANY, NULL)
                              : NULL;

    for (size_t i = 0; json_is_string(key) && i < ARRAY_LEN(long_members); i++) {
        const struct long_member *member = &long_members[i];
        if (member->depth == sieve->depth && str_equal(member->key, json_string_value(key)))
            return member;
    }
    return NULL;
}

static int refuse_base64(const struct sieve *sieve, struct error *err)
{
    return err_set(err, -EINVAL,
                   "\"%s\" must be base64, with + and / and padded with =", sieve->member->key);
}

static int keep_text(struct sieve *sieve, const char *text, size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    size_t count = BASE64_DECODE_LENGTH(len);

    if (!sieve->member->is_base64)
        return spool_add(sieve->spool, text, len, err);
    uint8_t *room = buffer_reserve(&bytes, count + 1);
    if (!room)
        return err_set(err, -ENOMEM, "out of memory");
    if (!base64_decode_update(&sieve->base64, &count, room, len, text))
        return refuse_base64(sieve, err);
    return spool_add(sieve->spool, room, count, err);
}

static int keep_piece(struct sieve *sieve, struct error *err)
{
    struct buffer *piece = &sieve->piece;
    json_error_t problem;

    buffer_put(piece, "\"", 1);
    if (piece->failed)
        return err_set(err, -ENOMEM, "out of memory");
    const char *text = (char *)piece->data;
    size_t len = piece->len;
    piece->len = 1;
    if (sieve->member->is_base64 && !memchr(text, '\\', len))
        return keep_text(sieve, text + 1, len - 2, err);
    json_auto_t *string = json_loadb(text, len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!string)
        return err_set(err, -EINVAL, "\"%s\" is not a string of JSON: %s; send bytes as base64",
                       sieve->member->key, describe_problem(&problem));
    return keep_text(sieve, json_string_value(string), json_string_length(string), err);
}

/* Not within a character: an escape, a pair of surrogates, or a sequence of UTF-8. */
static bool may_cut_before(const struct sieve *sieve, uint8_t byte)
{
    const char *last = (char *)sieve->piece.data + sieve->piece.len - strlen("\\uD800");
    bool is_half = strncasecmp(last, "\\ud", 3) == 0 && strchr("89abAB", last[3]);

    return sieve->escape == ESCAPE_NONE && !is_half && (byte & 0xc0) != 0x80;
}

/* Returns whether this byte ends the string. */
static bool follow_string(struct sieve *sieve, uint8_t byte)
{
    if (sieve->escape == ESCAPE_BEGUN)
        sieve->escape = byte == 'u' ? 4 : ESCAPE_NONE;
    else if (sieve->escape != ESCAPE_NONE)
        sieve->escape--;
    else if (byte == '\\')
        sieve->escape = ESCAPE_BEGUN;
    else
        sieve->in_string = byte != '"';
    return !sieve->in_string;
}

static int end_long_string(struct sieve *sieve, struct error *err)
{
    int r = keep_piece(sieve, err);
    if (r < 0)
        return r;
    if (!base64_decode_final(&sieve->base64))
        return refuse_base64(sieve, err);
    buffer_printf(&sieve->rest, "%" PRIu64 "+%" PRIu64 "\"", sieve->offset,
                  sieve->spool->size - sieve->offset);
    sieve->member = NULL;
    sieve->has_sifted = true;
    return 0;
}

static int sift_long_string(struct sieve *sieve, struct cursor *part, struct error *err)
{
    size_t held = sieve->piece.len;
    const uint8_t *next = part->data + part->pos;

    /* Only a malformed string can put off the cut for long. */
    if (held >= PIECE_BYTES && (may_cut_before(sieve, *next) || held >= 2 * PIECE_BYTES))
        return keep_piece(sieve, err);
    size_t most = MIN(cursor_left(part), held < PIECE_BYTES ? PIECE_BYTES - held : 1), len = 0;
    while (len < most && !follow_string(sieve, next[len]))
        len++;
    buffer_put(&sieve->piece, next, len);
    cursor_take(part, len + !sieve->in_string);
    if (sieve->piece.failed)
        return err_set(err, -ENOMEM, "out of memory");
    return sieve->in_string ? 0 : end_long_string(sieve, err);
}

static void begin_string(struct sieve *sieve)
{
    sieve->in_string = true;
    sieve->string_start = sieve->string_end = sieve->rest.len - 1;
    if (!sieve->member)
        return;
    sieve->spool = sieve->depth == 1 ? &sieve->body->input : &sieve->body->files;
    sieve->offset = sieve->spool->size;
    sieve->piece.len = 0;
    buffer_put(&sieve->piece, "\"", 1);
    base64_decode_init(&sieve->base64);
}

static int sift_byte(struct sieve *sieve, uint8_t byte, struct error *err)
{
    buffer_put(&sieve->rest, &byte, 1);
    if (sieve->rest.failed)
        return err_set(err, -ENOMEM, "out of memory");
    if (byte == '\0' || byte >= 0xfe) /* parse() would take UTF-16, in which we see no member */
        return err_set(err, -EINVAL, "the body must be JSON in UTF-8, and not UTF-16 or binary");
    if (sieve->in_string) {
        if (follow_string(sieve, byte))
            sieve->string_end = sieve->rest.len;
    } else if (byte == '"') {
        begin_string(sieve);
    } else if (!strchr(" \t\r\n", byte)) {
        sieve->member = byte == ':' ? find_member(sieve) : NULL;
        sieve->depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        sieve->values += strchr(",[{", byte) != NULL;
    }
    if (sieve->rest.len > sieve->rest_limit || sieve->values > REST_MAX_VALUES)
        return err_set(err, -EFBIG,
                       "apart from stdin and the files' contents, the body may have %s and %d "
                       "values; put the rest in a file, and many files in an archive",
                       format_size(sieve->rest_limit).text, REST_MAX_VALUES);
    return 0;
}

static int sift(struct sieve *sieve, struct cursor part, struct error *err)
{
    int r = 0;

    while (r == 0 && cursor_left(&part) > 0) {
        if (sieve->in_string && sieve->member)
            r = sift_long_string(sieve, &part, err);
        else
            r = sift_byte(sieve, *cursor_take(&part, 1), err);
    }
    return r;
}

static int sift_all(struct sieve *sieve, struct http_link *link, struct error *err)
{
    uint64_t began_ms = clock_ms(), total = 0;
    struct cursor part;

    while (MAX(total, link->reader.head.chunked ? 0 : link->reader.head.length) <= LONG_MAX_BYTES) {
        link->deadline_ms = began_ms + BODY_MS + total / LONG_LEAST_BYTES_PER_MS;
        int r = http_link_read(link, &part);
        link->deadline_ms = 0;
        if (r <= 0)
            return r < 0 ? explain_reading(r, LONG_MAX_BYTES, err) : 0;
        total += part.len;
        r = sift(sieve, part, err);
        if (r < 0)
            return r;
    }
    return explain_reading(-EFBIG, LONG_MAX_BYTES, err);
}

int long_body_read(struct long_body *body, struct http_link *link, size_t rest_limit,
                   struct error *err)
{
    AUTO(sieve_done) struct sieve sieve = {.body = body, .rest_limit = rest_limit};

    int r = check_type(link, err);
    if (r < 0)
        return r;
    r = sift_all(&sieve, link, err);
    if (r < 0)
        return r;
    return parse(&sieve.rest, !sieve.has_sifted, &body->object, err);
}

void long_body_done(struct long_body *body)
{
    json_decref(body->object);
    body->object = NULL;
    spool_done(&body->input);
    spool_done(&body->files);
}

struct extent long_body_extent(const json_t *string)
{
    char *size = NULL;

    uint64_t offset = strtoull(json_string_value(string) ?: "", &size, 10);
    return (struct extent){offset, strtoull(size, NULL, 10)};
}
