/* The keeper's side of calls. It hands a client's pipes to the relay, and holds the clock.
 *
 * A call that passes its deadline, or a run during which a process is killed for memory, is asked
 * to stop. A guest that does not comply within a moment is halted, and a relay that does not then
 * finish is killed.
 */
#pragma once

#include "base/packet.h"
#include "keeper/lane_watch.h"
#include "keeper/machine.h"
#include "keeper/network.h"

struct call {
    bool active;
    bool answered; /* the guest has sent its result */
    bool finished; /* the relay says that it has closed the lanes */
    bool stopped;  /* by a limit, which `result` names whatever the guest says */
    bool failed;   /* the guest was lost first */
    bool is_run;
    uint32_t id;
    uint64_t settle_by_ms; /* until when its result waits for what it sent to the network */
    uint64_t deadline_ms;
    uint64_t excused_ms; /* how long its clock has stood still, while it waited for a person */
    uint64_t oom_kills_before;
    struct call_result result;
    struct lane_watch lanes;
};

struct calls {
    struct machine *machine;
    struct network *network;
    int client_fd;
    struct call table[CALLS_MAX];
    uint64_t next_memory_check_ms;
    uint64_t waiting_since_ms; /* for a person, as of the last look; or 0 */
    bool was_lost_to_memory;
    int loss_code; /* 0 while the guest is alive */
    struct error loss;
};

void calls_init(struct calls *calls, struct machine *machine, struct network *network,
                int client_fd);

/* A relay_request_fn for RELAY_ANSWERED and RELAY_FINISHED, whose context is the calls. */
int calls_on_request(void *context, enum relay_request type, struct cursor *body,
                     struct error *err);

/* Handles CONTROL_CALL. */
int calls_open(struct calls *calls, struct packet *packet, struct error *err);

/* Halts the guest after its channel or its relay has failed with `code`. Its calls then end. */
void calls_lose_guest(struct calls *calls, int code, const struct error *err);

/* Enforces limits and reports finished calls. Returns the time by which to come back. */
uint64_t calls_advance(struct calls *calls);
