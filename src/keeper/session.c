#include "keeper/session.h"

#include "client/server_link.h"
#include "egress/keyring.h"
#include "keeper/machine_save.h"
#include "wire/control.h"

#include <sys/socket.h>

#define REQUEST_TIMEOUT_S 2
#define DIALS_NOT_FOR_VISITORS 64 /* so that they cannot lock the owner out */

struct exchange {
    struct packet request;
    struct buffer answer;
};

/* Brings the guest's authority and placeholders up to date. A parked one is told when it resumes.
 */
static int tell_trust(struct session *session, struct error *err)
{
    const struct buffer *trust = &session->network->trust;
    struct digest_hex digest = digest_of(trust->data, trust->len);

    if (session->parked || session->machine->agent_version < PROTOCOL_WITH_TRUST ||
        str_equal(digest.text, session->told_trust.text))
        return 0;
    session->told_trust = digest;
    return relay_link_tell(&session->machine->link, MSG_TRUST, 0, trust, err);
}

int session_open(struct session *session, const char *name, const struct network_order *order,
                 struct error *err)
{
    if (strlen(name) != SESSION_NAME_DIGITS || strchr(name, '/'))
        return err_set(err, -EINVAL, "the session's name is malformed");
    /* Whoever reads the server's log must not have to wait for us. */
    if (!freopen("/dev/null", "w", stderr))
        return err_sys(err, "leave the server's log");
    session->order = *order;
    usage_meter_start(&session->meter, session->machine);
    /* A restored guest has had no claim, and has what its original was told. */
    if (!*session->machine->order->saved)
        session->told_trust = digest_of(session->network->trust.data, session->network->trust.len);
    int r = tell_trust(session, err);
    if (r < 0)
        return r;
    session->order.policy = session->policy = strdup(order->policy);
    if (!session->policy)
        return err_set(err, -ENOMEM, "out of memory");
    /* The second one now, while there is room for it. */
    static const char *const folders[] = {SESSION_FOLDER, ENDING_FOLDER};
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        AUTO_CLOSE int folder = home_open_dir(session->home, folders[i], err);
        if (folder < 0)
            return folder;
    }
    snprintf(session->path, sizeof(session->path), SESSION_FOLDER "/%s", name);
    session->listen_fd = home_listen(session->home, session->path, SOCK_SEQPACKET, err);
    return MIN(session->listen_fd, 0);
}

void session_close(struct session *session, enum ending ending)
{
    if (session->listen_fd >= 0 && !session->was_told_to_end)
        ending_note(session->home, basename(session->path), ending);
    if (*session->path)
        unlinkat(session->home->fd, session->path, 0);
    close_fd(&session->listen_fd);
    free(session->policy);
}

static int malformed(struct error *err)
{
    return err_set(err, -EINVAL, "the request is malformed");
}

static bool has_option(int fd, int option, int wanted)
{
    socklen_t size = sizeof(int);
    int value;

    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 && value == wanted;
}

static int on_dial(struct session *session, struct exchange *exchange, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct packet *request = &exchange->request;
    uint32_t service = cursor_u32(&request->body);
    uint32_t port = cursor_u32(&request->body);

    if (!cursor_finished(&request->body) || service > SERVICE_OUTER_PORT || port > UINT16_MAX ||
        !has_option(request->fds[0], SO_DOMAIN, AF_UNIX) ||
        !has_option(request->fds[0], SO_TYPE, SOCK_STREAM))
        return malformed(err);
    if (session->parked)
        return err_set(err, -EHOSTDOWN, "the sandbox is paused");
    /* Two streams each. That is half of those set aside, since the guest's may linger. */
    size_t most = DIALS_MAX / 2 - (port != 0 ? DIALS_NOT_FOR_VISITORS : 0);
    if (session->dial_streams >= 2 * most)
        return err_set(err, -EMFILE, "the sandbox has %zu requests or streams open already", most);

    session->dial_streams += 2;
    buffer_put_u32(&body, service);
    buffer_put_u32(&body, port);
    relay_link_order(&session->machine->link, RELAY_DIAL, &body, request->fds, 1);
    return 0;
}

int session_on_dials_closed(struct session *session, struct cursor *body, struct error *err)
{
    uint32_t count = cursor_u32(body);

    if (!cursor_finished(body) || count == 0 || count > session->dial_streams)
        return err_set(err, -EPROTO, "its relay has closed streams that it never had");
    session->dial_streams -= count;
    return 0;
}

