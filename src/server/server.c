/* No sandbox's data passes through the server. It answers one question on each connection, so a
 * server that stops or dies takes no running sandbox with it. */
#include "server/server.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "client/server_link.h"
#include "tiers/disk_folder.h"
#include "wire/control.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#define CLIENTS_MAX 64 /* that have connected and not yet asked; the rest wait in the backlog */
#define CLIENT_TIMEOUT_MS 2000
#define ACCEPT_RETRY_MS 100

struct client {
    int fd;
    uint64_t deadline_ms;
};

struct server {
    struct pools *pools;
    int listen_fd;
    int signal_fd;
    const struct api_process *api;
    uint64_t accept_at_ms;
    struct client clients[CLIENTS_MAX];
    size_t client_count;
};

static int answer_take(struct pools *pools, int client_fd, struct cursor *body, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct sandbox_spec spec;
    bool ready = false;

    int r = sandbox_spec_take(body, &spec, err);
    if (r < 0)
        return r;
    limits_fill_in(&spec.limits, &pools->bounds.usual);
    /* What is restored keeps the limits that it was admitted with. */
    r = spec.image ? 0 : limits_check_ceiling(&spec.limits, &pools->bounds.most, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = pools_take(pools, &spec, &ready, err);
    if (fd < 0)
        return fd;
    buffer_put_u32(&answer, ready);
    limits_put(&answer, &spec.limits);
    packet_send(client_fd, CONTROL_SANDBOX, &answer, &fd, 1);
    return 0;
}

static int answer_status(const struct pools *pools, int client_fd, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    json_auto_t *status = pools_status(pools);
    AUTO_FREE char *text = json_dumps(status, 0);

    if (!text)
        return err_set(err, -ENOMEM, "the server is out of memory");
    buffer_put_str(&answer, text);
    packet_send(client_fd, CONTROL_REPORT, &answer, NULL, 0);
    return 0;
}

/* Returns false if the client has not asked yet. */
static bool answer_client(struct pools *pools, int fd)
{
    AUTO_PACKET struct packet question = {0};
    struct error err;
    int r;

    if (packet_receive(fd, &question) < 0)
        return errno != EAGAIN;
    if (cursor_u32(&question.body) != CONTROL_VERSION)
        r = err_set(&err, -EPROTO, "the server is of another release; restart 'cloche serve'");
    else if (question.type == CONTROL_TAKE)
        r = answer_take(pools, fd, &question.body, &err);
    else if (question.type == CONTROL_STATUS)
        r = answer_status(pools, fd, &err);
    else
        r = err_set(&err, -EPROTO, "the server does not know request %u", question.type);
    if (r < 0)
        control_send_failure(fd, r, &err);
    return true;
}

static void accept_client(struct server *server)
{
    int fd = accept4(server->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0)
        server->clients[server->client_count++] =
            (struct client){fd, clock_ms() + CLIENT_TIMEOUT_MS};
    else if (errno != EAGAIN) /* out of descriptors: asking again at once would only spin */
        server->accept_at_ms = clock_ms() + ACCEPT_RETRY_MS;
}

static void answer_clients(struct server *server)
{
    for (size_t i = server->client_count; i-- > 0;) {
        struct client *client = &server->clients[i];
        if (answer_client(server->pools, client->fd) || clock_ms() >= client->deadline_ms) {
            close_fd(&client->fd);
            *client = server->clients[--server->client_count];
        }
    }
}

/* Returns whether to carry on. */
static bool take_signals(struct server *server)
{
    struct signalfd_siginfo info;
    bool carry_on = true;

    while (read(server->signal_fd, &info, sizeof(info)) > 0)
        carry_on &= info.ssi_signo == SIGCHLD;
    pools_reap(server->pools);
    return carry_on;
}

static int serve(struct server *server, struct error *err)
{
    enum {
        SIGNALS,
        LISTENER,
        API,
        MONITOR,
        FIRST_KEEPER
    };
    struct pollfd fds[FIRST_KEEPER + KEEPERS_MAX + CLIENTS_MAX];

    for (;;) {
        uint64_t deadline = pools_refill(server->pools);
        bool resting = clock_ms() < server->accept_at_ms;
        bool accepting = !resting && server->client_count < CLIENTS_MAX;
        if (resting)
            deadline = MIN(deadline, server->accept_at_ms);

        fds[SIGNALS] = (struct pollfd){.fd = server->signal_fd, .events = POLLIN};
        fds[LISTENER] = (struct pollfd){.fd = accepting ? server->listen_fd : -1, .events = POLLIN};
        fds[API] = (struct pollfd){.fd = server->api->pidfd, .events = POLLIN};
        fds[MONITOR] = (struct pollfd){.fd = server->api->monitor_pidfd, .events = POLLIN};
        size_t keepers = pools_watch(server->pools, fds + FIRST_KEEPER);
        size_t count = FIRST_KEEPER + keepers;
        for (size_t i = 0; i < server->client_count; i++) {
            fds[count++] = (struct pollfd){.fd = server->clients[i].fd, .events = POLLIN};
            deadline = MIN(deadline, server->clients[i].deadline_ms);
        }
        if (poll(fds, count, poll_timeout(deadline)) < 0 && errno != EINTR)
            return err_sys(err, "wait for clients");

        pools_notice(server->pools, fds + FIRST_KEEPER, keepers);
        if (fds[SIGNALS].revents && !take_signals(server))
            return 0;
        /* The monitor ends by itself when the API does, and may be the first to be seen. */
        if (fds[API].revents || fds[MONITOR].revents)
            return err_set(err, -EIO,
                           "cloche-api has stopped, or its monitor has; start the server again, "
                           "and its sandboxes will be there");
        if (fds[LISTENER].revents)
            accept_client(server);
        answer_clients(server);
    }
}

static int lock_home(const struct home *home, struct error *err)
{
    AUTO_CLOSE int fd =
        openat(home->fd, "server.lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return err_sys(err, "open %s/server.lock", home->path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return err_set(err, -EBUSY,
                       "a server is already running in %s; stop it, or set CLOCHE_HOME",
                       home->path);
    return take_fd(&fd);
}

int server_run(struct pools *pools, const struct api_order *order, struct error *err)
{
    process_raise_file_limit(); /* the usual one is below a descriptor for each keeper */

    AUTO_CLOSE int lock = lock_home(pools->home, err);
    if (lock < 0)
        return lock;
    AUTO_CLOSE int signals =
        process_watch_signals((const int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, 0}, err);
    if (signals < 0)
        return signals;

    /* First: on cgroup v2 this steps aside into a leaf, which only a lone process can. */
    cgroup_sweep();
    disk_folder_sweep(pools->home);
    AUTO_CLOSE int listener = home_listen(pools->home, SERVER_SOCKET, SOCK_SEQPACKET, err);
    if (listener < 0)
        return listener;
    AUTO(api_stop) struct api_process api;
    int r = api_start(&api, pools->home, order, err);
    if (r < 0) {
        unlinkat(pools->home->fd, SERVER_SOCKET, 0);
        return r;
    }
    if (api.port)
        say("serving the API%s on port %u; for the E2B SDKs: eval \"$(cloche env)\"",
            https_is_wanted(&order->bounds.https) ? " over HTTPS" : "", api.port);
    if (order->bounds.https.has_local_authority)
        say("for a browser, import the file that 'cloche env' names in CLOCHE_AUTHORITY");
    say("serving on %s/" SERVER_SOCKET, pools->home->path);
    struct server server = {
        .pools = pools, .listen_fd = listener, .signal_fd = signals, .api = &api};
    r = serve(&server, err);

    unlinkat(pools->home->fd, SERVER_SOCKET, 0);
    close_fd(&listener);
    for (size_t i = 0; i < server.client_count; i++)
        close_fd(&server.clients[i].fd);
    pools_close(pools);
    return r;
}
