#include "keeper/machine_heap.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/reserve.h"
#include "keeper/machine_save.h"
#include "template/checksum.h"

#include <sys/socket.h>

#define RECEIVE_TIMEOUT_MS (UINT64_C(5) * 60 * 1000)
#define CHUNK_BYTES MIB

static int copy_stream(struct machine *machine, int fd, struct error *err)
{
    const uint64_t deadline = clock_ms() + RECEIVE_TIMEOUT_MS;
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    uint64_t total = 0;

    if (!chunk)
        return err_set(err, -ENOMEM, "out of memory");
    while (clock_ms() < deadline) {
        struct pollfd stream = {fd, POLLIN, 0};
        int r = relay_link_poll(&machine->link, &stream, 1, deadline, err);
        if (r < 0)
            return machine_explain(machine, r, err);
        if (!stream.revents)
            continue;
        ssize_t n = read(fd, chunk, CHUNK_BYTES);
        if (n <= 0)
            return n < 0 ? err_sys(err, "receive the warm interpreter's heap") : 0;
        total += (uint64_t)n;
        if (total > HEAP_MAX_BYTES)
            return err_set(err, -EPROTO, "the guest broke the protocol: its heap is too large");
        r = reserve_check(machine->launch.home, (uint64_t)n, err);
        if (r < 0)
            return r;
        if (write_all(machine->launch.heap_fd, chunk, (size_t)n) < 0)
            return err_sys(err, "write " HEAP_FILE);
    }
    return err_set(err, -ETIMEDOUT, "the guest took too long to send its heap");
}

int machine_heap_receive(struct machine *machine, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};

    if (machine->launch.heap_fd < 0)
        return 0;
    /* The stream to the guest ends first, so that none of its frames is under way at the snapshot.
     */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        shutdown(ends[0], SHUT_WR) < 0)
        return err_sys(err, "create a socket");
    buffer_put_u32(&body, SERVICE_HEAP);
    buffer_put_u32(&body, 0);
    relay_link_order(&machine->link, RELAY_DIAL, &body, &ends[1], 1);
    close_fd(&ends[1]);
    int r = copy_stream(machine, ends[0], err);
    if (r < 0)
        return r;
    return machine_ask_and_await(machine, MSG_MAP_HEAP, NULL, err);
}
