/* Stands in for a gateway that a client has taken over, or a cloche-s3 that the store has:
 *
 *     hostile-gateway PORT
 *
 * It is confined by the same call as they are. PORT is a listener of the test's, on loopback.
 */
#include "net/network_only.h"
#include "probe.h"

#include <netdb.h>
#include <sys/socket.h>

/* What it is there for, and so must still be able to do. */
static bool looks_up_and_connects(const char *port)
{
    const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;

    if (getaddrinfo("localhost", port, &wanted, &found) != 0)
        return false;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = connect(fd, found->ai_addr, found->ai_addrlen) == 0;
    freeaddrinfo(found);
    return connected;
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc != 2)
        return EXIT_FAILURE;
    if (network_only_enter(PRIVILEGE_GATEWAY, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    dprintf(STDOUT_FILENO, "connected: %s\n", looks_up_and_connects(argv[1]) ? "yes" : "no");
    probe_run(STDOUT_FILENO, -1);
    _exit(EXIT_SUCCESS);
}
