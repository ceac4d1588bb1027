#include "audit/log_budget.h"

#include "base/clock.h"

#define EARNED_BACK_MS (INT64_C(4) * 3600 * 1000)
#define UNSHARED_BYTES MIB /* for an entry that overdraws its share, for counts and for the end */
#define WAITING_MAX_BYTES (256 * KIB)
#define PAUSE_MS 200       /* without an entry, after which a flood is taken to be over */
#define WAIT_MS 1000       /* during one */
#define REPEATS_WRITTEN 20 /* singly, of a decision that recurs within REPEAT_MS */
#define REPEAT_MS 2000

/* The parts of a share that only the queue may spend, and that it may spend only in a pause. */
#define QUEUES_PART 8
#define PAUSES_PART 16

static const unsigned parts_of_room[LOG_KIND_COUNT] = {
    [LOG_COMMANDS] = 2, [LOG_FILES] = 8,   [LOG_ALLOWED] = 8,
    [LOG_DENIED] = 32,  [LOG_VISITS] = 32, [LOG_OTHER] = 16,
};

static enum log_kind kind_of(const char *event, const json_t *fields)
{
    if (str_equal(event, "command") || str_equal(event, "result"))
        return LOG_COMMANDS;
    if (str_equal(event, "input") || str_equal(event, "artifact"))
        return LOG_FILES;
    if (!str_equal(event, "network"))
        return LOG_OTHER;
    if (json_is_true(json_object_get(fields, "inward")))
        return LOG_VISITS;
    return str_equal(json_get_text(fields, "verdict", ""), "allow") ? LOG_ALLOWED : LOG_DENIED;
}

static uint64_t room_in(const struct log *log)
{
    uint64_t shared = (log->is_own ? LOG_OWN_MAX_BYTES : LOG_MAX_BYTES) - UNSHARED_BYTES;

    return shared - MIN(shared, log->chain.size);
}

/* Brings the credit up to date, and returns the most that it can be. */
static int64_t earn(struct log_budget *budget, const struct log *log, enum log_kind kind)
{
    struct log_share *share = &budget->shares[kind];
    int64_t most = (int64_t)(room_in(log) / parts_of_room[kind]);
    uint64_t now = clock_ms();
    int64_t passed_ms = share->credited_ms ? (int64_t)(now - share->credited_ms) : EARNED_BACK_MS;

    if (passed_ms >= WAIT_MS) { /* or a small share would earn nothing but rounding */
        share->credit_bytes += most * MIN(passed_ms, EARNED_BACK_MS) / EARNED_BACK_MS;
        share->credited_ms = now;
    }
    share->credit_bytes = MIN(share->credit_bytes, most);
    return most;
}

static bool has_backlog(const struct log_share *share)
{
    return share->waiting_count > 0 || share->omitted;
}

static void note_backlog(struct log_share *share)
{
    share->latest_ms = clock_ms();
    if (!has_backlog(share))
        share->waits_since_ms = share->latest_ms;
}

static void omit(struct log_share *share, const char *event, uint64_t count)
{
    share->omitted = share->omitted ?: json_object();
    json_int_t sum = json_get_int(share->omitted, event) + (json_int_t)count;
    json_object_set_new(share->omitted, event, json_integer(sum));
}

/* Returns the entry's number, or -1. `fields` stay the caller's. */
static int64_t write_entry(struct log_budget *budget, struct log_share *share, struct log *log,
                           const char *event, json_t *fields)
{
    struct error ignored;

    if (log_lock(log, &ignored) < 0)
        return -1;
    const struct chain before = log->chain;
    bool fits = room_in(log) > 0 || str_equal(event, "omitted");
    bool is_written =
        fits && log_add(log, event, budget->labels, json_incref(fields), &ignored) == 0;
    share->credit_bytes -= (int64_t)(log->chain.size - before.size);
    log_unlock(log);
    return is_written ? (int64_t)before.entries : -1;
}

/* Omits the result that a mark holds, and any that comes later. */
static void void_mark(struct log_share *share, json_t *mark)
{
    if (json_object_get(mark, "result"))
        omit(share, "result", 1);
    json_object_clear(mark);
    json_object_set(mark, "omitted", json_true());
}

static void write_result(struct log_budget *budget, struct log_share *share, struct log *log,
                         json_t *mark)
{
    json_auto_t *fields = json_pack("{s:O}", "command", json_object_get(mark, "seq"));

    if (json_object_update_missing(fields, json_object_get(mark, "result")) < 0 ||
        write_entry(budget, share, log, "result", fields) < 0) {
        note_backlog(share);
        omit(share, "result", 1);
    }
}

