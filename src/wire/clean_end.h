/* Tells a clean end from a cut on the Unix socket between the proxy and the relay.
 *
 * Such a socket has no reset, and the close of a writer that was killed looks like any other. So a
 * writer that has sent everything gives its nameless socket a name, which the reader can still see
 * after the writer has gone. An end without that mark is a cut. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

/* For the writer, before shutdown(). The kernel picks the name. */
static inline bool clean_end_mark(int fd)
{
    const struct sockaddr_un any = {.sun_family = AF_UNIX};

    return bind(fd, (const struct sockaddr *)&any, sizeof(any.sun_family)) == 0;
}

/* For the reader, once it has read to the end. */
static inline bool clean_end_is_marked(int fd)
{
    struct sockaddr_un name;
    socklen_t len = sizeof(name);

    return getpeername(fd, (struct sockaddr *)&name, &len) == 0 && len > sizeof(name.sun_family);
}
