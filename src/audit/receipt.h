/* A task's log or a sandbox's, as a signed in-toto statement. docs/receipts.md has the format. */
#pragma once

#include "audit/log.h"
#include "audit/signing.h"

/* Of the whole task so far, with its sub-tasks. Refuses a log whose chain is broken. */
int receipt_make(const struct home *home, struct log *log, struct buffer *envelope,
                 struct error *err);
/* The same, with a confined child to parse the log. The caller must have one thread. */
int receipt_make_apart(const struct home *home, struct log *log, struct buffer *envelope,
                       struct error *err);
/* Its two halves. The first parses the log and needs no key, and the second parses nothing. */
int receipt_draft(struct log *log, struct buffer *draft, struct error *err);
int receipt_sign(const struct home *home, struct buffer *draft, struct buffer *envelope,
                 struct error *err);

/* -EBADMSG unless it is whole and this key's. */
int receipt_open(const struct buffer *envelope, const struct public_key *key,
                 json_t **ret_predicate, struct error *err);
/* The log's entries in their order again, or NULL. */
json_t *receipt_entries(const json_t *predicate);
/* -EBADMSG unless `lines` are the log that was signed, or has only grown since. */
int receipt_check_log(const json_t *predicate, const struct buffer *lines, struct error *err);
