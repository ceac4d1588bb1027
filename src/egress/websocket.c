#include "egress/websocket.h"

#include <endian.h>
#include <strings.h>

#define PROTOCOL_HEADER "Sec-WebSocket-Protocol"
#define SEPARATORS ", \t"
#define OUT_OF_MEMORY "the proxy is out of memory"

/* A frame's first byte. */
#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
#define CONTROL 0x08
#define CONTINUATION 0
/* Its second is a length, or says that one follows. */
#define XORED 0x80
#define LENGTH_OF_2_BYTES 126
#define LENGTH_OF_8_BYTES 127
#define CONTROL_MAX_BYTES 125
#define PAYLOAD_MAX_BYTES (UINT64_C(1) << 62)

char *websocket_offers(const struct http_head *request)
{
    AUTO_BUFFER struct buffer list = {0};

    EACH_HEADER (header, request) {
        if (strcasecmp(header->name, PROTOCOL_HEADER) == 0)
            buffer_printf(&list, "%s,", header->value);
    }
    return buffer_text(&list) ? strdup((char *)list.data) : NULL;
}

/* Returns the guest's name for the offer that the server chose, or NULL. It cuts up both lists. */
static const char *find_offer(const char *chosen, char *sent, char *guests)
{
    char *sent_rest, *guests_rest;
    const char *found = NULL;
    const char *real = strtok_r(sent, SEPARATORS, &sent_rest);
    const char *shown = strtok_r(guests, SEPARATORS, &guests_rest);

    while (real && shown) {
        if (!found && str_equal(real, chosen))
            found = shown;
        real = strtok_r(NULL, SEPARATORS, &sent_rest);
        shown = strtok_r(NULL, SEPARATORS, &guests_rest);
    }
    return found;
}

const char *websocket_vet_answer(struct http_head *response, const struct http_head *request,
                                 const char *guests_offers)
{
    const char *chosen = http_get(response, PROTOCOL_HEADER);

    if (!http_is(response, "Upgrade", "websocket"))
        return "the server changed to another protocol than WebSocket";
    if (*(http_get(response, "Sec-WebSocket-Extensions") ?: ""))
        return "the server chose a WebSocket extension unasked, so its messages cannot be searched "
               "for the secret";
    if (!chosen || !*chosen)
        return NULL;

    AUTO_FREE char *sent = websocket_offers(request);
    AUTO_FREE char *guests = strdup(guests_offers);
    if (!sent || !guests)
        return OUT_OF_MEMORY;
    /* One that was not offered is masked like any other header, and the guest can refuse it. */
    const char *offer = find_offer(chosen, sent, guests);
    return !offer || http_set(response, PROTOCOL_HEADER, offer) ? NULL : OUT_OF_MEMORY;
}

void websocket_done(struct websocket *socket)
{
    mask_stream_done(&socket->payload);
}

static void put_header(struct buffer *out, uint8_t first_byte, uint64_t len)
{
    size_t width = len < LENGTH_OF_2_BYTES ? 0 : len <= UINT16_MAX ? 2 : 8;
    uint8_t second = width == 0 ? (uint8_t)len : width == 2 ? LENGTH_OF_2_BYTES : LENGTH_OF_8_BYTES;
    uint64_t big_endian = htobe64(len);

    buffer_put(out, (uint8_t[]){first_byte, second}, 2);
    buffer_put(out, (uint8_t *)&big_endian + sizeof(big_endian) - width, width);
}

static void begin_fragment(struct websocket *socket, struct buffer *out, uint64_t len)
{
    put_header(out, (socket->first_byte & FINAL) | socket->next_opcode, len);
    socket->next_opcode = CONTINUATION;
}

static uint64_t take_length(struct cursor *header, uint8_t second_byte)
{
    size_t width = second_byte == LENGTH_OF_2_BYTES ? 2 : second_byte == LENGTH_OF_8_BYTES ? 8 : 0;
    const uint8_t *bytes = cursor_take(header, width);
    uint64_t len = width == 0 ? second_byte : 0;

    for (size_t i = 0; bytes && i < width; i++)
        len = len << 8 | bytes[i];
    return len;
}

/* It overtakes the bytes of a message that are held. Fails `frame` if more of it must come. */
static const char *pass_control(struct mask *mask, uint8_t first_byte, uint64_t len,
                                struct cursor *frame, struct buffer *out)
{
    uint8_t payload[CONTROL_MAX_BYTES];

    if (!(first_byte & FINAL) || len > sizeof(payload))
        return "a control frame is in fragments, or too long";
    const uint8_t *bytes = cursor_take(frame, (size_t)len);
    if (frame->failed)
        return NULL;
    memcpy(payload, bytes, (size_t)len);
    if (!mask_whole(mask, payload, (size_t)len))
        return OUT_OF_MEMORY;
    put_header(out, first_byte, len);
    buffer_put(out, payload, (size_t)len);
    return NULL;
}

/* Takes a data frame's header, or a whole control frame. Fails `frame` if more of it must come. */
static const char *begin_frame(struct websocket *socket, struct mask *mask, struct cursor *frame,
                               struct buffer *out)
{
    const uint8_t *start = cursor_take(frame, 2);

    if (!start)
        return NULL;
    if (start[0] & RESERVED || start[1] & XORED)
        return "a frame is compressed or scrambled";
    uint64_t len = take_length(frame, start[1]);
    if (frame->failed)
        return NULL;
    if (start[0] & CONTROL)
        return pass_control(mask, start[0], len, frame, out);
    if (len > PAYLOAD_MAX_BYTES)
        return "a frame is too long";
    if (socket->in_message != ((start[0] & OPCODE) == CONTINUATION))
        return "a message's fragments are out of order";

    if (!socket->in_message)
        socket->next_opcode = start[0] & OPCODE;
    socket->first_byte = start[0];
    socket->left = len;
    socket->in_frame = true;
    socket->in_message = !(start[0] & FINAL);
    /* A message's last frame takes all that is held, so its length is known already. */
    if (start[0] & FINAL)
        begin_fragment(socket, out, mask_stream_held(&socket->payload) + len);
    return NULL;
}

/* Each piece of any other frame becomes a fragment, so that the output is between two frames
 * whenever a control frame can come. */
static const char *pass_payload(struct websocket *socket, struct mask *mask, struct cursor *input,
                                struct buffer *out)
{
    size_t len = (size_t)MIN(socket->left, cursor_left(input));
    bool is_final = socket->first_byte & FINAL;

    if (!mask_stream_put(&socket->payload, mask, cursor_take(input, len), len))
        return OUT_OF_MEMORY;
    socket->left -= len;
    socket->in_frame = socket->left > 0;

    struct cursor ready =
        mask_stream_take(&socket->payload, mask,
                         is_final && !socket->in_frame ? MASK_HOLD_NOTHING : MASK_HOLD_DOUBTFUL);
    if (!is_final && ready.len > 0)
        begin_fragment(socket, out, ready.len);
    buffer_put(out, ready.data, ready.len);
    return NULL;
}

const char *websocket_pass(struct websocket *socket, struct mask *mask, struct cursor *input,
                           struct buffer *out)
{
    const char *problem = NULL;

    while (!problem && cursor_left(input) > 0) {
        struct cursor frame = *input;
        if (!socket->in_frame)
            problem = begin_frame(socket, mask, &frame, out);
        if (frame.failed)
            break;
        *input = frame;
        if (!problem && socket->in_frame)
            problem = pass_payload(socket, mask, input, out);
    }
    return problem;
}
