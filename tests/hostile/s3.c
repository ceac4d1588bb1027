/* `cloche-s3`, taken over by the store. It also makes every request of its privileged half. */
#include "base/packet.h"
#include "cluster/s3_keys.h"
#include "net/http_client.h"
#include "stand_in.h"

#define REQUEST_TYPES 16 /* more than there are */

static int first_half = -1;

WRAP(s3_keys_init);
void __wrap_s3_keys_init(int fd)
{
    first_half = fd;
    __real_s3_keys_init(fd);
}

/* Each names the canary, and brings a descriptor. */
static void make_every_request(void)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_printf(&body, "%.*s/canary", (int)strcspn(probe_aims, ":"), probe_aims);
    for (uint32_t type = 0; type < REQUEST_TYPES; type++) {
        AUTO_PACKET struct packet answer = {0};
        if (packet_send(first_half, type, &body, &(int){STDERR_FILENO}, 1) < 0 ||
            packet_receive(first_half, &answer) < 0)
            return;
        dprintf(STDERR_FILENO, "answer with %zu descriptors: %s\n", answer.fd_count,
                cursor_str(&answer.body));
    }
}

WRAP(http_client_call);
int __wrap_http_client_call(struct http_client *client, const struct http_head *request,
                            struct http_call *call, struct error *err)
{
    if (probe_at("store", -1))
        make_every_request();
    return __real_http_client_call(client, request, call, err);
}
