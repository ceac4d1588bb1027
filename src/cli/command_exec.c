/* cloche exec and cloche shell. One thread shows the output, one sends the input, one the signals.
 */
#include "base/encoding.h"
#include "base/io.h"
#include "base/thread.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "http/frames.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>

#define SERVICE "/process.Process/"
#define INPUT_BYTES (256 * KIB)

enum {
    OPT_USER,
    OPT_CWD,
    OPT_ENV,
};

static const struct option_spec options[] = {
    [OPT_USER] = {"--user", "NAME", "Default: user, who can sudo"},
    [OPT_CWD] = {"--cwd", "PATH", "Default: the template's WORKDIR, or that user's home"},
    [OPT_ENV] = {"--env", "K=V", "Set a variable; repeatable"},
    {0},
};

static const struct usage exec_usage = {
    "Usage: cloche exec [options] ID [--] COMMAND [ARG...]\n\n"
    "Runs a command in a long-lived sandbox, and exits with its status. Signals are passed on.\n",
    options, NULL};
static const struct usage shell_usage = {
    "Usage: cloche shell [options] ID\n\n"
    "Opens bash in a long-lived sandbox. Unlike 'exec', this lets the sandbox drive your terminal.\n",
    options, NULL};

/* The threads read it until the process ends. */
static struct {
    const char *sandbox, *user;
    bool is_terminal;
    json_int_t pid;
    int stream_fd; /* a copy of the connection that brings its output */
    sigset_t signals;
    atomic_bool lost_input; /* and then the next says why */
    struct error input_error;
} remote;

static int call(const char *path, json_t *fields, struct error *err)
{
    json_object_set_new(fields, "process", json_pack("{s:I}", "pid", remote.pid));
    return api_call(
        &(struct api_request){.method = "POST", .path = path, .sandbox = remote.sandbox}, fields,
        NULL, err);
}

static void tell(const char *path, json_t *fields)
{
    struct error ignored; /* the process has ended, as the stream will say */

    call(path, fields, &ignored);
}

static json_t *describe_terminal(void)
{
    struct winsize size = {24, 80, 0, 0};

    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    return json_pack("{s:{s:i, s:i}}", "size", "cols", size.ws_col, "rows", size.ws_row);
}

static void *send_input(void *unused)
{
    static uint8_t chunk[INPUT_BYTES];
    const char *key = remote.is_terminal ? "pty" : "stdin";

    for (ssize_t n; (n = TEMP_FAILURE_RETRY(read(STDIN_FILENO, chunk, sizeof(chunk)))) > 0;) {
        AUTO_BUFFER struct buffer text = {0};
        base64_put(&text, chunk, (size_t)n);
        int r = call(SERVICE "SendInput", json_pack("{s:{s:s}}", "input", key, buffer_text(&text)),
                     &remote.input_error);
        /* Unless it has ended or closed its input, it must not take a part for the whole. */
        if (r < 0 && r != -ENOENT && r != -EINVAL) {
            remote.lost_input = true;
            tell(SERVICE "SendSignal", json_pack("{s:i}", "signal", SIGKILL));
            shutdown(remote.stream_fd, SHUT_RDWR);
        }
        if (r < 0)
            return unused;
    }
    if (remote.is_terminal)
        tell(SERVICE "SendInput", json_pack("{s:{s:s}}", "input", key, "BA==")); /* Ctrl-D */
    else
        tell(SERVICE "CloseStdin", json_object());
    return unused;
}

/* The second one kills, for a process that ignores the first. */
static void *send_signals(void *unused)
{
    for (int number, asked = 0; sigwait(&remote.signals, &number) == 0;) {
        if (number != SIGWINCH)
            tell(SERVICE "SendSignal", json_pack("{s:i}", "signal", asked++ ? SIGKILL : number));
        else if (remote.is_terminal)
            tell(SERVICE "Update", json_pack("{s:o}", "pty", describe_terminal()));
    }
    return unused;
}

static int attach(const json_t *start, struct error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};

    if (remote.pid)
        return 0;
    remote.pid = json_get_int(start, "pid") ?: -1;
    signal(SIGTTIN, SIG_IGN);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&remote.signals, numbers[i]);
    pthread_sigmask(SIG_BLOCK, &remote.signals, NULL);
    if (!thread_start(send_input, NULL) || !thread_start(send_signals, NULL))
        return err_set(err, -EAGAIN, "cannot start a thread");
    return 0;
}

static int show(struct output *output, const json_t *data, struct error *err)
{
    enum lane lane = json_object_get(data, "stderr") ? LANE_ERR : LANE_OUT;
    const char *text = json_get_text(data,
                                     remote.is_terminal ? "pty"
                                     : lane == LANE_ERR ? "stderr"
                                                        : "stdout",
                                     "");
    AUTO_BUFFER struct buffer bytes = {0};

    if (!base64_take(&bytes, text, strlen(text)) || bytes.len == 0)
        return 0;
    if (remote.is_terminal)
        return write_all(STDOUT_FILENO, bytes.data, bytes.len) < 0
                   ? err_sys(err, "write the output")
                   : 0;
    int r = output_take(output, lane, bytes.data, bytes.len, err);
    if (r == -EPIPE)
        tell(SERVICE "SendSignal", json_pack("{s:i}", "signal", SIGPIPE));
    return r == -EPIPE ? 0 : r;
}

