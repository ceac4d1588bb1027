/* The child writes to a pipe: u32 its errno or 0, and then its error's text or its answer. */
#include "jail/child.h"

#include "base/io.h"
#include "base/process.h"

#include <signal.h>
#include <sys/prctl.h>

#define MAX_ERRNO 4095

static bool is_kept(const struct child_job *job, int fd)
{
    for (size_t i = 0; i < job->fd_count; i++) {
        if (job->fds[i] == fd)
            return true;
    }
    return false;
}

static void close_others(const struct child_job *job, int pipe_fd)
{
    int highest = pipe_fd;

    for (size_t i = 0; i < job->fd_count; i++)
        highest = MAX(highest, job->fds[i]);
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++) {
        if (fd != pipe_fd && !is_kept(job, fd))
            close(fd);
    }
    closefrom(highest + 1);
}

static int do_work(const struct child_job *job, struct buffer *answer, struct error *err)
{
    int r = job->confinement ? privilege_drop(job->confinement, err) : 0;
    if (r < 0)
        return r;
    r = job->work(job->context, answer, err);
    if (r < 0)
        return r;
    return answer->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static _Noreturn void be_child(const struct child_job *job, pid_t parent, int pipe_fd)
{
    struct buffer answer = {0}, head = {0};
    struct error err;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    close_others(job, pipe_fd);
    int r = do_work(job, &answer, &err);
    buffer_put_u32(&head, (uint32_t)-r);
    if (r < 0)
        buffer_put_str(&head, err.text);
    if (head.failed || write_all(pipe_fd, head.data, head.len) < 0 ||
        (r == 0 && write_all(pipe_fd, answer.data, answer.len) < 0))
        _exit(EXIT_FAILURE);
    _exit(EXIT_SUCCESS);
}

static int take_reply(const struct child_job *job, struct buffer *reply, struct error *err)
{
    struct cursor cursor = cursor_over(reply->data, reply->len);
    uint32_t number = cursor_u32(&cursor);

    if (cursor.failed || number > MAX_ERRNO)
        return err_set(err, -EPROTO, "%s gave a malformed answer", job->name);
    if (number > 0)
        return err_set(err, -(int)number, "%s", cursor_str(&cursor));
    buffer_consume(reply, cursor.pos);
    return 0;
}

int child_call(const struct child_job *job, struct buffer *answer, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO_BUFFER struct buffer unwanted = {0};
    struct buffer *reply = answer ?: &unwanted;
    pid_t parent = getpid();

    if (pipe2(link, O_CLOEXEC) < 0)
        return err_sys(err, "create a pipe for %s", job->name);
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "start %s", job->name);
    if (pid == 0)
        be_child(job, parent, link[1]);

    close_fd(&link[1]);
    if (read_all(link[0], reply, CHILD_ANSWER_MAX_BYTES) < 0) {
        int r = err_sys(err, "hear from %s", job->name);
        kill(pid, SIGKILL);
        process_finish(pid, job->name, &(struct error){""});
        return r;
    }
    int r = process_finish(pid, job->name, err);
    return r < 0 ? r : take_reply(job, reply, err);
}
