/* What HTTP messages carry: uploads, Connect's frames, and a response or a WebSocket in which a
 * secret is masked. The first byte picks one. */
#include "base/io.h"
#include "egress/websocket.h"
#include "fuzz.h"
#include "http/frames.h"
#include "http/upload.h"

#include <sys/mman.h>

#define SECRET "a/b\"c=de"

static void read_upload(struct http_link *link)
{
    AUTO(upload_done) struct upload upload = {0};
    char name[PATH_MAX];
    struct cursor part;
    struct error err;

    int r = upload_init(&upload, link, &err);
    while (r == 0 && upload_next(&upload, name, &err) > 0) {
        while ((r = upload_read(&upload, &part, &err)) > 0)
            continue;
    }
}

static void read_frames(struct http_link *link)
{
    AUTO_BUFFER struct buffer pending = {0};
    json_t *message;
    uint8_t flags;

    while (frame_read(link, &pending, &flags, &message) > 0)
        json_decref(message);
}

/* Bytes change just where they would if all had come at once. */
static void check_masked(struct mask *mask, struct buffer *plain, const struct buffer *masked)
{
    fuzz_require(mask_whole(mask, plain->data, plain->len) && plain->len == masked->len);
    if (masked->len == 0)
        return;
    fuzz_require(!memmem(masked->data, masked->len, SECRET, strlen(SECRET)));
    fuzz_require(memcmp(plain->data, masked->data, masked->len) == 0);
}

static void read_masked(struct http_link *link, size_t piece)
{
    AUTO(mask_done) struct mask mask = {0};
    AUTO(mask_stream_done) struct mask_stream stream = {0};
    AUTO_BUFFER struct buffer body = {0};
    AUTO_BUFFER struct buffer masked = {0};

    fuzz_require(mask_add(&mask, SECRET));
    http_link_read_all(link, &body, MIB);
    for (size_t at = 0; at < body.len; at += piece) {
        fuzz_require(mask_stream_put(&stream, &mask, body.data + at, MIN(piece, body.len - at)));
        struct cursor ready = mask_stream_take(
            &stream, &mask, at + piece < body.len ? MASK_HOLD_DOUBTFUL : MASK_HOLD_NOTHING);
        buffer_put(&masked, ready.data, ready.len);
    }
    check_masked(&mask, &body, &masked);
}

/* Returns whether the frames were well formed. */
static bool pass_frames(struct mask *mask, struct cursor input, size_t piece, struct buffer *out)
{
    AUTO(websocket_done) struct websocket socket = {0};

    for (size_t all = input.len, seen = input.pos; seen < all;) {
        input.len = seen += MIN(piece, all - seen);
        if (websocket_pass(&socket, mask, &input, out))
            return false;
        fuzz_require(mask_stream_held(&socket.payload) < MAX(mask->longest, 1));
        fuzz_require(socket.in_frame || socket.in_message || !mask_stream_held(&socket.payload));
    }
    return true;
}

/* What a client would make of the frames: the messages' bytes, with a line break after each. */
static void join_messages(struct cursor frames, struct buffer *messages, struct buffer *controls)
{
    for (const uint8_t *start; (start = cursor_take(&frames, 2));) {
        struct buffer *out = start[0] & 8 ? controls : messages;
        size_t width = start[1] == 126 ? 2 : start[1] == 127 ? 8 : 0;
        uint64_t len = width ? 0 : start[1];

        for (; width > 0; width--)
            len = len << 8 | fuzz_byte(&frames);
        size_t present = MIN(len, cursor_left(&frames));
        if (frames.failed)
            return;
        buffer_put(out, cursor_take(&frames, present), present);
        buffer_put(out, "\n", start[0] & 0x80 && present == len);
    }
}

/* No secret is left, no more than a secret's length is missing, and only stars are new. */
static void check_joined(const struct mask *mask, const struct buffer *sent,
                         const struct buffer *got, size_t most_missing)
{
    fuzz_require(got->len <= sent->len && sent->len - got->len <= most_missing);
    fuzz_require(got->len == 0 || !memmem(got->data, got->len, SECRET, strlen(SECRET)));
    for (size_t i = 0; i < got->len; i++)
        fuzz_require(got->data[i] == sent->data[i] ||
                     (got->data[i] == '*' && mask->has_overwritten));
}

static void check_messages(const struct mask *mask, struct cursor sent, struct cursor got,
                           bool is_well_formed)
{
    AUTO_BUFFER struct buffer sent_messages = {0};
    AUTO_BUFFER struct buffer sent_controls = {0};
    AUTO_BUFFER struct buffer got_messages = {0};
    AUTO_BUFFER struct buffer got_controls = {0};

    join_messages(sent, &sent_messages, &sent_controls);
    join_messages(got, &got_messages, &got_controls);
    check_joined(mask, &sent_messages, &got_messages, is_well_formed ? mask->longest : SIZE_MAX);
    check_joined(mask, &sent_controls, &got_controls, is_well_formed ? 125 : SIZE_MAX);
}

/* What is written must be well formed: read again, it comes out the same. */
static void read_websocket(struct cursor input)
{
    AUTO(mask_done) struct mask mask = {0};
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    size_t piece = 1 + fuzz_byte(&input) % 32;

    fuzz_require(mask_add(&mask, SECRET));
    bool is_well_formed = pass_frames(&mask, input, piece, &once);
    check_messages(&mask, input, cursor_over(once.data, once.len), is_well_formed);
    fuzz_require(
        pass_frames(&(struct mask){0}, cursor_over(once.data, once.len), SIZE_MAX, &twice));
    fuzz_require(twice.len == once.len &&
                 (once.len == 0 || memcmp(once.data, twice.data, once.len) == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    uint8_t choice = fuzz_byte(&input);
    bool is_request = choice == 'u' || choice == 'f';

    if (choice == 'w') {
        read_websocket(input);
        return 0;
    }
    AUTO(http_link_done) struct http_link link;
    int fd = memfd_create("message", 0);
    fuzz_require(write_all_at(fd, data + input.pos, cursor_left(&input), 0) == 0);
    fuzz_require(http_link_init(&link, fd, is_request ? HTTP_REQUESTS : HTTP_RESPONSES));
    if (http_link_read_head(&link) < 0)
        return 0;
    if (choice == 'u')
        read_upload(&link);
    else if (choice == 'f')
        read_frames(&link);
    else
        read_masked(&link, 1 + choice % 16);
    return 0;
}
