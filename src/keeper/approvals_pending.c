#include "keeper/approvals_pending.h"

#include "audit/host_origin.h"
#include "base/clock.h"

#define ORIGIN_MAX_BYTES (sizeof("https://") + sizeof(struct target_text))

#define EACH_REQUEST(request, pending)                             \
    for (struct pending_request * (request) = (pending)->requests; \
         (request) < (pending)->requests + ASKS_MAX; (request)++)

static void release(struct pending_request *request)
{
    json_decref(request->action);
    request->action = NULL;
}

static void consult(struct pending_request *request, const struct asker *asker)
{
    struct approval *approval = &request->approval;
    struct error err;

    int r = approvals_request(asker->log, request->digest.text, request->action, asker->timeout_ms,
                              approval, &err);
    if (r == 0 && approval->state == APPROVAL_PENDING)
        return;
    asker_answer(asker, request->ticket, r == 0 && approval->state == APPROVAL_USED,
                 r < 0 ? err.text : approvals_explain(approval->state));
    release(request);
}

static void trace_host(const struct asker *asker, const char *origin, json_t *action)
{
    const char *text = strrchr(origin, '/');
    struct target target;

    if (text && target_parse(text + 1, strlen(text + 1), &target))
        host_origin_describe(asker->log, &target.host, asker->labels, action);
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

void approvals_pending_add(struct approvals_pending *pending, const struct asker *asker,
                           struct cursor *question)
{
    uint32_t ticket = cursor_u32(question);
    struct error why;

    if (!asker_can_ask(asker, ticket))
        return;
    err_record_set(&why, 0, "the sandbox has %d requests waiting for approval already", ASKS_MAX);
    EACH_REQUEST (request, pending) {
        if (request->action)
            continue;
        *request = (struct pending_request){.ticket = ticket};
        request->action = describe(question, asker->log->task, &request->digest);
        if (!request->action) {
            err_record_set(&why, 0, "no approval could be asked for");
            break;
        }
        trace_host(asker, json_get_text(request->action, "origin", ""), request->action);
        consult(request, asker);
        return;
    }
    asker_answer(asker, ticket, false, why.text);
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

uint64_t approvals_pending_advance(struct approvals_pending *pending, const struct asker *asker)
{
    uint64_t next = NO_DEADLINE;

    EACH_REQUEST (request, pending) {
        if (request->action && approvals_have_news(asker->log, &request->approval))
            consult(request, asker);
        if (request->action)
            next = clock_ms() + APPROVAL_POLL_MS;
    }
    return next;
}
