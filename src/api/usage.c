/* All that the host sees of a virtual machine is the memory that it has ever touched, and the
 * writes that it has flushed. So for those two figures its guest is asked too, on a thread of its
 * own, and seldom while it is idle. A guest whose keeper is too old to measure it is asked for all
 * three.
 */
#include "api/usage.h"

#include "api/guest_usage.h"
#include "base/clock.h"
#include "base/sorted.h"
#include "base/thread.h"
#include "client/session_link.h"
#include "state/db.h"
#include "state/hold.h"
#include "state/storage.h"
#include "wire/control.h"

#include <poll.h>

#define SAMPLE_EVERY_MS 5000
#define SAMPLES_KEPT 720 /* an hour's */
#define RECENT_MS (INT64_C(6) * SAMPLE_EVERY_MS)
#define STOPPED_KEPT 1000 /* histories of sandboxes that have been paused or have ended */
#define ASKED_AT_ONCE 32
#define ANSWER_MS 500 /* a keeper that is saving its sandbox does not answer */
#define IDLE_CPU_MILLI 20
#define ASK_IDLE_GUEST_MS 60000

enum sight {
    SIGHT_FULL,
    SIGHT_CPU_ONLY,
    SIGHT_NONE,
};

struct history {
    char id[ID_DIGITS + 1];
    char session[SESSION_NAME_DIGITS + 1]; /* that was last asked */
    uint64_t asked_ms;
    struct buffer samples;

    /* Of that session. */
    enum sight sight;
    struct usage_reading guests_word;
    uint64_t guest_asked_ms;
    bool has_guests_word, is_asking_guest;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer table; /* of histories, in the order of their ids */
/* By their names, the attached sessions that have been asked. Each has its sandbox's id, or "". */
static json_t *attached;

#define HISTORIES ((struct history *)table.data)
#define HISTORY_COUNT (table.len / sizeof(struct history))

static int compare_id(const void *id, const void *history)
{
    return strcmp(id, ((const struct history *)history)->id);
}

/* The caller of this and the next five has the lock. */
static struct history *find(const char *id)
{
    return table.len ? bsearch(id, HISTORIES, HISTORY_COUNT, sizeof(struct history), compare_id)
                     : NULL;
}

static struct history *find_or_add(const char *id)
{
    struct history *history = find(id);

