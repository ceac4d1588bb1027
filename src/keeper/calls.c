#include "keeper/calls.h"

#include "base/clock.h"
#include "wire/control.h"

#define GRACE_MS 1000
#define GRACE_MS_PER_PROCESS 20 /* of the host's, since a fork bomb takes a while to kill */
/* Polled, because version 1's notification also fires for a neighbour, and before the kill. */
#define MEMORY_CHECK_MS 50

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

int calls_on_message(void *context, uint32_t type, uint32_t id, struct cursor *body,
                     struct error *err)
{
    struct calls *calls = context;
    struct call *call = find_call(calls, id);

    if (type != MSG_RESULT || !call || call->answered)
        return err_set(err, -EPROTO, "message %u came out of turn", type);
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
    call->deadline_ms = clock_ms() + grace_ms(calls); /* for what is left in its lanes */
    call->settle_by_ms = call->is_run ? call->deadline_ms : 0;
    mux_drop(&calls->machine->mux, lane_stream(id, LANE_IN));
    return 0;
}

void calls_init(struct calls *calls, struct machine *machine, struct network *network,
                int client_fd)
{
    *calls = (struct calls){.machine = machine, .network = network, .client_fd = client_fd};
}

int calls_open(struct calls *calls, struct packet *packet, struct error *err)
{
    struct mux *mux = &calls->machine->mux;
    AUTO_BUFFER struct buffer message = {0};
    struct call *call = calls->table;

    uint32_t id = cursor_u32(&packet->body);
    uint32_t type = cursor_u32(&packet->body);
    labels_page_raise(&calls->network->labels_page, cursor_u32(&packet->body));
    uint64_t timeout_ms = cursor_u64(&packet->body);
    buffer_put(&message, packet->body.data + packet->body.pos, cursor_left(&packet->body));
    uint64_t out_limit = cursor_u64(&packet->body);
    uint64_t err_limit = cursor_u64(&packet->body);

    if (calls->loss_code < 0) {
        *err = calls->loss;
        return calls->loss_code;
    }
    if (packet->body.failed || packet->fd_count != LANE_COUNT || type < MSG_PUT || type > MSG_GET ||
        timeout_ms > INT64_MAX || find_call(calls, id))
        return err_set(err, -EINVAL, "the call is malformed");
    while (call->active) {
        if (++call == calls->table + CALLS_MAX)
            return err_set(err, -EBUSY, "more than %d calls are running", CALLS_MAX);
    }

    int r = 0;
    for (enum lane lane = 0; r == 0 && lane < LANE_COUNT; lane++) {
        int fd = take_fd(&packet->fds[lane]);
        r = lane == LANE_IN ? mux_add_source(mux, lane_stream(id, lane), fd, UINT64_MAX, err)
                            : mux_add_sink(mux, lane_stream(id, lane), fd,
                                           lane == LANE_OUT ? out_limit : err_limit, err);
    }
    if (r == 0)
        r = mux_send(mux, type, id, &message, err);
    for (enum lane lane = 0; r < 0 && lane < LANE_COUNT; lane++)
        mux_drop(mux, lane_stream(id, lane));
    if (r < 0)
        return r;

    *call = (struct call){
        .active = true,
        .is_run = type == MSG_RUN,
        .id = id,
        .deadline_ms = clock_ms() + timeout_ms,
        .oom_kills_before = machine_oom_kills(calls->machine),
    };
    calls->next_memory_check_ms = clock_ms() + MEMORY_CHECK_MS;
    return 0;
}

struct output_state {
    bool open;       /* not all of it has reached the client */
    bool unfinished; /* not all of it has left the guest */
    bool backed_up;  /* the client is not keeping up */
};

static struct output_state output_state(const struct calls *calls, const struct call *call)
{
    struct output_state state = {0};

    for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++) {
        const struct mux_stream *sink = mux_find(&calls->machine->mux, lane_stream(call->id, lane));
        state.open |= sink != NULL;
        state.unfinished |= sink && !sink->ended;
        state.backed_up |= sink && sink->pending.len > 0;
    }
    return state;
}

void calls_lose_guest(struct calls *calls, int code, const struct error *err)
{
    if (calls->loss_code < 0)
        return;
    for (struct call *call = calls->table; call < calls->table + CALLS_MAX; call++) {
        if (!call->active || (call->answered && !output_state(calls, call).unfinished))
            continue;
        if (code == -ENOMEM || ran_out_of_memory(calls, call))
            note_limit(call, OUTCOME_MEMORY);
        call->answered = true;
        call->failed = !call->stopped;
    }

    machine_halt(calls->machine);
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
    if (call->failed) {
        control_send_failure(calls->client_fd, calls->loss_code, &calls->loss);
        return;
    }
    if (cgroup_refused_forks(&calls->machine->cgroup) > 0)
        call->result.reached |= REACHED_PIDS;
    buffer_put_u32(&body, call->id);
    call_result_put(&body, &call->result);
    network_notice(calls->network);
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
    mux_send(&calls->machine->mux, MSG_CANCEL, call->id, NULL, &ignored);
}

static void enforce(struct calls *calls, struct call *call, uint64_t now, bool check_memory)
{
    bool running = !call->answered && !call->stopped;

    /* A slow reader is the client's doing, and must not cost it the end of the output. */
    if (call->answered && output_state(calls, call).backed_up)
        call->deadline_ms = now + grace_ms(calls);

    if (running && call->is_run && check_memory && ran_out_of_memory(calls, call))
        ask_to_stop(calls, call, OUTCOME_MEMORY);
    else if (running && now >= call->deadline_ms)
        ask_to_stop(calls, call, OUTCOME_TIMEOUT);
    else if (now >= call->deadline_ms)
        calls_lose_guest(calls, -ETIMEDOUT, &(struct error){"the guest stopped answering"});
}

/* A task may send and exit at once, and its sandbox is about to go. */
static bool is_settled(const struct calls *calls, const struct call *call, uint64_t now)
{
    return calls->loss_code < 0 || now >= call->settle_by_ms || network_is_settled(calls->network);
}

uint64_t calls_advance(struct calls *calls)
{
    uint64_t now = clock_ms(), next = NO_DEADLINE;
    bool check_memory = now >= calls->next_memory_check_ms;

    if (check_memory)
        calls->next_memory_check_ms = now + MEMORY_CHECK_MS;
    for (struct call *call = calls->table; call < calls->table + CALLS_MAX; call++) {
        if (!call->active)
            continue;
        bool was_open = !call->answered || output_state(calls, call).open;
        if (was_open && calls->loss_code == 0)
            enforce(calls, call, now, check_memory);
        if (call->answered && !output_state(calls, call).open && is_settled(calls, call, now))
            report(calls, call);
        if (call->active)
            next = MIN(next, calls->next_memory_check_ms);
        if (call->active && calls->loss_code == 0)
            next = MIN(next, call->deadline_ms);
    }
    return next;
}
