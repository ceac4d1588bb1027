/* cloche-secrets: gives one sandbox's proxy that sandbox's secrets, and nothing else. Standard
 * input is its keeper's socket, and it ends when that closes. See proxy_protocol.h.
 */
#include "base/io.h"
#include "base/packet.h"
#include "egress/proxy_protocol.h"
#include "egress/secret_search.h"

#include <poll.h>
#include <sys/prctl.h>

#define LINK_FD STDIN_FILENO

static int send_failure(const struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, err->text);
    packet_send(LINK_FD, SECRETS_FAILED, &body, NULL, 0);
    return EXIT_FAILURE;
}

static int on_keyring(struct secret_set *set, struct cursor *body, int *proxy_fd, struct error *err)
{
    struct digest_hex before = digest_of(set->layout.data, set->layout.len);
    AUTO_BUFFER struct buffer answer = {0};

    int r = secret_set_load_keyring(set, keyring_take(body), err);
    if (r < 0)
        return r;
    bool has_changed = !str_equal(before.text, digest_of(set->layout.data, set->layout.len).text);
    if (has_changed) /* its numbers would now mean other secrets, for other hosts */
        close_fd(proxy_fd);
    buffer_put_u32(&answer, has_changed);
    buffer_put_u32(&answer, json_array_size(set->headers) > 0);
    for (size_t i = 0; i < set->secret_count; i++)
        buffer_put_str(&answer, set->secrets[i].definition.secret.name);
    if (packet_send(LINK_FD, SECRETS_READY, &answer, NULL, 0) < 0)
        return err_sys(err, "answer the keeper");
    return 0;
}

static int serve_keeper(struct secret_set *set, int *proxy_fd, struct error *err)
{
    AUTO_PACKET struct packet packet = {0};

    if (packet_receive(LINK_FD, &packet) < 0)
        return err_sys(err, "hear from the keeper");
    if (packet.type == SECRETS_KEYRING)
        return on_keyring(set, &packet.body, proxy_fd, err);
    if (packet.type == SECRETS_SEARCH && packet.fd_count == 1) {
        secret_search_serve(set, packet.fds[0]);
        return 0;
    }
    if (packet.type != SECRETS_ATTACH || packet.fd_count != 1)
        return err_set(err, -EPROTO, "the keeper's request is malformed");
    close_fd(proxy_fd);
    *proxy_fd = take_fd(&packet.fds[0]);
    /* A proxy that does not read must not keep the keeper waiting. */
    if (set_nonblocking(*proxy_fd) < 0 ||
        packet_send(*proxy_fd, SECRETS_LAYOUT, &set->layout, NULL, 0) < 0)
        close_fd(proxy_fd);
    return 0;
}

static void serve_proxy(struct secret_set *set, int *proxy_fd)
{
    AUTO_PACKET struct packet packet = {0};
    AUTO_BUFFER struct buffer answer = {0};

    if (packet_receive(*proxy_fd, &packet) < 0 || packet.type != SECRETS_ASK ||
        !secret_set_answer(set, &packet.body, &answer) ||
        packet_send(*proxy_fd, SECRETS_VALUE, &answer, NULL, 0) < 0)
        close_fd(proxy_fd);
}

int main(void)
{
    static struct secret_set set;
    AUTO_PACKET struct packet packet = {0};
    AUTO_CLOSE int proxy_fd = -1;
    struct error err;

    prctl(PR_SET_DUMPABLE, 0);
    if (packet_receive(LINK_FD, &packet) < 0 || packet.type != SECRETS_START) {
        fprintf(stderr, "This program is started by cloche.\n");
        return EXIT_FAILURE;
    }
    if (secret_set_load_policy(&set, cursor_str(&packet.body), &err) < 0)
        return send_failure(&err);
    packet_send(LINK_FD, SECRETS_READY, NULL, NULL, 0);

    for (;;) {
        struct pollfd fds[] = {{LINK_FD, POLLIN, 0}, {proxy_fd, POLLIN, 0}};

        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) < 0)
            return EXIT_FAILURE;
        int r = fds[0].revents ? serve_keeper(&set, &proxy_fd, &err) : 0;
        if (r < 0)
            return r == -ECONNRESET ? EXIT_SUCCESS : send_failure(&err);
        if (!fds[0].revents)
            serve_proxy(&set, &proxy_fd);
    }
}
