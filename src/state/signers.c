#include "state/signers.h"

#include <pthread.h>

struct signer {
    char id[ID_DIGITS + 1];
    char token[TOKEN_DIGITS + 1];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer signers; /* an array of struct signer */

/* The caller has the lock. */
static struct signer *find_by_id(const char *id)
{
    for (size_t at = 0; at < signers.len; at += sizeof(struct signer)) {
        struct signer *signer = (struct signer *)(signers.data + at);
        if (str_equal(signer->id, id))
            return signer;
    }
    return NULL;
}

int signers_add(const struct record *record, struct error *err)
{
    struct signer signer = {0};

    SET_TEXT(signer.id, record->id);
    SET_TEXT(signer.token, record->token);
    pthread_mutex_lock(&lock);
    if (!find_by_id(signer.id))
        buffer_put(&signers, &signer, sizeof(signer));
    bool failed = signers.failed;
    signers.failed = false;
    pthread_mutex_unlock(&lock);
    if (failed)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

void signers_remove(const char *id)
{
    pthread_mutex_lock(&lock);
    struct signer *signer = find_by_id(id);
    if (signer) {
        signers.len -= sizeof(*signer);
        memmove(signer, signers.data + signers.len, sizeof(*signer));
    }
    pthread_mutex_unlock(&lock);
}

int signers_find(bool (*fits)(const void *context, const char *token), const void *context,
                 char id[ID_DIGITS + 1], struct error *err)
{
    AUTO_BUFFER struct buffer copy = {0}; /* so that the hashing is done without the lock */

    pthread_mutex_lock(&lock);
    buffer_put(&copy, signers.data, signers.len);
    pthread_mutex_unlock(&lock);
    if (copy.failed)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t at = 0; at < copy.len; at += sizeof(struct signer)) {
        const struct signer *signer = (struct signer *)(copy.data + at);
        if (fits(context, signer->token)) {
            memcpy(id, signer->id, sizeof(signer->id));
            return 0;
        }
    }
    return err_set(err, -ENOKEY, NO_ACCESS);
}
