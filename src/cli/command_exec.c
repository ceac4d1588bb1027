/* cloche exec and cloche shell. One thread shows the output, one sends the input, one the signals.
 */
#include "base/io.h"
#include "base/thread.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/output.h"
#include "client/exec.h"
#include "jail/seccomp.h"

#include <signal.h>
#include <stdatomic.h>
#include <termios.h>

#define INPUT_BYTES MIB
#define BUSY_BYTES (32 * KIB)
#define GATHER_MS 1

enum {
    OPT_USER,
    OPT_CWD,
    OPT_ENV,
};

static const struct option_spec options[] = {
    [OPT_USER] = {"--user", "NAME",
                  "Run as this user. The default is the template's user, normally 'user', who "
                  "can use sudo."},
    [OPT_CWD] = {"--cwd", "PATH",
                 "Start in this folder. The default is the template's WORKDIR, or else the "
                 "user's home."},
    [OPT_ENV] = {"--env", "K=V", "Set an environment variable. Repeatable."},
    {0},
};

static const struct usage exec_usage = {
    .synopsis = "Usage: cloche exec [options] ID [--] COMMAND [ARG...]\n",
    .about = "Runs a command in a long-lived sandbox, and exits with the command's status. "
             "Standard input and output pass through. The first Ctrl-C, SIGTERM or SIGHUP is "
             "passed on to the command, and a second one kills the command.\n",
    .options = options,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche exec --cwd /tmp $id -- ls -l\n",
};

static const struct usage shell_usage = {
    .synopsis = "Usage: cloche shell [options] ID\n",
    .about = "Opens an interactive bash in a long-lived sandbox. Unlike 'cloche exec', this "
             "command passes the sandbox's control sequences to your terminal unfiltered.\n",
    .options = options,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche shell --user root $id\n",
};

/* The threads use it until the process ends, so none of it is ever released. */
static struct {
    struct http_peer peer;
    struct exec exec;
    struct winsize terminal;
    sigset_t signals;
    int give_up_fd;         /* closing it ends the wait for the command */
    atomic_bool lost_input; /* and then the next says why */
    struct error input_error;
} remote;

static void pass_on(int signal_number)
{
    struct error ignored; /* the process has ended, as the stream will say */

    exec_signal(&remote.exec, signal_number, &ignored);
}

static struct winsize measure_terminal(void)
{
    struct winsize size = {24, 80, 0, 0};

    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    return size;
}

/* Each piece costs a request, so input that pours in is gathered. Anything less goes at once. */
static ssize_t read_input(uint8_t chunk[INPUT_BYTES])
{
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};

    ssize_t len = TEMP_FAILURE_RETRY(read(STDIN_FILENO, chunk, INPUT_BYTES));
    if (len < (ssize_t)BUSY_BYTES)
        return len;
    mux_widen_pipe(STDIN_FILENO);
    while (len < (ssize_t)INPUT_BYTES && poll(&input, 1, GATHER_MS) > 0) {
        ssize_t n = read(STDIN_FILENO, chunk + len, INPUT_BYTES - (size_t)len);
        len += MAX(n, 0);
        if (n < (ssize_t)BUSY_BYTES) /* the next call finds an end or a failure again */
            break;
    }
    return len;
}

static void *send_input(void *unused)
{
    static uint8_t chunk[INPUT_BYTES];
    struct error ignored; /* as in pass_on() */

    for (ssize_t n; (n = read_input(chunk)) > 0;) {
        int r = exec_write(&remote.exec, chunk, (size_t)n, &remote.input_error);
        /* Unless it has ended or closed its input, it must not take a part for the whole. */
        if (r < 0 && r != -ENOENT && r != -EINVAL) {
            remote.lost_input = true;
            pass_on(SIGKILL);
            close_fd(&remote.give_up_fd);
        }
        if (r < 0)
            return unused;
    }
    exec_close_input(&remote.exec, &ignored);
    return unused;
}

/* The second one kills, for a process that ignores the first. */
static void *send_signals(void *unused)
{
    struct error ignored; /* as in pass_on() */

    for (int number, asked = 0; sigwait(&remote.signals, &number) == 0;) {
        if (number != SIGWINCH) {
            pass_on(asked++ ? SIGKILL : number);
        } else if (remote.exec.terminal) {
            const struct winsize size = measure_terminal();
            exec_resize(&remote.exec, &size, &ignored);
        }
    }
    return unused;
}

static int start_threads(void *unused, struct error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};

    (void)unused;
    signal(SIGTTIN, SIG_IGN);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&remote.signals, numbers[i]);
    pthread_sigmask(SIG_BLOCK, &remote.signals, NULL);
    if (!thread_start(send_input, NULL) || !thread_start(send_signals, NULL))
        return err_set(err, -EAGAIN, "cannot start a thread");
    return 0;
}

