#include "cli/api_client.h"

#include "base/encoding.h"
#include "client/server_link.h"
#include "wire/control.h"

#include <sys/socket.h>

#define ANSWER_MAX_BYTES (64 * MIB)

struct api_path api_path(const char *before, const char *text, const char *after)
{
    AUTO_BUFFER struct buffer escaped = {0};
    struct api_path path;

    percent_put(&escaped, text, strlen(text), "");
    snprintf(path.text, sizeof(path.text), "%s%s%s", before, buffer_text(&escaped) ?: "", after);
    return path;
}

int api_begin(struct http_link *link, const struct api_request *request, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    struct buffer *out = &link->out;

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    int fd = home_connect(&home, API_SOCKET, SOCK_STREAM, 0);
    if (fd < 0 || !http_link_init(link, fd, HTTP_RESPONSES))
        return err_set(err, -ENOTCONN, "no server is running in %s; start one with 'cloche serve'",
                       home.path);

    buffer_printf(out, "%s %s HTTP/1.1\r\nHost: localhost\r\n", request->method, request->path);
    if (request->sandbox)
        buffer_printf(out, "E2b-Sandbox-Id: %s\r\n", api_path("", request->sandbox, "").text);
    if (request->user) {
        buffer_printf(out, "Authorization: Basic ");
        base64_put(out, request->user, strlen(request->user));
        buffer_printf(out, "\r\n");
    }
    if (request->labels)
        buffer_printf(out, "X-Cloche-Labels: %s\r\n", request->labels);
    if (request->type)
        buffer_printf(out, "Content-Type: %s\r\nTransfer-Encoding: chunked\r\n", request->type);
    buffer_printf(out, "\r\n");
    link->chunking = request->type != NULL;
    return 0;
}

int api_read_json(struct http_link *link, json_t **ret, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (http_link_read_all(link, &text, ANSWER_MAX_BYTES) < 0 || !buffer_text(&text))
        return err_set(err, -EIO, "the server's answer was cut short");
    *ret = json_loads((char *)text.data, 0, NULL);
    return 0;
}

static int code_of(unsigned status)
{
    switch (status) {
    case 400:
        return -EINVAL;
    case 404:
        return -ENOENT;
    case 409:
        return -EEXIST;
    case 501:
        return -ENOSYS;
    default:
        return -EIO;
    }
}

int api_finish(struct http_link *link, struct error *err)
{
    json_auto_t *problem = NULL;

    http_link_end(link);
    if (http_link_read_head(link) < 0)
        return err_set(err, -EIO, "the server did not answer");
    unsigned status = link->reader.head.status;
    if (status < 300)
        return 0;
    int r = api_read_json(link, &problem, err);
    if (r < 0)
        return r;
    return err_set(err, code_of(status), "%s",
                   json_get_text(problem, "message", "the request failed"));
}

int api_call(const struct api_request *request, json_t *body, json_t **ret_answer,
             struct error *err)
{
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    struct api_request typed = *request;
    json_auto_t *unwanted = NULL;
    AUTO_API_LINK(link);

    json_decref(body);
    typed.type = text ? "application/json" : NULL;
    if (!text && str_equal(request->method, "POST"))
        return err_set(err, -EINVAL, "an argument is not UTF-8 text");
    int r = api_begin(&link, &typed, err);
    if (r == 0 && text)
        http_link_write(&link, text, strlen(text));
    if (r == 0)
        r = api_finish(&link, err);
    return r < 0 ? r : api_read_json(&link, ret_answer ?: &unwanted, err);
}
