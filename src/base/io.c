#include "base/io.h"

#include <linux/openat2.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

int write_all(int fd, const void *data, size_t len)
{
    const char *next = data;

    while (len > 0) {
        ssize_t n = write(fd, next, len);
        if (n >= 0) {
            next += n;
            len -= (size_t)n;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return -1;
        }
    }
    return 0;
}

int write_all_at(int fd, const void *data, size_t len, uint64_t offset)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = pwrite(fd, (const char *)data + done, len - done, (off_t)(offset + done));
        if (n < 0 && errno != EINTR)
            return -1;
        done += (size_t)MAX(n, 0);
    }
    return 0;
}

int read_exactly_at(int fd, void *data, size_t len, uint64_t offset)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = pread(fd, (char *)data + done, len - done, (off_t)(offset + done));
        if (n == 0)
            errno = ENODATA;
        if (n <= 0 && errno != EINTR)
            return -1;
        done += (size_t)MAX(n, 0);
    }
    return 0;
}

int copy_part(int to, int from, uint64_t offset, uint64_t len)
{
    uint8_t chunk[64 * KIB];

    for (uint64_t done = 0; done < len; done += sizeof(chunk)) {
        size_t size = MIN(len - done, sizeof(chunk));
        if (read_exactly_at(from, chunk, size, offset + done) < 0 || write_all(to, chunk, size) < 0)
            return -1;
    }
    return 0;
}

int read_all(int fd, struct buffer *buf, size_t limit)
{
    const size_t chunk = 16 * KIB;

    for (;;) {
        uint8_t *room = buffer_reserve(buf, chunk);
        if (!room)
            return -1;
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, room, chunk));
        if (n <= 0)
            return (int)n;
        buf->len += (size_t)n;
        if (buf->len > limit) {
            errno = EFBIG;
            return -1;
        }
    }
}

int read_text_at(int dir_fd, const char *path, char *text, size_t size)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    size_t len = 0;
    ssize_t n = fd < 0 ? -1 : 1;

    while (n > 0 && len < size - 1) {
        n = read(fd, text + len, size - 1 - len);
        len += (size_t)MAX(n, 0);
    }
    text[len] = '\0';
    return n < 0 ? -1 : 0;
}

uint64_t find_counter(const char *text, const char *key)
{
    for (const char *line = text; *line; line += *line == '\n') {
        if (str_starts(line, key))
            return strtoull(line + strlen(key), NULL, 10);
        line = strchrnul(line, '\n');
    }
    return 0;
}

uint64_t read_counter_at(int dir_fd, const char *path, const char *key)
{
    char text[4096];

    read_text_at(dir_fd, path, text, sizeof(text));
    return find_counter(text, key);
}

int write_text_at(int dir_fd, const char *path, const char *format, ...)
{
    char text[4096];
    va_list args;

    va_start(args, format);
    int len = vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (len < 0 || (size_t)len >= sizeof(text)) {
        errno = EMSGSIZE;
        return -1;
    }
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, text, (size_t)len);
}

int create_file_at(int dir_fd, const char *path, mode_t mode, const void *data, size_t len)
{
    AUTO_CLOSE int fd =
        openat(dir_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

    return fd < 0 ? -1 : write_all(fd, data, len);
}

int publish_once(int fd, int dir_fd, const char *name)
{
    char self[32];

    snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
    if (fsync(fd) < 0 ||
        (linkat(AT_FDCWD, self, dir_fd, name, AT_SYMLINK_FOLLOW) < 0 && errno != EEXIST))
        return -1;
    return fsync(dir_fd);
}

int open_dir_at(int dir_fd, const char *path)
{
    return openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int open_beneath(int dir_fd, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)flags | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };

    return (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));
}

int make_dirs(const char *path, mode_t mode)
{
    char partial[PATH_MAX];

    if (path_format(partial, "%s/", path) < 0)
        return -1;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return 0;
}

int path_format(char path[PATH_MAX], const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    if (len < 0 || len >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return 0;
}

void path_simplify(char *path)
{
    size_t len = 0;

    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t size = strcspn(part, "/");
        if (size == 2 && str_starts(part, "..")) {
            len = len ? (size_t)((char *)memrchr(path, '/', len) - path) : 0;
        } else if (size > 1 || *part != '.') {
            path[len] = '/';
            memmove(path + len + 1, part, size);
            len += size + 1;
        }
        part += size;
    }
    path[0] = '/';
    path[MAX(len, 1)] = '\0';
}

bool path_is_within(const char *path, const char *top)
{
    return str_starts(path, top) && (strchr("/", path[strlen(top)]) || str_equal(top, "/"));
}

/* Not by FIONBIO, which the proxy's and the monitor's filters refuse. */
int set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int set_keepalive(int fd, int idle_s, int every_s, int tries)
{
    if (setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof(idle_s)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &every_s, sizeof(every_s)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &tries, sizeof(tries)) < 0)
        return -1;
    return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

int raise_loopback(void)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};

    return fd < 0 ? -1 : ioctl(fd, SIOCSIFFLAGS, &request);
}

int random_hex(char *text, size_t size)
{
    if (getrandom(text, size - 1, 0) != (ssize_t)size - 1)
        return -1;
    for (size_t i = 0; i < size - 1; i++)
        text[i] = "0123456789abcdef"[text[i] & 15];
    text[size - 1] = '\0';
    return 0;
}
