#include "keeper/session.h"

#include "client/server_link.h"
#include "keeper/machine_save.h"
#include "wire/control.h"

#include <sys/socket.h>

#define REQUEST_TIMEOUT_S 2
#define DIALS_NOT_FOR_VISITORS 64 /* so that they cannot lock the owner out */

int session_open(struct session *session, const char *name, const struct network_order *order,
                 struct error *err)
{
    if (strlen(name) != SESSION_NAME_DIGITS || strchr(name, '/'))
        return err_set(err, -EINVAL, "the session's name is malformed");
    /* Whoever reads the server's log must not have to wait for us. */
    if (!freopen("/dev/null", "w", stderr))
        return err_sys(err, "leave the server's log");
    session->is_attached = session_is_attached(name);
    session->order = *order;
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

static int dial(struct session *session, struct packet *request, struct error *err)
{
    struct mux *mux = &session->machine->mux;
    AUTO_BUFFER struct buffer body = {0};
    uint32_t service = cursor_u32(&request->body), port = cursor_u32(&request->body), id;
    size_t open = 0;

    buffer_put_u32(&body, service);
    buffer_put_u32(&body, port);
    if (!cursor_finished(&request->body) || request->fd_count != 1 || service > SERVICE_OUTER_PORT)
        return err_set(err, -EINVAL, "the request is malformed");
    if (session->parked)
        return err_set(err, -EHOSTDOWN, "the sandbox is paused");
    for (size_t i = 0; i < mux->stream_end; i++)
        open += mux->streams[i].fd >= 0 && is_dial_stream(mux->streams[i].id);
    /* Two streams each. That is half of those set aside, since the guest's may linger. */
    size_t most = DIALS_MAX / 2 - (port != 0 ? DIALS_NOT_FOR_VISITORS : 0);
    if (open >= 2 * most)
        return err_set(err, -EMFILE, "the sandbox has %zu requests or streams open already", most);
    do {
        id = session->last_dial = (session->last_dial + 1) % DIAL_IDS;
    } while (mux_find(mux, dial_stream(id, CONNECTION_IN)) ||
             mux_find(mux, dial_stream(id, CONNECTION_OUT)));

    return mux_add_socket(mux, take_fd(&request->fds[0]), dial_stream(id, CONNECTION_IN),
                          dial_stream(id, CONNECTION_OUT), err)
               ?: mux_send(mux, MSG_DIAL, id, &body, err);
}

/* A network that cannot be opened again stays closed. */
static int reopen_network(struct session *session, struct error *err)
{
    AUTO_BUFFER struct buffer unused = {0}; /* the guest has had it since the claim */

    network_reset(session->network);
    return network_open(session->network, &session->machine->mux, &session->order, &unused, err);
}

static int set_policy(struct session *session, struct cursor *body, struct error *err)
{
    char *policy = strdup(cursor_str(body));

    if (!policy)
        return err_set(err, -ENOMEM, "out of memory");
    free(session->policy);
    session->order.policy = session->policy = policy;
    session->order.public_only = cursor_u32(body) != 0;
    return session->is_cut ? 0 : reopen_network(session, err);
}

static int resume(struct session *session, struct error *err)
{
    if (!session->parked)
        return 0;
    int reopened = session->is_cut ? reopen_network(session, err) : 0;
    session->parked = session->is_cut = false;
    int r = machine_resume(session->machine, false, err);
    return r < 0 ? r : reopened;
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
    if (session->is_cut) {
        network_reset(session->network);
        network_forget(session->network);
    }
    int r = machine_park(session->machine, folder == NULL, !session->is_cut, err);
    if (r == 0 && folder)
        r = machine_save_session(session->machine, folder, err);
    if (r < 0)
        resume(session, &second);
    return r;
}

int session_serve(struct session *session, struct error *err)
{
    AUTO_CLOSE int fd = accept4(session->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    AUTO_PACKET struct packet request = {0};
    AUTO_BUFFER struct buffer answer = {0};
    int r = 0;

    if (fd < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){REQUEST_TIMEOUT_S, 0},
                   sizeof(struct timeval)) < 0 ||
        packet_receive(fd, &request) < 0)
        return 0;
    switch (request.type) {
    case SESSION_DIAL:
        r = dial(session, &request, err);
        break;
    case SESSION_POLICY:
        r = set_policy(session, &request.body, err);
        break;
    case SESSION_DENIALS:
        denials_put(&answer, &session->network->denials);
        break;
    case SESSION_LABELS:
        labels_page_raise(&session->network->labels_page, cursor_u32(&request.body));
        buffer_put_u32(&answer, labels_page_get(&session->network->labels_page));
        break;
    case SESSION_SAVE:
    case SESSION_FREEZE:
        r = park(session, request.type == SESSION_SAVE ? cursor_str(&request.body) : NULL, err);
        break;
    case SESSION_RESUME:
        r = resume(session, err);
        break;
    case SESSION_END:
        session->was_told_to_end = true;
        take_fd(&fd); /* it closes with the process */
        return err_set(err, -ECANCELED, "the sandbox was told to end");
    default:
        r = err_set(err, -EPROTO,
                    "this sandbox's keeper is of an older release, and does not know request %u",
                    request.type);
    }
    if (r < 0)
        control_send_failure(fd, r, err);
    else
        packet_send(fd, SESSION_DONE, &answer, NULL, 0);
    return 0;
}