static int show(void *output, enum lane lane, const void *data, size_t len, struct error *err)
{
    if (remote.exec.terminal)
        return write_all(STDOUT_FILENO, data, len) < 0 ? err_sys(err, "write the output") : 0;
    int r = output_take(output, lane, data, len, err);
    if (r != -EPIPE)
        return r;
    pass_on(SIGPIPE);
    return 0;
}

/* Returns the exit status. This is the first to read what a guest sends. */
static int follow(struct error *err)
{
    AUTO(output_done) struct output output = {0};
    struct exec_result result;

    remote.exec.on_start = start_threads;
    remote.exec.on_output = show;
    remote.exec.context = &output;
    int r = exec_run(&remote.exec, &result, err);
    remote.exec.context = NULL;
    if (remote.lost_input && (r < 0 || result.exit_code != 0))
        return err_set(err, -EIO, "the command did not get all of its input: %.900s",
                       remote.input_error.text);
    if (r == -ECONNABORTED)
        return err_set(err, -EIO, "the sandbox was paused or killed, or its server stopped");
    if (r < 0)
        return r;
    for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++)
        output_take(&output, lane, "", 0, err);
    return (uint8_t)(result.signal ? 128 + result.signal : result.exit_code);
}

/* Opens all that follow() needs, and gives up the rest. */
static int prepare(const json_t *argv, const json_t *env, struct error *err)
{
    const struct privilege_spec confinement = {
        .forgets_environment = true,
        .seccomp = &seccomp_terminal,
    };
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_sys(err, "create a pipe");
    remote.peer.stop_fd = ends[0];
    remote.give_up_fd = ends[1];
    remote.exec.peer = &remote.peer;
    remote.exec.argv = argv;
    remote.exec.env = env;
    remote.exec.has_input = true;
    return api_confine(&remote.peer, API_ROUTES("POST /process.Process/"), &confinement, err);
}

/* Options may come before the id and after it. */
static int read_options(struct args *args, const struct usage *usage, json_t *env,
                        struct error *err)
{
    struct http_peer *peer = &remote.peer;
    const char *value = NULL;

    *peer = http_peer_of_api(NULL, NULL);
    for (;;) {
        int option = args_next(args, usage, &value, err), r = MIN(option, 0);
        if (option == ARGS_END && peer->name)
            return 0;
        if (option == ARGS_END && !*args->rest)
            return err_set(err, -EINVAL, "name a sandbox; 'cloche ls' lists them");
        if (option == ARGS_END)
            peer->name = *args->rest++;
        else if (option == OPT_USER)
            peer->user = value;
        else if (option == OPT_CWD)
            remote.exec.cwd = value;
        else if (option == OPT_ENV)
            r = args_add_pair(env, value, err);
        if (r < 0)
            return r;
    }
}

int command_exec(struct args *args, struct error *err)
{
    /* By way of env, for a shell's statuses when the command cannot be run. */
    json_auto_t *argv = json_pack("[s, s]", "/usr/bin/env", "--");
    json_auto_t *env = json_object();

    int r = read_options(args, &exec_usage, env, err);
    if (r < 0)
        return r;
    if (!*args->rest)
        return err_set(err, -EINVAL, "there is nothing to run; write 'cloche exec ID -- COMMAND'");
    for (; *args->rest; args->rest++) {
        if (json_array_append_new(argv, json_string(*args->rest)) < 0)
            return err_set(err, -EINVAL, "an argument is not UTF-8 text");
    }
    r = prepare(argv, env, err);
    if (r < 0)
        return r;
    return follow(err);
}

static int follow_in_raw_mode(struct error *err)
{
    struct termios usual, raw;

    if (tcgetattr(STDIN_FILENO, &usual) < 0)
        return follow(err);
    raw = usual;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    int r = follow(err);
    /* This also drops what the sandbox made the terminal type. */
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual);
    return r;
}

int command_shell(struct args *args, struct error *err)
{
    json_auto_t *argv = json_pack("[s, s, s]", "/bin/bash", "-i", "-l");
    json_auto_t *env = json_pack("{s:o}", "TERM", json_text(getenv("TERM") ?: "dumb"));

    int r = read_options(args, &shell_usage, env, err);
    if (r < 0)
        return r;
    r = args_finish(args, err);
    if (r < 0)
        return r;
    r = prepare(argv, env, err);
    if (r < 0)
        return r;
    remote.terminal = measure_terminal();
    remote.exec.terminal = &remote.terminal;
    return follow_in_raw_mode(err);
}
