#include "guest/agent/services.h"

#include "base/io.h"
#include "base/packet.h"
#include "guest/confine.h"
#include "guest/envd/envd.h"
#include "guest/memory.h"
#include "guest/spawn.h"
#include "http/frames.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define CONNECT_TIMEOUT_S 1 /* the agent does nothing else meanwhile */
/* 127.255.255.253: local too, but only a server that listens on every address is found there. */
#define UNUSUAL_LOOPBACK 0x7ffffffd

#define REHEARSAL_MS 2000
/* It opens what a login shell and a claim will read, but runs none of the image's scripts. */
#define REHEARSAL_SCRIPT \
    "for f in /etc/profile /etc/profile.d/* " GUEST_CERTIFICATES "; do : <$f; done; exec /bin/true"

/* envd's descriptors. It follows a sandbox's links as root, even through /proc/self/fd, so
 * it must not hold the cgroups' folders. */
enum {
    PIDS_FD = 3,
    MEMORY_FD,
    SCRATCH_FD,
    KILLS_FD,
    FREEZER_FD,
    ENVD_FD_COUNT,
};

/* Not a program of its own, so that it needs no exec and no more of the image than the agent does.
 */
static _Noreturn void become_envd(struct guest guest, int link, int null)
{
    int fds[] = {link,
                 null,
                 null,
                 [PIDS_FD] = guest.pids_members_fd,
                 [MEMORY_FD] = guest.memory_members_fd,
                 [SCRATCH_FD] = guest.scratch_fd,
                 [KILLS_FD] = guest.kills_fd,
                 [FREEZER_FD] = guest.freezer_fd};

    for (int i = 0; i < ENVD_FD_COUNT; i++)
        fds[i] = fcntl(fds[i] >= 0 ? fds[i] : null, F_DUPFD, ENVD_FD_COUNT);
    for (int i = 0; i < ENVD_FD_COUNT; i++) {
        if (dup3(fds[i], i, i > STDERR_FILENO ? O_CLOEXEC : 0) < 0)
            _exit(EXIT_FAILURE);
    }
    closefrom(ENVD_FD_COUNT);
    guest.pids_fd = guest.memory_fd = -1;
    guest.pids_members_fd = guest.pids_members_fd >= 0 ? PIDS_FD : -1;
    guest.memory_members_fd = guest.memory_members_fd >= 0 ? MEMORY_FD : -1;
    guest.scratch_fd = SCRATCH_FD;
    guest.kills_fd = KILLS_FD;
    guest.freezer_fd = guest.freezer_fd >= 0 ? FREEZER_FD : -1;
    _exit(confine_envd(&guest) < 0 ? EXIT_FAILURE : envd_run(&guest));
}

static void start_interpreter(const struct services *services, int link, int null)
{
    static const char *const argv[] = {"python3", GUEST_INTERPRETER, NULL};
    AUTO_FREE const char **env = spawn_environment(services->guest, (const char *const[]){NULL});
    const int stdio[] = {link, null, null};
    struct error ignored; /* the connection ends, and the host says so */
    pid_t pid;

    if (env && services->warm->pid)
        warm_run(services->warm, services->guest, argv, env, stdio, &pid, &ignored);
    else if (env)
        spawn_program(services->guest, &(struct spawn){argv, env, stdio, true, NULL}, &pid,
                      &ignored);
}

/* Returns envd's process id, if that is what has started, or else 0. */
static pid_t start_for(struct services *services, enum service service, const struct guest *guest)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO(close_pair) int link[2] = {-1, -1};
    pid_t pid = 0;

    close_fd(&services->fds[service]);
    if (null < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        set_nonblocking(link[0]) < 0)
        return 0;
    if (service == SERVICE_INTERPRETER)
        start_interpreter(services, link[1], null);
    else if ((pid = fork()) == 0)
        become_envd(*guest, link[1], null);
    services->fds[service] = take_fd(&link[0]);
    return MAX(pid, 0);
}

static void start(struct services *services, enum service service)
{
    start_for(services, service, services->guest);
}

/* As an SDK's first request. */
static void put_rehearsal(struct buffer *request)
{
    AUTO_BUFFER struct buffer frame = {0};

    frame_put(&frame, 0,
              json_pack("{s:{s:s, s:[s, s, s], s:{s:s}}, s:b}", "process", "cmd", "/bin/bash",
                        "args", "--norc", "-c", REHEARSAL_SCRIPT, "envs", "BASH_ENV", "", "stdin",
                        false));
    buffer_printf(request,
                  "POST /process.Process/Start HTTP/1.1\r\nHost: envd\r\nConnection: close\r\n"
                  "Connect-Timeout-Ms: %d\r\nContent-Length: %zu\r\n\r\n",
                  REHEARSAL_MS, frame.len);
    buffer_put(request, frame.data, frame.len);
}

