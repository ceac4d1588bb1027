#include "cluster/s3_keys.h"

#include "egress/source.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct source source;

int store_keys_get(const struct cluster *cluster, json_t **ret_keys, struct error *err)
{
    const struct secret secret = {
        .signs = true, .source = SECRET_FROM_COMMAND, .command = cluster->key_command};

    if (!cluster->key_command) {
        *ret_keys = json_pack("{s:s, s:s, s:s}", "AccessKeyId", cluster->key_id, "SecretAccessKey",
                              cluster->secret, "SessionToken", cluster->session_token);
        return 0;
    }
    pthread_mutex_lock(&lock);
    int r = source_refresh(&source, &secret, err);
    *ret_keys = json_deep_copy(source.keys);
    pthread_mutex_unlock(&lock);
    return r < 0 ? err_wrap(err, r, "\"store_credential_command\"") : 0;
}

bool store_keys_expire(const struct cluster *cluster)
{
    pthread_mutex_lock(&lock);
    source.refresh_at = 1;
    pthread_mutex_unlock(&lock);
    return cluster->key_command != NULL;
}
