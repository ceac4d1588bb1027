/* cloche-secrets: gives one sandbox's proxy the secrets that its policy names, and nothing else of
 * the client's. Standard input is its socket, and it ends when that closes. See proxy_protocol.h.
 */
#include "base/packet.h"
#include "egress/proxy_protocol.h"
#include "egress/source.h"

#include <sys/prctl.h>

#define LINK_FD STDIN_FILENO

static void send_failure(const struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, err->text);
    packet_send(LINK_FD, SECRETS_FAILED, &body, NULL, 0);
}

static void answer(struct source *source, const struct secret *secret)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error err;

    if (source_refresh(source, secret, &err) < 0) {
        send_failure(&err);
        return;
    }
    buffer_put_str(&body, source_get(source, "SecretAccessKey"));
    buffer_put_str(&body, secret->signs ? source_get(source, "AccessKeyId") : "");
    buffer_put_str(&body, secret->signs ? source_get(source, "SessionToken") : "");
    packet_send(LINK_FD, SECRETS_VALUE, &body, NULL, 0);
}

int main(void)
{
    static struct source sources[POLICY_MAX_SECRETS];
    AUTO_PACKET struct packet packet = {0};
    AUTO_POLICY struct policy policy = {0};
    struct error err;

    prctl(PR_SET_DUMPABLE, 0);
    if (packet_receive(LINK_FD, &packet) < 0 || packet.type != SECRETS_START) {
        fprintf(stderr, "This program is started by cloche.\n");
        return EXIT_FAILURE;
    }
    int r = policy_load(&policy, cursor_str(&packet.body), &err);
    for (size_t i = 0; r == 0 && i < policy.secret_count; i++) {
        r = source_refresh(&sources[i], &policy.secrets[i], &err);
        if (r < 0)
            r = err_wrap(&err, r, "the secret %s", policy.secrets[i].name);
    }
    if (r < 0) {
        send_failure(&err);
        return EXIT_FAILURE;
    }

    packet_send(LINK_FD, SECRETS_VALUE, NULL, NULL, 0);
    while (packet_receive(LINK_FD, &packet) == 0) {
        uint32_t index = cursor_u32(&packet.body);
        if (packet.type != SECRETS_ASK || !cursor_finished(&packet.body) ||
            index >= policy.secret_count)
            return EXIT_FAILURE;
        answer(&sources[index], &policy.secrets[index]);
    }
    return EXIT_SUCCESS;
}
