/* What the other end of a remote run's tunnel sends. The first byte says which end this is. The
 * tunnel must end with its stream, keep to its allowance of descriptors, and leave none open. */
#include "base/io.h"
#include "base/packet.h"
#include "fuzz.h"
#include "wire/tunnel.h"

#include <signal.h>
#include <sys/socket.h>

#define DESCRIPTORS_ALLOWED 24
#define DESCRIPTORS_WATCHED 128
#define FIRST_BARE 64 /* a piece of this type or a later one has no header */

static int may_hold(void *context, unsigned descriptors, struct error *err)
{
    (void)context;
    /* A stream socket takes two after one question. */
    fuzz_require(descriptors <= DESCRIPTORS_ALLOWED + 2);
    return descriptors > DESCRIPTORS_ALLOWED ? err_set(err, -EMFILE, "too many") : 0;
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < DESCRIPTORS_WATCHED; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void put_piece(struct cursor *input, struct buffer *frames)
{
    uint8_t type = fuzz_byte(input), id = fuzz_byte(input);
    size_t len = fuzz_byte(input);

    len = MIN(len, cursor_left(input));
    if (type < FIRST_BARE) {
        buffer_put_u32(frames, (uint32_t)len);
        buffer_put_u32(frames, type);
        buffer_put_u32(frames, id);
    }
    if (!input->failed)
        buffer_put(frames, cursor_take(input, len), len);
}

/* Returns how many bytes the packets' bodies had. */
static size_t drain(int fd)
{
    for (size_t total = 0;;) {
        AUTO_PACKET struct packet packet = {0};
        if (packet_receive(fd, &packet) < 0)
            return total;
        total += cursor_left(&packet.body);
    }
}

static void carry(const struct buffer *frames, bool is_server)
{
    AUTO(close_pair) int stream[2] = {-1, -1};
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO(tunnel_free) struct tunnel *tunnel = NULL;
    struct error err;

    /* Nobody reads the link while the tunnel runs, so a full one must fail at once. */
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM, 0, stream) == 0 &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, link) == 0);
    fuzz_require(write_all(stream[1], frames->data, frames->len) == 0 &&
                 shutdown(stream[1], SHUT_WR) == 0);
    const struct tunnel_order order = {stream[0], .link_fd = link[0], .is_server = is_server,
                                       .silence_ms = 60000, .may_hold = may_hold};
    fuzz_require(tunnel_new(&order, &tunnel, &err) == 0);
    int r = tunnel_run(tunnel, &err);
    fuzz_require(r < 0 && r != -ETIMEDOUT);
    tunnel_cut(tunnel, r, &err);
    fuzz_require(drain(link[1]) <= frames->len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    bool is_server = fuzz_byte(&input) % 2;
    AUTO_BUFFER struct buffer frames = {0};
    int before = count_descriptors();

    signal(SIGPIPE, SIG_IGN);
    while (fuzz_has_more(&input))
        put_piece(&input, &frames);
    carry(&frames, is_server);
    fuzz_require(count_descriptors() == before);
    return 0;
}
