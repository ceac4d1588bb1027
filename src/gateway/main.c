/* cloche-gateway FILE ADDRESS NOMAD SERVICE: what `cloche gateway` becomes.
 *
 *     SDK ══ TLS, its key ══ gateway ══ TLS, both with certificates ══ node ── store
 *                               └── cloche-nomad ── Nomad: which nodes there are
 */
#include "base/process.h"
#include "base/text.h"
#include "gateway/fleet.h"
#include "gateway/nomad.h"
#include "gateway/route.h"
#include "net/connections.h"
#include "net/console_page.h"
#include "net/listener.h"
#include "net/network_only.h"

#include <poll.h>
#include <signal.h>

#define CONNECTIONS_PER_OWNER 4096
#define EXIT_OWN_ERROR 125

static struct cluster cluster;
static struct listener listener = {-1, .serve = route_serve};

/* Does all that may need privilege, or a file. */
static int prepare(char **argv, struct target *ret_bound, struct error *err)
{
    int r = cluster_load(argv[1], CLUSTER_GATEWAY, &cluster, err);
    if (r < 0)
        return r;
    r = tls_context(&cluster.public, true, &listener.tls, err);
    if (r < 0)
        return r;
    r = fleet_init(&cluster, err);
    if (r < 0)
        return r;
    r = console_page_load(err);
    if (r < 0)
        return r;
    listener.fd = listener_open(argv[2], ret_bound, err);
    return MIN(listener.fd, 0);
}

static int serve(char **argv, struct error *err)
{
    struct target bound;

    int signals = process_watch_signals((const int[]){SIGTERM, SIGINT, 0}, err);
    if (signals < 0)
        return signals;
    /* First, so that its child never has the gateway's keys. */
    int nomad = nomad_start(argv[3], argv[4], err);
    if (nomad < 0)
        return nomad;
    int r = prepare(argv, &bound, err);
    if (r < 0)
        return r;
    r = network_only_enter(PRIVILEGE_GATEWAY, err);
    if (r < 0)
        return r;
    r = nomad_take_list(nomad, err);
    if (r < 0)
        return r;

    route_init(cluster.front.authority);
    fleet_await_first_reports();
    say("serving the cluster's API on %s", target_format(&bound).text);

    struct pollfd fds[] = {{signals, POLLIN, 0}, {listener.fd, POLLIN, 0}, {nomad, POLLIN, 0}};
    while (r == 0 && TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) > 0 && !fds[0].revents) {
        if (fds[1].revents)
            listener_admit(&listener);
        if (fds[2].revents)
            r = nomad_take_list(nomad, err);
    }
    return r;
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc != 5) {
        fprintf(stderr, "This program is started by 'cloche gateway'.\n");
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    connections_init(CONNECTIONS_PER_OWNER, 7);
    int r = serve(argv, &err);
    if (r < 0)
        say("%s", err.text);
    /* It has nothing to save, and its threads run on. */
    _exit(r < 0 ? EXIT_OWN_ERROR : EXIT_SUCCESS);
}
