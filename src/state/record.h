/* The record of a long-lived sandbox or of a snapshot, and the states that it passes through.
 *
 * record.c has the table of transitions, and record_json.c the stored form. A record is a value:
 * it starts as {0}, is copied with record_copy() and needs record_done(). Copies share their JSON
 * members, so replace a member with record_set_json(), and never change one in place.
 */
#pragma once

#include "audit/log.h"
#include "base/digest.h"
#include "client/ending.h"
#include "client/limits.h"
#include "egress/keyring.h"
#include "net/destination.h"
#include "template/names.h"
#include "wire/session_protocol.h"

#define OWNER_MAX 63
#define RECORD_NAME_BYTES 160
/* Far above any date or limit, and low enough that sums and a retention in ms cannot overflow. */
#define RECORD_NUMBER_MAX (INT64_C(1) << 52)
#define RECORD_IS_PAUSED "the sandbox is paused; resume it first"

enum record_state {
    RECORD_NONE,            /* there is no such sandbox or snapshot */
    RECORD_NEW,             /* settings for a sandbox that has not started; never stored */
    RECORD_RUNNING,         /* in a session on this host */
    RECORD_HIBERNATED,      /* running to its owner, but saved in a folder until its next use */
    RECORD_FROZEN,          /* paused, with its session kept */
    RECORD_SAVED,           /* paused, in a folder on this host */
    RECORD_STORED,          /* paused, in a cluster's store */
    RECORD_DRAINED,         /* saved by a server that was stopping; it runs again unasked */
    RECORD_DRAINED_STORED,  /* the same, in a cluster's store */
    RECORD_ENDED,           /* kept for a day, to say why and to allow a rollback */
    RECORD_SNAPSHOT,        /* in a folder on this host */
    RECORD_SNAPSHOT_STORED, /* in a cluster's store */
    RECORD_STATE_COUNT,
};

enum record_event {
    ON_START,
    ON_ADJUST, /* its timeout or its network changes */
    ON_HIBERNATE,
    ON_FREEZE,
    ON_SAVE,
    ON_DRAIN,
    ON_SEND, /* to a cluster's store */
    ON_RESUME,
    ON_CAPTURE, /* applied to a copy, which becomes a snapshot */
    ON_COPY,    /* applied to a copy of a snapshot, which becomes a new sandbox */
    ON_ROLL_BACK,
    ON_END,
    RECORD_EVENT_COUNT,
};

/* At most one of `folder` and `archive` is set. */
struct record_saved {
    char folder[ID_DIGITS + 1];  /* in its image's folder */
    char archive[ID_DIGITS + 1]; /* in a cluster's store */
    bool memory;                 /* and not only files */
};

struct record {
    enum record_state state;
    char id[ID_DIGITS + 1];
    char owner[OWNER_MAX + 1];
    char token[TOKEN_DIGITS + 1];
    char traffic_token[TOKEN_DIGITS + 1]; /* if it was made with private ports */
    struct digest_hex idempotency;        /* of the owner and the Idempotency-Key of its create */

    /* What it runs on. */
    char alias[TEMPLATE_NAME_MAX + 1]; /* the name that the client gave, without a template's tag */
    char template[TEMPLATE_REFERENCE_MAX + 1];
    char engine[RECORD_NAME_BYTES];
    struct digest_hex image, runtime_copy;
    int64_t protocol; /* that its agent speaks; 0 before version 6 */
    struct limits limits;
    json_t *mounts; /* a seal that the operator made, or NULL */
    bool has_no_disk;

    bool is_run; /* for one command, and so never stored */

    /* Where it is. */
    char session[SESSION_NAME_DIGITS + 1];
    struct record_saved saved;
    char etag[128];    /* of the store's entry that it was read from; never stored */
    bool is_unsettled; /* a cluster's store may have a copy; see state/remote_records.h */

    /* Dates, and what happens at them. */
    int64_t started_ms, end_ms, paused_ms;
    int64_t drained_end_ms; /* when it was to end, before a drain paused it */
    int64_t retention_s;    /* how long it is kept while paused; 0 for no limit */
    int64_t ended_ms;
    enum ending cause;
    bool auto_pause, auto_pause_memory, auto_resume;

