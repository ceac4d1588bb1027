#include "guest/envd/processes.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "guest/envd/command.h"

#include <signal.h>
#include <sys/ioctl.h>

#define REAP_MS 1000

static int follow_to_end(struct command *command, struct follower *follower, struct error *err)
{
    struct call *call = follower->call;
    int r;

    while ((r = call_await(call, command->over_fd, err)) == 0) {
        pthread_mutex_lock(&command->followers_lock);
        call_emit(call, json_pack("{s:{s:{}}}", "event", "keepalive"));
        pthread_mutex_unlock(&command->followers_lock);
    }
    command_unfollow(command, follower);
    if (r > 0)
        call_emit(call, command_end_event(command));
    return MIN(r, 0);
}

/* The end of the request's body, without which the connection could not be used again. */
static int finish_request(struct call *call, struct error *err)
{
    return http_link_read_all(call->link, &call->pending, FRAME_MAX_BYTES) < 0
               ? err_set(err, -EINVAL, "the request was cut short")
               : 0;
}

int processes_start(struct call *call, struct error *err)
{
    AUTO_COMMAND struct command *command = NULL;
    struct follower follower = {.call = call};

    int r = finish_request(call, err);
    if (r < 0)
        return r;
    r = command_start(call, &follower, &command, err);
    if (r < 0)
        return r;
    r = follow_to_end(command, &follower, err);
    if (r < 0 && json_is_true(json_object_get(call->request, "tied"))) /* not E2B's */
        command_signal(command, SIGKILL);
    return r;
}

/* As on E2B, this is the only request that finds a command that has ended. */
int processes_connect(struct call *call, struct error *err)
{
    AUTO_COMMAND struct command *command = NULL;
    struct follower follower = {.call = call};

    int r = finish_request(call, err);
    if (r < 0)
        return r;
    r = command_find(call->request, &command, err);
    if (r < 0) {
        json_auto_t *events = command_find_ended(call->request);
        if (!events)
            return r;
        call_emit_all(call, events);
        return 0;
    }
    command_follow(command, &follower);
    return follow_to_end(command, &follower, err);
}

static int write_locked(const struct call *call, const struct command *command, struct cursor bytes,
                        struct error *err)
{
    if (command->input_fd < 0)
        return err_set(err, -EPIPE, "its stdin is not enabled, or has been closed");
    while (cursor_left(&bytes) > 0) {
        struct pollfd fds[] = {{command->input_fd, POLLOUT, 0}, {command->exited_fd, POLLIN, 0}};
        if (poll(fds, ARRAY_LEN(fds), poll_timeout(call->deadline_ms)) == 0)
            return err_set(err, -ETIMEDOUT, "the process is not reading its input");
        ssize_t n = write(command->input_fd, bytes.data + bytes.pos, cursor_left(&bytes));
        if (n < 0 && (errno != EAGAIN || fds[1].revents))
            return err_set(err, -EPIPE, "the process has closed its input");
        bytes.pos += (size_t)MAX(n, 0);
    }
    return 0;
}

static int write_input(const struct call *call, struct command *command, const struct buffer *bytes,
                       struct error *err)
{
    pthread_mutex_lock(&command->input_lock);
    int r = write_locked(call, command, cursor_over(bytes->data, bytes->len), err);
    pthread_mutex_unlock(&command->input_lock);
    return r;
}

static int give_input(const struct call *call, struct command *command, const json_t *message,
                      struct error *err)
{
    const json_t *input = json_object_get(message, "input");
    const char *text = json_get_text(input, command->is_terminal ? "pty" : "stdin", NULL);
    AUTO_BUFFER struct buffer bytes = {0};

    if (!text || !base64_take(&bytes, text, strlen(text)))
        return err_set(err, -EINVAL, "this process takes its input as \"%s\", in base64",
                       command->is_terminal ? "pty" : "stdin");
    return write_input(call, command, &bytes, err);
}

int processes_send_input(struct call *call, struct error *err)
{
    AUTO_COMMAND struct command *command = NULL;

    int r = command_find(call->request, &command, err);
    if (r < 0)
        return r;
    return give_input(call, command, call->request, err);
}

/* The whole body is read first, since the host waits for an answer longer than for a write. */
int processes_send_raw_input(struct call *call, struct error *err)
{
    AUTO_FREE char *pid = http_query(call->link->reader.head.text, "pid");
    json_auto_t *selector = json_pack("{s:{s:I}}", "process", "pid", strtoll(pid ?: "", NULL, 10));
    AUTO_COMMAND struct command *command = NULL;

    int r = finish_request(call, err);
    if (r < 0)
        return r;
    r = command_find(selector, &command, err);
    if (r < 0)
        return r;
    return write_input(call, command, &call->pending, err);
}

int processes_stream_input(struct call *call, struct error *err)
{
    AUTO_COMMAND struct command *command = NULL;
    uint8_t flags;

    int r = command_find(json_object_get(call->request, "start"), &command, err);
    while (r == 0) {
        json_auto_t *message = NULL;
        int got = frame_read(call->link, &call->pending, &flags, &message);
        if (got == 0)
            return call_emit(call, json_object()) ? 0
                                                  : err_set(err, -ECANCELED, "the client has gone");
        if (got < 0)
            return err_set(err, -EINVAL, "the stream is malformed, or was cut short");
        if (json_object_get(message, "data"))
            r = give_input(call, command, json_object_get(message, "data"), err);
    }
    return r;
}

int processes_close_stdin(struct call *call, struct error *err)
{
    AUTO_COMMAND struct command *command = NULL;

    int r = command_find(call->request, &command, err);
    if (r < 0)
        return r;
    if (command->is_terminal)
        return err_set(err, -EINVAL, "a terminal's input cannot be closed; send it Ctrl-D");
    pthread_mutex_lock(&command->input_lock);
    close_fd(&command->input_fd);
    pthread_mutex_unlock(&command->input_lock);
    return 0;
}

int processes_signal(struct call *call, struct error *err)
{
    const char *name = json_get_text(call->request, "signal", "");
    json_int_t number = json_get_int(call->request, "signal");
    AUTO_COMMAND struct command *command = NULL;

    number = str_equal(name, "SIGNAL_SIGKILL")   ? SIGKILL
             : str_equal(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                 : number;
    if (number <= 0 || number >= NSIG)
        return err_set(err, -EINVAL, "give SIGNAL_SIGKILL, SIGNAL_SIGTERM, or a signal's number");
    int r = command_find(call->request, &command, err);
    if (r < 0)
        return r;
    command_signal(command, (int)number);
    if (number == SIGKILL) /* so that it has gone when the caller looks */
        poll(&(struct pollfd){command->exited_fd, POLLIN, 0}, 1, REAP_MS);
    return 0;
}

int processes_resize(struct call *call, struct error *err)
{
    const json_t *size = json_object_get(json_object_get(call->request, "pty"), "size");
    struct winsize window = {(uint16_t)json_get_int(size, "rows"),
                             (uint16_t)json_get_int(size, "cols"), 0, 0};
    AUTO_COMMAND struct command *command = NULL;

    int r = command_find(call->request, &command, err);
    if (r < 0 || !size)
        return r;
    if (!command->is_terminal || ioctl(command->input_fd, TIOCSWINSZ, &window) < 0)
        return err_set(err, -EINVAL, "the process has no terminal");
    return 0;
}

int processes_list(struct call *call, struct error *err)
{
    call->response = json_pack("{s:o}", "processes", command_list());
    return call->response ? 0 : err_set(err, -ENOMEM, "out of memory");
}
