#include "cli/api_client.h"

#include "monitor/private_monitor.h"
#include "wire/remote_link.h"

#include <sys/socket.h>

#define PAGE_MAX_BYTES GIB
#define LINE_MAX_BYTES (64 * MIB) /* as much as a whole log */
#define PAGES_MAX 100000

struct permit {
    const struct http_peer *peer;
    const char *const *routes;
};

/* It can neither end its line of the head, nor, if it has no spaces, its word. */
static bool is_plain(const char *text, bool has_spaces)
{
    for (; *text; text++) {
        if (*text < ' ' || *text > '~' || (*text == ' ' && !has_spaces))
            return false;
    }
    return true;
}

static bool takes_route(const struct http_request *request, const char *route)
{
    size_t len = strlen(request->method);

    if (strncmp(route, request->method, len) != 0 || route[len] != ' ')
        return false;
    const char *path = route + len + 1;
    if (path[strlen(path) - 1] == '/')
        return str_starts(request->target, path);
    return http_path_is(request->target, path);
}

static bool is_permitted(const struct permit *permit, const struct http_request *request)
{
    if (!is_plain(request->method, false) || !is_plain(request->target, false) ||
        !is_plain(request->type ?: "", true) || !is_plain(request->labels ?: "", true))
        return false;
    for (const char *const *route = permit->routes; *route; route++) {
        if (takes_route(request, *route))
            return true;
    }
    return false;
}

static int on_request(struct monitor_call *call, struct error *err)
{
    const struct permit *permit = call->grant->context;
    struct http_peer peer = *permit->peer;
    const char *method = cursor_str(call->body);
    const char *target = cursor_str(call->body);
    const char *type = cursor_str(call->body);
    const char *labels = cursor_str(call->body);
    bool has_labels = cursor_u32(call->body) != 0;
    const struct http_request request = {method, target, *type ? type : NULL,
                                         has_labels ? labels : NULL, SERVICE_ENVD};

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!is_permitted(permit, &request))
        return err_set(err, -EPERM, "the monitor does not pass on that request");
    if (str_starts(target, "/cloche/v1/")) /* for the server itself, and not for the guest */
        peer.name = peer.user = NULL;
    int fd = http_peer_connect_once(&peer, &request, err);
    if (fd < 0)
        return fd;
    call->answer_fd = fd;
    return 0;
}

static int dial_remote(const struct http_peer *peer, enum service service, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};

    (void)service; /* the API tells it from the path */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    if (packet_send(peer->remote_fd, REMOTE_HTTP, NULL, &ends[1], 1) < 0)
        return err_sys(err, "reach cloche-remote");
    return take_fd(&ends[0]);
}

/* Only the monitor keeps the way to the server. */
static int fork_monitor(struct http_peer peer, const char *const *routes, struct error *err)
{
    static const struct monitor_rule rules[] = {
        {MONITOR_API_REQUEST, MONITOR_INLINE, on_request},
        {0},
    };
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_CLOSE int remote_fd = -1;

    int r = remote_is_on() ? remote_start(err) : home_open(&home, err);
    if (r < 0)
        return r;
    peer.home = &home;
    if (remote_is_on()) {
        peer.remote_fd = remote_fd = r;
        peer.dial = dial_remote;
    }
    const struct monitor_grant grant = {
        .home = &home,
        .rules = rules,
        .prefix = "",
        .context = &(struct permit){&peer, routes},
        .kept_fds = {remote_fd, -1},
    };
    return monitor_fork_own(&grant, err);
}

int api_confine(const struct http_peer *peer, const char *const *routes,
                const struct privilege_spec *confinement, struct error *err)
{
    struct privilege_spec spec = *confinement;

    int r = fork_monitor(*peer, routes, err);
    if (r < 0)
        return r;
    spec.makes_do = remote_is_on();
    return privilege_drop(&spec, err);
}

int api_limit_to(const char *const *routes, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);

    return api_confine(&api, routes, &privilege_only_descriptors, err);
}

static int limit_unless_confined(const char *method, const char *target, struct error *err)
{
    AUTO_BUFFER struct buffer route = {0};

    if (monitor_is_attached())
        return 0;
    buffer_printf(&route, "%s %s", method, target);
    if (!buffer_text(&route))
        return err_set(err, -ENOMEM, "out of memory");
    return api_limit_to(API_ROUTES((char *)route.data), err);
}

int api_call(const char *method, const char *target, json_t *body, json_t **ret_answer,
             struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL); /* the monitor has the home */
    json_auto_t *owned = body;

    int r = limit_unless_confined(method, target, err);
    if (r < 0)
        return r;
    return http_peer_call(&api, &(struct http_request){method, .target = target},
                          json_incref(owned), ret_answer, err);
}

static int begin_get(const struct http_peer *api, const char *target, struct http_link *link,
                     struct error *err)
{
    int r = limit_unless_confined("GET", target, err);
    if (r < 0)
        return r;
    return http_peer_ask(api, &(struct http_request){"GET", .target = target}, NULL, link, err);
}

int api_fetch(const char *target, struct buffer *body, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);
    AUTO_HTTP_LINK(link);

    int r = begin_get(&api, target, &link, err);
    if (r < 0)
        return r;
    r = http_link_read_all(&link, body, PAGE_MAX_BYTES);
    return r < 0 ? http_peer_broke_off(&api, r, err) : 0;
}

/* `line` has the start of a line that an earlier part left unfinished. */
static int take_lines(struct cursor part, struct buffer *line, api_line_fn on_line, void *context,
                      struct error *err)
{
    while (cursor_left(&part) > 0) {
        const uint8_t *start = part.data + part.pos, *end = memchr(start, '\n', cursor_left(&part));
        size_t len = end ? (size_t)(end - start) : cursor_left(&part);

        buffer_put(line, cursor_take(&part, len + (end != NULL)), len);
        if (!buffer_text(line) || line->len > LINE_MAX_BYTES)
            return err_set(err, -EFBIG, "the server sent a line that is too long");
        int r = end && line->len > 0 ? on_line(context, (char *)line->data, line->len, err) : 0;
        if (r < 0)
            return r;
        if (end)
            line->len = 0;
    }
    return 0;
}

int api_stream(const char *target, api_line_fn on_line, void *context, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);
    AUTO_BUFFER struct buffer line = {0};
    AUTO_HTTP_LINK(link);
    struct cursor part;

    int r = begin_get(&api, target, &link, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
        r = take_lines(part, &line, on_line, context, err);
        if (r < 0)
            return r;
    }
    return r < 0 || line.len > 0 ? http_peer_broke_off(&api, r, err) : 0;
}

int api_list(const char *path, json_t *all, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);
    const struct http_target later_pages =
        http_target(path, "", strchr(path, '?') ? "&nextToken=" : "?nextToken=");
    struct http_target page = http_target(path, "", "");

    for (unsigned count = 0; count < PAGES_MAX; count++) {
        json_auto_t *items = NULL;
        AUTO_HTTP_LINK(link);

        int r = http_peer_ask(&api, &(struct http_request){"GET", .target = page.text}, NULL, &link,
                              err);
        if (r < 0)
            return r;
        r = http_peer_read_json(&api, &link, PAGE_MAX_BYTES, &items, err);
        if (r < 0)
            return r;
        json_array_extend(all, items);
        const char *token = http_get(&link.reader.head, "X-Next-Token");
        if (!token)
            return 0;
        page = http_target(later_pages.text, token, "");
    }
    return err_set(err, -EFBIG, "the server's list has no end");
}

void api_end(void)
{
    monitor_dismiss();
    remote_await_end();
}
