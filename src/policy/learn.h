/* From the entries of logs to the narrowest policy that covers what they show. docs/learning.md has
 * the rules. It is pure: the guest chose every name and path here, and none is looked up.
 *
 * learn.c gathers findings, and learn_proposal.c makes the policy of them.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "policy/target.h"

/* Whether something was seen, and when first. The greater of two holds for both. */
enum sighting {
    SEEN_NEVER,
    SEEN_AFTER_UNTRUSTED,
    SEEN_BEFORE_UNTRUSTED,
};

/* All that is known of one host and port. */
struct finding {
    struct target target;
    char first_at[32];
    uint64_t count; /* of network decisions */
    enum sighting first;
    enum sighting tried;  /* a connection, which lacked only a rule or an answer */
    enum sighting opaque; /* a connection whose requests the proxy did not see */
    bool was_allowed;
    bool is_opened;   /* a run's own policy pinned the name, or had a rule for the address */
    json_t *requests; /* by "METHOD PATH", its sighting. A path that was cut ends in '*' */
    json_t *refusal;  /* the reason of the first denial that no rule would lift, or NULL */
    json_t *settings; /* the runs' pins, secrets and labels for it, as a policy's keys */
};

/* All zero knows nothing. It needs learner_done() whatever its functions return. */
struct learner {
    struct finding *findings; /* in the order that they were first seen */
    size_t count, capacity;
    json_t *places;        /* by target, its index there */
    json_t *private_names; /* by name, why it was refused for its address */
    json_t *rulings;       /* by target, or "TARGET METHOD PATH", a person's latest "approval" */
    json_t *settings;      /* those of the runs that hold for every host */
    uint64_t max_connections, max_transfer_bytes;
    json_t *notes; /* a set of sentences */
    size_t request_count;
    bool is_incomplete;
    bool held_private;

    /* Of the log that is being read. */
    struct log_reading {
        json_t *scope;     /* the ids whose entries count, or NULL for all */
        json_t *sandboxes; /* by id: its "policy", and what its "targets" have shown under that */
        json_t *questions; /* by approval, its key in `rulings` */
        unsigned labels;   /* before the present entry */
        bool is_foreign;
    } log;
};

#define AUTO_LEARNER(name) AUTO(learner_done) struct learner name = {0}

/* `only` is a sandbox or a task whose entries alone count, or NULL. A log that `is_foreign` was
 * signed by another installation, so it cannot name this host's secrets. */
int learner_read_entries(struct learner *learner, const json_t *entries, const char *only,
                         bool is_foreign, struct error *err);
/* The same for a log's lines. */
int learner_read_lines(struct learner *learner, const struct buffer *lines, const char *only,
                       struct error *err);

/* Gives {policy, findings, notes, complete}, as GET /cloche/v1/sandboxes/ID/policy does. */
int learner_propose(struct learner *learner, json_t **ret_result, struct error *err);
void learner_done(struct learner *learner);

/* For both halves. */
void learner_note(struct learner *learner, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds to the lists and objects of `into` what they lack of `from`'s. */
void learner_merge_settings(json_t *into, json_t *from);
