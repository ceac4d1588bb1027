#include "wire/protocol.h"

#include <fcntl.h>
#include <signal.h>

int lanes_open(int process_ends[LANE_COUNT], int far_ends[LANE_COUNT])
{
    for (size_t lane = 0; lane < LANE_COUNT; lane++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0) {
            close_fds(process_ends, lane);
            close_fds(far_ends, lane);
            return -1;
        }
        process_ends[lane] = ends[lane != LANE_IN];
        far_ends[lane] = ends[lane == LANE_IN];
    }
    return 0;
}

void lanes_close(int (*ends)[LANE_COUNT])
{
    close_fds(*ends, LANE_COUNT);
}

void guest_limits_put(struct buffer *buf, const struct guest_limits *limits)
{
    buffer_put_u64(buf, limits->memory_bytes);
    buffer_put_u64(buf, limits->disk_bytes);
    buffer_put_u64(buf, limits->inodes);
    buffer_put_u32(buf, limits->cpus);
    buffer_put_u32(buf, limits->pids);
    buffer_put_u32(buf, limits->writable);
}

struct guest_limits guest_limits_take(struct cursor *cur)
{
    struct guest_limits limits;

    limits.memory_bytes = cursor_u64(cur);
    limits.disk_bytes = cursor_u64(cur);
    limits.inodes = cursor_u64(cur);
    limits.cpus = cursor_u32(cur);
    limits.pids = cursor_u32(cur);
    limits.writable = cursor_u32(cur) != 0;
    /* To tmpfs, 0 means no limit at all. */
    if (!limits.disk_bytes || !limits.inodes || !limits.cpus || !limits.pids)
        cur->failed = true;
    return limits;
}

void run_request_put(struct buffer *buf, const struct run_request *request)
{
    buffer_put_u32(buf, request->python);
    buffer_put_list(buf, request->argv);
    buffer_put_list(buf, request->env);
}

struct run_request run_request_take(struct cursor *cur)
{
    struct run_request request;

    request.python = cursor_u32(cur) != 0;
    request.argv = cursor_list(cur);
    request.env = cursor_list(cur);
    if (!request.argv || !request.argv[0])
        cur->failed = true;
    return request;
}

void run_request_done(struct run_request *request)
{
    free(request->argv);
    free(request->env);
    *request = (struct run_request){0};
}

void get_request_put(struct buffer *buf, const struct get_request *request)
{
    buffer_put_u64(buf, request->max_files);
    buffer_put_u64(buf, request->max_bytes);
    buffer_put_u32(buf, request->flags);
    buffer_put_str(buf, request->project);
}

struct get_request get_request_take(struct cursor *cur)
{
    struct get_request request;

    request.max_files = cursor_u64(cur);
    request.max_bytes = cursor_u64(cur);
    request.flags = cursor_u32(cur);
    request.project = cursor_str(cur);
    return request;
}

void call_result_put(struct buffer *buf, const struct call_result *result)
{
    buffer_put_u32(buf, result->outcome);
    buffer_put_u32(buf, result->value);
    buffer_put_u32(buf, result->reached);
}

struct call_result call_result_take(struct cursor *cur, enum outcome last_allowed)
{
    uint32_t outcome = cursor_u32(cur);
    uint32_t value = cursor_u32(cur);
    uint32_t reached = cursor_u32(cur);

    if (outcome > last_allowed || value > UINT8_MAX || reached > REACHED_ALL ||
        (outcome == OUTCOME_SIGNALED && (value == 0 || value >= NSIG))) {
        cur->failed = true;
        return (struct call_result){0};
    }
    return (struct call_result){outcome, value, reached};
}
