/* One running guest: its cgroup, its jail and the channel to its agent. */
#pragma once

#include "sandbox/limits.h"
#include "template/store.h"
#include "tiers/tier.h"
#include "wire/protocol.h"

/* What to start, and for whom. */
struct order {
    const struct tier *tier;
    struct runtime runtime;
    struct image image;
    struct shape shape;
    struct folder folders[FOLDERS_MAX];
    size_t folder_count;
    char saved[PATH_MAX]; /* the folder of a session to restore, or empty */
    bool cold;            /* use no snapshot */
    int control_fd;  /* a start is abandoned when this closes, and hurried when it has a packet */
    bool background; /* nobody is waiting yet */
};

struct machine {
    const struct tier *tier;
    const struct order *order;
    char rootfs[PATH_MAX];
    struct cgroup cgroup;
    struct jail jail;
    struct launch launch;
    struct mux mux;
    int log_fd;
    unsigned answers_due;
    bool has_answered;
    bool live; /* it needs machine_destroy() */
};

enum machine_origin {
    MACHINE_BOOT,
    MACHINE_BOOT_TO_SNAPSHOT, /* stops short of waking, ready for machine_save() */
    MACHINE_RESTORE,
    MACHINE_RESTORE_TO_RECORD, /* rehearses a task, ready for machine_save() */
    MACHINE_RESUME,            /* restores a parked session, ready for machine_resume() */
};

/* Blocks until the agent answers. Returns -ECANCELED if the order was withdrawn, and -EPIPE if the
 * guest died. A machine that fails to start is destroyed. */
int machine_start(struct machine *machine, const struct order *order, enum machine_origin origin,
                  const char *state_dir, struct error *err);
/* Has the tier's `snapshot` or `save_recording` write to the state folder. Ends the guest. */
int machine_save(struct machine *machine, save_fn save, struct error *err);

/* Applies the limits on both sides. The guest serves no call before it has done its part.
 * `rest` is the middle of MSG_CLAIM, or NULL for a restored session, which has had that. */
int machine_claim(struct machine *machine, const struct limits *limits, const struct buffer *rest,
                  struct error *err);

/* These block, for a session. */
int machine_park(struct machine *machine, bool freeze, struct error *err);
int machine_save_session(struct machine *machine, const char *folder, struct error *err);
int machine_resume(struct machine *machine, bool is_clone, struct error *err);

/* A mux_message_fn for MSG_READY, whose context is the machine. */
int machine_on_answer(void *context, uint32_t type, uint32_t id, struct cursor *body,
                      struct error *err);

/* Replaces the text of a channel's failure with the last that the guest or its runtime said. */
int machine_explain(const struct machine *machine, int code, struct error *err);

/* Ends the guest's processes. The cgroup's counters and the streams' last bytes remain. */
void machine_halt(struct machine *machine);
void machine_destroy(struct machine *machine);
