#include "guest/agent/services.h"

#include "base/io.h"
#include "base/packet.h"
#include "guest/agent/local_port.h"
#include "guest/confine.h"
#include "guest/envd/envd.h"
#include "guest/memory.h"
#include "guest/spawn.h"

#include <sys/socket.h>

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

static void start(struct services *services, enum service service)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO(close_pair) int link[2] = {-1, -1};

    close_fd(&services->fds[service]);
    if (null < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        set_nonblocking(link[0]) < 0)
        return;
    if (service == SERVICE_INTERPRETER)
        start_interpreter(services, link[1], null);
    else if (fork() == 0)
        become_envd(*services->guest, link[1], null);
    services->fds[service] = take_fd(&link[0]);
}

void services_prepare(struct services *services)
{
    start(services, SERVICE_ENVD);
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

int services_dial(struct services *services, uint32_t id, struct cursor *body, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    uint32_t service = cursor_u32(body), port = cursor_u32(body);

    if (!cursor_finished(body) || service > SERVICE_OUTER_PORT)
        return err_set(err, -EPROTO, "a dial is malformed");
    if (service >= SERVICE_PORT)
        ends[0] = local_port_connect((uint16_t)port, service == SERVICE_OUTER_PORT);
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