/* Returns whether it was written. */
static bool write_with_result(struct log_budget *budget, struct log_share *share, struct log *log,
                              const char *event, json_t *fields, json_t *mark)
{
    int64_t seq = write_entry(budget, share, log, event, fields);

    if (seq < 0 || !mark)
        return seq >= 0;
    json_object_set_new(mark, "seq", json_integer(seq));
    if (json_object_get(mark, "result"))
        write_result(budget, share, log, mark);
    return true;
}

static struct log_waiting take_waiting(struct log_share *share, size_t index)
{
    struct log_waiting taken = share->waiting[index];

    share->waiting_count--;
    memmove(&share->waiting[index], &share->waiting[index + 1],
            (share->waiting_count - index) * sizeof(taken));
    return taken;
}

static void waiting_done(struct log_waiting *waiting)
{
    json_decref(waiting->fields);
    json_decref(waiting->mark);
}

/* It is omitted unless it `may_write` and can. */
static void release_oldest(struct log_budget *budget, struct log_share *share, struct log *log,
                           bool may_write)
{
    AUTO(waiting_done) struct log_waiting oldest = take_waiting(share, 0);

    if (may_write) {
        json_auto_t *fields = json_copy(oldest.fields);
        json_object_set_new(fields, "first", json_string(clock_format(oldest.first_ms).text));
        if (oldest.count > 1) {
            json_object_set_new(fields, "last", json_string(clock_format(oldest.last_ms).text));
            json_object_set_new(fields, "count", json_integer((json_int_t)oldest.count));
        }
        if (write_with_result(budget, share, log, oldest.event, fields, oldest.mark))
            return;
    }
    omit(share, oldest.event, oldest.count);
    void_mark(share, oldest.mark);
}

static bool has_room_to_wait(const struct log_share *share, uint64_t bytes)
{
    for (size_t i = 0; i < share->waiting_count; i++)
        bytes += share->waiting[i].bytes;
    return share->waiting_count == 0 ||
           (share->waiting_count < LOG_WAITING_MAX && bytes <= WAITING_MAX_BYTES);
}

/* Returns whether an entry like it is waiting. Only the first of them can have a result. */
static bool fold(struct log_share *share, const struct log_waiting *entry)
{
    for (size_t i = 0; i < share->waiting_count; i++) {
        if (share->waiting[i].key != entry->key)
            continue;
        struct log_waiting like = take_waiting(share, i);
        like.count++;
        like.last_ms = entry->first_ms;
        share->waiting[share->waiting_count++] = like;
        void_mark(share, entry->mark);
        return true;
    }
    return false;
}

/* Commands that differ only in their handle are alike. */
static void identify(struct log_waiting *entry)
{
    json_auto_t *shared = json_copy(entry->fields);
    struct digest digest;

    json_object_del(shared, "handle");
    AUTO_FREE char *text = json_dumps(shared, JSON_COMPACT);
    digest_init(&digest);
    digest_add_str(&digest, entry->event);
    digest_add_str(&digest, text ?: "");
    entry->bytes = digest.size;
    struct digest_hex sum = digest_finish(&digest);
    sum.text[2 * sizeof(entry->key)] = '\0';
    entry->key = strtoull(sum.text, NULL, 16);
}

static bool keeps_recurring(struct log_budget *budget, uint64_t key)
{
    struct log_recent *recent = &budget->recent[key % LOG_RECENT_MAX];
    uint64_t now = clock_ms();

    bool recurs = recent->key == key && now - recent->latest_ms < REPEAT_MS;
    *recent = (struct log_recent){key, now, recurs ? recent->count + 1 : 1};
    return recent->count > REPEATS_WRITTEN;
}

void log_budget_add(struct log_budget *budget, struct log *log, const char *event, unsigned labels,
                    json_t *fields, json_t *mark)
{
    json_auto_t *owned = fields;
    enum log_kind kind = kind_of(event, fields);
    struct log_share *share = &budget->shares[kind];
    struct log_waiting entry = {.fields = owned, .mark = mark, .count = 1};
    bool is_decision = str_equal(event, "network");

    budget->labels |= labels;
    snprintf(entry.event, sizeof(entry.event), "%s", event);
    int64_t most = earn(budget, log, kind);
    bool has_credit = share->credit_bytes > most / QUEUES_PART;
    if (is_decision)
        identify(&entry);
    bool recurs = is_decision && keeps_recurring(budget, entry.key);
    if (has_credit && !recurs && write_with_result(budget, share, log, event, owned, mark))
        return;

    if (!is_decision)
        identify(&entry);
    entry.first_ms = clock_date_ms();
    note_backlog(share);
    if (fold(share, &entry))
        return;
    while (!has_room_to_wait(share, entry.bytes))
        release_oldest(budget, share, log, has_credit);
    json_incref(entry.fields);
    json_incref(entry.mark);
    share->waiting[share->waiting_count++] = entry;
}

