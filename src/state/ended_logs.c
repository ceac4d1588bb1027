#include "state/ended_logs.h"

#include "audit/sandbox_log.h"
#include "state/storage.h"

#include <pthread.h>

#define LEAST_LOG_BYTES (32 * KIB) /* with which any log counts towards the next sweep */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t unswept_bytes;
static json_t *unsent; /* ids, as keys */

void ended_logs_note(const char *id)
{
    struct sandbox_log_info info;
    struct error ignored;
    AUTO_LOG(log);

    if (sandbox_log_open(&log, &this_host.home, id, NULL, &info, &ignored) < 0)
        return;
    pthread_mutex_lock(&lock);
    unswept_bytes += MAX(info.size, LEAST_LOG_BYTES);
    unsent = unsent ?: json_object();
    if (this_host.cluster)
        json_object_set(unsent, id, json_true());
    pthread_mutex_unlock(&lock);
}

bool ended_logs_exceed(uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    bool exceeds = unswept_bytes > bytes;
    if (exceeds)
        unswept_bytes = 0;
    pthread_mutex_unlock(&lock);
    return exceeds;
}

bool ended_logs_first_unsent(char id[ID_DIGITS + 1])
{
    pthread_mutex_lock(&lock);
    const char *first = json_object_iter_key(json_object_iter(unsent));
    snprintf(id, ID_DIGITS + 1, "%s", first ?: "");
    pthread_mutex_unlock(&lock);
    return *id != '\0';
}

void ended_logs_mark_sent(const char *id)
{
    pthread_mutex_lock(&lock);
    json_object_del(unsent, id);
    pthread_mutex_unlock(&lock);
}
