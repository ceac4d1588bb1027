#include "keeper/approvals_pending.h"

#include "base/clock.h"
#include "base/packet.h"

#define EACH_REQUEST(request, held)                          \
    for (struct held_request * (request) = (held)->requests; \
         (request) < (held)->requests + ASKS_MAX; (request)++)

static void release(struct held_request *request)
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

static void consult(const struct held *held, struct held_request *request, struct journal *journal,
                    int proxy_fd)
{
    struct approval *approval = &request->approval;
    struct error err;

    int r = approvals_request(journal, request->digest.text, request->action, held->timeout_ms,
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
    return json_set_bytes(action, "body", cursor_take(question, shown), shown) < 0 ||
                   question->failed
               ? NULL
               : json_incref(action);
}

void held_add(struct held *held, struct journal *journal, int proxy_fd, struct cursor *question)
{
    uint32_t ticket = cursor_u32(question);

    if (!journal || !journal->is_stored) {
        answer(proxy_fd, ticket, false,
               "its rule asks for an approval, and the sandbox has no task in which to ask");
        return;
    }
    EACH_REQUEST (request, held) {
        if (request->action)
            continue;
        *request = (struct held_request){.ticket = ticket};
        request->action = describe(question, journal->task, &request->digest);
        if (!request->action)
            break;
        consult(held, request, journal, proxy_fd);
        return;
    }
    answer(proxy_fd, ticket, false, "no approval could be asked for");
}

void held_withdraw(struct held *held, uint32_t ticket)
{
    EACH_REQUEST (request, held) {
        if (request->ticket == ticket)
            release(request);
    }
}

void held_clear(struct held *held)
{
    EACH_REQUEST (request, held)
        release(request);
}

uint64_t held_advance(struct held *held, struct journal *journal, int proxy_fd)
{
    uint64_t next = NO_DEADLINE;

    EACH_REQUEST (request, held) {
        if (request->action && approvals_have_news(journal, &request->approval))
            consult(held, request, journal, proxy_fd);
        if (request->action)
            next = clock_ms() + APPROVAL_POLL_MS;
    }
    return next;
}