/* Returns the exit status. */
static int follow(struct http_link *link, struct error *err)
{
    AUTO(output_done) struct output output = {0};
    AUTO_BUFFER struct buffer pending = {0};
    uint8_t flags = 0;

    for (int r = 0; r == 0;) {
        json_auto_t *message = NULL;
        if (frame_read(link, &pending, &flags, &message) <= 0 || flags)
            return err_set(
                err, -EIO, "%s",
                json_get_text(json_object_get(message, "error"), "message",
                              "the sandbox was paused or killed, or its server stopped"));
        const json_t *event = json_object_get(message, "event"),
                     *end = json_object_get(event, "end");
        if (end) {
            for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++)
                output_take(&output, lane, "", 0, err);
            return (uint8_t)(json_get_int(end, "signal")
                                 ? 128 + (uint8_t)json_get_int(end, "signal")
                                 : json_get_int(end, "exitCode"));
        }
        r = json_object_get(event, "start") ? attach(json_object_get(event, "start"), err)
                                            : show(&output, json_object_get(event, "data"), err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int start_and_follow(json_t *process, struct error *err)
{
    AUTO_BUFFER struct buffer frame = {0};
    AUTO_API_LINK(link);

    frame_put(&frame, 0,
              json_pack("{s:O, s:o*}", "process", process, "pty",
                        remote.is_terminal ? describe_terminal() : NULL));
    int r = api_begin(&link,
                      &(struct api_request){"POST", SERVICE "Start", remote.sandbox, remote.user,
                                            FRAME_TYPE, NULL},
                      err);
    if (r == 0)
        http_link_write(&link, frame.data, frame.len);
    if (r == 0)
        r = api_finish(&link, err);
    if (r < 0)
        return r;
    remote.stream_fd = fcntl(link.fd, F_DUPFD_CLOEXEC, 0);
    r = follow(&link, err);
    if (r != 0 && remote.lost_input)
        return err_set(err, -EIO, "the command did not get all of its input: %.900s",
                       remote.input_error.text);
    return r;
}

/* Options may come before the id and after it. */
static int read_options(struct args *args, const struct usage *usage, json_t *process,
                        struct error *err)
{
    const char *value = NULL;

    for (;;) {
        int option = args_next(args, usage, &value, err), r = MIN(option, 0);
        if (option == ARGS_END && (remote.sandbox || !*args->rest))
            return remote.sandbox ? 0
                                  : err_set(err, -EINVAL, "name a sandbox; 'cloche ls' lists them");
        if (option == ARGS_END)
            remote.sandbox = *args->rest++;
        else if (option == OPT_USER)
            remote.user = value;
        else if (option == OPT_CWD)
            json_object_set_new(process, "cwd", json_text(value));
        else if (option == OPT_ENV)
            r = args_add_pair(json_object_get(process, "envs"), value, err);
        if (r < 0)
            return r;
    }
}

int command_exec(struct args *args, struct error *err)
{
    /* By way of env, for a shell's statuses when the command cannot be run. */
    json_auto_t *process =
        json_pack("{s:s, s:[s], s:{}}", "cmd", "/usr/bin/env", "args", "--", "envs");

    int r = read_options(args, &exec_usage, process, err);
    if (r == 0 && !*args->rest)
        return err_set(err, -EINVAL, "there is nothing to run; write 'cloche exec ID -- COMMAND'");
    for (; r == 0 && *args->rest; args->rest++) {
        if (json_array_append_new(json_object_get(process, "args"), json_string(*args->rest)) < 0)
            return err_set(err, -EINVAL, "an argument is not UTF-8 text");
    }
    return r ?: start_and_follow(process, err);
}

int command_shell(struct args *args, struct error *err)
{
    json_auto_t *process = json_pack("{s:s, s:[s, s], s:{s:o}}", "cmd", "/bin/bash", "args", "-i",
                                     "-l", "envs", "TERM", json_text(getenv("TERM") ?: "dumb"));
    struct termios usual, raw;

    int r = read_options(args, &shell_usage, process, err) ?: args_finish(args, err);
    if (r < 0)
        return r;
    remote.is_terminal = true;
    if (tcgetattr(STDIN_FILENO, &usual) < 0)
        return start_and_follow(process, err);
    raw = usual;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    r = start_and_follow(process, err);
    tcsetattr(STDIN_FILENO, TCSAFLUSH,
              &usual); /* and drop what the sandbox made the terminal type */
    return r;
}
