/* Keeps a flood of entries from filling a log, or from pushing out what comes after it.
 *
 * Each kind of entry may spend a share of the room that the log has left, and earns that share back
 * over some hours. So a log never becomes full, and one kind cannot starve another. When a kind has
 * nearly spent its share, its entries wait in a short queue. There a repeat only raises a count,
 * and the oldest make way for new ones and are counted as omitted. The queue is written as soon as
 * the flood pauses, from a part of the share that is kept for this. A network decision that keeps
 * recurring waits there too, however much is left.
 *
 * Nothing here fails: an entry that cannot be written is counted as omitted. It takes no locks but
 * the log's.
 */
#pragma once

#include "audit/log.h"

#define LOG_WAITING_MAX 16
#define LOG_RECENT_MAX 64

enum log_kind {
    LOG_COMMANDS, /* and their results */
    LOG_FILES,
    LOG_ALLOWED,
    LOG_DENIED,
    LOG_VISITS,
    LOG_OTHER,
    LOG_KIND_COUNT,
};

struct log_waiting {
    char event[16];
    json_t *fields, *mark;
    uint64_t key, bytes, count;
    int64_t first_ms, last_ms; /* dates */
};

struct log_share {
    int64_t credit_bytes;
    uint64_t credited_ms; /* 0 until its first entry */
    uint64_t latest_ms;   /* when an entry last had to wait */
    uint64_t waits_since_ms;
    struct log_waiting waiting[LOG_WAITING_MAX]; /* the longest unrepeated first */
    size_t waiting_count;
    json_t *omitted; /* counts, by event; or NULL */
};

/* All zero is a new one. */
struct log_budget {
    struct log_share shares[LOG_KIND_COUNT];
    struct log_recent {
        uint64_t key, latest_ms, count;
    } recent[LOG_RECENT_MAX];
    unsigned labels; /* of all its entries, which count even if they were omitted */
};

void log_budget_done(struct log_budget *budget);

/* Releases `fields`. A command has a `mark`, an empty object, by which its result finds it. */
void log_budget_add(struct log_budget *budget, struct log *log, const char *event, unsigned labels,
                    json_t *fields, json_t *mark);
/* It is written if its command is, and after that. Releases `fields`. */
void log_budget_add_result(struct log_budget *budget, struct log *log, json_t *mark,
                           json_t *fields);
/* For denials that were counted before they got here. */
void log_budget_omit_denials(struct log_budget *budget, uint64_t count);

/* Writes what is due, and returns the time by which to come back. */
uint64_t log_budget_advance(struct log_budget *budget, struct log *log);
/* Writes what waits, of each kind that has any credit; or if `is_last`, of all. */
void log_budget_flush(struct log_budget *budget, struct log *log, bool is_last);
bool log_budget_has_backlog(const struct log_budget *budget);
/* Whether a new budget would allow little more than this one. */
bool log_budget_is_rested(struct log_budget *budget, const struct log *log);
