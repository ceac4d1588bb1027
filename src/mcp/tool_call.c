#include "mcp/tool_call.h"

int use_ask(const struct use *use, struct http_link *link, const struct guest_request *request,
            const struct buffer *body, struct error *err)
{
    int r = body && body->failed
                ? err_set(err, -ENOMEM, "out of memory")
                : guest_ask(link, use->bench->home, use->bench->session, request, err);
    if (r < 0)
        return r;
    link->watched_fd = use->stop_fd;
    link->timeout_ms = -1;
    if (body && body->len > 0)
        http_link_write(link, body->data, body->len);
    return guest_await_answer(link, err);
}

int use_log(const struct use *use, const char *event, json_t *fields, struct error *err)
{
    return journal_add(use->bench->task->sandbox.journal, event, 0, fields, err);
}
