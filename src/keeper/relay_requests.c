#include "keeper/relay_requests.h"

#include "base/io.h"

static void put_packet(struct buffer *packet, enum relay_request type, const struct buffer *body)
{
    buffer_put_u32(packet, type);
    buffer_put(packet, body->data, body->len);
}

/* With write(), since the filter has no sendmsg(): the relay must not pass descriptors. */
void relay_request(int link_fd, enum relay_request type, const struct buffer *body)
{
    AUTO_BUFFER struct buffer packet = {0};

    put_packet(&packet, type, body);
    write_all(link_fd, packet.data, packet.len);
}

bool relay_request_if_room(int link_fd, enum relay_request type, const struct buffer *body)
{
    AUTO_BUFFER struct buffer packet = {0};

    put_packet(&packet, type, body);
    return write(link_fd, packet.data, packet.len) >= 0;
}

void relay_request_put_text(struct buffer *body, const char *text)
{
    char inert[RELAY_TEXT_BYTES] = "";

    for (size_t i = 0; text[i] && i + 1 < sizeof(inert); i++)
        inert[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    buffer_put_str(body, inert);
}

void relay_request_loss(int link_fd, int code, const struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, (uint32_t)-code);
    relay_request_put_text(&body, err->text);
    relay_request(link_fd, RELAY_LOST, &body);
}
