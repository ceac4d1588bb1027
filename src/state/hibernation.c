/* A sandbox that no request is using gets a look now and then: the keeper says whether it has a
 * connection or waits for a person, and the guest whether it has work (guest/envd/activity.c). A
 * guest that lies gains only what it would by running a command.
 *
 * The save is a pause's, and is ordered likewise. A crash before the record is stored leaves a
 * parked session, which recovery resumes, and one after it a session that no record names.
 */
#include "state/hibernation.h"

#include "base/clock.h"
#include "base/thread.h"
#include "client/http_peer.h"
#include "client/session_link.h"
#include "client/usage.h"
#include "state/commands.h"
#include "state/idleness.h"
#include "state/lifecycle.h"
#include "state/saved_state.h"
#include "state/storage.h"
#include "state/telemetry.h"

#include <sys/sysinfo.h>

#define LOOK_EVERY_MAX_MS 30000
#define REST_US 100000 /* when no look is due */
#define THREADS_MAX 8
#define ANSWER_MS 3000
#define ANSWER_MAX_BYTES 256
#define BUSY_CPU_PERCENT 1
#define RETRY_MS 5000     /* after a first failure */
#define RETRY_DOUBLINGS 8 /* up to about 20 minutes */

static uint64_t idle_ms, look_every_ms;
static int thread_count;

void hibernation_init(uint64_t after_ms)
{
    if (after_ms == 0)
        return;
    idle_ms = after_ms;
    look_every_ms = MIN(howmany(after_ms, 2), LOOK_EVERY_MAX_MS);
    /* Each saves one sandbox at a time, so half of the CPUs are left to those that work. */
    thread_count = MIN(MAX(get_nprocs() / 2, 1), THREADS_MAX);
    idleness_init(look_every_ms);
}

int hibernation_gather_denials(const struct record *record, struct denials *denials,
                               struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    for (size_t i = 0; i < json_array_size(record->denials); i++) {
        const json_t *item = json_array_get(record->denials, i);
        denials_add(denials, json_get_text(item, "target", ""), json_get_text(item, "reason", ""),
                    json_get_text(item, "flag", ""));
    }
    if (*record->session) {
        int r = session_ask(&this_host.home, record->session, SESSION_DENIALS, NULL, &answer, err);
        if (r < 0)
            return r;
        denials_take(&answer.body, denials);
    }
    denials->dropped += (uint64_t)record->denials_unlisted;
    return 0;
}

/* These return whether it is busy. -ENOTSUP if its keeper or its guest is too old to say. */
static int ask_keeper(const struct record *record, struct idle_reading *reading, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = session_ask(&this_host.home, record->session, SESSION_ACTIVITY, NULL, &answer, err);
    if (r < 0)
        return r == -EPROTO ? -ENOTSUP : r;
    bool is_busy = cursor_u32(&answer.body) != 0;
    uint64_t before = reading->transferred_bytes;
    reading->transferred_bytes = cursor_u64(&answer.body);
    return is_busy || (reading->at_ms && reading->transferred_bytes != before);
}

static int ask_guest(const struct record *record, struct idle_reading *reading, struct error *err)
{
    const struct http_request request = {"GET", .target = "/cloche/activity"};
    struct http_peer peer = http_peer_of_session(&this_host.home, record->session);
    json_auto_t *answer = NULL;
    AUTO_HTTP_LINK(link);

    peer.user = "root";
    peer.deadline_ms = clock_ms() + ANSWER_MS;
    int r = http_peer_ask(&peer, &request, NULL, &link, err);
    if (r < 0)
        return r == -EREMOTEIO && link.reader.head.status == 501 ? -ENOTSUP : r;
    r = http_peer_read_json(&peer, &link, ANSWER_MAX_BYTES, &answer, err);
    if (r < 0)
        return r;
    if (!json_is_false(json_object_get(answer, "is_busy")))
        return true;

    const struct idle_reading before = *reading;
    reading->at_ms = clock_ms();
    reading->cpu_ms = (uint64_t)json_get_int(answer, "cpu_ms");
    /* The sum falls when a server ends, and that counts too. */
    return before.at_ms && reading->cpu_ms - before.cpu_ms >
                               (reading->at_ms - before.at_ms) * BUSY_CPU_PERCENT / 100;
}

static int ask_all(const struct record *record, struct idle_reading *reading, struct error *err)
{
    if (commands_are_pending(record->id) || record->is_policy_in_doubt || record->is_unsettled)
        return true;
    int r = ask_keeper(record, reading, err);
    if (r != 0)
        return r;
    return ask_guest(record, reading, err);
}

