/* cloche-api: the HTTP API, and the records of long-lived sandboxes.
 *
 *     SDK, or cloche ── cloche-api ── its monitor ─┬─ cloche serve    for a sandbox from the pools
 *                                                  ├─ cloche-keeper   which outlives them all
 *                                                  └─ the state folder
 *
 * `cloche serve` starts it, with its settings as JSON. It opens its listeners and gives up root
 * before it reads a record or a request. It answers on standard input, a socket, with CONTROL_READY
 * and its TCP port or with CONTROL_FAILED, and dies with its parent.
 */
#include "api/certificate.h"
#include "api/command_follower.h"
#include "api/confinement.h"
#include "api/drain.h"
#include "api/events.h"
#include "api/https.h"
#include "api/node.h"
#include "api/revocation.h"
#include "api/routes.h"
#include "api/usage.h"
#include "audit/recorder.h"
#include "base/process.h"
#include "base/thread.h"
#include "client/server_link.h"
#include "cluster/config.h"
#include "net/connections.h"
#include "net/console_page.h"
#include "net/listener.h"
#include "state/commands.h"
#include "state/db.h"
#include "state/hibernation.h"
#include "state/keyrings.h"
#include "state/live_runs.h"
#include "state/recovery.h"
#include "state/rotation.h"
#include "state/sandbox_logs.h"
#include "wire/control.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define CONNECTIONS_PER_OWNER 2048

static json_t *settings;
static struct log_bounds log_bounds;
static struct listener on_unix = {-1, .serve = routes_serve_operator},
                       on_tcp = {-1, .serve = routes_serve_client};

static bool ends_tls(void)
{
    return json_is_true(json_object_get(settings, "https"));
}

static int listen_on_tcp(const char *text, struct error *err)
{
    struct target bound;

    if ((on_tcp.fd = listener_open(text, &bound, err)) < 0)
        return on_tcp.fd;
    bool v4 = address_is_v4(&bound.host.address),
         is_every = str_equal(bound.host.name, v4 ? "0.0.0.0" : "::");
    if (is_every && api.is_behind_gateways)
        return err_set(err, -EINVAL,
                       "--listen: a node tells the gateways its address, so name one");
    if (is_every)
        snprintf(bound.host.name, sizeof(bound.host.name), v4 ? "127.0.0.1" : "::1");
    api.port = bound.port;
    snprintf(api.address, sizeof(api.address), "%s", target_format(&bound).text);
    if (!ends_tls())
        return 0;
    api.is_secure = true;
    int r = certificate_init(&on_tcp.tls, err);
    if (r < 0)
        return r;
    return https_settle_names(&bound, err);
}

static int load_cluster(json_t *description, int store_fd, struct error *err)
{
    static struct cluster cluster;

    storage = &storage_cluster;
    this_host.cluster = &cluster;
    api.is_behind_gateways = api.is_secure = true;
    api.domain = cluster.front.authority;
    on_tcp.peer_name = TLS_GATEWAY_NAME;
    int r = cluster_adopt(description, store_fd, &cluster, err);
    if (r < 0)
        return r;
    r = node_find_name(err);
    if (r < 0)
        return r;
    return tls_context(&cluster.own, true, &on_tcp.tls, err);
}

static void read_settings(void)
{
    api.engine = json_get_text(settings, "engine", "");
    api.domain = json_get_text(settings, "domain", "");
    api.asks_unlisted = json_is_true(json_object_get(settings, "asks_unlisted"));
    api.default_policy = json_get_text(settings, "default_policy", "");
    api.ports_are_private = json_is_true(json_object_get(settings, "ports_are_private"));
    this_host.max_sandboxes = (uint64_t)json_get_int(settings, "max_sandboxes");
    this_host.min_free_bytes = (uint64_t)json_get_int(settings, "min_free_bytes");
    hibernation_init((uint64_t)json_get_int(settings, "hibernate_after_ms"));
    this_host.keeps_logs = json_is_true(json_object_get(settings, "keeps_logs"));
    if (!this_host.keeps_logs)
        recorder_turn_off();
    log_bounds.age_ms = (uint64_t)json_get_int(settings, "log_age_ms");
    log_bounds.total_bytes = (uint64_t)json_get_int(settings, "log_total_bytes");
    api.bounds.usual = limits_from_json(json_object_get(settings, "usual_limits"), true);
    api.bounds.most = limits_from_json(json_object_get(settings, "most_limits"), true);
    api.registries = json_object_get(settings, "registries");
    keyring_settings = (struct keyring_settings){
        .defaults = json_object_get(settings, "secrets"),
        .default_owners = json_object_get(settings, "secret_owners"),
        .lacks_key = json_is_true(json_object_get(settings, "lacks_secrets_key")),
    };
}

