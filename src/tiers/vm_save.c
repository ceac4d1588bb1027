#include "tiers/vm_save.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/packet.h"
#include "tiers/vm_guest.h"

#include <poll.h>

/* A late answer to an earlier request has another number, and is passed over. */
static int await_answer(int line_fd, uint64_t number, uint64_t deadline_ms, struct error *err)
{
    struct pollfd line = {line_fd, POLLIN, 0};

    while (clock_ms() < deadline_ms && poll(&line, 1, poll_timeout(deadline_ms)) > 0) {
        AUTO_PACKET struct packet answer = {0};
        if (packet_receive(line.fd, &answer) < 0)
            return err_sys(err, "hear from the monitor");
        if (cursor_u64(&answer.body) != number)
            continue;
        if (answer.type == MONITOR_DONE)
            return 0;
        return err_set(err, -EIO, "the monitor says: %s", cursor_str(&answer.body));
    }
    return err_set(err, -ETIMEDOUT, "it took too long");
}

int vm_save_files(int line_fd, const struct save *save, enum monitor_request request,
                  const char *const *names, struct error *err)
{
    AUTO(close_pair) int files[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};
    uint64_t number = clock_us();
    size_t count = 0;

    for (; count < ARRAY_LEN(files) && names[count]; count++) {
        int fd = vm_guest_create_state(save, names[count], err);
        if (fd < 0)
            return fd;
        files[count] = fd;
        /* Linux tells only a file's owner which of its pages are cached. */
        if (fchown(fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
            return err_sys(err, "give the snapshot to the jail");
    }
    buffer_put_u64(&body, number);
    if (packet_send(line_fd, request, &body, files, count) < 0)
        return err_sys(err, "reach the monitor");
    return await_answer(line_fd, number, save->deadline_ms, err);
}