    if (history || strlen(id) != ID_DIGITS)
        return history;
    if (!buffer_reserve(&table, sizeof(*history)))
        return NULL;
    size_t place = sorted_place(id, HISTORIES, HISTORY_COUNT, sizeof(*history), compare_id);
    history = &HISTORIES[place];
    memmove(history + 1, history, (HISTORY_COUNT - place) * sizeof(*history));
    table.len += sizeof(*history);
    *history = (struct history){0};
    SET_TEXT(history->id, id);
    return history;
}

static struct usage_sample *last_sample(const struct history *history)
{
    if (!history || history->samples.len == 0)
        return NULL;
    return (struct usage_sample *)(history->samples.data + history->samples.len) - 1;
}

/* There is at most one for each second. */
static void add_sample(struct history *history, const struct usage_reading *reading)
{
    const struct usage_sample sample = {clock_date_ms(), *reading};
    struct usage_sample *last = last_sample(history);

    if (last && last->date_ms / 1000 == sample.date_ms / 1000) {
        *last = sample;
        return;
    }
    if (history->samples.len == SAMPLES_KEPT * sizeof(sample))
        buffer_consume(&history->samples, sizeof(sample));
    buffer_put(&history->samples, &sample, sizeof(sample));
}

static void begin_session(struct history *history, const char *session)
{
    SET_TEXT(history->session, session);
    history->guest_asked_ms = 0;
    history->has_guests_word = history->is_asking_guest = false;
}

static void take_guests_word(const struct history *history, struct usage_reading *reading)
{
    if (!history->has_guests_word)
        return;
    reading->memory_bytes = history->guests_word.memory_bytes;
    reading->disk_bytes = history->guests_word.disk_bytes;
    reading->cache_bytes = 0;
}

static void ask_guest(const char *id)
{
    char session[SESSION_NAME_DIGITS + 1] = "";
    struct usage_reading word;
    struct error ignored;

    pthread_mutex_lock(&lock);
    struct history *history = find(id);
    if (history && history->sight != SIGHT_FULL)
        SET_TEXT(session, history->session);
    pthread_mutex_unlock(&lock);
    bool has_word = *session && guest_usage_ask(session, &word, &ignored) == 0;

    pthread_mutex_lock(&lock);
    history = find(id);
    if (history)
        history->is_asking_guest = false;
    if (history && str_equal(history->session, session)) {
        history->has_guests_word = has_word;
        if (has_word)
            history->guests_word = word;
        if (has_word && history->sight == SIGHT_NONE)
            add_sample(history, &word);
        else if (last_sample(history))
            take_guests_word(history, &last_sample(history)->reading);
    }
    pthread_mutex_unlock(&lock);
}

static void *ask_guest_and_free(void *id)
{
    ask_guest(id);
    free(id);
    return NULL;
}

/* The caller has the lock. */
static void begin_to_ask_guest(struct history *history, uint64_t cpu_milli)
{
    bool is_idle = history->sight == SIGHT_CPU_ONLY && cpu_milli < IDLE_CPU_MILLI;
    bool is_known =
        history->guest_asked_ms && clock_ms() < history->guest_asked_ms + ASK_IDLE_GUEST_MS;

    if (history->sight == SIGHT_FULL || history->is_asking_guest || (is_idle && is_known))
        return;
    char *id = strdup(history->id);
    history->guest_asked_ms = clock_ms();
    history->is_asking_guest = id && thread_start(ask_guest_and_free, id);
    if (!history->is_asking_guest)
        free(id);
}

struct question {
    const char *id; /* NULL for an attached session, whose keeper says it */
    const char *session;
    int fd;
};

/* `answer` counts only if `code` is 0. */
static void note_answer(const struct question *question, int code, struct cursor *answer)
{
    struct usage_reading reading = {0};
    const char *id = question->id ?: "";
    enum sight sight = code == -EPROTO ? SIGHT_NONE : SIGHT_FULL;

    if (code == 0) {
        usage_take(answer, &reading);
        sight = cursor_u32(answer) ? SIGHT_CPU_ONLY : SIGHT_FULL;
        id = question->id ?: cursor_str(answer);
    }
    pthread_mutex_lock(&lock);
    if (!question->id && (code == 0 || !json_object_get(attached, question->session)))
        json_object_set_new(attached, question->session, json_string(id));
    struct history *history = find_or_add(id);
    if (history) {
        if (!str_equal(history->session, question->session))
            begin_session(history, question->session);
        history->asked_ms = clock_ms();
        /* Only its own client can reach an attached guest. */
        history->sight = question->id ? sight : SIGHT_FULL;
        take_guests_word(history, &reading);
        if (code == 0)
            add_sample(history, &reading);
        begin_to_ask_guest(history, reading.cpu_milli);
    }
    pthread_mutex_unlock(&lock);
}

/* Returns whether they all answered in time. */
static bool await_answers(struct question *questions, size_t count)
{
    uint64_t deadline_ms = clock_ms() + ANSWER_MS;
    struct error ignored; /* the next round asks again */

    for (struct question *question = questions; question < questions + count; question++) {
        AUTO_CLOSE int fd = take_fd(&question->fd);
        AUTO_PACKET struct packet answer = {0};
        int r = -ETIMEDOUT;
        if (fd >= 0 && poll(&(struct pollfd){fd, POLLIN, 0}, 1, poll_timeout(deadline_ms)) > 0)
            r = control_expect(fd, (enum control_type)SESSION_DONE, &answer, &ignored);
        note_answer(question, r, &answer.body);
    }
    return clock_ms() < deadline_ms;
}

/* A keeper that is killed leaves no note, so this is the first sign of that. */
static void notice_death(const char *id)
{
    AUTO_HOLD(hold);
    struct error ignored;

    if (!hold_is_taken(id))
        hold_take(&hold, id, &ignored);
}

/* Attached sessions have their own names as keys. A client does not wait for a slow keeper twice.
 */
static void ask_all(json_t *sessions, bool is_routine)
{
    struct question questions[ASKED_AT_ONCE];
    struct error ignored;
    size_t count = 0;
    const char *key;
    json_t *name;

    json_object_foreach (sessions, key, name) {
        const char *session = json_string_value(name) ?: "";
        const char *id = session_is_attached(key) ? NULL : key;
        int fd = session_send(&this_host.home, session, SESSION_USAGE, NULL, -1, &ignored);
        if (fd == -ESRCH && id && is_routine)
            notice_death(id);
        questions[count++] = (struct question){id, session, fd};
        if (count < ASKED_AT_ONCE)
            continue;
        if (!await_answers(questions, count) && !is_routine)
            return;
        count = 0;
    }
    await_answers(questions, count);
}

void usage_sample_now(const char *id, const char *session)
{
    json_auto_t *sessions = json_pack("{s:s}", id, session);

    ask_all(sessions, false);
    ask_guest(id);
}

void usage_sample_hibernated(const struct record *record)
{
    struct usage_reading reading = {.memory_bytes = (uint64_t)record->used_memory_bytes,
                                    .disk_bytes = (uint64_t)record->used_disk_bytes};

    pthread_mutex_lock(&lock);
    struct history *history = find_or_add(record->id);
    if (history) {
        history->asked_ms = clock_ms();
        take_guests_word(history, &reading);
        add_sample(history, &reading);
    }
    pthread_mutex_unlock(&lock);
}

void usage_sample_new(json_t *sessions)
{
    json_auto_t *unasked = json_object();
    const char *id;
    json_t *session;

    pthread_mutex_lock(&lock);
    json_object_foreach (sessions, id, session) {
        const struct history *history = find(id);
        if (!history || !str_equal(history->session, json_string_value(session)))
            json_object_set(unasked, id, session);
    }
    pthread_mutex_unlock(&lock);
    ask_all(unasked, false);
}

/* Adds the attached sessions to `sessions`, and forgets those that have gone. */
static void list_attached(json_t *sessions, bool only_new)
{
    json_auto_t *names = json_array();
    struct error ignored;

    if (session_list_attached(&this_host.home, names, &ignored) < 0)
        return;
    pthread_mutex_lock(&lock);
    json_auto_t *before = attached;
    attached = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_text_at(names, i);
        json_t *id = json_object_get(before, name);
        if (id)
            json_object_set_new(attached, name, json_copy(id));
        if (!id || !only_new)
            json_object_set_new(sessions, name, json_string(name));
    }
    pthread_mutex_unlock(&lock);
}

