/* What an agent sends to its relay during a call, and what a relay sends to its keeper. The client
 * must get no more than it allowed. */
#include "../unit/halves.h"
#include "base/io.h"
#include "client/sandbox.h"
#include "fuzz.h"

#include <sys/ioctl.h>

#define OUTPUT_LIMIT 300
#define FIRST_FOR_LINK 192 /* the types of pieces from here on are the relay's own requests */
#define TURNS_TO_END 16

static struct halves halves;

/* Mostly a frame or a request with a header that makes sense, and otherwise bare bytes. */
static void send_piece(struct cursor *input)
{
    AUTO_BUFFER struct buffer piece = {0};
    uint8_t type = fuzz_byte(input), id = fuzz_byte(input);
    size_t len = fuzz_byte(input);

    len = MIN(len, cursor_left(input));
    if (type < 64) {
        buffer_put_u32(&piece, (uint32_t)len);
        buffer_put_u32(&piece, type);
        buffer_put_u32(&piece, id);
    } else if (type >= FIRST_FOR_LINK) {
        buffer_put_u32(&piece, type - FIRST_FOR_LINK);
    }
    if (!input->failed)
        buffer_put(&piece, cursor_take(input, len), len);
    write_all(type >= FIRST_FOR_LINK ? halves.relay.link_fd : halves.agent, piece.data, piece.len);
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
    AUTO(close_pair) int control[2] = {-1, -1};
    AUTO_PACKET struct packet packet = {0};
    struct cursor input = cursor_over(data, size);
    struct error err;
    AUTO_LANES(lanes);

    fuzz_require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, control) == 0);
    struct sandbox client = {.control_fd = take_fd(&control[0])};
    halves_init(&halves, control[1]);
    fuzz_require(sandbox_call(&client, &request, lanes, &err) == 0 &&
                 packet_receive(control[1], &packet) == 0 &&
                 calls_open(&halves.calls, &packet, &err) == 0);

    int r = halves_turn(&halves, &err);
    while (r == 0 && fuzz_has_more(&input)) {
        send_piece(&input);
        r = halves_turn(&halves, &err);
        calls_advance(&halves.calls);
    }
    calls_lose_guest(&halves.calls, r < 0 ? r : -EPIPE, &(struct error){"the input has ended"});
    for (int i = 0; i < TURNS_TO_END && calls_advance(&halves.calls) != NO_DEADLINE; i++)
        halves_turn(&halves, &err);
    fuzz_require(!halves.calls.table[0].active);

    check_client(&client, lanes);
    sandbox_close(&client);
    halves_done(&halves);
    return 0;
}
