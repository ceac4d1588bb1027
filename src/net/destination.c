#include "net/destination.h"

#include "net/console_site.h"
#include "net/signed_request.h"
#include "policy/target.h"

static bool is_ours(const char *name, const char *domain)
{
    return str_equal(name, "localhost") ||
           (str_starts(domain, name) && strchr(":", domain[strlen(name)]));
}

/* A page in a browser can make any name lead here, but cannot choose the Host that it sends. */
static int read_host(const struct http_head *request, const char *domain,
                     struct destination *destination, struct error *err)
{
    const char *text = http_get(request, "Host") ?: "";
    struct target host;

    if (!domain)
        return 0;
    if (http_count(request, "Host") == 1 && target_parse(text, strlen(text), &host)) {
        const char *name = host.host.name, *dash = strchr(name, '-'), *dot = strchr(name, '.');
        if (host.host.is_address || is_ours(name, domain))
            return 0;
        if (str_starts(name, API_LABEL) && is_ours(name + strlen(API_LABEL), domain))
            return 0;
        destination->is_console =
            str_starts(name, CONSOLE_LABEL) && is_ours(name + strlen(CONSOLE_LABEL), domain);
        if (destination->is_console)
            return 0;
        if (dash && dot == dash + 1 + ID_DIGITS && is_ours(dot + 1, domain) &&
            (destination->port = port_parse(name, (size_t)(dash - name)))) {
            memcpy(destination->id, dash + 1, ID_DIGITS);
            return 0;
        }
    }
    return err_set(err, -EPERM,
                   "the Host is not this server's; use its address, or start it with --domain");
}

/* Older SDKs send a sandbox's headers with all that is asked through its object. No sandbox has
 * these routes on that port. */
static bool is_control_route(const char *target)
{
    static const char *const beginnings[] = {"/sandboxes", "/v2/", "/snapshots", "/templates/",
                                             "/cloche/v1/"};

    for (size_t i = 0; i < ARRAY_LEN(beginnings); i++) {
        if (str_starts(target, beginnings[i]))
            return true;
    }
    return false;
}

/* A signed URL does not name its sandbox, and nor does e2b 2.21 after it has connected by id. The
 * signature or the access token then tells which it is. One that has neither must not get the 404
 * of an unknown route, which the SDKs take to mean that there is no such file or process. */
static bool is_sandbox_route(const struct http_head *request)
{
    const char *target = request->text;

    return http_path_is(target, "/files") || str_starts(target, "/process.Process/") ||
           str_starts(target, "/filesystem.Filesystem/") ||
           (http_get(request, ACCESS_TOKEN_HEADER) && http_path_is(target, "/health"));
}

static int read_headers(const struct http_head *request, struct destination *destination,
                        struct error *err)
{
    const char *id = http_get(request, "E2b-Sandbox-Id"),
               *port = http_get(request, "E2b-Sandbox-Port");

    /* A sandbox's own name leads to that sandbox alone. */
    if (*destination->id || !(id || is_sandbox_route(request)))
        return 0;
    snprintf(destination->id, sizeof(destination->id), "%s",
             !id                       ? ""
             : strlen(id) == ID_DIGITS ? id
                                       : "with that id");
    destination->port = port ? port_parse(port, strlen(port)) : ENVD_PORT;
    if (!destination->port)
        return err_set(err, -EINVAL, "E2b-Sandbox-Port is not a port");
    if (destination->port == ENVD_PORT && is_control_route(request->text))
        *destination = (struct destination){0};
    return 0;
}

int destination_read(struct http_link *link, const char *domain, struct destination *destination,
                     struct error *err)
{
    const struct http_head *request = &link->reader.head;

    *destination = (struct destination){0};
    link->common_headers =
        signed_request_is(request) ? NULL : "X-Content-Type-Options: nosniff\r\n";
    int r = read_host(request, domain, destination, err);
    if (r < 0)
        return r;
    if (*request->text != '/')
        return err_set(err, -EINVAL, "the request's target must be a path");
    /* No header and no signature leads from there into a sandbox. */
    if (destination->is_console) {
        link->common_headers = CONSOLE_HEADERS "Cache-Control: no-store\r\n";
        return console_site_check_origin(request, err);
    }
    /* An application at a name of its own is a site like any other, and judges origins for itself.
     */
    bool is_site = *destination->id && !port_is_service(destination->port);
    r = read_headers(request, destination, err);
    if (r < 0)
        return r;

    destination->is_signed = destination->port == ENVD_PORT && signed_request_is(request);
    destination->is_visitor =
        destination->is_signed || (destination->port && !port_is_service(destination->port));
    if (http_get(request, "Origin") && !is_site && !destination->is_signed)
        return err_set(err, -EPERM,
                       "requests from web pages are refused, whatever their Origin, but for those "
                       "by a signed URL");
    return 0;
}

/* A token that stands for an id gets the answer that the id would, since its sandbox has ended. */
int destination_refuse_unknown(const struct http_head *request, struct error *err)
{
    const char *token = http_get(request, ACCESS_TOKEN_HEADER) ?: "";

    if (!signed_request_is(request) && !*token && http_get(request, "X-API-Key"))
        return err_set(err, -EINVAL, "name the sandbox in the header E2b-Sandbox-Id");
    if (signed_request_is(request) || strspn(token, "0123456789abcdef") != TOKEN_DIGITS)
        return err_set(err, -ENOKEY, NO_ACCESS);
    return err_set(err, -EHOSTDOWN,
                   "The sandbox was not found: none that is running has this access token");
}
