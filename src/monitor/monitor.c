#include "monitor/monitor.h"

#include "base/process.h"
#include "base/text.h"
#include "template/store.h"
#include "wire/control.h"
#include "wire/session_protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define WORKERS_MAX 2048 /* two for each sandbox that a server can have */
#define HEX_DIGITS "0123456789abcdef"

struct monitor {
    const struct monitor_grant *grant;
    int link_fd;
    int signal_fd;
    unsigned workers;
};

bool monitor_is_own_name(const struct monitor_grant *grant, const char *name)
{
    bool is_tethered = grant->has_tethers && str_starts(name, SESSION_TETHERED);
    const char *prefix = is_tethered ? SESSION_TETHERED : grant->prefix;

    if (!str_starts(name, prefix) || strlen(name) > SESSION_NAME_DIGITS)
        return false;
    const char *rest = name + strlen(prefix);
    return *rest && !rest[strspn(rest, HEX_DIGITS)];
}

bool monitor_is_digest(const char *name)
{
    size_t digits = strspn(name, HEX_DIGITS);

    return digits == sizeof(struct digest_hex) - 1 && !name[digits];
}

bool monitor_allows_image(const struct monitor_grant *grant, const char *image)
{
    struct digest_hex present;
    struct error ignored;

    if (!grant->spec)
        return monitor_is_digest(image);
    if (str_equal(image, grant->image))
        return true;
    /* The template may have been rebuilt. */
    return template_resolve(grant->home, grant->spec->template, &present, &ignored) == 0 &&
           str_equal(image, present.text);
}

static bool has_option(int fd, int option, int expected)
{
    int value = 0;

    return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)}) == 0 &&
           value == expected;
}

bool monitor_is_unix_socket(int fd, int type)
{
    return has_option(fd, SO_DOMAIN, AF_UNIX) && has_option(fd, SO_TYPE, type);
}

const char *monitor_take_own_name(struct monitor_call *call)
{
    const char *name = cursor_str(call->body);

    call->body->failed |= !monitor_is_own_name(call->grant, name);
    return name;
}

const char *monitor_take_digest(struct monitor_call *call)
{
    const char *name = cursor_str(call->body);

    call->body->failed |= !monitor_is_digest(name);
    return name;
}

int monitor_check_end(const struct monitor_call *call, struct error *err)
{
    if (!cursor_finished(call->body))
        return err_set(err, -EBADMSG, "the monitor refuses a malformed request or a foreign name");
    return 0;
}

void monitor_put_names(struct monitor_call *call, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        buffer_put_str(&call->answer, json_string_value(json_array_get(names, i)));
}

void monitor_answer(struct monitor_call *call)
{
    struct error err;

    size_t fd_count = call->answer_fd >= 0;
    if (monitor_send(call->reply_fd, MONITOR_DONE, &call->answer, &call->answer_fd, fd_count) < 0)
        control_send_failure(call->reply_fd, err_sys(&err, "send the monitor's answer"), &err);
    close_fd(&call->answer_fd);
    call->is_answered = true;
}

void monitor_carry_out(const struct monitor_grant *grant, const struct monitor_rule *rule,
                       struct packet *request)
{
    struct monitor_call call = {
        .grant = grant,
        .body = &request->body,
        .reply_fd = request->fds[0],
        .attached_fd = request->fd_count > 1 ? request->fds[1] : -1,
        .answer_fd = -1,
    };
    struct error err;

    int r = rule->handle(&call, &err);
    if (r < 0)
        control_send_failure(call.reply_fd, r, &err);
    else if (!call.is_answered)
        monitor_answer(&call);
    buffer_done(&call.answer);
    close_fd(&call.answer_fd);
}

static int start_worker(struct monitor *monitor, const struct monitor_rule *rule,
                        struct packet *request, struct error *err)
{
    pid_t parent = getpid();

