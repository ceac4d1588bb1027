#include "net/endpoint.h"

#include "base/io.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define KEEP_ALIVE_S 3 /* with three probes as far apart, a silent peer is given up in 12 s */

int endpoint_parse(const char *url, struct endpoint *ret, struct error *err)
{
    *ret = (struct endpoint){.is_unix = str_starts(url, "unix:"),
                             .is_secure = str_starts(url, "https://")};
    if (ret->is_unix && strchr(url, '/') &&
        path_format(ret->path, "%s", url + strlen("unix:")) == 0) {
        snprintf(ret->authority, sizeof(ret->authority), "%s", url + strlen("unix:"));
        return 0;
    }

    const char *host = ret->is_secure || str_starts(url, "http://") ? strchr(url, '/') + 2 : "";
    size_t len = strcspn(host, "/"), path_len = strlen(host + len);
    if (!target_parse(host, len, &ret->target) || strpbrk(host, "?# \t\r\n"))
        return err_set(err, -EINVAL, "write a URL like https://HOST:PORT, not '%.200s'", url);
    snprintf(ret->authority, sizeof(ret->authority), "%.*s", (int)len, host);
    if (ret->target.port == 0)
        ret->target.port = ret->is_secure ? 443 : 80;
    path_len -= path_len > 0 && host[len + path_len - 1] == '/';
    if (path_format(ret->path, "%.*s", (int)path_len, host + len) < 0)
        return err_sys(err, "read the URL");
    return 0;
}

void endpoint_keep_alive(int fd)
{
    set_keepalive(fd, KEEP_ALIVE_S, KEEP_ALIVE_S, 3);
}

static int connect_to(const struct sockaddr *address, socklen_t len, int patience_s)
{
    AUTO_CLOSE int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct timeval patience = {patience_s, 0};

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0)
        return -1;
    if (connect(fd, address, len) < 0) {
        errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
        return -1;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    endpoint_keep_alive(fd);
    return take_fd(&fd);
}

int endpoint_connect_tcp(const struct endpoint *endpoint, int patience_s, struct error *err)
{
    struct addrinfo *found = NULL;
    char port[8];
    int fd = -1;

    snprintf(port, sizeof(port), "%u", endpoint->target.port);
    int code = getaddrinfo(endpoint->target.host.name, port,
                           &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return err_set(err, -EHOSTUNREACH, "look up %s: %s", endpoint->target.host.name,
                       gai_strerror(code));
    for (const struct addrinfo *next = found; next && fd < 0; next = next->ai_next)
        fd = connect_to(next->ai_addr, next->ai_addrlen, patience_s);
    if (fd < 0)
        fd = err_sys(err, "connect to %s", endpoint->authority);
    freeaddrinfo(found);
    return fd;
}

int endpoint_connect(const struct endpoint *endpoint, const char *peer_name, struct http_link *link,
                     struct error *err)
{
    int fd = endpoint_connect_tcp(endpoint, ENDPOINT_CONNECT_S, err);
    if (fd < 0)
        return fd;

    fd = tls_start(endpoint->tls, fd, peer_name, err);
    if (fd < 0)
        return fd;
    if (!http_link_init(link, fd, HTTP_RESPONSES))
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
