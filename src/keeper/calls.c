#include "keeper/calls.h"

#include "base/clock.h"
#include "wire/control.h"

#define GRACE_MS 1000
#define GRACE_MS_PER_PROCESS 20 /* of the host's, since a fork bomb takes a while to kill */
/* Polled, because version 1's notification also fires for a neighbour, and before the kill. */
#define MEMORY_CHECK_MS 50
#define LANES_CHECK_MS 2

static uint64_t grace_ms(const struct calls *calls)
{
    return calls->machine->tier->slow ? 10 * GRACE_MS : GRACE_MS;
}

static struct call *find_call(struct calls *calls, uint32_t id)
{
    for (size_t i = 0; i < CALLS_MAX; i++) {
        if (calls->table[i].active && calls->table[i].id == id)
            return &calls->table[i];
    }
    return NULL;
}

static void note_limit(struct call *call, enum outcome limit)
{
    if (!call->stopped)
        call->result = (struct call_result){.outcome = limit};
    call->stopped = true;
}

static bool ran_out_of_memory(const struct calls *calls, const struct call *call)
{
    return machine_oom_kills(calls->machine) > call->oom_kills_before;
}

static int on_answered(struct calls *calls, struct call *call, struct cursor *body,
                       struct error *err)
{
    /* Only of a virtual machine's memory does the host not know for itself. */
    bool may_be_memory = calls->machine->launch.shape.ram_bytes || ran_out_of_memory(calls, call);
    struct call_result result =
        call_result_take(body, may_be_memory ? OUTCOME_MEMORY : OUTCOME_NOT_STARTED);
    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "a result is malformed");

    if (call->is_run && ran_out_of_memory(calls, call))
        note_limit(call, OUTCOME_MEMORY);
    if (call->stopped)
        call->result.reached = result.reached;
    else
        call->result = result;
    call->answered = true;
    /* For what is left in its lanes. A copy may be sharing the CPU with a session's commands. */
    uint64_t grace_end_ms = clock_ms() + grace_ms(calls);
    call->deadline_ms = call->is_run ? grace_end_ms : MAX(call->deadline_ms, grace_end_ms);
    call->settle_by_ms = call->is_run ? call->deadline_ms : 0;
    return 0;
}

/* For a call whose guest was lost before its result and all its output had left. */
static void cut_short(const struct calls *calls, struct call *call)
{
    if (calls->was_lost_to_memory || ran_out_of_memory(calls, call))
        note_limit(call, OUTCOME_MEMORY);
    call->failed = !call->stopped;
}

static int on_finished(struct calls *calls, struct call *call, struct cursor *body,
                       struct error *err)
{
    bool is_whole = cursor_u32(body) != 0 && call->answered;

    if (!cursor_finished(body) || (!is_whole && calls->loss_code == 0))
        return err_set(err, -EPROTO, "call %u was finished out of turn", call->id);
    if (!is_whole)
        cut_short(calls, call);
    call->finished = true;
    return 0;
}

int calls_on_request(void *context, enum relay_request type, struct cursor *body, struct error *err)
{
    struct calls *calls = context;
    struct call *call = find_call(calls, cursor_u32(body));

    if (call && type == RELAY_ANSWERED && !call->answered)
        return on_answered(calls, call, body, err);
    if (call && type == RELAY_FINISHED && !call->finished)
        return on_finished(calls, call, body, err);
    return err_set(err, -EPROTO, "message %u came out of turn", MSG_RESULT);
}

void calls_init(struct calls *calls, struct machine *machine, struct network *network,
                int client_fd)
{
    *calls = (struct calls){.machine = machine, .network = network, .client_fd = client_fd};
}

int calls_open(struct calls *calls, struct packet *packet, struct error *err)
{
    AUTO_BUFFER struct buffer order = {0};
    struct cursor *body = &packet->body;
    struct call *call = calls->table;

    uint32_t id = cursor_u32(body);
    uint32_t type = cursor_u32(body);
    labels_page_raise(&calls->network->labels_page, cursor_u32(body));
    uint64_t timeout_ms = cursor_u64(body);
    size_t message_bytes = cursor_left(body);
    buffer_put_u32(&order, type);
    buffer_put_u32(&order, id);
    buffer_put(&order, body->data + body->pos, message_bytes);
    uint64_t limits[LANE_COUNT] = {0};
    limits[LANE_OUT] = cursor_u64(body);
    limits[LANE_ERR] = cursor_u64(body);

    if (calls->loss_code < 0) {
        *err = calls->loss;
        return calls->loss_code;
    }
    if (body->failed || packet->fd_count != LANE_COUNT || type < MSG_PUT || type > MSG_GET ||
        timeout_ms > INT64_MAX || find_call(calls, id))
        return err_set(err, -EINVAL, "the call is malformed");
    if (message_bytes > MUX_MAX_PAYLOAD)
        return err_set(err, -EMSGSIZE, "a message does not fit in a frame");
    while (call->active) {
        if (++call == calls->table + CALLS_MAX)
            return err_set(err, -EBUSY, "more than %d calls are running", CALLS_MAX);
    }

    *call = (struct call){
        .is_run = type == MSG_RUN,
        .id = id,
        .deadline_ms = clock_ms() + timeout_ms,
        .oom_kills_before = machine_oom_kills(calls->machine),
    };
    int r = lane_watch_open(&call->lanes, packet->fds, limits, err);
    if (r < 0)
        return r;
    call->active = true;
    relay_link_order(&calls->machine->link, RELAY_CALL, &order, packet->fds, LANE_COUNT);
    close_fds(packet->fds, LANE_COUNT);
    calls->next_memory_check_ms = clock_ms() + MEMORY_CHECK_MS;
    return 0;
}

