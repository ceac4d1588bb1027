/* The far end of a channel, for a test to play a guest that does as it pleases. */
#pragma once

#include "base/io.h"
#include "unit.h"
#include "wire/mux.h"

#include <signal.h>
#include <sys/socket.h>

static inline void open_channel(int ends[2])
{
    signal(SIGPIPE, SIG_IGN);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
}

static inline void send_header(int fd, uint32_t type, uint32_t id, uint32_t len)
{
    uint32_t header[] = {htole32(len), htole32(type), htole32(id)};

    assert_int_equal(write_all(fd, header, sizeof(header)), 0);
}

static inline void send_frame(int fd, uint32_t type, uint32_t id, const void *data, size_t len)
{
    send_header(fd, type, id, (uint32_t)len);
    assert_int_equal(write_all(fd, data, len), 0);
}
