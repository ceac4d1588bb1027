#include "cli/api_client.h"

#include "monitor/private_monitor.h"

#define PAGE_MAX_BYTES GIB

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

int api_confine(const struct http_peer *peer, const char *const *routes,
                const struct privilege_spec *confinement, struct error *err)
{
    static const struct monitor_rule rules[] = {
        {MONITOR_API_REQUEST, MONITOR_INLINE, on_request},
        {0},
    };
    const struct monitor_grant grant = {
        .home = peer->home,
        .rules = rules,
        .prefix = "",
        .context = &(struct permit){peer, routes},
        .kept_fds = {-1, -1},
    };

    int r = monitor_fork_own(&grant, err);
    if (r < 0)
        return r;
    return privilege_drop(confinement, err);
}

int api_limit_to(const char *const *routes, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    const struct http_peer api = http_peer_of_api(&home, NULL);

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    return api_confine(&api, routes, &privilege_only_descriptors, err);
}

int api_call(const char *method, const char *target, json_t *body, json_t **ret_answer,
             struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL); /* the monitor has the home */
    json_auto_t *owned = body;

    if (!monitor_is_attached()) {
        AUTO_BUFFER struct buffer route = {0};

        buffer_printf(&route, "%s %s", method, target);
        int r = api_limit_to(API_ROUTES(buffer_text(&route)), err);
        if (r < 0)
            return r;
    }
    return http_peer_call(&api, &(struct http_request){method, .target = target},
                          json_incref(owned), ret_answer, err);
}

int api_list(const char *path, json_t *all, struct error *err)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);
    const struct http_target later_pages = http_target(path, "", "?nextToken=");

    for (struct http_target page = http_target(path, "", "");;) {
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
}
