/* Keeps a busy gVisor guest that may use one CPU's time on one of the host's CPUs.
 *
 * Each of its system calls and page faults passes from one host thread to another and back. Linux
 * wakes that thread on another CPU if it can, which costs more than most calls do, and gains
 * nothing under such a quota. But Linux cannot move a pinned thread out of another's way. So a
 * guest is pinned only while it works and has that CPU nearly to itself.
 *
 *     waiting ── its kernel has worked ──> pinned ── others want that CPU ──> resting
 *        ^ ^───────── it is idle ────────────┘                                   │
 *        └───────────────────────── after a growing time ────────────────────────┘
 *
 * All of this is a hint, so nothing here can fail. The quota is the cgroup's, as ever.
 */
#pragma once

#include "jail/cgroup.h"

#include <time.h>

struct cpu_pin_reading {
    uint64_t at_us;
    uint64_t guest_us; /* of CPU time */
    uint64_t idle_us;  /* of its CPU */
};

/* All zero for a guest that needs none. */
struct cpu_pin {
    enum {
        PIN_UNUSED,
        PIN_WAITING,
        PIN_PINNED,
        PIN_RESTING
    } state;
    const struct cgroup *cgroup;
    timer_t timer; /* on the clock of its kernel's CPU time, so an idle guest needs no polling */
    int signal_fd;
    int cpu;
    struct cpu_pin_reading last;
    uint64_t next_ms, rest_ms;
};

/* `kernel_name` is the first argument of the process in `cgroup` that serves the system calls. */
void cpu_pin_start(struct cpu_pin *pin, const struct cgroup *cgroup, const char *kernel_name);
void cpu_pin_stop(struct cpu_pin *pin);

/* Returns the time by which to come back. Come back too when cpu_pin_fd() is readable. */
uint64_t cpu_pin_advance(struct cpu_pin *pin);
/* -1 if there is none to watch. */
int cpu_pin_fd(const struct cpu_pin *pin);

/* Gives it all CPUs, until it is next found busy. */
void cpu_pin_release(struct cpu_pin *pin);
