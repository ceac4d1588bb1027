#include "wire/control.h"

void control_send_failure(int fd, int code, const struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, (uint32_t)-code);
    buffer_put_str(&body, err->text);
    packet_send(fd, CONTROL_FAILED, &body, NULL, 0);
}

int control_expect(int fd, enum control_type expected, struct packet *packet, struct error *err)
{
    if (packet_receive(fd, packet) < 0) {
        if (errno == ECONNRESET)
            return err_set(err, -ECONNRESET, "the process that keeps the sandbox has gone");
        return err_sys(err, "hear from the sandbox");
    }
    if (packet->type == CONTROL_FAILED) {
        int code = -(int)(cursor_u32(&packet->body) & 0xfff);
        return err_set(err, code, "%s", cursor_str(&packet->body));
    }
    if (packet->type != expected)
        return err_set(err, -EPROTO, "packet %u came in place of %u", packet->type, expected);
    return 0;
}
