#include "state/admission.h"

#include "base/memory_use.h"
#include "base/units.h"
#include "state/db.h"
#include "state/storage.h"

#include <inttypes.h>
#include <pthread.h>

#define SAVED_PER_OWNER 1000
#define WAKING "(waking)" /* no owner can have this name, so it has no quota */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *starting_by_owner;
static uint64_t starting, lasting;

static void count_start(const char *owner, int change)
{
    starting_by_owner = starting_by_owner ?: json_object();
    json_add_to_count(starting_by_owner, owner, change);
    starting += (uint64_t)(int64_t)change;
}

static int check_quota(const char *owner, struct error *err)
{
    json_auto_t *quota = NULL;
    uint64_t own = 0;

    int r = db_get("SELECT max_sandboxes FROM owners WHERE name = ?", json_pack("[s]", owner),
                   &quota, err);
    if (r < 0 || !json_is_integer(quota))
        return r;
    r = db_count("SELECT count(*) FROM sandboxes WHERE owner = ? AND state != 'paused'",
                 json_pack("[s]", owner), &own, err);
    if (r < 0)
        return r;
    if ((json_int_t)own + json_get_int(starting_by_owner, owner) >= json_integer_value(quota))
        return err_set(err, -EAGAIN,
                       "this key has " AT_CAPACITY
                       " sandboxes: its quota is %lld running sandboxes; "
                       "kill or pause one",
                       json_integer_value(quota));
    return 0;
}

/* The caller has the lock. */
static int count_all(uint64_t *ret_count, struct error *err)
{
    int r = db_count("SELECT count(*) FROM sandboxes WHERE state = 'running'", json_array(),
                     ret_count, err);

    *ret_count += starting;
    return r;
}

static int check(const char *owner, struct error *err)
{
    uint64_t all = 0;

    errno = 0;
    uint64_t free_bytes = memory_available();
    if (free_bytes == 0 && errno)
        return err_sys(err, "see how much memory the host has");
    if (this_host.is_draining)
        return err_set(err, -EAGAIN, "the server is stopping; try again");
    int r = check_quota(owner, err);
    if (r < 0)
        return r;
    r = count_all(&all, err);
    if (r < 0)
        return r;
    if (all >= this_host.max_sandboxes)
        return err_set(err, -EAGAIN,
                       "the server has " AT_CAPACITY " sandboxes, its --max-sandboxes of %" PRIu64
                       "; kill or pause one",
                       this_host.max_sandboxes);
    if (free_bytes < this_host.min_free_bytes)
        return err_set(
            err, -EAGAIN,
            "the server has " AT_CAPACITY " sandboxes, since the host is short of memory: "
            "it has %s free, "
            "and the server's --min-free-memory is %s",
            format_size(free_bytes / MIB * MIB).text, format_size(this_host.min_free_bytes).text);
    return 0;
}

int admission_enter(struct place *place, const char *owner, struct error *err)
{
    pthread_mutex_lock(&lock);
    int r = check(owner, err);
    if (r == 0) {
        count_start(owner, 1);
        lasting += place->is_lasting;
        snprintf(place->owner, sizeof(place->owner), "%s", owner);
    }
    pthread_mutex_unlock(&lock);
    return r;
}

int admission_enter_to_wake(struct place *place, struct error *err)
{
    int r = admission_enter(place, WAKING, err);

    if (r < 0)
        return err_wrap(err, r,
                        "the sandbox is hibernated and whole, but cannot be woken just now");
    return 0;
}

void admission_leave(struct place *place)
{
    pthread_mutex_lock(&lock);
    if (*place->owner)
        count_start(place->owner, -1);
    lasting -= *place->owner && place->is_lasting;
    *place->owner = '\0';
    pthread_mutex_unlock(&lock);
}

int admission_count(uint64_t *ret_count, struct error *err)
{
    pthread_mutex_lock(&lock);
    int r = count_all(ret_count, err);
    pthread_mutex_unlock(&lock);
    return r;
}

bool admission_has_room(void)
{
    struct error ignored;

    pthread_mutex_lock(&lock);
    bool has_room = check("", &ignored) == 0;
    pthread_mutex_unlock(&lock);
    return has_room;
}

uint64_t admission_spare_memory(void)
{
    uint64_t free_bytes = memory_available();

    return free_bytes - MIN(free_bytes, this_host.min_free_bytes);
}

bool admission_is_idle(void)
{
    pthread_mutex_lock(&lock);
    bool is_idle = starting == lasting;
    pthread_mutex_unlock(&lock);
    return is_idle;
}

int admission_check_saved(const char *owner, struct error *err)
{
    uint64_t count = 0;

    int r = db_count("SELECT (SELECT count(*) FROM all_sandboxes WHERE owner = ?1 AND state = "
                     "'paused') + (SELECT count(*) FROM all_snapshots WHERE owner = ?1)",
                     json_pack("[s]", owner), &count, err);
    if (r < 0)
        return r;
    if (count >= SAVED_PER_OWNER)
        return err_set(err, -EAGAIN,
                       "a key may have %d paused sandboxes and snapshots; delete some",
                       SAVED_PER_OWNER);
    return 0;
}
