#include "keeper/proxy_jail.h"

#include "base/io.h"
#include "base/packet.h"
#include "base/paths.h"
#include "egress/proxy_protocol.h"
#include "jail/seccomp.h"
#include "tiers/host_program.h"
#include "wire/protocol.h"

#include <sys/socket.h>

#define MEMORY_BYTES (512 * MIB)
#define PIDS (2 * CONNECTIONS_MAX + 8)

static const char *const environment[] = {
    "LOCALDOMAIN=.", /* no search domains: the name that was checked is the name looked up */
    "ASAN_OPTIONS=quarantine_size_mb=8",
    NULL,
};

static int find_trusted(const char **ret_path, struct error *err)
{
    static const char *const usual[] = {GUEST_CERTIFICATES, "/etc/pki/tls/certs/ca-bundle.crt",
                                        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

    *ret_path = getenv("SSL_CERT_FILE");
    if (*ret_path && **ret_path) {
        if (**ret_path != '/' || access(*ret_path, R_OK) < 0)
            return err_set(err, -ENOENT,
                           "SSL_CERT_FILE must be the whole path of a file, but is %s", *ret_path);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LEN(usual); i++) {
        *ret_path = usual[i];
        if (access(usual[i], R_OK) == 0)
            return 0;
    }
    return err_set(err, -ENOENT,
                   "the host trusts no authority; install ca-certificates, or set SSL_CERT_FILE");
}

/* Its standard input is `link`. The trusted authorities come as an open file, since the jail's user
 * may not be allowed to read them. */
static int enter(struct proxy_jail *proxy, const struct proxy_order *order, int link, int log,
                 struct error *err)
{
    static const char *const resolver_files[] = {"/etc/hosts", "/etc/resolv.conf"};
    struct mount_list list = {0};
    const char *trusted = "/dev/null";
    char program[PATH_MAX];

    int r = helper_path("cloche-proxy", program, err);
    if (r == 0 && order->verifies_servers)
        r = find_trusted(&trusted, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int trusted_fd = open(trusted, O_RDONLY | O_CLOEXEC);
    if (trusted_fd < 0)
        return err_sys(err, "open %s", trusted);

    host_program_mount(&list);
    mount_list_add(&list, JAIL_BIND, "cloche-proxy", program);
    mount_list_add(&list, JAIL_FILE, "etc/nsswitch.conf", "hosts: files dns\n");
    for (size_t i = 0; i < ARRAY_LEN(resolver_files); i++) {
        if (access(resolver_files[i], F_OK) == 0)
            mount_list_add(&list, JAIL_BIND, resolver_files[i] + 1, resolver_files[i]);
    }
#ifdef __SANITIZE_ADDRESS__
    mount_list_add(&list, JAIL_PROC_MASKED, "proc", NULL);
#endif

    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .cgroup = &proxy->cgroup,
        .argv = (const char *const[]){"/cloche-proxy", NULL},
        .env = environment,
        .channel_fd = link,
        .log_fd = log,
        .more_fds = &trusted_fd,
        .more_fd_count = 1,
        .seccomp = &seccomp_proxy,
        .network = JAIL_NETWORK_HOST,
    };
    return jail_start(&proxy->jail, &spec, err);
}

static int start(struct proxy_jail *proxy, const struct proxy_order *order, int link, int log,
                 struct error *err)
{
    const struct cgroup_limits limits = {MEMORY_BYTES, order->cpu_milli, PIDS};

    int r = cgroup_create(&proxy->cgroup, err);
    if (r < 0)
        return r;
    r = cgroup_limit(&proxy->cgroup, &limits, err);
    if (r < 0)
        return r;
    return enter(proxy, order, link, log, err);
}

int proxy_jail_start(struct proxy_jail *proxy, const struct proxy_order *order, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO(close_pair) int log[2] = {-1, -1};
    const int attached[] = {order->labels_page->fds[LABELS_PAGE_PAGE_FD],
                            order->labels_page->fds[LABELS_PAGE_SEALED_FD], order->secrets_fd};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        set_nonblocking(link[0]) < 0 || pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0 ||
        packet_send(link[0], PROXY_START, order->start, attached,
                    LABELS_PAGE_FD_COUNT + (order->secrets_fd >= 0)) < 0)
        return err_sys(err, "create the proxy's socket");
    *proxy = (struct proxy_jail){true, take_fd(&link[0]), take_fd(&log[0]), .jail.pidfd = -1};

    int r = start(proxy, order, link[1], log[1], err);
    if (r < 0) {
        proxy_jail_stop(proxy);
        return err_wrap(err, r, "start the network proxy");
    }
    return 0;
}

void proxy_jail_stop(struct proxy_jail *proxy)
{
    if (!proxy->live)
        return;
    jail_kill(&proxy->jail);
    cgroup_unthrottle(&proxy->cgroup);
    jail_destroy(&proxy->jail);
    cgroup_destroy(&proxy->cgroup);
    close_fd(&proxy->fd);
    close_fd(&proxy->log_fd);
    proxy->live = false;
}
