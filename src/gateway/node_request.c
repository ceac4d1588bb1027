#include "gateway/node_request.h"

#define ANSWER_MAX_BYTES (16 * MIB)
#define RECONSIDER_MS 500

int node_request_ask(struct http_link *link, const char *target, const char *headers,
                     bool (*is_hopeless)(const struct http_link *link), json_t **ret_answer,
                     struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    int r;

    link->chunking = link->reader.answers_head = false;
    link->watched_fd = -1;
    link->timeout_ms = is_hopeless ? RECONSIDER_MS : -1;
    buffer_printf(&link->out, "GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n", target, headers);
    http_link_write(link, NULL, 0);
    do
        r = http_link_read_head(link);
    while (r == -ETIMEDOUT && is_hopeless && !is_hopeless(link));
    link->timeout_ms = is_hopeless ? 10 * RECONSIDER_MS : -1;
    if (r == 0)
        r = http_link_read_all(link, &text, ANSWER_MAX_BYTES);
    if (r < 0) {
        http_link_done(link);
        return err_set(err, -EHOSTDOWN,
                       r == -ETIMEDOUT ? "it is silent" : "it has closed the connection");
    }

    json_auto_t *answer = json_loadb((char *)text.data, text.len, 0, NULL);
    if (link->reader.head.status != 200 || !answer)
        return err_set(err, -EREMOTEIO, "%s",
                       json_get_text(answer, "message", buffer_text(&text) ?: ""));
    *ret_answer = json_incref(answer);
    return 0;
}