/* Copies to the record what its owner can ask about, and only its keeper knows. */
static int take_from_keeper(struct record *record, struct error *err)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_PACKET struct packet answer = {0};
    struct usage_reading usage;

    int r = hibernation_gather_denials(record, &denials, err);
    if (r < 0)
        return r;
    record_set_json(&record->denials, denials.count > 0 ? denials_to_json(&denials) : NULL);
    record->denials_unlisted = (int64_t)MIN(denials.dropped, (uint64_t)RECORD_NUMBER_MAX);
    r = session_ask(&this_host.home, record->session, SESSION_USAGE, NULL, &answer, err);
    if (r < 0)
        return r;
    usage_take(&answer.body, &usage);
    record->used_memory_bytes = (int64_t)usage.memory_bytes;
    record->used_disk_bytes = (int64_t)usage.disk_bytes;
    return 0;
}

/* For one that is saved and parked. Returns -ECANCELED if it is wanted again. */
static int store(struct record *record, struct idle_turn *turn, struct error *err)
{
    /* A server's timer may have made it connect just before it was parked. */
    int r = ask_keeper(record, &turn->reading, err);
    if (r != 0)
        return r < 0 ? r : -ECANCELED;
    record->transferred_bytes =
        (int64_t)MIN(turn->reading.transferred_bytes, (uint64_t)RECORD_NUMBER_MAX);
    r = take_from_keeper(record, err);
    if (r < 0)
        return r;
    /* For a request that is waiting, going on is quicker than waking, and needs no admission. */
    if (!idleness_claim(turn))
        return -ECANCELED;
    r = record_apply(record, ON_HIBERNATE, err);
    if (r < 0)
        return r;
    return storage->put(record, true, err);
}

static int hibernate(struct idle_turn *turn, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_take(&hold, turn->id, err);
    if (r < 0)
        return r;
    if (!record_is_running(&hold.record) || this_host.is_draining || !idleness_claim(turn))
        return -ECANCELED;
    /* Durably, so that it can become a paused sandbox as it is. */
    AUTO(record_done) struct record asleep = record_copy(&hold.record);
    r = saved_create(&asleep, true, SNAPSHOT_DURABLE | SNAPSHOT_AND_PARK, err);
    if (r < 0)
        return r;
    r = store(&asleep, turn, err);
    if (r < 0) {
        lifecycle_reconcile(&hold.record);
        saved_remove(&asleep);
        return r;
    }
    session_end(&this_host.home, hold.record.session);
    telemetry_event(EVENT_HIBERNATED, &asleep, NULL);
    return 0;
}

/* Returns 0 if there is nothing more to watch, and -ECANCELED if it is to stay awake for now. */
static int look(struct idle_turn *turn, struct error *err)
{
    AUTO_RECORD(record);

    int r = storage_load_own(turn->id, &record, err);
    if (r < 0)
        return r;
    /* The host can change a mounted folder so that the wake would fail. */
    if (!record_is_running(&record) || !lifecycle_saves_memory(&record) || record.mounts)
        return 0;
    bool has_earlier_reading = turn->reading.at_ms != 0;
    r = ask_all(&record, &turn->reading, err);
    if (r == -ENOTSUP)
        return 0;
    /* A guest that is too slow to answer is at work. One that is parked or has gone was just now
     * paused or ended. */
    if (r > 0 || r == -ETIMEDOUT || r == -EHOSTDOWN || r == -ESRCH || r == -ECONNABORTED) {
        turn->idle_since_ms = clock_ms();
        turn->reading = (struct idle_reading){0};
        turn->failures = r == -ETIMEDOUT ? turn->failures + 1 : 0;
        return -ECANCELED;
    }
    if (r < 0)
        return r;
    if (!has_earlier_reading || clock_ms() - turn->idle_since_ms < idle_ms)
        return -ECANCELED;
    return hibernate(turn, err);
}

/* After failures, ever later, so that a guest which stalls cannot take up a thread for long. */
static uint64_t next_look_ms(const struct idle_turn *turn)
{
    uint64_t wait_ms = 0;

    if (turn->failures > 0)
        wait_ms = (uint64_t)RETRY_MS << MIN(turn->failures - 1, RETRY_DOUBLINGS);
    return clock_ms() + MAX(wait_ms, look_every_ms);
}

static void *keep_looking(void *unused)
{
    struct idle_turn turn;
    struct error err;

    for (;;) {
        if (!idleness_take_turn(&turn)) {
            usleep(REST_US);
            continue;
        }
        int r = look(&turn, &err);
        if (r < 0 && r != -ECANCELED) {
            err_wrap(&err, r, "hibernate the sandbox, which runs on");
            telemetry_trouble(turn.id, err.text);
            turn.failures++;
        }
        idleness_end_turn(&turn, r == 0 ? NO_DEADLINE : next_look_ms(&turn));
    }
    return unused;
}

bool hibernation_start(void)
{
    for (int i = 0; i < thread_count; i++) {
        if (!thread_start(keep_looking, NULL))
            return false;
    }
    return true;
}