/* A network that cannot be opened again stays closed. */
static int reopen_network(struct session *session, struct error *err)
{
    AUTO_BUFFER struct buffer unused = {0}; /* the claim is over */

    network_reset(session->network);
    int r = network_open(session->network, &session->machine->link, &session->order, &unused, err);
    if (r < 0)
        return r;
    return tell_trust(session, err);
}

static int set_keyring(struct session *session, struct cursor keyring, struct error *err)
{
    struct secrets_holder *secrets = &session->network->secrets;
    struct cursor entries = keyring;

    keyring_take_head(&entries);
    if (entries.failed || secrets->is_clients)
        return malformed(err);
    if (session->machine->agent_version < PROTOCOL_WITH_TRUST && !secrets->guards_hosts &&
        cursor_left(&entries) > 0)
        return err_set(err, -ENOTSUP,
                       "the sandbox was saved by an earlier release, and can have no secrets or "
                       "rules; create a new one");
    secrets_holder_set(secrets, keyring);
    return 0;
}

static int on_keyring(struct session *session, struct exchange *exchange, struct error *err)
{
    struct cursor keyring = keyring_take(&exchange->request.body);
    bool needs_proxy = false;

    if (!cursor_finished(&exchange->request.body))
        return malformed(err);
    int r = set_keyring(session, keyring, err);
    if (r < 0)
        return r;
    r = network_load_keyring(session->network, &needs_proxy, err);
    if (r < 0) {
        network_reset(session->network);
        return r;
    }
    bool is_closed = session->network->start.len == 0;
    return (needs_proxy || is_closed) && !session->is_cut ? reopen_network(session, err) : 0;
}

/* For SESSION_POLICY and SESSION_NETWORK. */
static int on_policy(struct session *session, struct exchange *exchange, struct error *err)
{
    struct cursor *body = &exchange->request.body;
    const char *text = cursor_str(body);
    bool public_only = cursor_u32(body) != 0;
    bool has_keyring = exchange->request.type == SESSION_NETWORK;
    struct cursor keyring = has_keyring ? keyring_take(body) : (struct cursor){0};

    if (!cursor_finished(body))
        return malformed(err);
    int r = has_keyring ? set_keyring(session, keyring, err) : 0;
    if (r < 0)
        return r;
    char *policy = strdup(text);
    if (!policy)
        return err_set(err, -ENOMEM, "out of memory");
    free(session->policy);
    session->order.policy = session->policy = policy;
    session->order.public_only = public_only;
    return session->is_cut ? 0 : reopen_network(session, err);
}

static int resume(struct session *session, struct error *err)
{
    if (!session->parked)
        return 0;
    int reopened = session->is_cut ? reopen_network(session, err) : 0;
    session->parked = session->is_cut = false;
    int r = machine_resume(session->machine, false, err);
    if (r < 0)
        return r;
    return reopened < 0 ? reopened : tell_trust(session, err);
}

/* A guest that is too slow to park may yet do so, and is told to resume all the same. */
static int park(struct session *session, const char *folder, struct error *err)
{
    struct error second;

    if (session->parked)
        return err_set(err, -EBUSY, "the sandbox is paused already");
    session->parked = true;
    /* A freeze may last for days, which no peer should wait for. An older agent drops its streams
     * whatever it is told. */
    session->is_cut = !folder || session->machine->agent_version < PROTOCOL_WITH_KEPT_STREAMS;
    if (session->is_cut)
        network_reset(session->network);
    int r = machine_park(session->machine, folder == NULL, !session->is_cut, err);
    if (r == 0 && folder)
        r = machine_save_session(session->machine, folder, err);
    if (r < 0)
        resume(session, &second);
    return r;
}

static int on_denials(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)err;
    network_flush_log(session->network, false);
    denials_put(&exchange->answer, &session->network->denials);
    return 0;
}

static int on_labels(struct session *session, struct exchange *exchange, struct error *err)
{
    struct labels_page *page = &session->network->labels_page;
    uint32_t labels = cursor_u32(&exchange->request.body);

    if (!cursor_finished(&exchange->request.body) || labels & ~LABELS_ALL)
        return malformed(err);
    labels_page_raise(page, labels);
    buffer_put_u32(&exchange->answer, labels_page_get(page));
    return 0;
}

