#include "guest/agent/local_port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define CONNECT_TIMEOUT_S 1 /* the agent does nothing else meanwhile */
/* 127.255.255.253: local too, but only a server that listens on every address is found there. */
#define UNUSUAL_LOOPBACK 0x7ffffffd

static int connect_to(const void *address, socklen_t len)
{
    AUTO_CLOSE int fd = socket(*(const sa_family_t *)address, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){CONNECT_TIMEOUT_S, 0},
                   sizeof(struct timeval)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        connect(fd, address, len) < 0)
        return -1;
    return take_fd(&fd);
}

/* IPv6 has only one loopback address, so there the kernel has to be asked. */
static bool listens_on_all_of_ipv6(uint16_t port)
{
    AUTO_FCLOSE FILE *table = fopen("/proc/net/tcp6", "re");
    char wanted[96], line[256];

    snprintf(wanted, sizeof(wanted), " %032d:%04X %032d:0000 %02X ", 0, port, 0, TCP_LISTEN);
    while (table && fgets(line, sizeof(line), table)) {
        if (strstr(line, wanted))
            return true;
    }
    return false;
}

int local_port_connect(uint16_t port, bool only_if_outer)
{
    const struct sockaddr_in v4 = {
        AF_INET, htons(port), {htonl(only_if_outer ? UNUSUAL_LOOPBACK : INADDR_LOOPBACK)}, {0}};
    const struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};

    int fd = connect_to(&v4, sizeof(v4));
    if (fd >= 0 || (only_if_outer && !listens_on_all_of_ipv6(port)))
        return fd;
    return connect_to(&v6, sizeof(v6));
}
