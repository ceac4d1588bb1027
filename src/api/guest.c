#include "api/guest.h"

#include "api/record.h"
#include "sandbox/session_link.h"

#define PATIENCE_MS 60000
#define COMPLAINT_BYTES (4 * KIB)

int guest_ask(struct http_link *link, const json_t *record, const char *method, const char *path,
              struct error *err)
{
    int fd = session_dial(&api.home, record_text(record, "live"), SERVICE_STEWARD, 0, err);

    if (fd < 0 || !http_link_init(link, fd, HTTP_RESPONSES))
        return fd < 0 ? fd : err_set(err, -ENOMEM, "out of memory");
    link->timeout_ms = PATIENCE_MS;
    link->chunking = str_equal(method, "PUT");
    buffer_printf(&link->out, "%s %s?username=root HTTP/1.1\r\n%s\r\n", method, path,
                  link->chunking ? "Transfer-Encoding: chunked\r\n" : "");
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
    return err_set(err, -EIO, "the sandbox says: %s", buffer_text(&complaint) ?: "");
}
