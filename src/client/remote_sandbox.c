#include "client/remote_sandbox.h"

#include "audit/signing.h"
#include "client/remote_server.h"
#include "wire/remote_link.h"
#include "wire/tunnel.h"

static int take_facts(struct cursor *answer, struct remote_facts *facts, struct error *err)
{
    const char *engine = cursor_str(answer);

    buffer_printf(&facts->policy, "%s", cursor_str(answer));
    facts->has_task = cursor_u32(answer) != 0;
    facts->has_secrets = cursor_u32(answer) != 0;
    snprintf(facts->workdir, sizeof(facts->workdir), "%s", cursor_str(answer));
    if (!cursor_finished(answer))
        return err_set(err, -EPROTO, "the server's answer is malformed");
    return tier_find_engine(engine, &facts->tier, err);
}

int remote_attach(const json_t *order, struct remote_facts *facts, struct error *err)
{
    AUTO_FREE char *text = json_dumps(order, JSON_COMPACT);
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    if (!text)
        return err_set(err, -EINVAL, "an option is not UTF-8 text");
    buffer_put_str(&body, text);
    if (body.len > TUNNEL_PACKET_MAX_BYTES)
        return err_set(err, -E2BIG, "the policy and the prompt may have 1 MiB together");
    int link = remote_start_link(err);
    if (link < 0)
        return link;
    if (monitor_send(link, REMOTE_ATTACH, &body, NULL, 0) < 0)
        return err_sys(err, "reach cloche-remote");
    int r = monitor_ask(MONITOR_REMOTE_FACTS, NULL, &answer, err);
    if (r < 0)
        return r;
    return take_facts(&answer.body, facts, err);
}

struct log remote_log(const struct remote_facts *facts)
{
    return (struct log){.fd = -1, .is_own = !facts->has_task, .is_remote = true};
}

int remote_sandbox_begin(struct log *log, const char *name, unsigned labels, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, name);
    buffer_put_u32(&body, labels);
    int r = monitor_ask(MONITOR_REMOTE_BEGIN, &body, &answer, err);
    if (r < 0)
        return r;
    const char *id = cursor_str(&answer.body);
    if (!log_is_sandbox_id(id))
        return err_set(err, -EPROTO, "the server's answer is malformed");
    snprintf(log->sandbox, sizeof(log->sandbox), "%s", id);
    return 0;
}

void remote_sandbox_end(const struct log *log, const char *cause)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored; /* it ends with the connection in any case */

    buffer_put_str(&body, log->sandbox);
    buffer_put_str(&body, cause);
    monitor_ask(MONITOR_REMOTE_END, &body, NULL, &ignored);
}

int remote_fetch_receipt(struct buffer *envelope, struct error *err)
{
    for (bool is_first = true;; is_first = false) {
        AUTO_PACKET struct packet answer = {0};
        AUTO_BUFFER struct buffer body = {0};

        buffer_put_u32(&body, is_first);
        int r = monitor_ask(MONITOR_REMOTE_RECEIPT, &body, &answer, err);
        if (r < 0)
            return r;
        size_t len = cursor_left(&answer.body);
        if (len == 0)
            return 0;
        buffer_put(envelope, cursor_take(&answer.body, len), len);
        if (envelope->failed || envelope->len > ENVELOPE_MAX_BYTES)
            return err_set(err, -EFBIG, "the server's receipt is too large");
    }
}
