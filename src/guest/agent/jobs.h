/* The guest's side of calls: each is a child process whose stdio are the call's lanes. */
#pragma once

#include "guest/agent/warm.h"
#include "guest/guest.h"

struct job {
    pid_t pid; /* 0 in a free slot */
    uint32_t call;
    bool is_run;
    uint64_t oom_kills_before;
    struct call_result result;
};

struct jobs {
    const struct guest *guest;
    struct mux *mux;
    struct warm warm;
    int ledger_fd, watch_fd, memory_fd; /* see struct files_place */
    /* Pipes for the next call, made while nobody was waiting, for this user. */
    int spare_stdio[LANE_COUNT], spare_ours[LANE_COUNT];
    bool has_spare;
    uid_t spare_uid;
    struct job table[CALLS_MAX];
};

/* Handles MSG_PUT, MSG_RUN or MSG_GET. */
int jobs_start(struct jobs *jobs, uint32_t type, uint32_t call, struct cursor *body,
               struct error *err);
/* Runs a command that does nothing, and waits for it. */
int jobs_rehearse(const struct jobs *jobs, struct error *err);
/* Does ahead of time what it can for the next call. */
void jobs_prepare(struct jobs *jobs);
void jobs_cancel(struct jobs *jobs, uint32_t call);
/* Reaps whatever has exited, and sends the results of the calls that this ends. */
int jobs_reap(struct jobs *jobs, struct error *err);
