#include "api/inward.h"

#include "api/keys.h"
#include "api/log_requests.h"
#include "api/logged_exec.h"
#include "api/tokens.h"
#include "base/clock.h"
#include "base/reserve.h"
#include "client/session_link.h"
#include "net/connections.h"
#include "net/console_site.h"
#include "net/listener.h"
#include "net/signed_request.h"
#include "state/ended.h"
#include "state/lifecycle.h"
#include "wire/batch.h"
#include "wire/protocol.h"

/* The SDKs know a sandbox that has ended by these words. */
#define NOT_RUNNING "The sandbox %s was not found: it is paused, has been killed, or has timed out"
#define NOT_KNOWN "The sandbox %s was not found: no sandbox has that id, or it ended long ago"

/* `was_there` says that the request has found its record. */
static int not_running(const char *id, bool was_there, struct error *err)
{
    AUTO_RECORD(last);

    ended_load(id, NULL, &last, err); /* a failure loses only the cause */
    if (record_exists(&last))
        return ended_refuse(id, NULL, -EHOSTDOWN, err);
    if (was_there)
        return err_set(err, -EHOSTDOWN, NOT_RUNNING, id);
    return err_set(err, -EHOSTDOWN, NOT_KNOWN, id);
}

/* For one whose record may not know yet that it has died. */
static int not_running_now(const char *id, struct error *err)
{
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    if (r < 0)
        return r;
    return not_running(id, true, err);
}

static int check_room_for_upload(const struct http_head *request, uint16_t port, struct error *err)
{
    bool has_files =
        http_path_is(request->text, "/files") || http_path_is(request->text, BATCH_WRITE_ROUTE);

    if (port != ENVD_PORT || !str_equal(request->method, "POST") || !has_files)
        return 0;
    return reserve_check(&this_host.home, request->chunked ? 0 : request->length, err);
}

static int find_signer(const struct client *client, const struct http_head *request,
                       struct record *record, struct error *err)
{
    const char *token = http_get(&client->link.reader.head, ACCESS_TOKEN_HEADER);
    char id[ID_DIGITS + 1];

    int r = signed_url_find_signer(request, token, id, err);
    if (r < 0)
        return r;
    return storage_load_own(id, record, err);
}

static int authorise(const struct http_head *request, const struct passage *passage,
                     struct error *err)
{
    const struct record *record = passage->record;
    uint16_t port = passage->port;

    if (port != ENVD_PORT && traffic_token_is_needed(record) && !passage->has_traffic_token)
        return err_set(err, -EPERM,
                       "this sandbox takes traffic only with its " TRAFFIC_TOKEN_HEADER);
    if (passage->has_token || !port_is_service(port))
        return 0;
    /* For contexts, the SDKs send only that one. */
    if (port == INTERPRETER_PORT && passage->has_traffic_token &&
        str_starts(request->text, "/contexts"))
        return 0;
    if (port != ENVD_PORT || !signed_url_check(request, record->token))
        return err_set(err, -ENOKEY, NO_ACCESS);
    AUTO_FREE char *expiry = http_query(request->text, "signature_expiration");
    if (expiry && strtoll(expiry, NULL, 10) < clock_date_ms() / 1000)
        return err_set(err, -ENOKEY, "signature is already expired");
    return 0;
}

static enum service service_of(const struct record *record, uint16_t port)
{
    if (port == ENVD_PORT)
        return SERVICE_ENVD;
    if (port == INTERPRETER_PORT)
        return SERVICE_INTERPRETER;
    return record_hides_loopback(record) ? SERVICE_OUTER_PORT : SERVICE_PORT;
}

