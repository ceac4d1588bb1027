#include "cluster/s3.h"

#include "base/io.h"
#include "base/packet.h"
#include "cluster/s3_protocol.h"

#include <stdarg.h>
#include <sys/socket.h>

#define DOCUMENT_VERSION 1
/* cloche-s3 gives up long before. This is in case it has been taken over. */
#define PATIENCE_S 3600
#define MAX_ERRNO 255 /* it becomes cloche-store's exit status */

struct call {
    enum s3_operation operation;
    const char *key, *condition;
    const struct buffer *body;
    size_t limit; /* of the answer's body */
};

struct s3_key s3_key(const char *format, ...)
{
    struct s3_key key;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(key.text, sizeof(key.text), format, arguments);
    va_end(arguments);
    return key;
}

/* Returns the socket on which the answer will come. */
static int send_call(const struct cluster *cluster, const struct call *call, struct error *err)
{
    const struct timeval patience = {PATIENCE_S, 0};
    const struct buffer *body = call->body ?: &(struct buffer){0};
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer head = {0};

    buffer_put_str(&head, call->key);
    buffer_put_u32(&head, call->condition != S3_ANY);
    buffer_put_str(&head, call->condition ?: "");
    buffer_put_u64(&head, call->limit);
    buffer_put_u64(&head, body->len);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0)
        return err_sys(err, "create a socket");
    if (packet_send(cluster->store_fd, call->operation, &head, &ends[1], 1) < 0)
        return err_sys(err, "reach " S3_PROGRAM);
    close_fd(&ends[1]);

    /* A call that is refused is not read, and its answer says why. */
    if (write_all(ends[0], body->data, body->len) < 0 && errno != EPIPE && errno != ECONNRESET)
        return err_sys(err, "write to " S3_PROGRAM);
    return take_fd(&ends[0]);
}

static int make_call(const struct cluster *cluster, const struct call *call, struct buffer *body,
                     struct etag *ret_etag, struct error *err)
{
    struct s3_answer answer;

    AUTO_CLOSE int fd = send_call(cluster, call, err);
    if (fd < 0)
        return err_wrap(err, -ECOMM, "the cluster's store");
    if (!s3_receive(fd, &answer, sizeof(answer)) || answer.len > call->limit || answer.result > 0 ||
        answer.result < -MAX_ERRNO)
        return err_set(err, -ECOMM, "the cluster's store: " S3_PROGRAM " gave no answer");
    if (answer.result < 0)
        return err_set(err, answer.result, "%.*s", (int)sizeof(answer.reason), answer.reason);

    if (body) {
        body->len = 0;
        uint8_t *room = buffer_reserve(body, answer.len + 1);
        if (!room)
            return err_set(err, -ENOMEM, "out of memory");
        if (!s3_receive(fd, room, answer.len))
            return err_set(err, -ECOMM, "the cluster's store: " S3_PROGRAM " broke off");
        body->len = answer.len;
    }
    if (ret_etag)
        snprintf(ret_etag->text, sizeof(ret_etag->text), "%.*s", (int)sizeof(answer.etag) - 1,
                 answer.etag);
    return 0;
}

int s3_get(const struct cluster *cluster, const char *key, size_t limit, struct buffer *body,
           struct etag *ret_etag, struct error *err)
{
    const struct call call = {S3_GET, key, .limit = MAX(limit, S3_DOCUMENT_MAX_BYTES)};

    return make_call(cluster, &call, body, ret_etag, err);
}

int s3_put(const struct cluster *cluster, const char *key, const struct buffer *body,
           const char *condition, struct etag *ret_etag, struct error *err)
{
    if (body->failed)
        return err_set(err, -ENOMEM, "out of memory");
    return make_call(cluster, &(struct call){S3_PUT, key, condition, body, 0}, NULL, ret_etag, err);
}

int s3_delete(const struct cluster *cluster, const char *key, struct error *err)
{
    return make_call(cluster, &(struct call){S3_DELETE, .key = key}, NULL, NULL, err);
}

int s3_list(const struct cluster *cluster, const char *prefix, json_t *objects, struct error *err)
{
    const struct call call = {S3_LIST, prefix, .limit = S3_LIST_MAX_BYTES};
    AUTO_BUFFER struct buffer list = {0};

    int r = make_call(cluster, &call, &list, NULL, err);
    if (r < 0)
        return r;

    for (struct cursor entries = cursor_over(list.data, list.len); !cursor_finished(&entries);) {
        const char *key = cursor_str(&entries);
        const char *etag = cursor_str(&entries);
        json_int_t modified_ms = (json_int_t)cursor_u64(&entries);
        if (entries.failed || !str_starts(key, prefix))
            return err_set(err, -ECOMM, "the cluster's store sent a list that was not asked for");
        if (json_object_set_new(objects, key,
                                json_pack("{s:s, s:I}", "etag", etag, "modified_ms", modified_ms)))
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

int s3_load(const struct cluster *cluster, const char *key, json_t **ret, struct etag *ret_etag,
            struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    *ret = NULL;
    int r = s3_get(cluster, key, 0, &text, ret_etag, err);
    if (r < 0)
        return r;

    *ret = json_loadb((char *)text.data, text.len, 0, NULL);
    return s3_check_version(*ret, key, err);
}

int s3_check_version(const json_t *document, const char *key, struct error *err)
{
    if (json_get_int(document, "version") != DOCUMENT_VERSION)
        return err_set(err, -EPROTONOSUPPORT,
                       "%s in the cluster's store is damaged, or from a later release", key);
    return 0;
}

int s3_save(const struct cluster *cluster, const char *key, json_t *document, const char *condition,
            struct etag *ret_etag, struct error *err)
{
    json_auto_t *owned = document;
    char nonce[25];

    if (random_hex(nonce, sizeof(nonce)) < 0 ||
        json_object_update_new(
            owned, json_pack("{s:i, s:s}", "version", DOCUMENT_VERSION, "nonce", nonce)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);
    return s3_put(
        cluster, key,
        &(struct buffer){.data = (uint8_t *)text, .len = strlen(text ?: ""), .failed = !text},
        condition, ret_etag, err);
}

static int expect_refusal(const struct cluster *cluster, const char *key, const char *condition,
                          struct error *err)
{
    int r = s3_save(cluster, key, json_object(), condition, NULL, err);

    if (r == 0)
        return err_set(err, -ENOTSUP, "the cluster's store ignores If-Match or If-None-Match");
    return r == -ESTALE ? 0 : r;
}

static int check_conditions(const struct cluster *cluster, const char *key, const char *first_etag,
                            struct error *err)
{
    int r = s3_save(cluster, key, json_object(), first_etag, NULL, err);
    if (r < 0)
        return r;

    r = expect_refusal(cluster, key, S3_ABSENT, err);
    if (r < 0)
        return r;
    return expect_refusal(cluster, key, first_etag, err);
}

int s3_check(const struct cluster *cluster, struct error *err)
{
    struct etag first;
    struct error ignored;
    char name[17];

    if (random_hex(name, sizeof(name)) < 0)
        return err_sys(err, "draw a name");
    const struct s3_key key = s3_key("checks/%s", name);
    int r = s3_save(cluster, key.text, json_object(), S3_ABSENT, &first, err);
    if (r == -ECOMM)
        return r;
    if (r == 0)
        r = check_conditions(cluster, key.text, first.text, err);
    s3_delete(cluster, key.text, &ignored);
    if (r == -ENOTSUP)
        return err_wrap(
            err, r,
            "without conditional writes a sandbox could resume twice; use a store that has them");
    return r;
}
