#include "gateway/nomad.h"

#include "base/encoding.h"
#include "base/text.h"
#include "base/thread.h"
#include "gateway/dialer.h"
#include "gateway/fleet.h"
#include "net/http_client.h"

#define ANSWER_S 5
#define ANSWER_MAX_BYTES (16 * MIB)

static struct endpoint nomad;
static struct http_client client;
static struct http_head request = {.method = "GET"};

static int ask(json_t **ret_services, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct http_call call = {
        .total_s = ANSWER_S, .answer_max_bytes = ANSWER_MAX_BYTES, .answer = &text};

    int r = http_client_call(&client, &request, &call, err);
    if (r == -ETIME)
        return err_set(err, r, "it is silent");
    if (r == -ECONNABORTED)
        return err_set(err, r, "it has closed the connection");
    if (r < 0)
        return r;

    json_auto_t *answer = json_loadb((char *)text.data, text.len, 0, NULL);
    if (call.status != 200 || !answer)
        return err_set(err, -EREMOTEIO, "%s",
                       json_get_text(answer, "message", buffer_text(&text) ?: ""));
    *ret_services = json_incref(answer);
    return 0;
}

static int refresh(struct error *err)
{
    json_auto_t *addresses = json_array();
    json_auto_t *services = NULL;

    int r = ask(&services, err);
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

static int make_request(const char *service, struct error *err)
{
    const char *namespace = getenv("NOMAD_NAMESPACE") ?: "default";
    const char *token = getenv("NOMAD_TOKEN") ?: "";
    AUTO_FREE char *first_line = strndup(token, strcspn(token, "\r\n"));
    struct buffer target = {0};

    buffer_printf(&target, "/v1/service/");
    percent_put(&target, service, strlen(service), "");
    buffer_printf(&target, "?stale&namespace=");
    percent_put(&target, namespace, strlen(namespace), "");
    request.text = buffer_text(&target);
    if (!request.text || !first_line)
        return err_set(err, -ENOMEM, "out of memory");
    if (*first_line && !http_add(&request, "X-Nomad-Token", first_line))
        return err_set(err, -EINVAL, "NOMAD_TOKEN has a character that no header can hold");
    return 0;
}

int nomad_prepare(const char *url, const char *service, struct error *err)
{
    int r = make_request(service, err);
    if (r < 0)
        return r;
    r = endpoint_parse(url, &nomad, err);
    if (r < 0)
        return r;

    if (nomad.is_unix)
        r = dialer_start(nomad.path, err);
    else if (nomad.is_secure)
        r = tls_context(&(struct tls_files){.authority = getenv("NOMAD_CACERT")}, false, &nomad.tls,
                        err);
    if (r < 0)
        return r;
    return http_client_init(&client, &nomad, nomad.is_unix ? dialer_connect : NULL, err);
}

int nomad_follow(struct error *err)
{
    int r = refresh(err);
    if (r < 0)
        return r;
    if (!thread_start(keep_following, NULL))
        return err_set(err, -EAGAIN, "cannot start a thread");
    return 0;
}