json_t *usage_find_attached(void)
{
    json_auto_t *unasked = json_object();
    json_t *ids = json_object(), *id;
    const char *session;

    list_attached(unasked, true);
    ask_all(unasked, false);
    pthread_mutex_lock(&lock);
    json_object_foreach (attached, session, id) {
        if (json_string_length(id) > 0)
            json_object_set_new(ids, json_string_value(id), json_true());
    }
    pthread_mutex_unlock(&lock);
    return ids;
}

/* Keeps `most`, those that were asked last. */
static void forget_oldest(size_t most)
{
    pthread_mutex_lock(&lock);
    while (HISTORY_COUNT > most) {
        struct history *oldest = HISTORIES, *end = HISTORIES + HISTORY_COUNT;
        for (struct history *history = HISTORIES; history < end; history++)
            oldest = history->asked_ms < oldest->asked_ms ? history : oldest;
        buffer_done(&oldest->samples);
        memmove(oldest, oldest + 1, (size_t)(end - oldest - 1) * sizeof(*oldest));
        table.len -= sizeof(*oldest);
    }
    pthread_mutex_unlock(&lock);
}

void *usage_keep_sampling(void *unused)
{
    for (;;) {
        uint64_t next_ms = clock_ms() + SAMPLE_EVERY_MS;
        json_auto_t *sessions = NULL;
        struct error ignored;

        db_get("SELECT json_group_object(id, doc ->> 'live') AS doc FROM sandboxes "
               "WHERE state = 'running'",
               json_array(), &sessions, &ignored);
        if (sessions) {
            list_attached(sessions, false);
            ask_all(sessions, true);
            forget_oldest(json_object_size(sessions) + STOPPED_KEPT);
        }
        poll(NULL, 0, MAX(poll_timeout(next_ms), SAMPLE_EVERY_MS / 2));
    }
    return unused;
}

bool usage_latest(const char *id, struct usage_sample *ret_sample)
{
    pthread_mutex_lock(&lock);
    const struct usage_sample *last = last_sample(find(id));
    bool is_recent = last && last->date_ms + RECENT_MS > clock_date_ms();
    if (is_recent)
        *ret_sample = *last;
    pthread_mutex_unlock(&lock);
    return is_recent;
}

void usage_history(const char *id, struct buffer *samples)
{
    pthread_mutex_lock(&lock);
    const struct history *history = find(id);
    if (history)
        buffer_put(samples, history->samples.data, history->samples.len);
    pthread_mutex_unlock(&lock);
}
