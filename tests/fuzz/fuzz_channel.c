/* What an agent sends to its keeper during a call. The client must get no more than it allowed. */
#include "base/io.h"
#include "client/sandbox.h"
#include "fuzz.h"
#include "keeper/calls.h"
#include "tiers/engine.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define OUTPUT_LIMIT 300

static struct machine machine; /* with no process or cgroup behind it */
static struct calls calls;
static struct network network;

static int on_message(void *context, uint32_t type, uint32_t id, struct cursor *body,
                      struct error *err)
{
    return type >= MSG_CONNECT && type <= MSG_DATAGRAM
               ? network_on_message(&network, type, id, body, err)
               : calls_on_message(context, type, id, body, err);
}

/* Mostly a frame with a header that makes sense, and otherwise bare bytes. */
static void put_piece(struct buffer *out, struct cursor *input)
{
    uint8_t type = fuzz_byte(input), id = fuzz_byte(input);
    size_t len = fuzz_byte(input);

    len = MIN(len, cursor_left(input));
    if (type < 64) {
        buffer_put_u32(out, (uint32_t)len);
        buffer_put_u32(out, type);
        buffer_put_u32(out, id);
    }
    if (!input->failed)
        buffer_put(out, cursor_take(input, len), len);
}

static void check_client(struct sandbox *client, const int lanes[LANE_COUNT])
{
    struct call_result result;
    struct error err;
    int bytes;

    for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++)
        fuzz_require(ioctl(lanes[lane], FIONREAD, &bytes) == 0 && bytes <= OUTPUT_LIMIT);
    if (sandbox_result(client, &result, &err) == 0)
        fuzz_require(result.outcome <= OUTCOME_NOT_STARTED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct call_request request = {MSG_RUN, INT32_MAX, OUTPUT_LIMIT, OUTPUT_LIMIT, NULL};
    AUTO(close_pair) int channel[2] = {-1, -1};
    AUTO(close_pair) int control[2] = {-1, -1};
    AUTO_PACKET struct packet packet = {0};
    struct cursor input = cursor_over(data, size);
    struct error err;
    AUTO_LANES(lanes);

    signal(SIGPIPE, SIG_IGN);
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, channel) == 0 &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, control) == 0);
    struct sandbox client = {.control_fd = take_fd(&control[0])};
    machine.tier = &tier_container;
    machine.cgroup = (struct cgroup){.fds = {-1, -1, -1}};
    machine.jail.pidfd = machine.log_fd = -1;
    network = (struct network){.mux = &machine.mux};
    mux_init(&machine.mux, take_fd(&channel[0]), on_message, &calls);
    calls_init(&calls, &machine, &network, control[1]);
    fuzz_require(sandbox_call(&client, &request, lanes, &err) == 0 &&
                 packet_receive(control[1], &packet) == 0 &&
                 calls_open(&calls, &packet, &err) == 0);

    int r = 0;
    while (r == 0 && fuzz_has_more(&input)) {
        AUTO_BUFFER struct buffer piece = {0};
        put_piece(&piece, &input);
        write_all(channel[1], piece.data, piece.len);
        r = mux_poll(&machine.mux, NULL, 0, 0, &err);
        calls_advance(&calls);
    }
    calls_lose_guest(&calls, r < 0 ? r : -EPIPE, &(struct error){"the input has ended"});
    calls_advance(&calls);
    fuzz_require(!calls.table[0].active);

    check_client(&client, lanes);
    sandbox_close(&client);
    network_close(&network);
    mux_done(&machine.mux);
    return 0;
}
