#include "cluster/s3_service.h"

#include "base/io.h"
#include "base/packet.h"
#include "base/thread.h"
#include "cluster/s3_http.h"
#include "cluster/s3_protocol.h"

#include <semaphore.h>

#define MAX_CALLS 512 /* at once, from one socket. The rest wait in it */
#define MAY(operation) (1U << (operation))
#define MAY_DO_ALL (MAY(S3_OPERATIONS) - 1)

/* cloche-api parses strangers' requests. It must not read the keys in secrets/, or write anything
 * that root unpacks or runs on a node. */
static const struct {
    const char *prefix;
    unsigned operations;
} api_rights[] = {
    {"keys/", MAY_DO_ALL},
    {"logs/", MAY_DO_ALL},
    {"nodes/", MAY_DO_ALL},
    {"owners/", MAY_DO_ALL},
    {"passes/", MAY_DO_ALL},
    {"sandboxes/", MAY_DO_ALL},
    {"snapshots/", MAY_DO_ALL},
    {"saved/", MAY(S3_LIST) | MAY(S3_DELETE)},
    {"templates/", MAY(S3_LIST) | MAY(S3_GET)},
    {"values/", MAY_DO_ALL},
};

struct caller {
    int fd;
    bool is_api;
    sem_t free_calls;
};

struct call {
    struct caller *caller;
    struct packet packet;
};

static bool api_may(enum s3_operation operation, const char *key)
{
    /* Some stores resolve these as a file system would, and so would leave the prefix. */
    if (strstr(key, "/../") || str_equal(basename(key), "..") || strchr(key, '\\'))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(api_rights); i++) {
        if (str_starts(key, api_rights[i].prefix))
            return api_rights[i].operations & MAY(operation);
    }
    return false;
}

static int put(int fd, const char *key, uint64_t len, const char *condition, struct etag *ret_etag,
               struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    uint8_t *room = buffer_reserve(&body, len + 1);
    if (!room)
        return err_set(err, -ENOMEM, "out of memory");
    if (!s3_receive(fd, room, len))
        return err_set(err, -EPIPE, "the object was cut short");
    body.len = len;
    return s3_http_put(key, &body, condition, ret_etag, err);
}

static int act(struct call *call, struct buffer *out, struct etag *ret_etag, struct error *err)
{
    const uint32_t operation = call->packet.type;
    struct cursor *fields = &call->packet.body;
    const char *key = cursor_str(fields);
    bool has_condition = cursor_u32(fields);
    const char *condition = cursor_str(fields);
    uint64_t limit = cursor_u64(fields);
    uint64_t len = cursor_u64(fields);
    const uint64_t most = call->caller->is_api ? S3_DOCUMENT_MAX_BYTES : S3_OBJECT_MAX_BYTES;

    if (!cursor_finished(fields) || operation >= S3_OPERATIONS ||
        strlen(key) >= sizeof(struct s3_key))
        return err_set(err, -EBADMSG, "the call to " S3_PROGRAM " is malformed");
    if (call->caller->is_api && !api_may(operation, key))
        return err_set(err, -EPERM, "the API may not do that to %s in the cluster's store", key);
    if (len > most)
        return err_set(err, -EFBIG, "%s is too large for the cluster's store", key);

    switch (operation) {
    case S3_GET:
        return s3_http_get(key, MIN(limit, most), out, ret_etag, err);
    case S3_PUT:
        return put(call->packet.fds[0], key, len, has_condition ? condition : S3_ANY, ret_etag,
                   err);
    case S3_DELETE:
        return s3_http_delete(key, err);
    default:
        return s3_http_list(key, out, err);
    }
}

/* The caller sees its socket close, and has an error of its own for that if no answer came. */
static void call_free(struct call *call)
{
    sem_post(&call->caller->free_calls);
    packet_done(&call->packet);
    free(call);
}

static void *answer_call(void *argument)
{
    struct call *call = argument;
    AUTO_BUFFER struct buffer body = {0};
    struct s3_answer answer;
    struct etag etag = {""};
    struct error err;

    memset(&answer, 0, sizeof(answer)); /* its padding too, which would carry old bytes away */
    answer.result = act(call, &body, &etag, &err);
    if (answer.result == 0 && body.failed)
        answer.result = err_set(&err, -ENOMEM, "out of memory");
    if (answer.result < 0) {
        snprintf(answer.reason, sizeof(answer.reason), "%s", err.text);
    } else {
        snprintf(answer.etag, sizeof(answer.etag), "%s", etag.text);
        answer.len = body.len;
    }
    if (write_all(call->packet.fds[0], &answer, sizeof(answer)) == 0)
        write_all(call->packet.fds[0], body.data, answer.len);
    call_free(call);
    return NULL;
}

static void *serve_caller(void *argument)
{
    struct caller *caller = argument;

    for (;;) {
        AUTO_PACKET struct packet packet = {0};

        int r = packet_receive(caller->fd, &packet);
        if (r < 0 && errno == ECONNRESET)
            return NULL;
        struct call *call = r == 0 && packet.fd_count == 1 ? malloc(sizeof(*call)) : NULL;
        if (!call)
            continue;

        *call = (struct call){caller, packet};
        packet = (struct packet){0};
        TEMP_FAILURE_RETRY(sem_wait(&caller->free_calls));
        if (!thread_start(answer_call, call))
            call_free(call);
    }
}

int s3_service_run(int owner_fd, int api_fd, struct error *err)
{
    static struct caller owner, api = {.is_api = true};
    pthread_t thread;

    owner.fd = owner_fd;
    api.fd = api_fd;
    sem_init(&owner.free_calls, 0, MAX_CALLS);
    sem_init(&api.free_calls, 0, MAX_CALLS);
    if (pthread_create(&thread, NULL, serve_caller, &api) != 0)
        return err_set(err, -EAGAIN, "cannot start a thread");

    packet_send(owner_fd, S3_START, NULL, NULL, 0);
    serve_caller(&owner);
    pthread_join(thread, NULL);
    return 0;
}