void services_rehearse(struct services *services, const struct guest *likely)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer text = {0};

    services->early_envd = start_for(services, SERVICE_ENVD, likely);
    put_rehearsal(&text);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        packet_send(services->fds[SERVICE_ENVD], 0, NULL, &ends[1], 1) < 0)
        return;
    close_fd(&ends[1]);
    if (write_all(ends[0], text.data, text.len) == 0)
        read_all(ends[0], &text, MIB);
}

void services_dismiss(struct services *services)
{
    if (!services->early_envd)
        return;
    close_fd(&services->fds[SERVICE_ENVD]);
    kill(services->early_envd, SIGKILL);
    waitpid(services->early_envd, NULL, 0);
    services->early_envd = 0;
}

static bool tell_claim(const struct services *services, struct cursor trust)
{
    const struct guest *guest = services->guest;
    AUTO_BUFFER struct buffer body = {0};

    guest_limits_put(&body, &guest->limits);
    buffer_put(&body, trust.data, trust.len);
    return sched_setaffinity(services->early_envd, sizeof(guest->cpus), &guest->cpus) == 0 &&
           packet_send(services->fds[SERVICE_ENVD], MSG_CLAIM, &body, NULL, 0) == 0;
}

void services_prepare(struct services *services, struct cursor trust)
{
    if (!services->early_envd || !tell_claim(services, trust))
        start(services, SERVICE_ENVD);
    services->early_envd = 0;
}

void services_tell_trust(struct services *services, const struct buffer *message)
{
    if (packet_send(services->fds[SERVICE_ENVD], MSG_TRUST, message, NULL, 0) == 0 ||
        errno == EAGAIN)
        return;
    start(services, SERVICE_ENVD);
    packet_send(services->fds[SERVICE_ENVD], MSG_TRUST, message, NULL, 0);
}

/* With what the interpreter needs in order to tell that a cell ran out of memory, and to say so. */
static int send_connection(const struct services *services, enum service service, int fd)
{
    const struct memory_notice notice = memory_notice(services->guest);
    const int fds[] = {fd, services->guest->kills_fd};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put(&body, notice.text, strlen(notice.text));
    return packet_send(services->fds[service], 0, &body, fds,
                       service == SERVICE_INTERPRETER ? 2 : 1);
}

static void hand_over(struct services *services, enum service service, int fd)
{
    /* envd can say that it is missing. */
    if (service == SERVICE_INTERPRETER && services->fds[service] < 0 &&
        access(GUEST_INTERPRETER, R_OK) < 0)
        service = SERVICE_ENVD;
    if (send_connection(services, service, fd) == 0 || errno == EAGAIN)
        return;
    start(services, service);
    send_connection(services, service, fd);
}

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

/* Returns a socket, or -1. With `only_if_outer`, a server that listens on just 127.0.0.1 or ::1 is
 * not reached. */
static int connect_to_port(uint16_t port, bool only_if_outer)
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

int services_dial(struct services *services, uint32_t id, struct cursor *body, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    uint32_t service = cursor_u32(body), port = cursor_u32(body);

    if (!cursor_finished(body) || service > SERVICE_OUTER_PORT)
        return err_set(err, -EPROTO, "a dial is malformed");
    if (service >= SERVICE_PORT)
        ends[0] = connect_to_port((uint16_t)port, service == SERVICE_OUTER_PORT);
    if (ends[0] < 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    if (service < SERVICE_PORT) {
        mux_widen(ends[0]);
        mux_widen(ends[1]);
        hand_over(services, service, ends[1]);
    }
    return mux_add_socket(services->mux, take_fd(&ends[0]), dial_stream(id, CONNECTION_OUT),
                          dial_stream(id, CONNECTION_IN), err);
}

int services_dial_heap(struct services *services, uint32_t id, struct cursor *body,
                       struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};

    if (cursor_u32(body) != SERVICE_HEAP)
        return err_set(err, -EPROTO, "message %u came out of turn", MSG_DIAL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    mux_widen(ends[1]);
    warm_send_heap(services->warm, ends[1]);
    return mux_add_socket(services->mux, take_fd(&ends[0]), dial_stream(id, CONNECTION_OUT),
                          dial_stream(id, CONNECTION_IN), err);
}
