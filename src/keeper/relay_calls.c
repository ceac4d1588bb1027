#include "keeper/relay_calls.h"

#include "keeper/relay_requests.h"

void relay_calls_init(struct relay_calls *calls, struct mux *mux, int link_fd)
{
    *calls = (struct relay_calls){.mux = mux, .link_fd = link_fd};
}

int relay_calls_open(struct relay_calls *calls, uint32_t id, struct packet *order,
                     struct error *err)
{
    struct cursor limits = order->body;
    bool is_lost = calls->mux->fd < 0;

    if (calls->count == CALLS_MAX)
        return err_set(err, -EBUSY, "more than %d calls are running", CALLS_MAX);
    calls->table[calls->count++] = (struct relay_call){id, is_lost, !is_lost};
    if (is_lost) /* the order crossed RELAY_LOST */
        return 0;
    if (order->fd_count != LANE_COUNT)
        return err_set(err, -EMFILE, "take a call's pipes: too many open files");

    int r = mux_add_source(calls->mux, lane_stream(id, LANE_IN), take_fd(&order->fds[LANE_IN]),
                           UINT64_MAX, err);
    for (enum lane lane = LANE_OUT; r == 0 && lane < LANE_COUNT; lane++)
        r = mux_add_sink(calls->mux, lane_stream(id, lane), take_fd(&order->fds[lane]),
                         cursor_u64(&limits), err);
    return r;
}

int relay_calls_on_result(struct relay_calls *calls, uint32_t id, struct cursor *body,
                          struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};
    struct relay_call *call = calls->table;

    while (call < calls->table + calls->count && call->id != id)
        call++;
    if (call == calls->table + calls->count || call->answered)
        return err_set(err, -EPROTO, "message %u came out of turn", MSG_RESULT);
    struct call_result result = call_result_take(body, OUTCOME_MEMORY);
    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "a result is malformed");

    call->answered = true;
    mux_drop(calls->mux, lane_stream(id, LANE_IN));
    buffer_put_u32(&request, id);
    call_result_put(&request, &result);
    relay_request(calls->link_fd, RELAY_ANSWERED, &request);
    return 0;
}

static const struct mux_stream *find_lane(const struct relay_calls *calls,
                                          const struct relay_call *call, enum lane lane)
{
    return mux_find(calls->mux, lane_stream(call->id, lane));
}

void relay_calls_cut(struct relay_calls *calls)
{
    for (struct relay_call *call = calls->table; call < calls->table + calls->count; call++) {
        for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++) {
            const struct mux_stream *sink = find_lane(calls, call, lane);
            call->is_whole &= call->answered && (!sink || sink->ended);
        }
        call->answered = true;
    }
}

bool relay_calls_any_answered(const struct relay_calls *calls)
{
    for (size_t i = 0; i < calls->count; i++) {
        if (calls->table[i].answered)
            return true;
    }
    return false;
}

void relay_calls_advance(struct relay_calls *calls)
{
    for (size_t i = calls->count; i-- > 0;) {
        struct relay_call *call = &calls->table[i];
        if (!call->answered || find_lane(calls, call, LANE_OUT) || find_lane(calls, call, LANE_ERR))
            continue;
        AUTO_BUFFER struct buffer request = {0};
        buffer_put_u32(&request, call->id);
        buffer_put_u32(&request, call->is_whole);
        relay_request(calls->link_fd, RELAY_FINISHED, &request);
        *call = calls->table[--calls->count];
    }
}
