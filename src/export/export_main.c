/* cloche-export OPTION URL: sends what happens on a server to one receiver of the operator's.
 *
 *     cloche-api ── events, approvals ──> the confined half ══ HTTP ══> the receiver
 *                                               │ connections
 *     cloche serve ─────────────────────  the first half
 *
 * It is a reader of the API like any other, so nothing waits for it. Standard input is a socket to
 * the server, which is told CONTROL_READY once events are being read, and hangs up when it stops.
 */
#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "base/thread.h"
#include "export/exporter.h"
#include "export/feed.h"
#include "net/network_only.h"
#include "wire/control.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define RESTART_MS 1000
#define FINISH_MS 2000
#define FINISH_POLL_US 10000

/* Returns once the events have ended, and what was left has been delivered or given up. */
static int run_confined_half(const struct exporter *exporter, bool is_first, struct error *err)
{
    AUTO_HTTP_LINK(events);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int r = network_only_enter(PRIVILEGE_EXPORT, err);
    if (r < 0)
        return r;
    r = feed_open(FEED_EVENTS, &events, err);
    if (r < 0)
        return r;
    if (!thread_start(exporter->deliver, NULL))
        return err_set(err, -EAGAIN, "cannot start a thread");
    if (is_first)
        packet_send(STDIN_FILENO, CONTROL_READY, NULL, NULL, 0);
    feed_read_events(&events, exporter->take);

    uint64_t deadline = clock_ms() + FINISH_MS;
    while (exporter->is_idle && !exporter->is_idle() && clock_ms() < deadline)
        usleep(FINISH_POLL_US);
    return 0;
}

static int run_both_halves(const struct exporter *exporter, struct home *home, bool is_first,
                           struct error *err)
{
    AUTO(close_pair) int feed[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, feed) < 0)
        return err_sys(err, "create a socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "fork");
    if (pid == 0) {
        close_fd(&home->fd);
        close_fd(&feed[0]);
        feed_attach(feed[1]);
        int r = run_confined_half(exporter, is_first, err);
        if (r < 0 && is_first)
            control_send_failure(STDIN_FILENO, r, err);
        else if (r < 0)
            say("%s: %s", exporter->option, err->text);
        _exit(EXIT_SUCCESS); /* its other thread runs on */
    }

    close_fd(&feed[1]);
    feed_serve(home, feed[0]);
    kill(pid, SIGKILL); /* if it has only broken the rules */
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return 0;
}

static int run(const struct exporter *exporter, const char *url, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    int r = exporter->init(url, err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    for (bool is_first = true;; is_first = false) {
        r = run_both_halves(exporter, &home, is_first, err);
        if (r < 0 && is_first)
            return r;
        if (is_first) /* the server reads only the first packet, which may not have been sent */
            control_send_failure(STDIN_FILENO, -EIO,
                                 &(struct error){"cloche-export did not start"});
        if (poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, RESTART_MS) > 0)
            return 0;
        say("%s: cloche-export has failed, and starts again; events may be missing",
            exporter->option);
    }
}

int main(int argc, char **argv)
{
    static const struct exporter *const exporters[] = {&exporter_otlp, &exporter_webhook};
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, SIG_IGN); /* the events of a server's stop are sent too */
    for (size_t i = 0; argc == 3 && i < ARRAY_LEN(exporters); i++) {
        if (!str_equal(argv[1], exporters[i]->option))
            continue;
        int r = run(exporters[i], argv[2], &err);
        if (r < 0)
            control_send_failure(STDIN_FILENO, r, &err);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    fprintf(stderr, "This program is started by 'cloche serve'.\n");
    return EXIT_FAILURE;
}
