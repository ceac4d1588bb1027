/* A task's audit log: lines of ASCII JSON, each with the SHA-256 of the one before.
 * docs/receipts.md has the format. Any process may add to it, each through a journal of its own,
 * under flock.
 *
 * Each entry also says what the whole task has taken in so far, so the last line is all that an
 * addition must read.
 */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/json.h"
#include "policy/labels.h"

#define JOURNAL_VERSION 1
#define JOURNAL_MAX_BYTES (32 * MIB)
#define JOURNAL_ID_BYTES 40

/* Where a log ends. */
struct chain {
    uint64_t size;
    uint64_t entries;
    struct digest_hex head;
    unsigned holds;
};

struct journal {
    int fd;
    bool is_stored;              /* it has a name, so losing that means that the task was removed */
    char task[JOURNAL_ID_BYTES]; /* for whom its entries speak */
    char sandbox[JOURNAL_ID_BYTES]; /* likewise; may be empty */
    struct chain chain;             /* as of the latest lock */
    unsigned locks;
};

#define AUTO_JOURNAL(name) AUTO(journal_close) struct journal name = {.fd = -1}

/* `fd` stays the caller's. */
int journal_open(struct journal *journal, int fd, const char *task, const char *sandbox,
                 struct error *err);
void journal_close(struct journal *journal);

/* For a decision that depends on what the log says. Locks nest, and one that fails is not held. */
int journal_lock(struct journal *journal, struct error *err);
void journal_unlock(struct journal *journal);
/* Only brings `chain` up to date. */
int journal_refresh(struct journal *journal, struct error *err);

/* Releases `fields`, an object. `labels` join what the task holds. A NULL journal takes anything.
 */
int journal_add(struct journal *journal, const char *event, unsigned labels, json_t *fields,
                struct error *err);
/* Makes what has been added last through a crash of the host. */
int journal_sync(const struct journal *journal, struct error *err);

/* All of it, as it is now. */
int journal_text(struct journal *journal, struct buffer *text, struct error *err);
/* Appends to `entries` those of these events. The list ends with NULL. */
int journal_find(struct journal *journal, const char *const *events, json_t *entries,
                 struct error *err);

/* Checks every link of a log's first `most` entries, and appends them to `entries` unless that is
 * NULL. */
int journal_verify(const struct buffer *text, uint64_t most, json_t *entries,
                   struct chain *ret_chain, struct error *err);
