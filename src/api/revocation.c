#include "api/revocation.h"

#include "base/clock.h"

#include <pthread.h>
#include <sys/socket.h>

#define CHECK_EVERY_MS 2000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, revocable) watched = LIST_HEAD_INITIALIZER(watched);

int revocation_check(const struct credential *credential, struct error *err)
{
    json_auto_t *key = NULL;
    json_auto_t *pass = NULL;

    if (credential->expires_ms && clock_date_ms() >= credential->expires_ms)
        return err_set(err, -ENOKEY, "the session has expired");
    int r = *credential->key.text ? storage->find_key(credential->key.text, &key, err) : 0;
    if (r < 0)
        return r;
    if (*credential->key.text && !key)
        return err_set(err, -ENOKEY, "the key has been revoked");
    r = *credential->pass ? storage->find_pass(credential->pass, &pass, err) : 0;
    if (r < 0)
        return r;
    if (*credential->pass && !pass)
        return err_set(err, -ENOKEY, "the session has been signed out");
    return 0;
}

void revocation_watch(struct revocable *revocable, const struct client *client)
{
    if (!*client->credential.key.text && !*client->credential.pass)
        return;
    *revocable = (struct revocable){client, clock_ms(), {0}};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&watched, revocable, link);
    pthread_cond_signal(&has_work);
    pthread_mutex_unlock(&lock);
}

void revocation_forget(struct revocable *revocable)
{
    if (!revocable->client)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(revocable, link);
    pthread_mutex_unlock(&lock);
    revocable->client = NULL;
}

/* Returns whether there is one that was last checked before that time. */
static bool find_due(uint64_t before_ms, struct credential *ret)
{
    const struct revocable *revocable;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(revocable, &watched, link)
    {
        if (revocable->checked_ms < before_ms) {
            *ret = revocable->client->credential;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return revocable != NULL;
}

static void settle(const struct credential *credential, bool has_ended)
{
    struct revocable *revocable;
    uint64_t now_ms = clock_ms();

    pthread_mutex_lock(&lock);
    LIST_FOREACH(revocable, &watched, link)
    {
        if (!credentials_equal(&revocable->client->credential, credential))
            continue;
        revocable->checked_ms = now_ms;
        if (has_ended)
            shutdown(revocable->client->link.fd, SHUT_RDWR);
    }
    pthread_mutex_unlock(&lock);
}

/* A store that cannot be reached revokes nothing, so it cuts no stream. New requests are refused.
 */
void *revocation_run(void *unused)
{
    struct credential credential;
    struct error ignored;

    for (;;) {
        pthread_mutex_lock(&lock);
        while (LIST_EMPTY(&watched))
            pthread_cond_wait(&has_work, &lock);
        pthread_mutex_unlock(&lock);

        uint64_t began_ms = clock_ms();
        usleep(1000 * CHECK_EVERY_MS);
        while (find_due(began_ms + CHECK_EVERY_MS / 2, &credential))
            settle(&credential, revocation_check(&credential, &ignored) == -ENOKEY);
    }
    return unused;
}
