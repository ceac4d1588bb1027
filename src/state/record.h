/* A sandbox's record, as a JSON object. It is stored, so its keys can be added to and never
 * changed.
 *
 *     id, owner, state           "running" or "paused"
 *     started_ms, end_ms         dates
 *     alias, template, image, engine, runtime copy, limits {memory, cpu_milli, pids, disk}
 *     has_no_disk                its files are in its memory
 *     live                       its session's name, while it is running or frozen
 *     saved {folder, memory}     in its image's folder, while it is paused and not frozen
 *     saved {archive, memory}     the same, in a cluster's store
 *     etag, unsettled            see api/remote_records.h
 *     moved_end_ms               if a drain has paused it: when it was to end
 *     policy, public_only        as its keeper takes them
 *     policy_in_doubt            see api/network_change.h
 *     protocol                   that its agent speaks; absent before version 6
 *     task, labels               the labels are those that its next session starts with
 *     from {sandbox, snapshot}   if it is a copy
 *     traffic_token              if it was made with private ports; see api/ports.h
 *     token, env, metadata, network, internet, idempotency
 *     auto_pause, auto_pause_memory, auto_resume, retention_s, paused_ms
 *
 * A snapshot's record is its sandbox's at the time, with `saved`, `name`, `named` and `source`.
 */
#pragma once

#include "api/api.h"

#define TOKEN_DIGITS 48

/* While it lasts, no other thread changes that sandbox. */
struct hold {
    char key[128];
    json_t *record; /* NULL if there is no such sandbox */
};

#define AUTO_HOLD(name) AUTO(hold_release) struct hold name = {0}

/* Waits for the key, and loads no record. */
void hold_key(struct hold *hold, const char *key);
/* Waits for the sandbox, and loads its record. One that has died joins the ended. */
int hold_take(struct hold *hold, const char *id, struct error *err);
void hold_release(struct hold *hold);
/* Waits until nothing is held, and then lets nothing be. */
void holds_close(void);

/* As it is now, or NULL. */
int record_load(const char *id, json_t **ret_record, struct error *err);
int record_store(json_t *record, bool durably, struct error *err);
int record_delete(const json_t *record, struct error *err);

const char *record_text(const json_t *record, const char *key); /* "" if it is absent */
bool record_flag(const json_t *record, const char *key);
bool record_is_running(const json_t *record);
bool record_is_moved(const json_t *record);
/* Checks it first. */
int record_set_policy(json_t *record, json_t *policy, struct error *err);
/* When the server must next act on it, or 0. */
int64_t record_due_ms(const json_t *record);
