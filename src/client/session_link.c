#include "client/session_link.h"

#include "base/io.h"
#include "base/walk.h"
#include "client/server_link.h"
#include "egress/keyring.h"
#include "wire/control.h"
#include "wire/monitor_link.h"

#include <sys/socket.h>

#define ANSWER_TIMEOUT_S 900 /* its keeper may be saving it */
/* The keeper has a deadline for that, which grows with the sandbox. */
#define SAVE_TIMEOUT_S (24 * 3600)

/* Does not wait for a keeper whose backlog is full. */
static int reach(const struct home *home, const char *name, int timeout_s)
{
    char path[PATH_MAX];

    path_format(path, SESSION_FOLDER "/%s", name);
    return home_connect(home, path, SOCK_SEQPACKET | SOCK_NONBLOCK, timeout_s);
}

static int has_ended(struct error *err)
{
    return err_set(err, -ESRCH, "the sandbox was not found: it has ended");
}

static int send_through_monitor(const char *name, enum session_request type,
                                const struct buffer *body, int attached, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};

    buffer_put_str(&request, name);
    buffer_put_u32(&request, type);
    if (body) {
        buffer_put(&request, body->data, body->len);
        request.failed |= body->failed;
    }
    return monitor_ask_for_fd(MONITOR_SESSION_ASK, &request, attached, err);
}

int session_send(const struct home *home, const char *name, enum session_request type,
                 const struct buffer *body, int attached, struct error *err)
{
    if (monitor_is_attached())
        return send_through_monitor(name, type, body, attached, err);

    bool saves = type == SESSION_SAVE || type == SESSION_SAVE_TO_PATH;
    AUTO_CLOSE int fd = reach(home, name, saves ? SAVE_TIMEOUT_S : ANSWER_TIMEOUT_S);
    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED))
        return has_ended(err);
    if (fd < 0)
        return err_sys(err, "reach the sandbox");
    /* The socket is new, so there is room for one packet. */
    if (packet_send(fd, type, body, &attached, attached >= 0) < 0)
        return errno == EPIPE || errno == ECONNRESET ? has_ended(err)
                                                     : err_sys(err, "ask the sandbox");
    if (fcntl(fd, F_SETFL, 0) < 0)
        return err_sys(err, "wait for the sandbox");
    return take_fd(&fd);
}

static int ask(const struct home *home, const char *name, enum session_request type,
               const struct buffer *body, int attached, struct packet *answer, struct error *err)
{
    AUTO_PACKET struct packet unwanted = {0};

    AUTO_CLOSE int fd = session_send(home, name, type, body, attached, err);
    if (fd < 0)
        return fd;
    int r = control_expect(fd, (enum control_type)SESSION_DONE, answer ?: &unwanted, err);
    return r == -ECONNRESET ? has_ended(err) : r;
}

int session_ask(const struct home *home, const char *name, enum session_request type,
                const struct buffer *body, struct packet *answer, struct error *err)
{
    return ask(home, name, type, body, -1, answer, err);
}

int session_dial(const struct home *home, const char *name, enum service service, uint16_t port,
                 struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return err_sys(err, "create a socket");
    mux_widen(ends[0]);
    mux_widen(ends[1]);
    buffer_put_u32(&body, service);
    buffer_put_u32(&body, port);
    int r = ask(home, name, SESSION_DIAL, &body, ends[1], NULL, err);
    if (r < 0)
        return r;
    return take_fd(&ends[0]);
}

int session_label(const struct home *home, const char *name, unsigned labels, unsigned *ret_all,
                  struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, labels);
    int r = session_ask(home, name, SESSION_LABELS, &body, &answer, err);
    if (r == 0 && ret_all)
        *ret_all = cursor_u32(&answer.body);
    return r;
}

static int ask_with_keyring(const struct home *home, const char *name, enum session_request type,
                            struct buffer *body, struct cursor keyring, struct error *err)
{
    int r = keyring_check(keyring, err);
    if (r < 0)
        return r;
    keyring_put(body, keyring);
    r = session_ask(home, name, type, body, NULL, err);
    if (r == -EPROTO)
        return err_set(err, -ENOTSUP,
                       "the sandbox was started by an earlier release, and can have no secrets or "
                       "rules; create a new one");
    return r;
}

void session_put_masks(struct buffer *body, const json_t *masks)
{
    const char *value;
    json_t *variable;
    size_t count = 0;

    json_object_foreach ((json_t *)masks, value, variable) {
        char start[SESSION_MASK_BYTES + 1];
        if (count++ == SESSION_MASKS_MAX)
            break;
        snprintf(start, sizeof(start), "%s", value);
        buffer_put_str(body, start);
        buffer_put_str(body, json_string_value(variable) ?: "");
    }
}

