#include "cluster/store_spawn.h"

#include "base/packet.h"
#include "base/paths.h"
#include "cluster/s3_protocol.h"

#include <sys/wait.h>

#define STORE_PROGRAM "cloche-store"
#define MAX_WORDS 6

int store_start(const char *cluster_file, struct store *store, struct error *err)
{
    AUTO(close_pair) int own[2] = {-1, -1};
    AUTO(close_pair) int api[2] = {-1, -1};
    AUTO_PACKET struct packet ready = {0};
    char program[PATH_MAX];
    struct helper helper;

    *store = (struct store){-1, -1, 0};
    int r = helper_path(S3_PROGRAM, program, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, own) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, api) < 0 ||
        packet_send(own[0], S3_START, NULL, &api[1], 1) < 0)
        return err_sys(err, "create the sockets of " S3_PROGRAM);

    r = helper_start(&helper, (const char *const[]){program, cluster_file, NULL}, own[1],
                     STDERR_FILENO, PROCESS_DETACH, err);
    if (r < 0)
        return r;
    close_fd(&own[1]);
    if (packet_receive(own[0], &ready) < 0) {
        close_fd(&own[0]);
        close_fd(&api[0]);
        r = helper_finish(&helper, S3_PROGRAM, err);
        return r < 0 ? r : err_set(err, -EIO, S3_PROGRAM " did not start");
    }
    close_fd(&helper.reason_fd);
    *store = (struct store){take_fd(&own[0]), take_fd(&api[0]), helper.pid};
    return 0;
}

void store_stop(struct store *store)
{
    if (store->fd < 0)
        return;
    /* Unlike closing, this also ends the copies that others have. */
    shutdown(store->fd, SHUT_RDWR);
    shutdown(store->api_fd, SHUT_RDWR);
    close_fd(&store->fd);
    close_fd(&store->api_fd);
}

int store_begin(const struct store *store, const char *const *words, struct helper *helper,
                struct error *err)
{
    char program[PATH_MAX];
    const char *argv[MAX_WORDS + 2] = {program};

    int r = helper_path(STORE_PROGRAM, program, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < MAX_WORDS && words[i]; i++)
        argv[i + 1] = words[i];
    return helper_start(helper, argv, store->fd, STDERR_FILENO, 0, err);
}

int store_finish(struct helper *helper, struct error *err)
{
    siginfo_t ending = {0};

    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)helper->pid, &ending, WEXITED | WNOWAIT));
    int r = helper_finish(helper, STORE_PROGRAM, err);
    return r < 0 && ending.si_code == CLD_EXITED ? -ending.si_status : r;
}

int store_run(const struct store *store, const char *const *words, struct error *err)
{
    struct helper helper;

    int r = store_begin(store, words, &helper, err);
    if (r < 0)
        return r;
    return store_finish(&helper, err);
}

int store_spawn(const char *cluster_file, const char *action, const char *name, struct error *err)
{
    struct store store;

    int r = store_start(cluster_file, &store, err);
    if (r < 0)
        return r;
    r = store_run(&store, (const char *const[]){action, name, NULL}, err);
    store_stop(&store);
    /* On cgroup v2, a server must be alone in its cgroup when it begins. */
    TEMP_FAILURE_RETRY(waitpid(store.pid, NULL, 0));
    return r;
}