    if (monitor->workers >= WORKERS_MAX)
        return err_set(err, -EAGAIN, "the monitor is busy with %d requests; try again",
                       WORKERS_MAX);
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "start a worker for the monitor");
    if (pid > 0) {
        monitor->workers++;
        return 0;
    }
    close_fd(&monitor->link_fd);
    close_fd(&monitor->signal_fd);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        monitor_carry_out(monitor->grant, rule, request);
    _exit(EXIT_SUCCESS);
}

static int dispatch(struct monitor *monitor, struct packet *request, struct error *err)
{
    const struct monitor_rule *rule = monitor->grant->rules;

    while (rule->handle && rule->type != request->type)
        rule++;
    if (!rule->handle)
        return err_set(err, -EPERM, "the monitor does not serve request %u", request->type);
    if (rule->place == MONITOR_WORKER)
        return start_worker(monitor, rule, request, err);
    monitor_carry_out(monitor->grant, rule, request);
    return 0;
}

/* Returns false once the client has gone. */
static bool serve_request(struct monitor *monitor)
{
    AUTO_PACKET struct packet request = {0};
    struct error err;
    int r = 0;

    if (monitor_receive(monitor->link_fd, &request, MONITOR_REQUEST_MAX_BYTES) < 0)
        r = err_sys(&err, "read a request to the monitor");
    if (r == -ECONNRESET)
        return false;
    /* Another kind of socket might act on what is sent to it with the sender's privilege. */
    if (request.fd_count == 0 || !monitor_is_unix_socket(request.fds[0], SOCK_SEQPACKET))
        return true;
    if (r == 0)
        r = dispatch(monitor, &request, &err);
    if (r < 0)
        control_send_failure(request.fds[0], r, &err);
    return true;
}

static void reap_workers(struct monitor *monitor)
{
    struct signalfd_siginfo info;

    while (read(monitor->signal_fd, &info, sizeof(info)) > 0)
        continue;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        monitor->workers--;
}

static int serve(struct monitor *monitor, struct error *err)
{
    /* A signal to the whole process group must leave the client time to clean up through us. */
    const int signals[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGPIPE, 0};

    monitor->signal_fd = process_watch_signals(signals, err);
    if (monitor->signal_fd < 0)
        return monitor->signal_fd;
    for (;;) {
        struct pollfd fds[] = {{monitor->link_fd, POLLIN, 0}, {monitor->signal_fd, POLLIN, 0}};

        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) < 0)
            return err_sys(err, "wait for requests");
        if (fds[1].revents)
            reap_workers(monitor);
        if (fds[0].revents && !serve_request(monitor))
            return 0;
    }
}

static bool is_kept(const struct monitor *monitor, int fd)
{
    for (size_t i = 0; i < MONITOR_KEPT_FDS; i++) {
        if (fd == monitor->grant->kept_fds[i])
            return true;
    }
    return fd == monitor->link_fd || fd == monitor->grant->home->fd;
}

/* A copy of a pipe, a lock or a control socket here would keep it open after its owner's close. */
static int close_inherited(const struct monitor *monitor, struct error *err)
{
    int highest = MAX(monitor->link_fd, monitor->grant->home->fd);

    for (size_t i = 0; i < MONITOR_KEPT_FDS; i++)
        highest = MAX(highest, monitor->grant->kept_fds[i]);
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++) {
        if (!is_kept(monitor, fd))
            close(fd);
    }
    closefrom(highest + 1);

    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        return err_sys(err, "leave the caller's input and output");
    return 0;
}

static _Noreturn void run_monitor(const struct monitor_grant *grant, int link_fd)
{
    struct monitor monitor = {grant, link_fd, .signal_fd = -1};
    struct error err;

    prctl(PR_SET_NAME, "cloche-monitor");
    process_reset_signals();
    int r = close_inherited(&monitor, &err);
    if (r == 0)
        r = serve(&monitor, &err);
    if (r < 0)
        say("the monitor: %s", err.text);
    if (grant->finish)
        grant->finish(grant);
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int monitor_fork(const struct monitor_grant *grant, pid_t *ret_pid, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return err_sys(err, "create the monitor's socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "start the monitor");
    if (pid == 0)
        run_monitor(grant, link[1]);
    *ret_pid = pid;
    return take_fd(&link[0]);
}
