#include "client/session_link.h"

#include "base/io.h"
#include "client/server_link.h"
#include "wire/control.h"

#include <sys/socket.h>

#define ANSWER_TIMEOUT_S 900 /* its keeper may be saving it */
/* The keeper has a deadline for that, which grows with the sandbox. */
#define SAVE_TIMEOUT_S (24 * 3600)

static int reach(const struct home *home, const char *name, int timeout_s)
{
    char path[PATH_MAX];

    path_format(path, SESSION_FOLDER "/%s", name);
    return home_connect(home, path, SOCK_SEQPACKET, timeout_s);
}

static int ask(const struct home *home, const char *name, enum session_request type,
               const struct buffer *body, int attached, struct packet *answer, struct error *err)
{
    AUTO_PACKET struct packet unwanted = {0};
    AUTO_CLOSE int fd = reach(home, name, type == SESSION_SAVE ? SAVE_TIMEOUT_S : ANSWER_TIMEOUT_S);

    if (fd < 0 && errno != ENOENT && errno != ECONNREFUSED)
        return err_sys(err, "reach the sandbox");
    int r = fd < 0 || packet_send(fd, type, body, &attached, attached >= 0) < 0
                ? -ECONNRESET
                : control_expect(fd, (enum control_type)SESSION_DONE, answer ?: &unwanted, err);
    return r == -ECONNRESET ? err_set(err, -ESRCH, "the sandbox was not found: it has ended") : r;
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
    return ask(home, name, SESSION_DIAL, &body, ends[1], NULL, err) ?: take_fd(&ends[0]);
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

int session_draw_attached_name(char name[SESSION_NAME_DIGITS + 1], struct error *err)
{
    char *rest = stpcpy(name, SESSION_ATTACHED);

    return random_hex(rest, SESSION_NAME_DIGITS + 1 - strlen(SESSION_ATTACHED)) < 0
               ? err_sys(err, "draw a name")
               : 0;
}

bool session_exists(const struct home *home, const char *name)
{
    AUTO_CLOSE int fd = reach(home, name, ANSWER_TIMEOUT_S);

    return fd >= 0 || (errno != ENOENT && errno != ECONNREFUSED);
}

void session_end(const struct home *home, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;

    /* A keeper that was killed has left its socket. */
    int r = session_ask(home, name, SESSION_END, NULL, NULL, &ignored);
    if (r < 0 && !session_exists(home, name) && path_format(path, SESSION_FOLDER "/%s", name) == 0)
        unlinkat(home->fd, path, 0);
    ending_forget(home, name);
}
