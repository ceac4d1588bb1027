#include "mcp/call_queue.h"

#include "base/clock.h"
#include "mcp/tool_use.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#define WAITING_MAX 64 /* for each sandbox */
#define WAITING_MAX_BYTES (64 * MIB)
#define STOPPING_MS 5500 /* for a late call to kill its command, and give the output so far */
#define LATE_MAX_BYTES (16 * KIB)

struct queued_call {
    struct queued_call *next;
    const struct tool *tool;
    json_t *request;
    size_t size;
    bool has_begun, is_cancelled, was_answered;
    bool is_first; /* its sandbox had not been started when it began */
    int stop_fd, done_fd;
    pthread_t thread;
    bool has_ended; /* set atomically by that thread */
    struct tool_call call;
};

static struct buffer *late_notes(struct call_queue *queue, const struct queued_call *queued)
{
    return &queue->late[queued->call.box - queue->mcp->boxes];
}

static bool is_starting(const struct queued_call *queued)
{
    return __atomic_load_n(&queued->call.is_starting, __ATOMIC_SEQ_CST);
}

static void *use_tool(void *argument)
{
    struct queued_call *queued = argument;
    json_t *result = tool_use(queued->tool, &queued->call);

    __atomic_store_n(&queued->has_ended, true, __ATOMIC_RELEASE);
    eventfd_write(queued->done_fd, 1);
    return result;
}

static void remove_call(struct call_queue *queue, struct queued_call **place)
{
    struct queued_call *queued = *place;
    bool is_wanted = false;

    *place = queued->next;
    for (const struct queued_call *other = queue->first; other; other = other->next)
        is_wanted |= other->call.box == queued->call.box;
    if (!is_wanted)
        mcp_session_let_go(queue->mcp, queued->call.box);
    if (!*queued->call.box->name)
        buffer_done(late_notes(queue, queued));
    close_fd(&queued->stop_fd);
    close_fd(&queued->call.stop_fd);
    json_decref(queued->call.arguments);
    reply_done(&queued->call.reply);
    json_decref(queued->request);
    free(queued);
}

static bool has_room(const struct call_queue *queue, const struct mcp_sandbox *box, size_t size)
{
    size_t count = 0;

    for (const struct queued_call *queued = queue->first; queued; queued = queued->next) {
        count += !queued->has_begun && queued->call.box == box;
        size += queued->has_begun ? 0 : queued->size;
    }
    return count < WAITING_MAX && size <= WAITING_MAX_BYTES;
}

bool call_queue_add(struct call_queue *queue, const struct tool *tool, json_t *request, size_t size)
{
    const json_t *arguments = json_object_get(json_object_get(request, "params"), "arguments");
    const struct run *run = queue->mcp->common.run;
    struct queued_call *queued = malloc(sizeof(*queued)), **place = &queue->first;
    struct mcp_sandbox *box = NULL;
    struct error err = {"the server is out of memory"};

    if (!queued ||
        mcp_session_find(queue->mcp, json_object_get(arguments, "sandbox"), &box, &err) < 0) {
        free(queued);
        queue->answer(queue->context, request, reply_refusal("%s", err.text));
        return true;
    }
    bool fits = has_room(queue, box, size);
    uint64_t due_ms =
        run->timeout_ms > CALL_PATIENCE_MS ? NO_DEADLINE : clock_ms() + CALL_PATIENCE_MS;
    *queued = (struct queued_call){
        .tool = tool,
        .request = json_incref(request),
        .size = size,
        .stop_fd = -1,
        .done_fd = queue->done_fd,
        .call = {box, .stop_fd = -1, .due_ms = due_ms, .reply.limit = run->max_output},
    };
    while (*place)
        place = &(*place)->next;
    *place = queued;
    if (!fits)
        remove_call(queue, place);
    return fits;
}

static bool begin(struct call_queue *queue, struct queued_call *queued)
{
    const json_t *arguments =
        json_object_get(json_object_get(queued->request, "params"), "arguments");
    struct buffer *late = late_notes(queue, queued);
    int stop[2];

    if (pipe2(stop, O_CLOEXEC) < 0)
        return false;
    queued->call.stop_fd = stop[0];
    queued->stop_fd = stop[1];
    queued->call.arguments = json_is_object(arguments) ? json_deep_copy(arguments) : json_object();
    buffer_put(&queued->call.reply.notes, late->data, late->len);
    queued->is_first = !queued->call.box->has_started;
    queued->has_begun = pthread_create(&queued->thread, NULL, use_tool, queued) == 0;
    if (queued->has_begun)
        buffer_done(late);
    return queued->has_begun;
}

