#include "server/api_spawn.h"

#include "base/clock.h"
#include "base/process.h"
#include "cluster/config.h"
#include "server/api_grant.h"
#include "server/certificate_requests.h"
#include "wire/control.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define API_LOCK "api.lock"
#define PREDECESSOR_MS 120000
#define PREDECESSOR_RETRY_US 10000

/* The API and the monitor of a server that was killed keep their port, and may finish a write,
 * until they are back from the disk. Ours hold the lock in turn, until they have all exited. */
static int await_predecessor(const struct home *home, struct error *err)
{
    uint64_t deadline = clock_ms() + PREDECESSOR_MS;
    AUTO_CLOSE int fd =
        openat(home->fd, API_LOCK, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return err_sys(err, "open %s/" API_LOCK, home->path);
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return err_sys(err, "lock %s/" API_LOCK, home->path);
        if (clock_ms() >= deadline)
            return err_set(err, -EBUSY,
                           "the last server's cloche-api has not ended; see if the disk of %s is "
                           "stuck, and start the server again",
                           home->path);
        usleep(PREDECESSOR_RETRY_US);
    }
    return take_fd(&fd);
}

/* The API learns of the cluster from its settings, since the file has the store's keys. */
static int join_cluster(struct api_process *process, const struct api_order *order,
                        struct error *err)
{
    json_t *description = NULL;

    int r = cluster_describe(order->cluster_file, &description, err);
    if (r < 0)
        return r;
    if (json_object_set_new(order->settings, "cluster", description) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    r = store_start(order->cluster_file, &process->store, err);
    if (r < 0)
        return r;
    return store_run(&process->store, (const char *const[]){"secrets", NULL}, err);
}

/* Returns the API's end of the link. */
static int start_monitor(struct api_process *process, const struct home *home,
                         const struct api_order *order, int lock_fd, struct error *err)
{
    struct api_bounds bounds = order->bounds;
    pid_t pid;

    bounds.store = order->cluster_file ? &process->store : NULL;
    AUTO_CLOSE int link = api_grant_start_monitor(home, &bounds, lock_fd, &pid, err);
    if (link < 0)
        return link;
    process->monitor_pidfd = pidfd_open(pid, 0);
    if (process->monitor_pidfd < 0)
        return err_sys(err, "watch the monitor");
    return take_fd(&link);
}

static int await_ready(struct api_process *process, int link_fd, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    char port[16];

    int r = control_expect(link_fd, CONTROL_READY, &answer, err);
    if (r == -ECONNRESET)
        return err_set(err, r, "cloche-api did not start");
    if (r < 0)
        return r;
    process->port = cursor_u32(&answer.body);
    snprintf(port, sizeof(port), "%u", process->port);
    return setenv(API_PORT_VARIABLE, port, true) < 0 ? err_sys(err, "note the API's port") : 0;
}

static int start_api(struct api_process *process, const json_t *settings,
                     const int links[API_LINK_COUNT], struct error *err)
{
    AUTO_FREE char *text = json_dumps(settings, JSON_COMPACT);
    AUTO(close_pair) int link[2] = {-1, -1};
    size_t link_count = links[API_LINK_STORE] >= 0 ? API_LINK_COUNT : API_LINK_STORE;
    char program[PATH_MAX];
    pid_t pid;

    if (!text || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        packet_send(link[0], CONTROL_START, NULL, links, link_count) < 0)
        return err_sys(err, "prepare for cloche-api");
    int r = helper_path("cloche-api", program, err);
    if (r < 0)
        return r;
    r = process_start((const char *const[]){program, text, NULL},
                      (const int[]){link[1], -1, STDERR_FILENO}, PROCESS_DETACH, &pid, err);
    if (r < 0)
        return r;
    close_fd(&link[1]);
    process->pidfd = pidfd_open(pid, 0);
    if (process->pidfd < 0) {
        r = err_sys(err, "watch cloche-api");
        kill(pid, SIGKILL);
        return r;
    }
    return await_ready(process, link[0], err);
}

int api_start(struct api_process *process, const struct home *home, const struct api_order *order,
              struct error *err)
{
    *process = (struct api_process){home, -1, -1, .store = {.fd = -1, .api_fd = -1}};

    AUTO_CLOSE int lock = await_predecessor(home, err);
    if (lock < 0)
        return lock;
    int r = https_forget_trust(home, err);
    if (r < 0)
        return r;
    r = order->cluster_file ? join_cluster(process, order, err) : 0;
    if (r < 0)
        return r;
    AUTO_CLOSE int monitor = start_monitor(process, home, order, lock, err);
    if (monitor < 0)
        return monitor;
    const int links[API_LINK_COUNT] = {
        [API_LINK_MONITOR] = monitor,
        [API_LINK_LOCK] = lock,
        [API_LINK_STORE] = process->store.api_fd,
    };
    r = start_api(process, order->settings, links, err);
    if (r < 0)
        return r;
    return exports_start(&process->exports, order->export_urls, err);
}

static bool has_ended(int pidfd)
{
    return poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, 0) > 0;
}

/* The server's loop may have reaped it already. */
static void stop(int *pidfd, int signal_number)
{
    siginfo_t ending;

    if (*pidfd >= 0 && pidfd_send_signal(*pidfd, signal_number, NULL, 0) == 0)
        TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)*pidfd, &ending, WEXITED));
    close_fd(pidfd);
}

void api_stop(struct api_process *process)
{
    /* Without its monitor the API can finish nothing. */
    stop(&process->pidfd, has_ended(process->monitor_pidfd) ? SIGKILL : SIGTERM);
    stop(&process->monitor_pidfd, SIGKILL);
    exports_stop(&process->exports);
    store_stop(&process->store);
    unlinkat(process->home->fd, API_SOCKET, 0); /* the API cannot */
}