static int connect_guest(struct client *client, const struct record *record,
                         const struct destination *destination, struct error *err)
{
    uint16_t port = destination->port, visited = destination->is_visitor ? port : 0;
    enum service service = service_of(record, port);
    char key[sizeof(client->guest_key)];

    if (!record_is_running(record))
        return err_set(err, -EHOSTDOWN,
                       "The sandbox %s was not found: it is paused; resume it first", record->id);
    snprintf(key, sizeof(key), "%s:%u:%u", record->session, service, visited);
    if (client->guest.fd >= 0 && str_equal(key, client->guest_key) && port_is_service(port) &&
        !http_link_is_stirred(&client->guest))
        return 0;
    http_link_done(&client->guest);
    client->guest_labels = 0;
    int fd = session_dial(&this_host.home, record->session, service, visited, err);
    if (fd == -ESRCH)
        return not_running(record->id, true, err);
    if (fd < 0)
        return fd;
    memcpy(client->guest_key, key, sizeof(key));
    if (!http_link_init(&client->guest, fd, HTTP_RESPONSES))
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* It may only have been hibernated, or in the middle of a snapshot or a rollback. Brings `record`
 * up to date. */
static int connect_patiently(struct client *client, struct record *record,
                             const struct destination *destination, struct error *err)
{
    AUTO_HOLD(hold);

    int r = lifecycle_find(&hold, record->id, err);
    if (r < 0)
        return r;
    if (!record_exists(&hold.record))
        return not_running(record->id, true, err);
    r = lifecycle_resume_on_use(&hold, err);
    if (r < 0)
        return r;
    record_replace(record, &hold.record);
    return connect_guest(client, record, destination, err);
}

static bool give_variables(struct http_head *request, const struct record *record, uint16_t port)
{
    AUTO_BUFFER struct buffer encoded = {0};

    return logged_exec_put_variables(&encoded, record, port) &&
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

/* Without TLS of its own, the server may be behind a proxy that has said so already. */
static bool tell_scheme(struct http_head *request)
{
    return (!api.is_secure && http_get(request, "X-Forwarded-Proto")) ||
           http_set(request, "X-Forwarded-Proto", api_scheme());
}

/* What lets a request in is none of the guest's business. */
static bool prepare(struct http_head *request, const struct record *record, uint16_t port)
{
    /* An application may have a header of that name for itself. */
    if (port_is_service(port) ||
        tokens_equal(http_get(request, ACCESS_TOKEN_HEADER) ?: "", record->token))
        http_remove(request, ACCESS_TOKEN_HEADER);
    http_remove(request, TRAFFIC_TOKEN_HEADER);
    http_remove(request, "X-API-Key");
    console_site_strip(request);
    if (!port_is_service(port))
        return tell_scheme(request) &&
               mask_host(request, json_get_text(record->network, "maskRequestHost", ""), port);
    return give_variables(request, record, port);
}

int inward_name_signer(struct client *client, struct error *err)
{
    AUTO_FREE char *line = strdup(http_get(&client->link.reader.head, NODE_SIGNED_HEADER) ?: "");
    char *target = line;
    struct http_head request = {.method = strsep(&target, " ")};

    request.text = target;
    if (!target)
        return err_set(err, -ENOKEY, NO_ACCESS);
    AUTO_RECORD(record);
    int r = find_signer(client, &request, &record, err);
    if (r < 0)
        return r;
    if (!record_exists(&record))
        return err_set(err, -ENOKEY, NO_ACCESS);
    return client_answer(client, 200, json_pack("{s:s}", "sandboxID", record.id));
}

/* A sandbox that this host has, and that need not be woken, is not held: requests into it must not
 * wait for each other. `id` is empty if only a signature or a token tells. */
static int find_record(const struct client *client, const char *id, struct record *record,
                       struct error *err)
{
    AUTO_HOLD(hold);
    int r;

    if (*id)
        r = storage_load_own(id, record, err);
    else
        r = find_signer(client, &client->link.reader.head, record, err);
    if (!*id && (r == -ENOKEY || (r == 0 && !record_exists(record))))
        return destination_refuse_unknown(&client->link.reader.head, err);
    if (r < 0)
        return r;
    if (record_exists(record) && !record_is_drained(record))
        return 0;
    const char *wanted = *id ? id : record->id;
    r = lifecycle_find(&hold, wanted, err);
    if (r < 0)
        return r;
    if (!record_exists(&hold.record))
        return not_running(wanted, false, err);
    record_replace(record, &hold.record);
    return 0;
}

static bool is_alive(const struct record *record)
{
    return record_is_running(record) && session_exists(&this_host.home, record->session);
}

/* This wakes no hibernated sandbox, and keeps none awake. */
static int report_health(struct client *client, const struct record *record, struct error *err)
{
    AUTO_HOLD(hold);

    if (!record_is_hibernated(record) && !is_alive(record)) {
        int r = hold_take(&hold, record->id, err); /* its session may have ended just now */
        if (r < 0)
            return r;
        if (!record_seems_running(&hold.record))
            return not_running(record->id, true, err);
    }
    return client_answer(client, 204, NULL);
}

static int admit(struct client *client, const struct passage *passage, bool is_visitor,
                 struct error *err)
{
    struct http_head *request = &client->link.reader.head;

    int r = authorise(request, passage, err);
    if (r < 0)
        return r;
    if (passage->port == ENVD_PORT && str_starts(request->text, "/cloche"))
        return err_set(err, -ENOENT, "a sandbox has no such route");
    if (passage->port == ENVD_PORT && http_path_is(request->text, "/files") &&
        !request_only_reads(request) && !str_equal(request->method, "POST"))
        return listener_refuse_method(&client->link, "GET, HEAD, POST", err);
    r = connections_claim(passage->record->owner, is_visitor, err);
    if (r < 0)
        return r;
    r = check_room_for_upload(request, passage->port, err);
    if (r < 0)
        return r;
    if (!prepare(request, passage->record, passage->port))
        return err_set(err, -EINVAL,
                       "the request has too many headers, or maskRequestHost is not a host");
    return 0;
}

static int explain_silence(const char *id, uint16_t port, struct error *err)
{
    AUTO_RECORD(now);

    int r = storage_load_own(id, &now, err);
    if (r < 0)
        return r;
    if (!is_alive(&now))
        return not_running_now(id, err);
    return err_set(err, -EHOSTDOWN,
                   "The sandbox is running but port is not open: nothing answered on %u", port);
}

/* A page has only what its signature gives it. A browser sends the cookies of every server on this
 * host, whatever their port. */
static void drop_browsers_credentials(struct http_head *request)
{
    if (http_get(request, "Origin"))
        http_remove(request, ACCESS_TOKEN_HEADER);
    http_remove(request, "Cookie");
    http_remove(request, "Upgrade");
}

/* The command line sends its key to envd, and so need not ask for the sandbox's token first.
 * Returns whether the key is one that could have that token. */
static int has_owners_key(struct client *client, const struct record *record,
                          const struct destination *destination, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;

    if (destination->port != ENVD_PORT || destination->is_signed ||
        !http_get(request, "X-API-Key") || http_get(request, ACCESS_TOKEN_HEADER))
        return false;
    int r = keys_authenticate(client, err);
    if (r == -ENOKEY)
        return err_set(err, r,
                       "the key (" KEY_VARIABLE ", or X-API-Key) is wrong, or was revoked; the "
                       "server's operator can make one with 'cloche key create OWNER'");
    if (r < 0)
        return r;
    if (!str_equal(client->owner, record->owner))
        return err_set(err, -EHOSTDOWN, NOT_KNOWN, record->id);
    if (!client->may_act)
        return err_set(err, -EPERM, "an approver's key cannot use a sandbox's commands or files");
    return true;
}

int inward_serve(struct client *client, const struct destination *destination, struct error *err)
{
    struct http_head *request = &client->link.reader.head;
    AUTO_RECORD(record);

    if (destination->is_signed && signed_request_answer_preflight(&client->link))
        return 0;
    if (destination->is_signed)
        drop_browsers_credentials(request);
    int r = find_record(client, destination->id, &record, err);
    if (r < 0)
        return r;
    if (destination->port == ENVD_PORT && http_path_is(request->text, "/health"))
        return report_health(client, &record, err);
    int has_key = has_owners_key(client, &record, destination, err);
    if (has_key < 0)
        return has_key;
    /* An application's visitor, or the holder of a signed URL, has neither token. */
    const char *token = http_get(request, ACCESS_TOKEN_HEADER) ?: "";
    const struct passage passage = {
        .record = &record,
        .port = destination->port,
        .is_signed = destination->is_signed,
        .has_token = client->is_operator || has_key || tokens_equal(token, record.token),
        .has_traffic_token = client->is_operator || traffic_token_is_given(&record, request),
    };
    r = admit(client, &passage, destination->is_visitor, err);
    if (r < 0)
        return r;
    bool is_open = idleness_begin_use(client->use, record.id);
    /* A pause may be under way, and cuts the links that are open only when it ends. A new link is
     * refused meanwhile, so that the request waits instead of being lost. */
    if (hold_is_taken(record.id))
        http_link_done(&client->guest);
    r = is_open ? connect_guest(client, &record, destination, err) : -EHOSTDOWN;
    if (r == -EHOSTDOWN)
        r = connect_patiently(client, &record, destination, err);
    if (r < 0)
        return r;
    r = log_requests_forward(client, &passage, err);
    if (r == -ESRCH)
        return explain_silence(record.id, destination->port, err);
    return r;
}