static int on_transfer(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)err;
    buffer_put_u64(&exchange->answer, labels_page_transferred(&session->network->labels_page));
    return 0;
}

static int on_activity(struct session *session, struct exchange *exchange, struct error *err)
{
    buffer_put_u32(&exchange->answer, network_is_in_use(session->network));
    return on_transfer(session, exchange, err);
}

static int on_search(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)err;
    secrets_holder_search(&session->network->secrets, exchange->request.fds[0]);
    return 0;
}

static int on_usage(struct session *session, struct exchange *exchange, struct error *err)
{
    const struct usage_reading reading = usage_meter_read(&session->meter, session->machine);
    const struct log *log = session->network->log;

    (void)err;
    usage_put(&exchange->answer, &reading);
    buffer_put_u32(&exchange->answer, session->machine->launch.shape.ram_bytes > 0);
    buffer_put_str(&exchange->answer, log ? log->sandbox : "");
    return 0;
}

static int on_masks(struct session *session, struct exchange *exchange, struct error *err)
{
    return network_log_take_masks(&session->network->entries, &exchange->request.body, err);
}

static int on_save(struct session *session, struct exchange *exchange, struct error *err)
{
    const char *name = cursor_str(&exchange->request.body);

    if (!cursor_finished(&exchange->request.body))
        return malformed(err);
    return park(session, name, err);
}

static int on_freeze(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)exchange;
    return park(session, NULL, err);
}

static int on_resume(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)exchange;
    return resume(session, err);
}

static int on_end(struct session *session, struct exchange *exchange, struct error *err)
{
    (void)exchange, (void)err;
    session->was_told_to_end = true;
    return 0;
}

static const struct session_rule {
    enum session_request type;
    bool has_body;
    size_t fd_count;
    int (*handle)(struct session *session, struct exchange *exchange, struct error *err);
} rules[] = {
    {SESSION_DIAL, true, 1, on_dial},          {SESSION_POLICY, true, 0, on_policy},
    {SESSION_DENIALS, false, 0, on_denials},   {SESSION_LABELS, true, 0, on_labels},
    {SESSION_SAVE, true, 0, on_save},          {SESSION_FREEZE, false, 0, on_freeze},
    {SESSION_RESUME, false, 0, on_resume},     {SESSION_END, false, 0, on_end},
    {SESSION_KEYRING, true, 0, on_keyring},    {SESSION_NETWORK, true, 0, on_policy},
    {SESSION_TRANSFER, false, 0, on_transfer}, {SESSION_SEARCH, false, 1, on_search},
    {SESSION_USAGE, false, 0, on_usage},       {SESSION_MASKS, true, 0, on_masks},
    {SESSION_ACTIVITY, false, 0, on_activity},
};

static int handle(struct session *session, struct exchange *exchange, struct error *err)
{
    const struct packet *request = &exchange->request;

    for (const struct session_rule *rule = rules; rule < rules + ARRAY_LEN(rules); rule++) {
        if (rule->type != request->type)
            continue;
        if (request->fd_count != rule->fd_count ||
            (cursor_left(&request->body) > 0) != rule->has_body)
            return malformed(err);
        int r = rule->handle(session, exchange, err);
        /* Clients take -EPROTO to mean that the request is unknown, and not that a guest erred. */
        return r == -EPROTO ? -EIO : r;
    }
    return err_set(err, -EPROTO,
                   "this sandbox's keeper is of an older release, and does not know request %u",
                   request->type);
}

static void exchange_done(struct exchange *exchange)
{
    packet_done(&exchange->request);
    buffer_done(&exchange->answer);
}

int session_serve(struct session *session, struct error *err)
{
    const struct timeval timeout = {REQUEST_TIMEOUT_S, 0};
    AUTO_CLOSE int fd = accept4(session->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    AUTO(exchange_done) struct exchange exchange = {0};

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
        packet_receive(fd, &exchange.request) < 0)
        return 0;
    int r = handle(session, &exchange, err);
    if (session->was_told_to_end) {
        take_fd(&fd); /* it closes with the process */
        return err_set(err, -ECANCELED, "the sandbox was told to end");
    }
    if (r < 0)
        control_send_failure(fd, r, err);
    else
        packet_send(fd, SESSION_DONE, &exchange.answer, NULL, 0);
    /* A save that fails can have halted it. */
    return session->machine->link.phase == PHASE_HALTED ? r : 0;
}
