#include "cluster/s3_keys.h"

#include "base/packet.h"
#include "egress/source.h"

#include <pthread.h>

enum {
    ASK_FOR_KEYS,
    ASK_FOR_NEW_KEYS,
    ANSWER_KEYS,   /* JSON */
    ANSWER_REASON, /* text */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int asking_fd = -1;

static int find_keys(const struct cluster *cluster, bool have_expired, json_t **ret_keys,
                     struct error *err)
{
    static struct source source;
    const struct secret secret = {.signs = true,
                                  .is_cloches_own = true,
                                  .source = SECRET_FROM_COMMAND,
                                  .command = cluster->key_command};

    if (!cluster->key_command) {
        *ret_keys = json_pack("{s:s, s:s, s:s}", "AccessKeyId", cluster->key_id, "SecretAccessKey",
                              cluster->secret, "SessionToken", cluster->session_token);
        return 0;
    }
    if (have_expired)
        source.refresh_at = 1;
    int r = source_refresh(&source, &secret, err);
    if (r < 0)
        return err_wrap(err, r, "\"store_credential_command\"");
    *ret_keys = json_incref(source.keys);
    return 0;
}

void s3_keys_serve(const struct cluster *cluster, int fd)
{
    AUTO_PACKET struct packet question = {0};

    while (packet_receive(fd, &question) == 0) {
        AUTO_BUFFER struct buffer answer = {0};
        json_auto_t *keys = NULL;
        struct error err;

        int r = find_keys(cluster, question.type == ASK_FOR_NEW_KEYS, &keys, &err);
        AUTO_FREE char *text = json_dumps(keys, JSON_COMPACT);
        buffer_put_str(&answer, r < 0 ? err.text : text ?: "");
        if (packet_send(fd, r < 0 ? ANSWER_REASON : ANSWER_KEYS, &answer, NULL, 0) < 0)
            return;
    }
}

void s3_keys_init(int fd)
{
    asking_fd = fd;
}

int s3_keys_get(bool have_expired, json_t **ret_keys, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    uint32_t question = have_expired ? ASK_FOR_NEW_KEYS : ASK_FOR_KEYS;

    pthread_mutex_lock(&lock);
    bool answered = packet_send(asking_fd, question, NULL, NULL, 0) == 0 &&
                    packet_receive(asking_fd, &answer) == 0;
    pthread_mutex_unlock(&lock);
    if (!answered)
        return err_sys(err, "ask for its keys");

    const char *text = cursor_str(&answer.body);
    if (answer.type != ANSWER_KEYS)
        return err_set(err, -ENOKEY, "%s", text);
    *ret_keys = json_loads(text, 0, NULL);
    return *ret_keys ? 0 : err_set(err, -ENOMEM, "out of memory");
}
