#include "mcp/tool_call.h"

int tool_call_ask(const struct tool_call *call, struct http_link *link,
                  const struct guest_request *request, const struct buffer *body, struct error *err)
{
    int r = body && body->failed
                ? err_set(err, -ENOMEM, "out of memory")
                : guest_ask(link, call->mcp->home, call->mcp->sandbox.name, request, err);
    if (r < 0)
        return r;
    link->watched_fd = call->stop_fd;
    link->timeout_ms = -1;
    if (body && body->len > 0)
        http_link_write(link, body->data, body->len);
    return guest_await_answer(link, err);
}

int tool_call_log(const struct tool_call *call, const char *event, json_t *fields,
                  struct error *err)
{
    return log_add(call->mcp->run->sandbox.log, event, 0, fields, err);
}
