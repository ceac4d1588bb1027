/* cloche-s3 FILE: the only program that has the store's keys, or reads its HTTP and XML.
 *
 *     cloche-store ── any object ──┐
 *     cloche-api ──── records ─────┴─ the confined half ══ HTTP ══ the store
 *                                            │ keys
 *                                     the first half ── store_credential_command
 *
 * Standard input is the first of those sockets (cluster/s3_protocol.h). The reason for a failure to
 * start is its standard output.
 */
#include "base/packet.h"
#include "base/process.h"
#include "base/text.h"
#include "cluster/s3_http.h"
#include "cluster/s3_keys.h"
#include "cluster/s3_protocol.h"
#include "cluster/s3_service.h"
#include "net/network_only.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#define EXIT_CANNOT_START 125
#define RESTART_MS 1000

static struct cluster cluster;

static int run_confined_half(int api_fd, struct error *err)
{
    if (cluster.store.is_secure) {
        int r = tls_context(&(struct tls_files){0}, false, &cluster.store.tls, err);
        if (r < 0)
            return r;
    }
    int r = s3_http_init(&cluster, err);
    if (r < 0)
        return r;
    r = network_only_enter(PRIVILEGE_STORE, err);
    if (r < 0)
        return r;
    return s3_service_run(STDIN_FILENO, api_fd, err);
}

/* Returns the confined half's status, as waitpid() gives it. */
static int run_both_halves(int api_fd, struct error *err)
{
    AUTO(close_pair) int keys[2] = {-1, -1};
    int status;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, keys) < 0)
        return err_sys(err, "create a socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "fork");
    if (pid == 0) {
        close_fd(&keys[0]);
        s3_keys_init(keys[1]);
        int r = run_confined_half(api_fd, err);
        if (r < 0)
            dprintf(STDOUT_FILENO, "%s", err->text);
        _exit(r < 0 ? EXIT_CANNOT_START : EXIT_SUCCESS); /* its threads run on */
    }

    close_fd(&keys[1]);
    s3_keys_serve(&cluster, keys[0]);
    close_fd(&keys[0]);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_sys(err, "wait for its confined half");
    return status;
}

/* Returns the exit status. */
static int run(const char *file, struct error *err)
{
    AUTO_PACKET struct packet first = {0};

    if (packet_receive(STDIN_FILENO, &first) < 0 || first.type != S3_START || first.fd_count != 1)
        return err_set(err, -EINVAL, "This program is started by cloche.\n");
    int r = cluster_load(file, CLUSTER_STORE, &cluster, err);
    if (r < 0)
        return r;

    /* The sockets stay open here, so a crash costs only the calls that were under way. */
    for (bool is_first = true;; is_first = false) {
        int status = run_both_halves(first.fds[0], err);
        if (status <= 0)
            return status;
        if (is_first && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_CANNOT_START)
            return EXIT_CANNOT_START;
        if (poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, RESTART_MS) > 0)
            return EXIT_FAILURE; /* nobody is left to call */
        say(S3_PROGRAM " has failed, and starts again");
    }
}

int main(int argc, char **argv)
{
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, SIG_IGN); /* a node that is told to stop still has to store its sandboxes */
    process_raise_file_limit();
    int r = run(argc == 2 ? argv[1] : "", &err);
    if (r < 0)
        fputs(err.text, stdout);
    return r < 0 ? EXIT_FAILURE : r;
}
