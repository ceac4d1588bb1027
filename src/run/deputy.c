#include "run/deputy.h"

#include "base/packet.h"
#include "wire/control.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Held from a request to its answer. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

/* A write to anything but a pipe might act with the writer's privilege. */
static int serve(const struct deputy_duties *duties, const struct packet *request,
                 struct error *err)
{
    int fd = request->fd_count > 0 ? request->fds[0] : -1;
    struct stat info;

    if (fd >= 0 && (fstat(fd, &info) < 0 || !S_ISFIFO(info.st_mode)))
        return err_set(err, -EBADF, "the deputy takes only a pipe");
    /* Work for a command that has died is cut short. */
    signal(SIGIO, SIG_DFL);
    int r = duties->serve(duties->context, request->type, fd, err);
    signal(SIGIO, SIG_IGN);
    return r;
}

/* Returns false once the command has gone. */
static bool answer_one(const struct deputy_duties *duties, int link_fd)
{
    AUTO_PACKET struct packet request = {0};
    AUTO_BUFFER struct buffer answer = {0};
    struct error err;

    if (packet_receive(link_fd, &request) < 0)
        return false;
    int r = serve(duties, &request, &err);
    close_fds(request.fds, request.fd_count);
    if (r < 0) {
        control_send_failure(link_fd, r, &err);
        return true;
    }
    buffer_put_u32(&answer, (uint32_t)r);
    return packet_send(link_fd, CONTROL_RESULT, &answer, NULL, 0) == 0;
}

static _Noreturn void be_deputy(const struct deputy_duties *duties, int link_fd, int lifeline_fd)
{
    /* The terminal's signals are for the command, which may still want its receipt. */
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGIO};

    for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
        signal(ignored[i], SIG_IGN);
    if (duties->unwanted_fd >= 0)
        close(duties->unwanted_fd);
    /* The pipe raises SIGIO when it closes. A parent-death signal would not do, because Landlock
     * keeps even that one from leaving a confined parent. */
    if (fcntl(lifeline_fd, F_SETOWN, getpid()) == 0 && fcntl(lifeline_fd, F_SETFL, O_ASYNC) == 0) {
        while (answer_one(duties, link_fd))
            continue;
    }
    duties->clean_up(duties->context);
    _exit(EXIT_SUCCESS);
}

int deputy_start(struct deputy *deputy, const struct deputy_duties *duties, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO(close_pair) int lifeline[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        pipe2(lifeline, O_CLOEXEC) < 0)
        return err_sys(err, "create the deputy's socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "start the deputy");
    if (pid == 0) {
        close(link[1]);
        close(lifeline[1]);
        be_deputy(duties, link[0], lifeline[0]);
    }
    *deputy = (struct deputy){pid, take_fd(&link[1]), take_fd(&lifeline[1])};
    return 0;
}

int deputy_order(const struct deputy *deputy, enum deputy_request request, int fd,
                 struct error *err)
{
    pthread_mutex_lock(&turn);
    if (packet_send(deputy->link_fd, request, NULL, &fd, fd >= 0) == 0)
        return 0;
    int r = err_sys(err, "ask the deputy");
    pthread_mutex_unlock(&turn);
    return r;
}

int deputy_await(const struct deputy *deputy, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = control_expect(deputy->link_fd, CONTROL_RESULT, &answer, err);
    pthread_mutex_unlock(&turn);
    if (r == -ECONNRESET)
        return err_set(err, r, "the deputy has gone");
    return r < 0 ? r : (int)cursor_u32(&answer.body);
}

int deputy_ask(const struct deputy *deputy, enum deputy_request request, int fd, struct error *err)
{
    int r = deputy_order(deputy, request, fd, err);
    if (r < 0)
        return r;
    return deputy_await(deputy, err);
}

void deputy_done(struct deputy *deputy)
{
    if (deputy->pid == 0)
        return;
    close(deputy->link_fd);
    TEMP_FAILURE_RETRY(waitpid(deputy->pid, NULL, 0));
    close(deputy->lifeline_fd);
    deputy->pid = 0;
}
