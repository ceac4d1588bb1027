#include "guest/agent/warm.h"

#include "base/io.h"
#include "base/packet.h"
#include "guest/agent/thrashing.h"
#include "guest/confine.h"
#include "guest/memory.h"
#include "guest/spawn.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define LAST_WORDS_BYTES 400

/* As in worker.py. */
enum {
    PACKET_RUN = 1,
    PACKET_REHEARSE,
    PACKET_SEND_HEAP,
    PACKET_MAP_HEAP,
};

/* The worker sends its process id when it is warm, and in answer to each packet. */
static int await_answer(struct warm *warm, const char *failure, struct error *err)
{
    if (read(warm->fd, &warm->pid, sizeof(warm->pid)) != sizeof(warm->pid))
        return err_set(err, -EIO, "%s", failure);
    return 0;
}

int warm_start(struct warm *warm, struct guest *guest, const char *script, struct error *err)
{
    AUTO(close_pair) int control[2] = {-1, -1};
    AUTO_FREE const char **env = spawn_environment(guest, (const char *const[]){NULL});

    if (!env || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
        return err_sys(err, "prepare the warm-up");

    /* What it prints, a traceback say, goes to the host's log of the start. */
    struct spawn spawn = {
        .argv = (const char *const[]){"python3", GUEST_WORKER, script, NULL},
        .env = env,
        .stdio = (const int[]){control[1], STDERR_FILENO, STDERR_FILENO},
    };
    int r = spawn_program(guest, &spawn, &warm->pid, err);
    if (r > 0)
        return err_set(err, -r, "run python3 for the warm-up: %s", strerror(r));
    if (r < 0)
        return r;
    close_fd(&control[1]);
    warm->fd = take_fd(&control[0]);

    struct pollfd fds[] = {{warm->fd, POLLIN, 0}, {guest->pressure_fd, POLLPRI, 0}};
    while (poll(fds, ARRAY_LEN(fds), -1) > 0 && !fds[0].revents)
        thrashing_on_pressure(guest);
    r = await_answer(warm, "the warm-up failed", err);
    return r < 0 && memory_kills(guest) > 0 ? memory_check_room(guest, err) : r;
}

void warm_send_heap(struct warm *warm, int fd)
{
    /* A warm-up command may have killed it. */
    if (warm->pid && packet_send(warm->fd, PACKET_SEND_HEAP, NULL, &fd, 1) < 0)
        warm_release(warm);
}

int warm_map_heap(struct warm *warm, struct error *err)
{
    if (!warm->pid)
        return 0;
    if (packet_send(warm->fd, PACKET_MAP_HEAP, NULL, NULL, 0) < 0)
        return err_sys(err, "reach the warm interpreter");
    warm->shares_heap = true;
    return await_answer(warm, "the warm interpreter could not map its heap", err);
}

int warm_rehearse(struct warm *warm, struct error *err)
{
    AUTO(close_pair) int control[2] = {-1, -1};

    if (!warm->pid)
        return 0;
    if (warm->shares_heap && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
        return err_sys(err, "prepare the rehearsal");
    if (packet_send(warm->fd, PACKET_REHEARSE, NULL, &control[1], warm->shares_heap) < 0)
        return err_sys(err, "reach the warm interpreter");
    if (warm->shares_heap) {
        close_fd(&control[1]);
        warm->untouched_pid = warm->pid;
        warm->untouched_fd = warm->fd;
        warm->fd = take_fd(&control[0]);
    }
    return await_answer(warm, "the rehearsal failed", err);
}

void warm_undo_rehearsal(struct warm *warm)
{
    if (!warm->untouched_pid)
        return;
    kill(warm->pid, SIGKILL);
    close_fd(&warm->fd);
    warm->pid = warm->untouched_pid;
    warm->fd = take_fd(&warm->untouched_fd);
    warm->untouched_pid = 0;
}

int warm_run(struct warm *warm, const struct guest *guest, const char *const *argv,
             const char *const *env, const int stdio[3], pid_t *ret_pid, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};
    int fds[] = {stdio[0], stdio[1], stdio[2], guest->landlock_fd};

    buffer_put_u32(&request, guest->uid);
    buffer_put_u32(&request, guest->gid);
    buffer_put_u32(&request, (uint32_t)guest->group_count);
    for (size_t i = 0; i < guest->group_count; i++)
        buffer_put_u32(&request, guest->groups[i]);
    buffer_put_str(&request, guest->root);
    buffer_put_str(&request, GUEST_HOME);
    buffer_put_list(&request, argv);
    buffer_put_list(&request, env);
    if (confine_process(guest, warm->pid) < 0 ||
        packet_send(warm->fd, PACKET_RUN, &request, fds, guest->landlock_fd < 0 ? 3 : 4) < 0)
        return err_sys(err, "reach the warm interpreter");

    int r = await_answer(warm, "the warm interpreter could not take the script", err);
    *ret_pid = warm->pid;
    warm_release(warm);
    return r;
}

void warm_release(struct warm *warm)
{
    close_fd(&warm->fd);
    close_fd(&warm->untouched_fd);
    warm->pid = warm->untouched_pid = 0;
}

static int explain(int log_fd, int status, struct error *err)
{
    char words[LAST_WORDS_BYTES + 1] = {0};
    off_t end = lseek(log_fd, 0, SEEK_END), len = MIN(end, LAST_WORDS_BYTES);

    if (len > 0)
        read_exactly_at(log_fd, words, (size_t)len, (uint64_t)(end - len));
    for (char *next = words; (next = strchr(next, '\n'));)
        *next = ' ';
    return err_set(err, -EIO, "the warm-up command failed with status %d: %s",
                   WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), words);
}

int warm_up_run(struct guest *guest, const char *command, const char *const *variables,
                struct error *err)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    /* In the scratch space, which bounds it: a server may go on writing there. */
    AUTO_CLOSE int log =
        openat(guest->scratch_fd, "warm-up.log", O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO_FREE const char **env = spawn_environment(guest, variables);
    const struct spawn spawn = {(const char *const[]){"/bin/sh", "-c", command, NULL}, env,
                                (const int[]){null, log, log}, true, guest->workdir};
    int status = 0;
    pid_t pid = 0;

    if (null < 0 || log < 0 || !env)
        return err_sys(err, "prepare the warm-up command");
    int r = confine_claim(guest, err);
    if (r < 0)
        return r;
    /* On every CPU, since nobody knows yet which the workload will get. */
    if (sched_getaffinity(0, sizeof(guest->cpus), &guest->cpus) < 0)
        return err_sys(err, "list the CPUs");
    r = spawn_program(guest, &spawn, &pid, err);
    if (r < 0)
        return r;
    if (r > 0)
        return err_set(err, -r, "run /bin/sh for the warm-up command: %s", strerror(r));
    waitpid(pid, &status, 0);
    return status ? explain(log, status, err) : 0;
}
