#include "gateway/nomad.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/text.h"
#include "base/thread.h"
#include "gateway/fleet.h"
#include "gateway/node_request.h"

#define ANSWER_MS 5000

static struct endpoint nomad;
static struct buffer target, headers;

static int refresh(struct error *err)
{
    AUTO(http_link_done) struct http_link link = {.fd = -1};
    json_auto_t *addresses = json_array();
    json_auto_t *services = NULL;

    int r = endpoint_connect(&nomad, &link, err);
    link.deadline_ms = clock_ms() + ANSWER_MS;
    r = r
            ?: node_request_ask(&link, (char *)target.data, (char *)headers.data, NULL, &services,
                                err);
    if (r < 0)
        return err_wrap(err, r, "ask Nomad for the nodes");
    for (size_t i = 0; i < json_array_size(services); i++) {
        const json_t *service = json_array_get(services, i);
        const char *host = json_get_text(service, "Address", "");
        json_array_append_new(addresses, json_sprintf(strchr(host, ':') ? "[%s]:%lld" : "%s:%lld",
                                                      host, json_get_int(service, "Port")));
    }
    fleet_follow(addresses);
    return 0;
}

static void *keep_following(void *unused)
{
    struct error err;

    for (bool was_failing = false;; sleep(1)) {
        bool fails = refresh(&err) < 0;
        if (fails && !was_failing)
            say("%s", err.text);
        was_failing = fails;
    }
    return unused;
}

int nomad_follow(const char *url, const char *service, struct error *err)
{
    const char *token = getenv("NOMAD_TOKEN") ?: "",
               *namespace = getenv("NOMAD_NAMESPACE") ?: "default";

    buffer_printf(&target, "/v1/service/");
    percent_put(&target, service, strlen(service), "");
    buffer_printf(&target, "?stale&namespace=");
    percent_put(&target, namespace, strlen(namespace), "");
    if (*token)
        buffer_printf(&headers, "X-Nomad-Token: %.*s\r\n", (int)strcspn(token, "\r\n"), token);
    if (!buffer_text(&target) || !buffer_text(&headers))
        return err_set(err, -ENOMEM, "out of memory");

    int r = endpoint_parse(url, &nomad, err)
                ?: nomad.is_secure
                   ? tls_context(&(struct tls_files){.authority = getenv("NOMAD_CACERT")}, false,
                                 &nomad.tls, err)
                   : 0;
    r = r ?: refresh(err);
    return r
               ?: thread_start(keep_following, NULL)
                  ? 0
                  : err_set(err, -EAGAIN, "cannot start a thread");
}
