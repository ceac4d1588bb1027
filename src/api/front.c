#include "api/front.h"

#include "api/control.h"
#include "api/inward.h"
#include "api/telemetry.h"
#include "base/clock.h"
#include "policy/target.h"

#include <strings.h>
#include <sys/socket.h>

#define IDLE_MS                                                                       \
    (5 * 60 * 1000) /* longer than the SDKs keep a connection that they are not using \
                     */
#define FIRST_REQUEST_MS 10000
#define LINGER_MS 10000

unsigned front_status(int code)
{
    static const int statuses[][2] = {
        {EINVAL, 400},      {ERANGE, 400}, {E2BIG, 400},  {ENOTSUP, 400}, {ENOKEY, 401},
        {EPERM, 403},       {ENOENT, 404}, {ESRCH, 404},  {EBUSY, 409},   {EFBIG, 413},
        {EMEDIUMTYPE, 415}, {EAGAIN, 429}, {EMFILE, 429}, {ENOSYS, 501},  {EHOSTDOWN, 502},
    };

    for (size_t i = 0; i < ARRAY_LEN(statuses); i++) {
        if (statuses[i][0] == -code)
            return (unsigned)statuses[i][1];
    }
    return 500;
}

static bool is_ours(const char *name)
{
    return str_equal(name, "localhost") ||
           (str_starts(api.domain, name) && strchr(":", api.domain[strlen(name)]));
}

/* A page in a browser can make any name lead here, but cannot choose the Host that it sends. */
static int read_host(const struct client *client, struct destination *destination,
                     struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    const char *text = http_get(request, "Host") ?: "";
    struct target host;

    if (client->is_operator)
        return 0;
    if (http_count(request, "Host") == 1 && target_parse(text, strlen(text), &host)) {
        const char *name = host.host.name, *dash = strchr(name, '-'), *dot = strchr(name, '.');
        if (host.host.is_address || is_ours(name))
            return 0;
        if (dash && dot == dash + 1 + ID_DIGITS && is_ours(dot + 1) &&
            (destination->port = port_parse(name, (size_t)(dash - name)))) {
            memcpy(destination->id, dash + 1, ID_DIGITS);
            return 0;
        }
    }
    return err_set(err, -EPERM,
                   "the Host is not this server's; use its address, or start it with --domain");
}

static int read_destination(const struct http_head *request, struct destination *destination,
                            struct error *err)
{
    const char *id = http_get(request, "E2b-Sandbox-Id"),
               *port = http_get(request, "E2b-Sandbox-Port");

    /* A sandbox's own name leads to that sandbox alone. */
    if (*destination->id || !(id || http_path_is(request->text, "/files")))
        return 0;
    snprintf(destination->id, sizeof(destination->id), "%s",
             !id                       ? ""
             : strlen(id) == ID_DIGITS ? id
                                       : "with that id");
    destination->port = port ? port_parse(port, strlen(port)) : ENVD_PORT;
    return destination->port ? 0 : err_set(err, -EINVAL, "E2b-Sandbox-Port is not a port");
}

static int route(struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    struct destination destination = {0};

    int r = read_host(client, &destination, err);
    /* An application at a name of its own is a site like any other, and judges origins for itself.
     */
    bool is_site =
        *destination.id && destination.port != ENVD_PORT && destination.port != INTERPRETER_PORT;
    if (r == 0 && !is_site && http_get(request, "Origin"))
        return err_set(err, -EPERM, "requests from web pages are refused, whatever their Origin");
    if (r == 0 && *request->text != '/')
        return err_set(err, -EINVAL, "the request's target must be a path");
    if (r == 0)
        r = read_destination(request, &destination, err);
    return r
               ?: destination.port ? inward_serve(client, &destination, err)
                                   : control_serve(client, err);
}

/* Closing on a body that is still coming would reset the connection, and lose the response. */
static void linger(struct http_link *link)
{
    uint64_t deadline = clock_ms() + LINGER_MS;
    struct cursor part;

    link->timeout_ms = LINGER_MS;
    while (!link->owes_continue && clock_ms() < deadline && http_link_read(link, &part) > 0)
        continue;
}

void front_serve(int fd, bool is_operator)
{
    struct client client = {.is_operator = is_operator, .guest.fd = -1};
    struct http_link *link = &client.link;
    struct error err;

    bool more = http_link_init(link, fd, HTTP_REQUESTS);
    for (link->timeout_ms = FIRST_REQUEST_MS; more; more = http_link_can_go_on(link)) {
        int r = http_link_read_head(link);
        if (r == -EBADMSG)
            http_link_refuse(link, 400, link->reader.problem ?: "the request is malformed");
        if (r < 0)
            break;
        link->timeout_ms = IDLE_MS;
        r = route(&client, &err);
        if (r < 0)
            http_link_refuse(link, front_status(r), err.text);
        telemetry_request(&link->reader.head, front_status(r), r < 0 ? err.text : NULL);
        if (link->in_body) {
            linger(link);
            break;
        }
    }
    http_link_done(&client.guest);
    http_link_done(link);
}