/* All that needs root, or a file other than the database. */
static int acquire(struct error *err)
{
    const char *address = json_get_text(settings, "listen", NULL);
    json_t *cluster = json_object_get(settings, "cluster");
    int store_fd;

    connections_init(CONNECTIONS_PER_OWNER, cluster || ends_tls() ? 5 : 3);
    int r = confinement_take_links(STDIN_FILENO, &store_fd, err);
    if (r < 0)
        return r;
    r = home_open(&this_host.home, err);
    if (r < 0)
        return r;
    r = log_bounds_save(&this_host.home, &log_bounds, err);
    if (r < 0)
        return r;
    r = cluster ? load_cluster(cluster, store_fd, err) : 0;
    if (r < 0)
        return r;
    r = address ? listen_on_tcp(address, err) : 0;
    if (r < 0)
        return r;
    r = address && !cluster ? console_page_load(err) : 0;
    if (r < 0)
        return r;
    on_unix.fd = home_listen(&this_host.home, API_SOCKET, SOCK_STREAM, err);
    return MIN(on_unix.fd, 0);
}

static int start(struct error *err)
{
    read_settings();
    int r = acquire(err);
    if (r < 0)
        return r;
    r = confinement_enter(&this_host.home, err);
    if (r < 0)
        return r;
    r = db_open(&this_host.home, err);
    if (r < 0)
        return r;
    r = this_host.cluster ? node_join(err) : 0;
    if (r < 0)
        return r;
    commands_init(command_follower_run);
    r = recovery_run(err);
    if (r < 0)
        return r;
    if (!thread_start(recovery_reap, NULL) || !thread_start(recovery_notice_deaths, NULL) ||
        !thread_start(drain_undo, NULL) || !thread_start(rotation_watch, NULL) ||
        !thread_start(usage_keep_sampling, NULL) || !thread_start(revocation_run, NULL) ||
        !thread_start(sandbox_logs_keep_up, &log_bounds) || !hibernation_start() ||
        (this_host.cluster && !thread_start(node_do_chores, NULL)))
        return err_set(err, -EAGAIN, "cannot start a thread");
    return 0;
}

static void serve_until(int fd)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {on_unix.fd, POLLIN, 0}, {on_tcp.fd, POLLIN, 0}};

    while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) > 0 && !fds[0].revents) {
        if (fds[1].revents)
            listener_admit(&on_unix);
        if (fds[2].revents)
            listener_admit(&on_tcp);
    }
}

int main(int argc, char **argv)
{
    AUTO_BUFFER struct buffer ready = {0};
    struct error err;

    if (argc != 2 || !(settings = json_loads(argv[1], 0, NULL))) {
        fprintf(stderr, "This program is started by 'cloche serve'.\n");
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int signals = process_watch_signals((const int[]){SIGTERM, 0}, &err),
        drained = eventfd(0, EFD_CLOEXEC);
    int r = signals < 0 ? signals : start(&err);
    buffer_put_u32(&ready, api.port);
    if (r < 0)
        control_send_failure(STDIN_FILENO, r, &err);
    /* If that cannot be sent, the parent has gone already. */
    if (r < 0 || packet_send(STDIN_FILENO, CONTROL_READY, &ready, NULL, 0) < 0)
        _exit(EXIT_FAILURE);

    serve_until(signals);
    this_host.is_draining = json_is_true(json_object_get(settings, "pauses_on_stop"));
    if (this_host.is_draining && drained >= 0 && thread_start(drain_run, &drained))
        serve_until(drained);
    /* Changes that have begun are finished. Streams are cut, and their commands run on. */
    close_fd(&on_unix.fd);
    close_fd(&on_tcp.fd);
    live_runs_stop();
    sandbox_logs_finish();
    holds_close();
    recorder_flush(NULL);
    events_close();
    _exit(EXIT_SUCCESS);
}
