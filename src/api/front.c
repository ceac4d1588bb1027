#include "api/front.h"

#include "api/inward.h"
#include "api/routes.h"
#include "state/telemetry.h"
#include "net/connections.h"
#include "net/listener.h"

static int route(void *context, struct error *err)
{
    struct client *client = context;
    struct destination destination;

    int r = destination_read(&client->link.reader.head, client->is_operator ? NULL : api.domain,
                             &destination, err);
    if (r == 0 && client->is_operator)
        r = connections_claim("the operator", false, err);
    if (r < 0)
        return r;
    return destination.port ? inward_serve(client, &destination, err) : control_serve(client, err);
}

static void serve(int fd, bool is_operator)
{
    struct client client = {.is_operator = is_operator, .guest.fd = -1};

    listener_serve_requests(&client.link, fd, route, &client, telemetry_request);
    http_link_done(&client.guest);
}

void front_serve_operator(int fd)
{
    serve(fd, true);
}

void front_serve_client(int fd)
{
    serve(fd, false);
}
