#include "egress/request.h"

#include <strings.h>

/* Many servers obey these in place of the request's own line or Host. */
static const char *const host_overrides[] = {"X-Forwarded-Host", "X-Host", "X-HTTP-Host-Override",
                                             "Forwarded"};
static const char *const line_overrides[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                             "X-Method-Override", "X-Original-URL",
                                             "X-Rewrite-URL"};

static bool names_target(const char *authority, size_t len, const struct target *target)
{
    struct target named;

    return target_parse(authority, len, &named) && str_equal(named.host.name, target->host.name) &&
           (named.port == 0 || named.port == target->port);
}

/* A whole URL, as for a proxy, is cut down to its path. */
static bool reduce_to_path(struct http_head *request, const struct target *target)
{
    char *text = request->text, *authority = strstr(text, "://");

    if (*text == '/' || (str_equal(text, "*") && str_equal(request->method, "OPTIONS")))
        return true;
    if (!authority || !names_target(authority + 3, strcspn(authority + 3, "/?"), target))
        return false;
    char *rest = authority + 3 + strcspn(authority + 3, "/?");
    *text = '/';
    memmove(text + (*rest != '/'), rest, strlen(rest) + 1);
    return true;
}

static const char *find_any(const struct http_head *request, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (http_get(request, names[i]))
            return names[i];
    }
    return NULL;
}

struct decision request_vet(struct http_head *request, const struct grant *grant,
                            const struct target *target, bool by_request)
{
    const char *host = http_get(request, "Host");

    if (str_equal(request->method, "CONNECT"))
        return deny("a tunnel through an allowed host could lead anywhere");
    /* Without one, HTTP/1.0 would get whichever site a shared server shows by default. */
    if (!host && request->is_1_0 && http_add(request, "Host", target_format(target).text))
        host = http_get(request, "Host");
    if (!host || http_count(request, "Host") != 1 || !names_target(host, strlen(host), target) ||
        !reduce_to_path(request, target))
        return deny("the request's Host header or URL is for another host");

    for (size_t i = 0; i < ARRAY_LEN(host_overrides); i++)
        http_remove(request, host_overrides[i]);
    http_remove(request, "Proxy-Authorization");
    http_remove(request, "Proxy-Connection");
    /* After any other upgrade, requests would pass unseen. */
    if (http_count(request, "Upgrade") > 1 || !http_is(request, "Upgrade", "websocket"))
        http_remove(request, "Upgrade");
    /* The next proxy would drop whichever headers this one lists, a Host or a length too. */
    if (http_get(request, "Connection") && !http_set(request, "Connection",
                                                     http_get(request, "Upgrade") ? "Upgrade"
                                                     : request->keep_alive        ? "keep-alive"
                                                                                  : "close"))
        return deny("the proxy is out of memory");
    if (!by_request)
        return (struct decision){.allowed = true};

    const char *override = find_any(request, line_overrides, ARRAY_LEN(line_overrides));
    if (override)
        return deny("%s would get round the policy's methods and paths", override);
    return decide_target(grant, target,
                         &(struct http_request_line){request->method, request->text});
}
