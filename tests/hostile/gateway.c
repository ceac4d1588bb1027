/* The places where `cloche-gateway` is taken over: by a client, and its child by Nomad. */
#include "gateway/route.h"
#include "net/http_client.h"
#include "stand_in.h"

WRAP(route_serve);
void __wrap_route_serve(int fd)
{
    probe_at("client", -1);
    __real_route_serve(fd);
}

WRAP(http_client_call);
int __wrap_http_client_call(struct http_client *client, const struct http_head *request,
                            struct http_call *call, struct error *err)
{
    probe_at("nomad", -1);
    return __real_http_client_call(client, request, call, err);
}
