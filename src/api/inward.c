#include "api/inward.h"

#include "state/db.h"
#include "state/ended.h"
#include "api/keys.h"
#include "state/lifecycle.h"
#include "api/log_requests.h"
#include "api/ports.h"
#include "api/signed_urls.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/reserve.h"
#include "client/session_link.h"
#include "net/connections.h"
#include "wire/protocol.h"

static int not_running(const char *id, struct error *err)
{
    json_auto_t *last = NULL;

    ended_load(id, NULL, &last, err); /* which would only add the cause */
    if (last)
        return ended_refuse(id, NULL, -EHOSTDOWN, err);
    /* The SDKs know a sandbox that has ended by these words. */
    return err_set(err, -EHOSTDOWN,
                   "The sandbox %s was not found: it is paused, has been killed, or has timed out",
                   id);
}

/* For one whose record may not know yet that it has died. */
static int not_running_now(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    return r < 0 ? r : not_running(id, err);
}

static int check_room_for_upload(const struct http_head *request, uint16_t port, struct error *err)
{
    if (port != ENVD_PORT || !str_equal(request->method, "POST") ||
        !http_path_is(request->text, "/files"))
        return 0;
    return reserve_check(&api.home, request->chunked ? 0 : request->length, err);
}

static int find_signer(const struct client *client, const struct http_head *request,
                       json_t **ret_record, struct error *err)
{
    const char *token = http_get(&client->link.reader.head, ACCESS_TOKEN_HEADER);
    char id[ID_DIGITS + 1];

    *ret_record = NULL;
    int r = signed_urls_find_signer(request, token, id, err);
    return r < 0 ? r : record_load(id, ret_record, err);
}

static int authorise(const struct http_head *request, const struct passage *passage,
                     struct error *err)
{
    const json_t *record = passage->record;
    uint16_t port = passage->port;

    if (port != ENVD_PORT && ports_are_private(record) && !passage->has_traffic_token)
        return err_set(err, -EPERM,
                       "this sandbox takes traffic only with its " TRAFFIC_TOKEN_HEADER);
    if (passage->has_token || !port_is_service(port))
        return 0;
    /* For contexts, the SDKs send only that one. */
    if (port == INTERPRETER_PORT && passage->has_traffic_token &&
        str_starts(request->text, "/contexts"))
        return 0;
    if (port != ENVD_PORT || !signed_urls_check(request, record_text(record, "token")))
        return err_set(err, -ENOKEY, NO_ACCESS);
    AUTO_FREE char *expiry = http_query(request->text, "signature_expiration");
    return expiry && strtoll(expiry, NULL, 10) < clock_date_ms() / 1000
               ? err_set(err, -ENOKEY, "signature is already expired")
               : 0;
}

static int connect_guest(struct client *client, const json_t *record,
                         const struct destination *destination, struct error *err)
{
    uint16_t port = destination->port, visited = destination->is_visitor ? port : 0;
    enum service service = port == ENVD_PORT             ? SERVICE_ENVD
                           : port == INTERPRETER_PORT    ? SERVICE_INTERPRETER
                           : ports_hide_loopback(record) ? SERVICE_OUTER_PORT
                                                         : SERVICE_PORT;
    char key[sizeof(client->guest_key)];

    if (!record_is_running(record))
        return not_running(record_text(record, "id"), err);
    snprintf(key, sizeof(key), "%s:%u:%u", record_text(record, "live"), service, visited);
    if (client->guest.fd >= 0 && str_equal(key, client->guest_key) && port_is_service(port) &&
        !http_link_is_stirred(&client->guest))
        return 0;
    http_link_done(&client->guest);
    client->guest_labels = 0;
    int fd = session_dial(&api.home, record_text(record, "live"), service, visited, err);
    if (fd < 0)
        return fd == -ESRCH ? not_running(record_text(record, "id"), err) : fd;
    memcpy(client->guest_key, key, sizeof(key));
    return http_link_init(&client->guest, fd, HTTP_RESPONSES)
               ? 0
               : err_set(err, -ENOMEM, "out of memory");
}

/* It may only have been in the middle of a snapshot or a rollback. */
static int connect_patiently(struct client *client, const char *id,
                             const struct destination *destination, struct error *err)
{
    AUTO_HOLD(hold);

    int r = lifecycle_find(&hold, id, err);
    if (r < 0 || !hold.record)
        return r ?: not_running(id, err);
    const json_t *saved = json_object_get(hold.record, "saved");
    bool wakes = !record_is_running(hold.record) && record_flag(hold.record, "auto_resume") &&
                 (!saved || record_flag(saved, "memory"));
    return (wakes ? lifecycle_resume(&hold, NULL, err) : 0)
               ?: connect_guest(client, hold.record, destination, err);
}

static bool give_variables(struct http_head *request, const json_t *record)
{
    json_auto_t *env =
        json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                  record_text(record, "id"), "E2B_TEMPLATE_ID", record_text(record, "alias"));
    AUTO_BUFFER struct buffer encoded = {0};

    json_object_update(env, json_object_get(record, "env"));
    AUTO_FREE char *text = json_dumps(env, JSON_COMPACT);
    base64_put(&encoded, text, strlen(text ?: ""));
    return text && buffer_text(&encoded) &&
           http_set(request, ENVD_ENV_HEADER, (char *)encoded.data);
}

