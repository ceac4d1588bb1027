#include "run/transfer.h"

#include "base/io.h"
#include "client/log_entries.h"

#define COMPLAINT_BYTES KIB

/* Long enough for a full disk at the sandbox's share of a CPU; finite for a guest that stalls. */
static uint64_t timeout_ms(const struct limits *limits)
{
    const uint64_t at_least_ms = 60000, bytes_per_ms = 8 * KIB;

    return (at_least_ms + limits->disk_bytes / bytes_per_ms) * 1000 / MIN(limits->cpu_milli, 1000);
}

FILE *transfer_open_stream(int *fd, const char *mode, char buffer[TREE_BUFFER_BYTES])
{
    FILE *stream = fdopen(*fd, mode);

    if (stream) {
        take_fd(fd);
        setvbuf(stream, buffer, _IOFBF, TREE_BUFFER_BYTES);
    }
    return stream;
}

/* `ours` is how our end fared. If it merely found the stream cut, the guest knows why. */
static int conclude(struct sandbox *sandbox, int lanes[LANE_COUNT], int ours, struct error *err)
{
    AUTO_BUFFER struct buffer complaint = {0};
    struct call_result result;

    if (ours < 0 && ours != -EPIPE) {
        struct error ignored;
        close_fds(lanes, LANE_COUNT);
        if (*sandbox->name) /* a session lives on, and its next call must not get this result */
            sandbox_result(sandbox, &result, &ignored);
        return ours;
    }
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
    if (result.outcome == OUTCOME_NOT_STARTED)
        return err_set(err, -EAGAIN, "the sandbox cannot start another process: %s",
                       strerror((int)result.value));
    if (complaint.len == 0)
        return err_set(err, -EIO, "the guest gave up, and gave no reason");
    return err_set(err, -EIO, "%.*s", (int)complaint.len, complaint.data);
}

/* Closes `fd`. */
static int use_stream(int *fd, const char *mode, transfer_fn use, void *context, struct error *err)
{
    char buffer[TREE_BUFFER_BYTES];
    AUTO_FCLOSE FILE *stream = transfer_open_stream(fd, mode, buffer);

    int r = stream ? use(context, stream, err) : err_sys(err, "open a stream");
    close_fd(fd);
    return r;
}

int transfer_put(struct sandbox *sandbox, uint32_t folder, transfer_fn write, void *context,
                 struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct call_request call = {MSG_PUT, timeout_ms(&sandbox->limits), 0, COMPLAINT_BYTES, &body};
    AUTO_LANES(lanes);

    buffer_put_u32(&body, folder);
    int r = sandbox_call(sandbox, &call, lanes, err);
    if (r < 0)
        return r;
    r = use_stream(&lanes[LANE_IN], "w", write, context, err);
    return conclude(sandbox, lanes, r, err);
}

int transfer_get(struct sandbox *sandbox, const struct get_request *request, transfer_fn read,
                 void *context, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct call_request call = {MSG_GET, timeout_ms(&sandbox->limits), UINT64_MAX, COMPLAINT_BYTES,
                                &body};
    AUTO_LANES(lanes);

    get_request_put(&body, request);
    int r = sandbox_call(sandbox, &call, lanes, err);
    if (r < 0)
        return r;
    r = use_stream(&lanes[LANE_OUT], "r", read, context, err);
    return conclude(sandbox, lanes, r, err);
}

struct sending {
    const struct inputs *inputs;
    struct log *log;
    unsigned *labels;
};

static int write_inputs(void *context, FILE *stream, struct error *err)
{
    const struct sending *sending = context;

    return inputs_send(sending->inputs, stream, sending->log, sending->labels, err);
}

int transfer_write_inputs(const struct inputs *inputs, int fd, struct log *log, unsigned *labels,
                          struct error *err)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    return use_stream(&copy, "w", write_inputs, &(struct sending){inputs, log, labels}, err);
}

int transfer_inputs(struct sandbox *sandbox, const struct inputs *inputs, struct log *log,
                    struct error *err)
{
    struct sending sending = {inputs, log, &sandbox->labels};

    int r = transfer_put(sandbox, inputs->folder, write_inputs, &sending, err);
    return r < 0 ? err_wrap(err, r, "copy the inputs") : 0;
}

struct receiving {
    struct artifacts *artifacts;
    int out_fd;
    const struct artifact_limits *bounds;
    const struct artifact_sink *sink; /* in place of `out_fd`, or NULL */
};

static int read_artifacts(void *context, FILE *stream, struct error *err)
{
    const struct receiving *receiving = context;

    if (receiving->sink)
        return artifacts_receive_into(receiving->artifacts, stream, receiving->sink,
                                      receiving->bounds, err);
    return artifacts_receive(receiving->artifacts, stream, receiving->out_fd, receiving->bounds,
                             err);
}

int transfer_changes(struct sandbox *sandbox, const char *project, uint64_t max_files, int out_fd,
                     struct artifacts *changes, struct error *err)
{
    const struct artifact_limits bounds = {max_files, sandbox->limits.disk_bytes,
                                           .with_removals = true, .omits_digests = true};
    const struct get_request request = {bounds.files, bounds.bytes, GET_CHANGES, project};

    return transfer_get(sandbox, &request, read_artifacts,
                        &(struct receiving){changes, out_fd, &bounds, NULL}, err);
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

int transfer_artifacts(struct sandbox *sandbox, uint64_t max_files, int out_fd, bool wants_digests,
                       struct artifacts *artifacts, struct log *log, struct error *err)
{
    const struct artifact_limits bounds = {max_files, sandbox->limits.disk_bytes, sandbox->labels,
                                           .omits_digests = !wants_digests && !log};
    const struct get_request request = {bounds.files, bounds.bytes, 0, ""};
    struct error second;

    int r = transfer_get(sandbox, &request, read_artifacts,
                         &(struct receiving){artifacts, out_fd, &bounds, NULL}, err);
    if (r < 0) /* those that were written are logged all the same */
        log_artifacts(artifacts, bounds.labels, log, &second);
    else
        r = log_artifacts(artifacts, bounds.labels, log, err);
    return r < 0 ? err_wrap(err, r, "collect the artifacts") : 0;
}

int transfer_artifacts_into(struct sandbox *sandbox, uint64_t max_files,
                            const struct artifact_sink *sink, struct artifacts *artifacts,
                            struct error *err)
{
    const struct artifact_limits bounds = {max_files, sandbox->limits.disk_bytes, .labels = 0};
    const struct get_request request = {bounds.files, bounds.bytes, 0, ""};

    int r = transfer_get(sandbox, &request, read_artifacts,
                         &(struct receiving){artifacts, -1, &bounds, sink}, err);
    return r < 0 ? err_wrap(err, r, "collect the artifacts") : 0;
}