void calls_lose_guest(struct calls *calls, int code, const struct error *err)
{
    if (calls->loss_code < 0)
        return;
    calls->was_lost_to_memory = code == -ENOMEM;
    machine_halt(calls->machine);
    for (struct call *call = calls->table; call < calls->table + CALLS_MAX; call++)
        call->deadline_ms = clock_ms() + grace_ms(calls); /* for the relay to finish it */
    calls->loss = *err;
    if (code == -ENOMEM || (code == -EPIPE && cgroup_oom_kills(&calls->machine->cgroup) > 0))
        calls->loss_code =
            err_set(&calls->loss, -ENOMEM, "the sandbox ran out of memory; raise --memory");
    else
        calls->loss_code = machine_explain(calls->machine, code, &calls->loss);
}

static void report(const struct calls *calls, struct call *call)
{
    AUTO_BUFFER struct buffer body = {0};

    call->active = false;
    lane_watch_close(&call->lanes);
    if (call->failed) {
        control_send_failure(calls->client_fd, calls->loss_code, &calls->loss);
        return;
    }
    if (cgroup_refused_forks(&calls->machine->cgroup) > 0)
        call->result.reached |= REACHED_PIDS;
    buffer_put_u32(&body, call->id);
    call_result_put(&body, &call->result);
    network_flush_log(calls->network, true);
    buffer_put_u32(&body, labels_page_get(&calls->network->labels_page));
    denials_put(&body, &calls->network->denials);
    packet_send(calls->client_fd, CONTROL_RESULT, &body, NULL, 0);
}

static void ask_to_stop(struct calls *calls, struct call *call, enum outcome limit)
{
    struct error ignored;

    note_limit(call, limit);
    call->deadline_ms = clock_ms() + grace_ms(calls) +
                        GRACE_MS_PER_PROCESS * cgroup_process_count(&calls->machine->cgroup);
    relay_link_tell(&calls->machine->link, MSG_CANCEL, call->id, NULL, &ignored);
}

static void enforce(struct calls *calls, struct call *call, uint64_t now, bool is_checking)
{
    bool is_lost = calls->loss_code < 0;
    bool running = !call->answered && !call->stopped && !is_lost;
    bool is_due = now >= call->deadline_ms;

    /* A slow reader is the client's doing, and must not cost it the end of the output. */
    if ((call->answered || is_lost) && (is_checking || is_due) &&
        lane_watch_awaits_reader(&call->lanes))
        call->deadline_ms = now + grace_ms(calls);
    else if (running && call->is_run && is_checking && ran_out_of_memory(calls, call))
        ask_to_stop(calls, call, OUTCOME_MEMORY);
    else if (running && is_due)
        ask_to_stop(calls, call, OUTCOME_TIMEOUT);
    else if (is_due && !is_lost)
        calls_lose_guest(calls, -ETIMEDOUT, &(struct error){"the guest stopped answering"});
    else if (is_due)
        relay_link_close(&calls->machine->link);
}

/* A run may send and exit at once, and its sandbox is about to go. */
static bool is_settled(const struct calls *calls, const struct call *call, uint64_t now)
{
    return calls->loss_code < 0 || now >= call->settle_by_ms || network_is_settled(calls->network);
}

/* Returns the time by which to come back to it. */
static uint64_t advance(struct calls *calls, struct call *call, uint64_t now, bool is_checking)
{
    /* The client waits for the lanes to close, so the relay's word is not enough. */
    bool is_closed = call->finished && !lane_watch_is_open(&call->lanes);

    if (!is_closed)
        enforce(calls, call, now, is_checking);
    if (calls->loss_code < 0 && calls->machine->link.fd < 0) { /* the lanes go with the relay */
        if (!call->finished)
            cut_short(calls, call);
        is_closed = true;
    }
    if (is_closed && is_settled(calls, call, now)) {
        report(calls, call);
        return NO_DEADLINE;
    }
    if (is_closed)
        return call->settle_by_ms;
    /* The client's own copies of the relay's ends may take a moment longer to close. */
    if (call->finished)
        return now + LANES_CHECK_MS;
    return MIN(call->deadline_ms, calls->next_memory_check_ms);
}

/* A run's clock stops while a connection waits for a person. The guest chooses when that is, so
 * all such time together is at most that of one approval. */
static void excuse_waiting(struct calls *calls, uint64_t now)
{
    uint64_t waited_ms = calls->waiting_since_ms ? now - calls->waiting_since_ms : 0;

    calls->waiting_since_ms = network_awaits_person(calls->network) ? now : 0;
    for (struct call *call = calls->table; waited_ms && call < calls->table + CALLS_MAX; call++) {
        if (!call->active || !call->is_run || call->answered || call->stopped ||
            calls->loss_code < 0)
            continue;
        uint64_t ms = MIN(waited_ms, calls->network->pending.timeout_ms - call->excused_ms);
        call->excused_ms += ms;
        call->deadline_ms += ms;
    }
}

uint64_t calls_advance(struct calls *calls)
{
    uint64_t now = clock_ms(), next = NO_DEADLINE;
    bool is_checking = now >= calls->next_memory_check_ms;

    excuse_waiting(calls, now);
    if (is_checking)
        calls->next_memory_check_ms = now + MEMORY_CHECK_MS;
    for (struct call *call = calls->table; call < calls->table + CALLS_MAX; call++) {
        uint64_t for_call = call->active ? advance(calls, call, now, is_checking) : NO_DEADLINE;
        next = MIN(next, for_call);
    }
    return next;
}