void session_mask(const struct home *home, const char *name, const json_t *masks)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored; /* it has gone, and logs no more */

    session_put_masks(&body, masks);
    if (body.len > 0) {
        int unread = session_send(home, name, SESSION_MASKS, &body, -1, &ignored);
        close_fd(&unread);
    }
}

int session_set_keyring(const struct home *home, const char *name, struct cursor keyring,
                        struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    return ask_with_keyring(home, name, SESSION_KEYRING, &body, keyring, err);
}

int session_set_network(const struct home *home, const char *name, const char *policy,
                        bool public_only, struct cursor keyring, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, policy);
    buffer_put_u32(&body, public_only);
    if (keyring.len == 0)
        return session_ask(home, name, SESSION_POLICY, &body, NULL, err);
    return ask_with_keyring(home, name, SESSION_NETWORK, &body, keyring, err);
}

int session_get_transfer(const struct home *home, const char *name, uint64_t *ret_bytes,
                         struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = session_ask(home, name, SESSION_TRANSFER, NULL, &answer, err);
    if (r < 0)
        return r;
    *ret_bytes = cursor_u64(&answer.body);
    return 0;
}

int session_draw_attached_name(char name[SESSION_NAME_DIGITS + 1], struct error *err)
{
    const char *prefix = !monitor_is_attached() ? SESSION_ATTACHED
                         : *monitor_prefix()    ? monitor_prefix()
                                                : SESSION_TETHERED; /* this is the API */
    char *rest = stpcpy(name, prefix);

    if (random_hex(rest, SESSION_NAME_DIGITS + 1 - strlen(prefix)) < 0)
        return err_sys(err, "draw a name");
    return 0;
}

static int ask_monitor(enum monitor_request type, const char *name, struct packet *answer)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    buffer_put_str(&body, name);
    return monitor_ask(type, &body, answer, &ignored);
}

/* In doubt, it does: a shortage of descriptors must not pass for its end. */
bool session_exists(const struct home *home, const char *name)
{
    AUTO_PACKET struct packet answer = {0};

    if (monitor_is_attached())
        return ask_monitor(MONITOR_SESSION_EXISTS, name, &answer) < 0 || cursor_u32(&answer.body);

    AUTO_CLOSE int fd = reach(home, name, ANSWER_TIMEOUT_S);
    return fd >= 0 || (errno != ENOENT && errno != ECONNREFUSED);
}

struct listing {
    const struct home *home;
    json_t *names;
};

static int list_session(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct listing *listing = context;

    if (session_is_attached(entry->name)) {
        if (!session_exists(listing->home, entry->name))
            session_end(listing->home, entry->name);
        return 0;
    }
    if (json_array_append_new(listing->names, json_text(entry->name)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int session_list(const struct home *home, json_t *names, struct error *err)
{
    static const char *const folders[] = {SESSION_FOLDER, ENDING_FOLDER};
    struct listing listing = {home, names};

    if (monitor_is_attached())
        return monitor_ask_for_names(MONITOR_SESSION_LIST, NULL, names, err);
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        AUTO_CLOSE int folder = open_dir_at(home->fd, folders[i]);
        if (folder < 0 && errno == ENOENT)
            continue;
        if (folder < 0)
            return err_sys(err, "open %s/%s", home->path, folders[i]);
        int r = walk_dir(folder, list_session, &listing, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int session_list_attached(const struct home *home, json_t *names, struct error *err)
{
    if (monitor_is_attached())
        return monitor_ask_for_names(MONITOR_SESSION_LIST_ATTACHED, NULL, names, err);

    AUTO_CLOSE int fd = open_dir_at(home->fd, SESSION_FOLDER);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return errno == ENOENT ? 0 : err_sys(err, "open %s/" SESSION_FOLDER, home->path);
    take_fd(&fd);
    for (const struct dirent *item; (item = readdir(folder));) {
        if (session_is_attached(item->d_name) && session_exists(home, item->d_name))
            json_array_append_new(names, json_text(item->d_name));
    }
    closedir(folder);
    return 0;
}

void session_end(const struct home *home, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;

    if (monitor_is_attached()) {
        ask_monitor(MONITOR_SESSION_END, name, NULL);
        return;
    }
    /* A keeper that was killed has left its socket. */
    int r = session_ask(home, name, SESSION_END, NULL, NULL, &ignored);
    if (r < 0 && !session_exists(home, name) && path_format(path, SESSION_FOLDER "/%s", name) == 0)
        unlinkat(home->fd, path, 0);
    ending_forget(home, name);
}
