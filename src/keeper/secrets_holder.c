#include "keeper/secrets_holder.h"

#include "base/packet.h"
#include "egress/placeholder.h"
#include "egress/proxy_protocol.h"
#include "egress/secrets_spawn.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define ANSWER_MS 40000 /* it may be waiting for a secret's command */

void secrets_holder_adopt(struct secrets_holder *holder, int fd)
{
    holder->fd = fd;
    holder->live = holder->is_clients = true;
}

static void stop(struct secrets_holder *holder)
{
    if (holder->live)
        close_fd(&holder->fd);
    if (holder->pid && kill(holder->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(holder->pid, NULL, 0));
    holder->pid = 0;
    holder->live = holder->is_loaded = false;
}

void secrets_holder_done(struct secrets_holder *holder)
{
    stop(holder);
    buffer_done(&holder->keyring);
    json_decref(holder->placeholders);
    *holder = (struct secrets_holder){0};
}

void secrets_holder_set(struct secrets_holder *holder, struct cursor keyring)
{
    buffer_done(&holder->keyring);
    buffer_put(&holder->keyring, keyring.data, keyring.len);
    holder->is_loaded = false;
}

bool secrets_holder_has_died(const struct secrets_holder *holder)
{
    return holder->live && poll(&(struct pollfd){holder->fd, POLLIN, 0}, 1, 0) > 0;
}

static int start(struct secrets_holder *holder, struct error *err)
{
    if (secrets_holder_has_died(holder))
        stop(holder);
    if (holder->live)
        return 0;
    if (holder->is_clients)
        return err_set(err, -EPIPE, "cloche-secrets has stopped");
    int fd = secrets_spawn("", &holder->pid, err);
    if (fd < 0)
        return fd;
    holder->fd = fd;
    holder->live = true;
    return 0;
}

static int send_keyring(struct secrets_holder *holder, bool *ret_needs_proxy, struct error *err)
{
    struct cursor keyring = cursor_over(holder->keyring.data, holder->keyring.len);
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    int r = start(holder, err);
    if (r < 0)
        return r;
    keyring_put(&body, keyring);
    if (packet_send(holder->fd, SECRETS_KEYRING, &body, NULL, 0) < 0)
        return err_sys(err, "reach cloche-secrets");
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){holder->fd, POLLIN, 0}, 1, ANSWER_MS)) <= 0)
        return err_set(err, -ETIMEDOUT, "cloche-secrets does not answer");
    if (packet_receive(holder->fd, &answer) < 0)
        return err_sys(err, "hear from cloche-secrets");
    if (answer.type != SECRETS_READY)
        return err_set(err, -EINVAL, "%s", cursor_str(&answer.body));

    const char *seed = keyring_take_head(&keyring).seed;
    *ret_needs_proxy = cursor_u32(&answer.body) != 0;
    holder->guards_hosts = cursor_u32(&answer.body) != 0 || cursor_left(&answer.body) > 0;
    json_decref(holder->placeholders);
    holder->placeholders = json_object();
    while (!answer.body.failed && cursor_left(&answer.body) > 0)
        placeholder_set_variables(holder->placeholders, seed, cursor_str(&answer.body));
    return 0;
}

int secrets_holder_load(struct secrets_holder *holder, bool *ret_needs_proxy, struct error *err)
{
    struct cursor entries = cursor_over(holder->keyring.data, holder->keyring.len);

    *ret_needs_proxy = false;
    if (holder->is_loaded)
        return 0;
    keyring_take_head(&entries);
    if (!holder->is_clients && !holder->keyring.failed && cursor_left(&entries) == 0) {
        *ret_needs_proxy = holder->guards_hosts;
        secrets_holder_done(holder);
        return 0;
    }
    int r = holder->keyring.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
    if (r == 0 && holder->keyring.len == 0)
        r = keyring_draw(&holder->keyring, err);
    if (r == 0)
        r = send_keyring(holder, ret_needs_proxy, err);
    if (r < 0)
        stop(holder);
    holder->is_loaded = r == 0;
    return r;
}

int secrets_holder_attach(struct secrets_holder *holder, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    bool ignored;

    if (secrets_holder_has_died(holder))
        stop(holder);
    int r = secrets_holder_load(holder, &ignored, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ||
        packet_send(holder->fd, SECRETS_ATTACH, NULL, &ends[0], 1) < 0)
        return err_sys(err, "join the proxy to cloche-secrets");
    return take_fd(&ends[1]);
}

void secrets_holder_search(const struct secrets_holder *holder, int fd)
{
    if (!holder->live)
        return;
    if (poll(&(struct pollfd){holder->fd, POLLOUT, 0}, 1, 0) > 0)
        packet_send(holder->fd, SECRETS_SEARCH, NULL, &fd, 1);
    else
        send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); /* which is no answer, and so a failure */
}
