/* Where the entries of one request into a sandbox go: to its task's log, to its own, or nowhere.
 *
 * A task's log must take an entry, or the request is refused. An own log refuses nothing, and its
 * labels never reach the sandbox.
 */
#pragma once

#include "state/record.h"

struct request_log {
    const struct record *record;
    struct log task_log; /* open only if it has a task */
    unsigned labels;     /* of the request's body */
};

#define AUTO_REQUEST_LOG(name) AUTO(request_log_done) struct request_log name = {.task_log.fd = -1}

/* -EPERM if its task has been removed. */
int request_log_open(struct request_log *log, const struct record *record, struct error *err);
void request_log_done(struct request_log *log);

/* Releases `fields`. */
int request_log_add(struct request_log *log, const char *event, unsigned labels, json_t *fields,
                    struct error *err);
/* For a command's input, which gets no entry: fails if its task's log could take none. */
int request_log_check_room(const struct request_log *log, struct error *err);
/* The labels that the sandbox must have before the request reaches it. */
unsigned request_log_labels(const struct request_log *log);
