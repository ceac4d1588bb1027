#include "egress/secrets_spawn.h"

#include "base/packet.h"
#include "base/paths.h"
#include "base/process.h"
#include "egress/proxy_protocol.h"

#include <sys/socket.h>

int secrets_spawn(const char *policy, pid_t *ret_pid, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};
    char program[PATH_MAX];

    buffer_put_str(&body, policy);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        packet_send(link[0], SECRETS_START, &body, NULL, 0) < 0)
        return err_sys(err, "create a socket for the secrets");
    int r = helper_path("cloche-secrets", program, err);
    if (r < 0)
        return r;
    r = process_start((const char *const[]){program, NULL}, (const int[]){link[1], -1, -1},
                      PROCESS_DETACH, ret_pid, err);
    if (r < 0)
        return r;
    close_fd(&link[1]);
    if (packet_receive(link[0], &answer) < 0)
        return err_sys(err, "hear from cloche-secrets");
    return answer.type == SECRETS_READY ? take_fd(&link[0])
                                        : err_set(err, -EINVAL, "%s", cursor_str(&answer.body));
}
