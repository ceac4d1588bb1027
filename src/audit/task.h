/* What users call a task: a prompt and a grant, frozen in the first entry of a log.
 *
 *     tasks/ID/log          also its sub-tasks', whose ids are ID.ENTRY
 *     tasks/ID/SHA256       a document that the agent has read
 *
 * A task and its sub-tasks share their labels and documents, since one agent tells the other.
 */
#pragma once

#include "audit/log.h"
#include "base/paths.h"
#include "policy/policy.h"

#define MANDATE_FOLDER "tasks"
#define MANDATE_ID_DIGITS 16
#define DEFAULT_OWNER "default"

struct mandate {
    struct journal journal; /* whose `task` is this one */
    int folder_fd;          /* -1 if it is not stored */
    json_t *family;         /* by id, the entries that began the whole task and its sub-tasks */
    const json_t *entry;    /* this one's */
    struct policy policy;   /* of its grant */
};

#define MANDATE_NONE                      \
    {                                     \
        .journal.fd = -1, .folder_fd = -1 \
    }
#define AUTO_MANDATE(name) AUTO(mandate_close) struct mandate name = MANDATE_NONE

struct mandate_order {
    const char *prompt;
    json_t *grant;
    const char *parent; /* or NULL */
    const char *owner;
    bool public_only; /* it comes from an API key, and so has no more than that can ask for */
    bool is_passing;  /* it is kept in memory, and ends with its descriptors */
};

/* The keys of a grant that are not a policy's. -ENOKEY for any other. */
int mandate_check_setting(const char *key, const json_t *value, struct error *err);

/* These need mandate_close() whatever they return. A task of another owner is not found, unless
 * `owner` is NULL. */
int mandate_create(struct mandate *mandate, const struct home *home,
                   const struct mandate_order *order, struct error *err);
int mandate_open(struct mandate *mandate, const struct home *home, const char *id,
                 const char *owner, struct error *err);
void mandate_close(struct mandate *mandate);
/* Only the log, without reading it. */
int mandate_open_log(struct journal *journal, const struct home *home, const char *id,
                     const char *sandbox, struct error *err);

/* Without an `owner`, even a damaged one. Its sandboxes then get no more commands or connections.
 */
int mandate_remove(const struct home *home, const char *id, const char *owner, struct error *err);
/* Appends the ids of the whole tasks whose logs have changed since that date. `owner` may be NULL.
 */
int mandate_list(const struct home *home, const char *owner, int64_t since_ms, json_t *ids,
                 struct error *err);

/* NULL for the whole task's entry. */
const json_t *mandate_parent(const struct mandate *mandate, const json_t *entry);
const json_t *mandate_root(const struct mandate *mandate);
/* Whether the task `id` is `ancestor`, or beneath it. */
bool mandate_is_within(const struct mandate *mandate, const char *id, const char *ancestor);
/* Brings `family` up to date. */
int mandate_refresh(struct mandate *mandate, struct error *err);
json_t *mandate_view(const struct mandate *mandate);
