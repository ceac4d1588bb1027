#include "keeper/approvals_pending.h"

#include "base/clock.h"
#include "base/packet.h"

#define ORIGIN_MAX_BYTES (sizeof("https://") + sizeof(struct target_text))

#define EACH_REQUEST(request, pending)                             \
    for (struct pending_request * (request) = (pending)->requests; \
         (request) < (pending)->requests + ASKS_MAX; (request)++)

static void release(struct pending_request *request)
{
    json_decref(request->action);
    request->action = NULL;
}

static void answer(int proxy_fd, uint32_t ticket, bool allowed, const char *reason)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, ticket);
    buffer_put_u32(&body, allowed);
    buffer_put_str(&body, reason);
    packet_send(proxy_fd, PROXY_ANSWER, &body, NULL, 0);
}

static void consult(const struct approvals_pending *pending, struct pending_request *request,
                    struct log *log, int proxy_fd)
{
    struct approval *approval = &request->approval;
    struct error err;

    int r = approvals_request(log, request->digest.text, request->action, pending->timeout_ms,
                              approval, &err);
    if (r == 0 && approval->state == APPROVAL_PENDING)
        return;
    answer(proxy_fd, request->ticket, r == 0 && approval->state == APPROVAL_USED,
           r < 0 ? err.text : approvals_explain(approval));
    release(request);
}

static json_t *describe(struct cursor *question, const char *task, struct digest_hex *ret_digest)
{
    const char *origin = cursor_str(question), *head = cursor_str(question),
               *sha256 = cursor_str(question);
    uint64_t size = cursor_u64(question);
    if (strlen(origin) > ORIGIN_MAX_BYTES || strlen(sha256) >= sizeof(ret_digest->text))
        return NULL;
    size_t shown = MIN(cursor_left(question), ASK_SHOWN_BYTES);
    json_auto_t *action =
        json_pack("{s:o, s:o, s:I, s:b}", "origin", json_text(origin), "head", json_text(head),
                  "size", (json_int_t)MIN(size, INT64_MAX), "cut", size > shown);
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, task);
    digest_add_str(&digest, origin);
    digest_add_str(&digest, sha256);
    *ret_digest = digest_finish(&digest);
    if (json_set_bytes(action, "body", cursor_take(question, shown), shown) < 0 || question->failed)
        return NULL;
    return json_incref(action);
}

void approvals_pending_add(struct approvals_pending *pending, struct log *log, int proxy_fd,
                           struct cursor *question)
{
    uint32_t ticket = cursor_u32(question);

    if (!log || !log->is_stored) {
        answer(proxy_fd, ticket, false,
               "its rule asks for an approval, and the sandbox has no task in which to ask");
        return;
    }
    EACH_REQUEST (request, pending) {
        if (request->action)
            continue;
        *request = (struct pending_request){.ticket = ticket};
        request->action = describe(question, log->task, &request->digest);
        if (!request->action)
            break;
        consult(pending, request, log, proxy_fd);
        return;
    }
    answer(proxy_fd, ticket, false, "no approval could be asked for");
}

void approvals_pending_withdraw(struct approvals_pending *pending, uint32_t ticket)
{
    EACH_REQUEST (request, pending) {
        if (request->ticket == ticket)
            release(request);
    }
}

void approvals_pending_clear(struct approvals_pending *pending)
{
    EACH_REQUEST (request, pending)
        release(request);
}

uint64_t approvals_pending_advance(struct approvals_pending *pending, struct log *log, int proxy_fd)
{
    uint64_t next = NO_DEADLINE;

    EACH_REQUEST (request, pending) {
        if (request->action && approvals_have_news(log, &request->approval))
            consult(pending, request, log, proxy_fd);
        if (request->action)
            next = clock_ms() + APPROVAL_POLL_MS;
    }
    return next;
}