static bool mask_host(struct http_head *request, const char *mask, uint16_t port)
{
    const char *variable = strstr(mask, "${PORT}");
    AUTO_BUFFER struct buffer host = {0};

    if (variable)
        buffer_printf(&host, "%.*s%u", (int)(variable - mask), mask, port);
    buffer_printf(&host, "%s", variable ? variable + strlen("${PORT}") : mask);
    return !*mask || (buffer_text(&host) &&
                      http_set(request, "X-Forwarded-Host", http_get(request, "Host") ?: "") &&
                      http_set(request, "Host", (char *)host.data));
}

/* What lets a request in is none of the guest's business. */
static bool prepare(struct http_head *request, const json_t *record, uint16_t port)
{
    /* An application may have a header of that name for itself. */
    if (port_is_service(port) ||
        tokens_equal(http_get(request, ACCESS_TOKEN_HEADER) ?: "", record_text(record, "token")))
        http_remove(request, ACCESS_TOKEN_HEADER);
    http_remove(request, TRAFFIC_TOKEN_HEADER);
    http_remove(request, "X-API-Key");
    if (!port_is_service(port))
        return mask_host(request,
                         record_text(json_object_get(record, "network"), "maskRequestHost"), port);
    return give_variables(request, record);
}

int inward_name_signer(struct client *client, struct error *err)
{
    AUTO_FREE char *line = strdup(http_get(&client->link.reader.head, NODE_SIGNED_HEADER) ?: "");
    char *target = line;
    struct http_head request = {.method = strsep(&target, " ")};

    request.text = target;
    json_auto_t *record = NULL;
    int r = target ? find_signer(client, &request, &record, err) : 0;
    if (r < 0)
        return r;
    if (!record)
        return err_set(err, -ENOKEY, NO_ACCESS);
    http_link_answer(&client->link, 200, json_pack("{s:s}", "sandboxID", record_text(record, "id")),
                     "");
    return 0;
}

static int find_record(const struct client *client, const char *id, json_t **ret_record,
                       struct error *err)
{
    AUTO_HOLD(hold);

    int r = *id ? record_load(id, ret_record, err)
                : find_signer(client, &client->link.reader.head, ret_record, err);
    if (r < 0 || (*ret_record ? !record_is_moved(*ret_record) : !*id || !api.cluster))
        return r;
    r = lifecycle_find(&hold, *id ? id : record_text(*ret_record, "id"), err);
    json_decref(*ret_record);
    *ret_record = json_incref(hold.record);
    return r;
}

int inward_serve(struct client *client, const struct destination *destination, struct error *err)
{
    struct http_head *request = &client->link.reader.head;
    json_auto_t *record = NULL;
    uint16_t port = destination->port;

    int r = find_record(client, destination->id, &record, err);
    const char *id = record_text(record, "id");
    if (r < 0)
        return r;
    if (!record)
        return *destination->id ? not_running(destination->id, err)
                                : err_set(err, -ENOKEY, "the URL's signature is missing or wrong");
    if (port == ENVD_PORT && http_path_is(request->text, "/health")) {
        if (!record_is_running(record) || !session_exists(&api.home, record_text(record, "live")))
            return not_running_now(id, err);
        http_link_answer(&client->link, 204, NULL, "");
        return 0;
    }
    /* An application's visitor, or the holder of a signed URL, is a stranger. */
    struct passage passage = {
        record, port,
        .has_token =
            client->is_operator || tokens_equal(http_get(request, ACCESS_TOKEN_HEADER) ?: "",
                                                record_text(record, "token")),
        .has_traffic_token = client->is_operator || ports_have_token(record, request)};
    r = authorise(request, &passage, err);
    if (r == 0 && port == ENVD_PORT && str_starts(request->text, "/cloche"))
        return err_set(err, -ENOSYS, "Cloche's sandboxes do not serve this route");
    if (r == 0)
        r = connections_claim(record_text(record, "owner"), destination->is_visitor, err);
    if (r == 0)
        r = check_room_for_upload(request, port, err);
    if (r == 0 && !prepare(request, record, port))
        return err_set(err, -EINVAL,
                       "the request has too many headers, or maskRequestHost is not a host");
    if (r == 0 && (r = connect_guest(client, record, destination, err)) == -EHOSTDOWN)
        r = connect_patiently(client, id, destination, err);
    if (r < 0)
        return r;
    r = log_requests_forward(client, &passage, err);
    if (r != -ESRCH)
        return r;
    json_auto_t *now = NULL;
    r = record_load(id, &now, err);
    if (r < 0)
        return r;
    if (!record_is_running(now) || !session_exists(&api.home, record_text(now, "live")))
        return not_running_now(id, err);
    return err_set(err, -EHOSTDOWN,
                   "The sandbox is running but port is not open: nothing answered on %u", port);
}