void log_budget_add_result(struct log_budget *budget, struct log *log, json_t *mark, json_t *fields)
{
    struct log_share *share = &budget->shares[LOG_COMMANDS];

    if (!mark || json_object_get(mark, "omitted")) {
        json_decref(fields);
        note_backlog(share);
        omit(share, "result", 1);
        return;
    }
    json_object_set_new(mark, "result", fields);
    if (json_object_get(mark, "seq"))
        write_result(budget, share, log, mark);
}

void log_budget_omit_denials(struct log_budget *budget, uint64_t count)
{
    note_backlog(&budget->shares[LOG_DENIED]);
    omit(&budget->shares[LOG_DENIED], "network", count);
}

static void write_counts(struct log_budget *budget, struct log_share *share, struct log *log)
{
    json_auto_t *fields = share->omitted ? json_pack("{s:O}", "counts", share->omitted) : NULL;

    if (fields && write_entry(budget, share, log, "omitted", fields) >= 0) {
        json_decref(share->omitted);
        share->omitted = NULL;
    }
}

/* The counts come first, since what they stand for did. */
static void write_backlog(struct log_budget *budget, struct log_share *share, struct log *log)
{
    write_counts(budget, share, log);
    while (share->waiting_count > 0)
        release_oldest(budget, share, log, true);
    write_counts(budget, share, log);
    share->waits_since_ms = clock_ms();
}

static uint64_t advance_share(struct log_budget *budget, struct log *log, enum log_kind kind)
{
    struct log_share *share = &budget->shares[kind];

    if (!has_backlog(share))
        return NO_DEADLINE;
    uint64_t now = clock_ms(), pause_ms = share->latest_ms + PAUSE_MS;
    uint64_t due_ms = MIN(pause_ms, share->waits_since_ms + WAIT_MS);
    if (now < due_ms)
        return due_ms;
    int64_t most = earn(budget, log, kind);
    if (share->credit_bytes > (now < pause_ms ? most / PAUSES_PART : 0))
        write_backlog(budget, share, log);
    if (!has_backlog(share))
        return NO_DEADLINE;
    return now < pause_ms ? pause_ms : now + WAIT_MS;
}

uint64_t log_budget_advance(struct log_budget *budget, struct log *log)
{
    uint64_t next_ms = NO_DEADLINE;

    for (enum log_kind kind = 0; kind < LOG_KIND_COUNT; kind++) {
        uint64_t due_ms = advance_share(budget, log, kind);
        next_ms = MIN(next_ms, due_ms);
    }
    return next_ms;
}

void log_budget_flush(struct log_budget *budget, struct log *log, bool is_last)
{
    for (enum log_kind kind = 0; kind < LOG_KIND_COUNT; kind++) {
        struct log_share *share = &budget->shares[kind];
        if (!has_backlog(share))
            continue;
        earn(budget, log, kind);
        if (is_last || share->credit_bytes > 0)
            write_backlog(budget, share, log);
    }
}

bool log_budget_has_backlog(const struct log_budget *budget)
{
    for (enum log_kind kind = 0; kind < LOG_KIND_COUNT; kind++) {
        if (has_backlog(&budget->shares[kind]))
            return true;
    }
    return false;
}

bool log_budget_is_rested(struct log_budget *budget, const struct log *log)
{
    for (enum log_kind kind = 0; kind < LOG_KIND_COUNT; kind++) {
        int64_t most = earn(budget, log, kind);
        if (budget->shares[kind].credit_bytes < most - most / 64)
            return false;
    }
    return !log_budget_has_backlog(budget);
}

void log_budget_done(struct log_budget *budget)
{
    for (struct log_share *share = budget->shares; share < budget->shares + LOG_KIND_COUNT;
         share++) {
        for (size_t i = 0; i < share->waiting_count; i++)
            waiting_done(&share->waiting[i]);
        json_decref(share->omitted);
    }
    *budget = (struct log_budget){0};
}
