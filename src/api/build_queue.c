#include "api/build_queue.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "state/admission.h"
#include "wire/monitor_link.h"

/* Past the first, only an owner that has none running gets a turn. */
#define RUNNING_USUALLY 4
#define RUNNING_MAX 16
#define QUEUED_PER_OWNER 256
#define QUEUED_MAX_HOURS 12
/* Nothing tells us when a sandbox has ended, or memory has been freed. */
#define ROOM_RETRY_MS 500
#define LINE_BYTES 1024

/* All under the history's lock. */
static struct build_list queued = TAILQ_HEAD_INITIALIZER(queued);
static struct build_list running = TAILQ_HEAD_INITIALIZER(running);
static unsigned running_count;
static bool has_dispatcher;

struct work {
    struct build *build;
    struct place place;
};

static int carry_out(struct build *build, struct error *err)
{
    AUTO(close_pair) int log[2] = {-1, -1};
    AUTO_FCLOSE FILE *lines = NULL;
    char line[LINE_BYTES];

    if (pipe2(log, O_CLOEXEC) < 0 || !(lines = fdopen(log[0], "r")))
        return err_sys(err, "create the log");
    take_fd(&log[0]);
    AUTO_CLOSE int reply = monitor_begin(MONITOR_BUILD, &build->order, log[1], err);
    if (reply < 0)
        return reply;
    close_fd(&log[1]);
    while (fgets(line, sizeof(line), lines)) {
        line[strcspn(line, "\n")] = '\0';
        history_lock();
        history_log(build, line);
        history_unlock();
    }
    return monitor_await(reply, NULL, err);
}

/* The caller has the lock. */
static void conclude(struct work *work, const char *problem)
{
    admission_leave(&work->place);
    TAILQ_REMOVE(&running, work->build, in_state);
    running_count--;
    work->build->owner->running--;
    history_end(work->build, problem);
    free(work);
}

static void *run_build(void *context)
{
    struct work *work = context;
    struct error err;

    int r = carry_out(work->build, &err);
    history_lock();
    conclude(work, r < 0 ? err.text : NULL);
    history_unlock();
    return NULL;
}

static void leave_queue(struct build *build)
{
    TAILQ_REMOVE(&queued, build, in_state);
    build->owner->queued--;
}

/* Each running build counts as a sandbox. Returns false if there is no room for one. */
static bool try_to_start(struct build *build)
{
    static uint64_t turns;
    struct work *work = calloc(1, sizeof(*work));
    struct error err;

    if (!work)
        return false;
    *work = (struct work){build, {.is_lasting = true}};
    if (admission_enter(&work->place, build->owner->name, &err) < 0) {
        if (build->log.len == 0)
            history_log(build, err.text);
        free(work);
        return false;
    }
    leave_queue(build);
    TAILQ_INSERT_TAIL(&running, build, in_state);
    running_count++;
    build->state = BUILD_RUNNING;
    build->owner->running++;
    build->owner->last_turn = ++turns;
    if (!thread_start(run_build, work))
        conclude(work, "cannot start a thread");
    return true;
}

/* One that is just like a running build waits for that, and then finds its steps in the cache. */
static bool may_start(const struct build *build, uint64_t round)
{
    const struct build *other;

    if (build->owner->refused_in_round == round ||
        running_count >= (build->owner->running ? RUNNING_USUALLY : RUNNING_MAX))
        return false;
    TAILQ_FOREACH (other, &running, in_state) {
        if (str_equal(other->likeness.text, build->likeness.text))
            return false;
    }
    return true;
}

static bool goes_before(const struct build_owner *a, const struct build_owner *b)
{
    return a->running != b->running ? a->running < b->running : a->last_turn < b->last_turn;
}

static struct build *choose_next(uint64_t round)
{
    struct build *build, *best = NULL;

    TAILQ_FOREACH (build, &queued, in_state) {
        if ((!best || goes_before(build->owner, best->owner)) && may_start(build, round))
            best = build;
    }
    return best;
}

static void give_up_on_oldest(void)
{
    const uint64_t limit_ms = UINT64_C(3600000) * QUEUED_MAX_HOURS;
    struct build *oldest;

    while ((oldest = TAILQ_FIRST(&queued)) && clock_ms() - oldest->started_ms > limit_ms) {
        leave_queue(oldest);
        history_end(oldest, "the build has waited too long for its turn; the server is full");
    }
}

static void *dispatch(void *unused)
{
    history_lock();
    for (uint64_t round = 1;; round++) {
        struct build *build;

        give_up_on_oldest();
        while ((build = choose_next(round))) {
            if (!try_to_start(build))
                build->owner->refused_in_round = round;
        }
        TAILQ_FOREACH (build, &queued, in_state) {
            if (build->log.len == 0)
                history_log(build, "waiting for other builds to end");
        }
        history_wait(TAILQ_EMPTY(&queued) ? NO_DEADLINE : clock_ms() + ROOM_RETRY_MS);
    }
    return unused;
}

int build_queue_add(struct build *build, struct error *err)
{
    if (build->owner->queued == QUEUED_PER_OWNER)
        return err_set(err, -EAGAIN,
                       "this key has " AT_CAPACITY " template builds, with %d waiting; try again "
                       "when one has ended",
                       QUEUED_PER_OWNER);
    has_dispatcher = has_dispatcher || thread_start(dispatch, NULL);
    if (!has_dispatcher)
        return err_set(err, -EAGAIN, "cannot start a thread");

    history_take_up(build);
    TAILQ_INSERT_TAIL(&queued, build, in_state);
    build->owner->queued++;
    build->state = BUILD_QUEUED;
    build->started_ms = clock_ms();
    history_wake();
    return 0;
}
