#include "run/transfer.h"

#include "base/io.h"
#include "client/log_entries.h"

#define STREAM_BUFFER_BYTES (64 * KIB)
#define COMPLAINT_BYTES KIB

/* Long enough for a full disk at the sandbox's share of a CPU; finite for a guest that stalls. */
static uint64_t timeout_ms(const struct limits *limits)
{
    const uint64_t at_least_ms = 60000, bytes_per_ms = 8 * KIB;

    return (at_least_ms + limits->disk_bytes / bytes_per_ms) * 1000 / MIN(limits->cpu_milli, 1000);
}

static FILE *open_lane(int *lane, const char *mode, char buffer[STREAM_BUFFER_BYTES])
{
    FILE *stream = fdopen(*lane, mode);

    if (stream) {
        take_fd(lane);
        setvbuf(stream, buffer, _IOFBF, STREAM_BUFFER_BYTES);
    }
    return stream;
}

/* `ours` is how our end fared. If it merely found the stream cut, the guest knows why. */
static int conclude(struct sandbox *sandbox, int lanes[LANE_COUNT], int ours, struct error *err)
{
    AUTO_BUFFER struct buffer complaint = {0};
    struct call_result result;

    if (ours < 0 && ours != -EPIPE)
        return ours;
    read_all(lanes[LANE_ERR], &complaint, COMPLAINT_BYTES);
    close_fds(lanes, LANE_COUNT);

    int r = sandbox_result(sandbox, &result, err);
    if (r < 0)
        return r;
    if (result.outcome == OUTCOME_MEMORY)
        return err_set(err, -ENOMEM, "the sandbox ran out of memory; raise --memory");
    if (result.outcome == OUTCOME_TIMEOUT)
        return err_set(err, -ETIMEDOUT, "it took too long");
    if (result.outcome == OUTCOME_EXITED && result.value == 0)
        return ours;
    if (complaint.len == 0)
        return err_set(err, -EIO, "the guest gave up, and gave no reason");
    return err_set(err, -EIO, "%.*s", (int)complaint.len, complaint.data);
}

static int begin_put(struct sandbox *sandbox, uint32_t folder, int lanes[LANE_COUNT],
                     struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct call_request request = {MSG_PUT, timeout_ms(&sandbox->limits), 0, COMPLAINT_BYTES,
                                   &body};

    buffer_put_u32(&body, folder);
    return sandbox_call(sandbox, &request, lanes, err);
}

int transfer_write_inputs(const struct inputs *inputs, int fd, struct log *log, unsigned *labels,
                          struct error *err)
{
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    char buffer[STREAM_BUFFER_BYTES];
    AUTO_FCLOSE FILE *stream = open_lane(&copy, "w", buffer);

    if (!stream)
        return err_sys(err, "open a stream");
    return inputs_send(inputs, stream, log, labels, err);
}

int transfer_inputs(struct sandbox *sandbox, const struct inputs *inputs, struct log *log,
                    struct error *err)
{
    AUTO_LANES(lanes);

    int r = begin_put(sandbox, inputs->folder, lanes, err);
    if (r == 0) {
        r = transfer_write_inputs(inputs, lanes[LANE_IN], log, &sandbox->labels, err);
        close_fd(&lanes[LANE_IN]);
        r = conclude(sandbox, lanes, r, err);
    }
    return r < 0 ? err_wrap(err, r, "copy the inputs") : 0;
}

int transfer_inputs_by(const struct deputy *deputy, struct sandbox *sandbox, struct error *err)
{
    AUTO_LANES(lanes);

    int r = begin_put(sandbox, 0, lanes, err);
    if (r == 0) {
        int labels = deputy_ask(deputy, DEPUTY_INPUTS, lanes[LANE_IN], err);
        sandbox->labels |= (unsigned)MAX(labels, 0);
        close_fd(&lanes[LANE_IN]);
        r = conclude(sandbox, lanes, MIN(labels, 0), err);
    }
    return r < 0 ? err_wrap(err, r, "copy the inputs") : 0;
}

static int receive(struct sandbox *sandbox, const struct artifact_limits *bounds, int out_fd,
                   struct artifacts *artifacts, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    /* LANE_OUT needs no limit of its own: artifacts_receive() stops at the first excess. */
    struct call_request request = {MSG_GET, timeout_ms(&sandbox->limits), UINT64_MAX,
                                   COMPLAINT_BYTES, &body};
    char buffer[STREAM_BUFFER_BYTES];
    AUTO_LANES(lanes);

    buffer_put_u64(&body, bounds->files);
    buffer_put_u64(&body, bounds->bytes);
    buffer_put_u32(&body, bounds->with_removals);
    int r = sandbox_call(sandbox, &request, lanes, err);
    if (r < 0)
        return r;
    FILE *stream = open_lane(&lanes[LANE_OUT], "r", buffer);
    r = stream ? artifacts_receive(artifacts, stream, out_fd, bounds, err)
               : err_sys(err, "open a stream");
    close_stream(&stream);
    return conclude(sandbox, lanes, r, err);
}

int transfer_changes(struct sandbox *sandbox, uint64_t max_files, int out_fd,
                     struct artifacts *changes, struct error *err)
{
    return receive(sandbox,
                   &(struct artifact_limits){max_files, sandbox->limits.disk_bytes, 0, true},
                   out_fd, changes, err);
}

static int log_artifacts(const struct artifacts *artifacts, unsigned labels, struct log *log,
                         struct error *err)
{
    for (size_t i = 0; log && i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if (item->withheld)
            continue;
        json_t *fields = log_entry_file(item->path, item->size, &item->sha256, labels);
        int r = log_add(log, "artifact", labels, fields, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int transfer_artifacts(struct sandbox *sandbox, uint64_t max_files, int out_fd,
                       struct artifacts *artifacts, struct log *log, struct error *err)
{
    const struct artifact_limits bounds = {max_files, sandbox->limits.disk_bytes, sandbox->labels,
                                           false};
    struct error second;

    int r = receive(sandbox, &bounds, out_fd, artifacts, err);
    if (r < 0) /* those that were written are logged all the same */
        log_artifacts(artifacts, bounds.labels, log, &second);
    else
        r = log_artifacts(artifacts, bounds.labels, log, err);
    return r < 0 ? err_wrap(err, r, "collect the artifacts") : 0;
}
