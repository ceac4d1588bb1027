/* One running guest: its cgroup, its jail, and the relay that speaks to its agent. */
#pragma once

#include "client/limits.h"
#include "keeper/cpu_pin.h"
#include "keeper/disk_guard.h"
#include "keeper/memory_guard.h"
#include "template/store.h"
#include "tiers/tier.h"
#include "wire/protocol.h"

/* What to start, and for whom. */
struct order {
    struct home home;
    const struct tier *tier;
    struct runtime runtime;
    struct image image;
    struct limits limits; /* the claim may change those that are not part of the shape */
    struct shape shape;
    struct folder folders[FOLDERS_MAX];
    int folder_fds[FOLDERS_MAX];
    size_t folder_count;
    bool copies_folders;
    bool follows_folders;  /* see struct launch */
    char saved[PATH_MAX];  /* the folder of a session to restore, or empty */
    bool is_first_release; /* of that session; see struct launch */
    bool verifies_saved;   /* by its checksum */
    bool cold;             /* use no snapshot */
    bool expects_session;  /* the claim decides; this only says what to rehearse */
    int control_fd;  /* a start is abandoned when this closes, and hurried when it has a packet */
    bool background; /* nobody is waiting yet */
    bool is_spare;   /* and no run is likely to get it soon */
};

struct machine {
    const struct tier *tier;
    const struct order *order;
    struct cgroup outer_cgroup; /* holds the guest's and the relay's */
    struct cgroup cgroup;
    struct jail jail;
    struct launch launch;
    struct relay_link link;
    struct memory_guard memory_guard;
    struct {
        uint64_t kills, next_kills, next_ms;
    } survived;
    struct disk_guard disk_guard;
    struct cpu_pin cpu_pin;
    struct {
        uint64_t check_at_ms, cpu_us; /* NO_DEADLINE in the foreground; the use at the last check */
    } background;
    uint64_t cpu_milli; /* from the claim on */
    int log_fd;
    int base_fd; /* see stack_hold_base() */
    unsigned answers_due;
    bool has_answered;
    uint32_t agent_version; /* as it last said; 0 for a restored one that is too old to say */
    bool live;              /* it needs machine_destroy() */
};

enum machine_origin {
    MACHINE_BOOT,
    MACHINE_BOOT_TO_SNAPSHOT, /* stops short of waking, ready for machine_save() */
    MACHINE_RESTORE,
    MACHINE_RESTORE_TO_RECORD, /* rehearses a run, ready for machine_save() */
    MACHINE_RESUME,            /* restores a parked session, ready for machine_resume() */
};

/* Blocks until the agent answers. Returns -ECANCELED if the order was withdrawn, and -EPIPE if the
 * guest died. A machine that fails to start is destroyed. */
int machine_start(struct machine *machine, const struct order *order, enum machine_origin origin,
                  const char *state_dir, struct error *err);
/* Applies the limits on both sides. The guest serves no call before it has done its part.
 * `rest` is the middle of MSG_CLAIM, or NULL for a restored session, which has had that. */
int machine_claim(struct machine *machine, const struct limits *limits, bool is_session,
                  const struct buffer *rest, struct error *err);

/* From the claim on, keeps it within its memory and the host's disk. Sets `ret_next_ms` to the time
 * by which to come back, unless cpu_pin_fd() is readable before. A failure must end it. */
int machine_guard(struct machine *machine, uint64_t *ret_next_ms, struct error *err);
/* Grows whenever the host, or the guest at its request, kills for memory. */
uint64_t machine_oom_kills(const struct machine *machine);
/* For a guest that has just stopped: whether the host killed for memory at that moment. */
bool machine_died_of_memory(const struct machine *machine);

/* Sends a request that MSG_READY answers. */
int machine_ask(struct machine *machine, enum message_type type, const struct buffer *body,
                struct error *err);

/* A relay_request_fn for RELAY_READY and RELAY_SHED_DONE, whose context is the machine. */
int machine_on_request(void *context, enum relay_request type, struct cursor *body,
                       struct error *err);

/* Replaces the text of a channel's failure with the last that the guest or its runtime said. */
int machine_explain(const struct machine *machine, int code, struct error *err);
/* As its tier's explain_fn. */
int machine_explain_folders(const struct machine *machine, const struct buffer *words,
                            struct error *err);

/* Ends the guest's processes. The cgroup's counters remain, and so does the relay, to deliver
 * the streams' last bytes. */
void machine_halt(struct machine *machine);
void machine_destroy(struct machine *machine);
