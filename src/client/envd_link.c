#include "client/envd_link.h"

#include "base/json.h"
#include "client/session_link.h"

#define PATIENCE_MS 60000
#define COMPLAINT_BYTES (4 * KIB)

int guest_ask(struct http_link *link, const struct home *home, const char *session,
              const struct guest_request *request, struct error *err)
{
    int fd = session_dial(home, session, request->service, 0, err);

    if (fd < 0 || !http_link_init(link, fd, HTTP_RESPONSES))
        return fd < 0 ? fd : err_set(err, -ENOMEM, "out of memory");
    link->timeout_ms = PATIENCE_MS;
    link->chunking = !str_equal(request->method, "GET");
    buffer_printf(&link->out, "%s %s HTTP/1.1\r\n%s%s\r\n", request->method, request->target,
                  request->headers ?: "", link->chunking ? "Transfer-Encoding: chunked\r\n" : "");
    return 0;
}

int guest_await_answer(struct http_link *link, struct error *err)
{
    AUTO_BUFFER struct buffer complaint = {0};

    http_link_end(link);
    if (http_link_read_head(link) < 0)
        return err_set(err, -EIO, "the sandbox does not answer");
    if (link->reader.head.status == 200)
        return 0;
    http_link_read_all(link, &complaint, COMPLAINT_BYTES);
    json_auto_t *problem = json_loadb((char *)complaint.data, complaint.len, 0, NULL);
    return err_set(err, -EREMOTEIO, "the sandbox says: %s",
                   json_get_text(problem, "message", buffer_text(&complaint) ?: ""));
}
