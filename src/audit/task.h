/* A task is a prompt and a grant, frozen in the first entry of a log.
 *
 *     tasks/ID/log          also its sub-tasks', whose ids are ID.ENTRY
 *     tasks/ID/expires      if it is there, the task is removed once its log is old
 *     tasks/ID/SHA256       a document that the agent has read
 *
 * A task and its sub-tasks share their labels and documents, since one agent tells the other.
 */
#pragma once

#include "audit/log.h"
#include "base/paths.h"
#include "policy/policy.h"

#define TASK_FOLDER "tasks"
#define TASK_ID_DIGITS 16
#define DEFAULT_OWNER "default"

struct task {
    struct log log;       /* whose `task` is this one */
    int folder_fd;        /* -1 if it is not stored, or was opened through a monitor */
    json_t *family;       /* by id, the entries that began the whole task and its sub-tasks */
    const json_t *entry;  /* this one's */
    struct policy policy; /* of its grant */
};

#define TASK_NONE                     \
    {                                 \
        .log.fd = -1, .folder_fd = -1 \
    }
#define AUTO_TASK(name) AUTO(task_close) struct task name = TASK_NONE

struct task_order {
    const char *prompt;
    json_t *grant;
    const char *parent; /* or NULL */
    const char *owner;
    bool public_only; /* it comes from an API key, and so has no more than that can ask for */
    bool is_from_api; /* which cannot be trusted with secrets, whoever its client is */
    bool is_passing;  /* it is kept in memory, and ends with its descriptors */
    bool expires;     /* for the API: its monitor calls task_let_expire() */
};

/* The keys of a grant that are not a policy's. -ENOKEY for any other. */
int task_check_setting(const char *key, const json_t *value, struct error *err);

/* These need task_close() whatever they return. A task of another owner is not found, unless
 * `owner` is NULL. */
int task_create(struct task *task, const struct home *home, const struct task_order *order,
                struct error *err);
int task_open(struct task *task, const struct home *home, const char *id, const char *owner,
              struct error *err);
void task_close(struct task *task);
/* Returns the folder of its log and its documents. */
int task_open_folder(const struct home *home, const char *id, struct error *err);
/* Only the log, without reading it. */
int task_open_log(struct log *log, const struct home *home, const char *id, const char *sandbox,
                  struct error *err);

/* Without an `owner`, even a damaged one. Its sandboxes then get no more commands or connections.
 */
int task_remove(const struct home *home, const char *id, const char *owner, struct error *err);
/* For a task that a command has made for itself, and leaves behind for the sake of its log. Returns
 * a descriptor, until whose closing the task is kept in any case. */
int task_let_expire(const struct task *task, struct error *err);
/* Removes those of them whose logs have not changed for so long. */
void task_remove_expired(const struct home *home, uint64_t age_ms);
/* Appends the ids of the whole tasks whose logs have changed since that date. `owner` may be NULL.
 */
int task_list(const struct home *home, const char *owner, int64_t since_ms, json_t *ids,
              struct error *err);

/* NULL for the whole task's entry. */
const json_t *task_parent(const struct task *task, const json_t *entry);
const json_t *task_root(const struct task *task);
/* Whether the task `id` is `ancestor`, or beneath it. */
bool task_is_within(const struct task *task, const char *id, const char *ancestor);
/* Brings `family` up to date. */
int task_refresh(struct task *task, struct error *err);
json_t *task_view(const struct task *task);