    /* What it may reach. */
    json_t *policy;   /* a string, as its keeper takes it */
    json_t *network;  /* the client's "network", or NULL */
    json_t *internet; /* the client's "allow_internet_access", or NULL */
    bool public_only;
    bool is_policy_in_doubt; /* see state/network_change.h */
    char task[LOG_ID_BYTES];
    unsigned labels;           /* that its next session starts with */
    int64_t transferred_bytes; /* that its earlier sessions have spent of max_transfer */

    /* What its keeper knew when it was last hibernated. */
    json_t *denials; /* as denials_to_json() makes them, or NULL */
    int64_t denials_unlisted, used_memory_bytes, used_disk_bytes;

    /* What its keyring is made of; see state/keyrings.h. */
    json_t *secrets;    /* a list, as egress/definition.h makes it, or NULL */
    json_t *headers;    /* a list of {"host", "name", "seal", "references", "shown"}, or NULL */
    int64_t created_ms; /* from which its secrets' lifetimes count */
    char seed[KEYRING_SEED_DIGITS + 1]; /* empty if it has never had a keyring */
    struct digest_hex keyring;          /* of the one that its session has; empty if in doubt */

    json_t *env, *metadata;
    json_t *from;    /* {"sandbox", "snapshot"} if it is a copy */
    json_t *unknown; /* keys that a later release stored, which are written back */

    /* Of a snapshot. */
    char name[OWNER_MAX + 1];
    bool is_named; /* by the client */
    char source[ID_DIGITS + 1];
};

#define AUTO_RECORD(name) AUTO(record_done) struct record name = {0}

/* For the members that are arrays of char. */
#define SET_TEXT(member, text) snprintf(member, sizeof(member), "%s", text)

void record_done(struct record *record);
struct record record_copy(const struct record *record);
/* Releases `record`, and makes it a copy of `other`. */
void record_replace(struct record *record, const struct record *other);
/* Takes `value`, which may be NULL. */
void record_set_json(json_t **member, json_t *value);

/* -EBUSY unless the table allows the event in the record's state. Ask before doing the work. */
int record_check(const struct record *record, enum record_event event, struct error *err);
/* The same, and then enters the next state and clears the members that have no meaning in it. */
int record_apply(struct record *record, enum record_event event, struct error *err);

/* -EIO, naming the key at fault, unless `json` is a whole record. Replaces `record` on success. */
int record_read(const json_t *json, struct record *record, struct error *err);
/* Fails if the result could not be read back in the same state. */
int record_write(const struct record *record, json_t **ret_json, struct error *err);

/* "running", "hibernated", "paused" or "ended", as it is stored. */
const char *record_state_name(const struct record *record);
/* The same for lists. To its owner, a sandbox is running while it is hibernated, or on its way to
 * another node. */
const char *record_listed_state(const struct record *record);

bool record_exists(const struct record *record);
bool record_is_running(const struct record *record);
bool record_is_hibernated(const struct record *record);
/* Either of those two. */
bool record_seems_running(const struct record *record);
bool record_is_drained(const struct record *record);
bool record_is_in_store(const struct record *record);
bool record_has_saved(const struct record *record);
/* Whether a server that listens only on the sandbox's loopback address is out of reach. */
bool record_hides_loopback(const struct record *record);
/* When the server must next act on it, or 0. */
int64_t record_due_ms(const struct record *record);
bool record_is_due(const struct record *record, int64_t now_ms);

const char *record_policy(const struct record *record); /* "" if it has none yet */
/* Checks the policy first. */
int record_set_policy(struct record *record, json_t *policy, struct error *err);

/* The variable that one of a record's secrets has in the guest. */
const char *record_secret_name(const json_t *secret);
/* Takes away its secrets, its rules and its placeholders. */
void record_forget_keyring(struct record *record);

/* For owners and snapshots: lower-case letters, digits, - and _. */
bool is_plain_name(const char *name);