static void finish(struct call_queue *queue, struct queued_call *queued)
{
    const struct buffer *notes = &queued->call.reply.notes;
    struct buffer *late = late_notes(queue, queued);
    void *result = NULL;

    pthread_join(queued->thread, &result);
    if (!queued->is_cancelled && !queued->was_answered) {
        queue->answer(queue->context, queued->request, result);
        return;
    }
    json_decref(result);
    if (notes->len == 0)
        return;
    if (is_starting(queued)) { /* it did not run, so these are about the sandbox */
        buffer_put(late, notes->data, MIN(notes->len, LATE_MAX_BYTES));
        return;
    }
    buffer_printf(late, "[An earlier call of %s, which was %s, ended with this:]\n",
                  queued->tool->name, queued->was_answered ? "late" : "cancelled");
    buffer_put(late, notes->data, MIN(notes->len, LATE_MAX_BYTES));
    buffer_printf(late, "[End of the earlier call.]\n");
}

static void answer_late(struct call_queue *queue, struct queued_call *queued)
{
    const char *why = "the call has not ended, and may yet take effect; a later reply will say";

    if (!queued->has_begun || is_starting(queued)) {
        why = TOOL_DID_NOT_RUN;
        close_fd(&queued->stop_fd);
    }
    queued->was_answered = true;
    queue->answer(queue->context, queued->request, reply_refusal("%s", why));
}

/* When it must be answered by the queue, if it has not ended. */
static uint64_t late_ms(const struct queued_call *queued)
{
    if (queued->was_answered || queued->is_cancelled || queued->call.due_ms == NO_DEADLINE)
        return NO_DEADLINE;
    return queued->call.due_ms + (queued->has_begun ? STOPPING_MS : 0);
}

static bool has_turn(const struct call_queue *queue, const struct queued_call *queued)
{
    const struct queued_call *other = queue->first;

    while (other->call.box != queued->call.box)
        other = other->next;
    return other == queued;
}

/* Returns whether it stays in the queue. */
static bool advance(struct call_queue *queue, struct queued_call *queued)
{
    if (__atomic_load_n(&queued->has_ended, __ATOMIC_ACQUIRE)) {
        finish(queue, queued);
        return false;
    }
    if (clock_ms() >= late_ms(queued))
        answer_late(queue, queued);
    if (queued->has_begun)
        return true;
    if (queued->was_answered || queued->is_cancelled)
        return false;
    if (!has_turn(queue, queued) || begin(queue, queued))
        return true;
    queue->answer(queue->context, queued->request,
                  reply_refusal("the host is short of threads or descriptors; try again"));
    return false;
}

uint64_t call_queue_advance(struct call_queue *queue)
{
    uint64_t next_ms = NO_DEADLINE;

    for (struct queued_call **place = &queue->first; *place;) {
        if (advance(queue, *place)) {
            next_ms = MIN(next_ms, late_ms(*place));
            place = &(*place)->next;
        } else {
            remove_call(queue, place);
        }
    }
    return next_ms;
}

void call_queue_cancel(struct call_queue *queue, const json_t *id)
{
    for (struct queued_call *queued = queue->first; queued; queued = queued->next) {
        if (!id || json_equal(json_object_get(queued->request, "id"), id)) {
            queued->is_cancelled = true;
            close_fd(&queued->stop_fd);
        }
    }
}

static void drain(struct call_queue *queue, bool abandons)
{
    call_queue_cancel(queue, NULL);
    for (struct queued_call **place = &queue->first; *place;) {
        struct queued_call *queued = *place;
        if (abandons && queued->is_first && is_starting(queued)) {
            queued->call.box->is_abandoned = true;
            place = &queued->next;
            continue;
        }
        if (queued->has_begun)
            finish(queue, queued);
        remove_call(queue, place);
    }
}

void call_queue_stop(struct call_queue *queue)
{
    drain(queue, true);
}

void call_queue_done(struct call_queue *queue)
{
    drain(queue, false);
    for (size_t i = 0; i < ARRAY_LEN(queue->late); i++)
        buffer_done(&queue->late[i]);
    close_fd(&queue->done_fd);
}
