/* The calls of tools that have arrived and not ended. Each sandbox takes its calls one at a time
 * and in order, whatever the others are doing.
 *
 * A call that cannot be stopped when it is due, such as a snapshot, is answered all the same, and a
 * later reply says how it ended. These functions are for the main thread.
 */
#pragma once

#include "mcp/mcp_session.h"
#include "mcp/tool_table.h"

struct call_queue {
    struct mcp_session *mcp;
    /* Releases `result`, which is NULL if memory was short. */
    void (*answer)(void *context, const json_t *request, json_t *result);
    void *context;
    int done_fd; /* an eventfd, which is readable once a call has ended */

    struct queued_call *first;
    struct buffer late[SANDBOXES_MAX]; /* for each sandbox's next reply */
};

#define CALL_QUEUE_NONE \
    {                   \
        .done_fd = -1   \
    }

/* Cancels them all, and waits for those that have begun. None is answered from then on. It does not
 * wait for a sandbox's first start, but marks that sandbox as abandoned. */
void call_queue_stop(struct call_queue *queue);
/* Waits for the rest. */
void call_queue_done(struct call_queue *queue);

/* `size` is that of the request as it came. Returns false if too many are waiting. */
bool call_queue_add(struct call_queue *queue, const struct tool *tool, json_t *request,
                    size_t size);
/* One that is cancelled gets no answer. */
void call_queue_cancel(struct call_queue *queue, const json_t *id);

/* Answers the calls that have ended or are late, and begins those whose turn has come. Returns the
 * time by which to come back, even if `done_fd` is silent. */
uint64_t call_queue_advance(struct call_queue *queue);
