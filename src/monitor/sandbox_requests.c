/* The client never gets a socket on which a keeper would take a claim or a folder from it. The
 * monitor makes the claim itself, and passes on only the session requests that are listed here. */
#include "monitor/sandbox_requests.h"

#include "client/sandbox.h"
#include "client/server_link.h"
#include "client/session_link.h"
#include "monitor/sandbox_log_requests.h"
#include "run/host_mounts.h"
#include "run/mounts_seal.h"

#include <sys/socket.h>

/* A field of the spec that is not named here keeps the grant's value, or else is zero. */
static struct sandbox_spec allowed_spec(const struct monitor_grant *grant,
                                        const struct sandbox_spec *asked)
{
    struct sandbox_spec spec = {
        .tier = asked->tier,
        .template = asked->template,
        .limits = asked->limits,
        .sealed_mounts = asked->sealed_mounts,
        .cold = asked->cold,
        .needs_server = true,
        .lifetime = asked->lifetime,       /* which its name agrees with */
        .is_session = asked->name != NULL, /* one without is for a single run */
        .sudo = asked->sudo,
        .policy = asked->policy, /* the keeper holds it to the server's ceiling */
        .public_only = asked->public_only,
        .keyring = asked->keyring, /* it cannot forge an operator's seal */
    };

    if (grant->spec)
        spec = *grant->spec;
    spec.name = asked->name;
    spec.image = asked->image ?: spec.image;
    spec.saved = asked->saved;
    spec.runtime_copy = asked->runtime_copy;
    spec.is_clone = asked->is_clone;
    spec.labels |= asked->labels;
    spec.transferred_bytes = asked->transferred_bytes;
    return spec;
}

static bool is_same_spec(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    AUTO_BUFFER struct buffer first = {0};
    AUTO_BUFFER struct buffer second = {0};

    sandbox_spec_put(&first, a);
    sandbox_claim_put(&first, a);
    sandbox_spec_put(&second, b);
    sandbox_claim_put(&second, b);
    return !first.failed && !second.failed && first.len == second.len &&
           memcmp(first.data, second.data, first.len) == 0;
}

static bool has_own_names(const struct monitor_grant *grant, const struct sandbox_spec *spec)
{
    if (spec->name && !monitor_is_own_name(grant, spec->name))
        return false;
    if (spec->image && !monitor_allows_image(grant, spec->image))
        return false;
    if (spec->saved && !(spec->image && monitor_is_own_name(grant, spec->saved)))
        return false;
    if (spec->runtime_copy && !(spec->saved && monitor_is_digest(spec->runtime_copy)))
        return false;
    return true;
}

static int take_spec(struct monitor_call *call, struct sandbox_spec *ret_spec, struct error *err)
{
    const struct monitor_grant *grant = call->grant;
    struct sandbox_spec asked;

    int r = sandbox_spec_take(call->body, &asked, err);
    if (r < 0)
        return r;
    r = sandbox_claim_take(call->body, &asked, err);
    if (r < 0)
        return r;

    *ret_spec = allowed_spec(grant, &asked);
    asked.labels = ret_spec->labels;
    if (!has_own_names(grant, &asked) || !is_same_spec(&asked, ret_spec) ||
        (ret_spec->is_session && !asked.name))
        return err_set(err, -EPERM, "the monitor does not start such a sandbox for this process");
    return 0;
}

static int open_with_mounts(struct sandbox *sandbox, const struct home *home,
                            struct sandbox_spec spec, struct error *err)
{
    AUTO_BUFFER struct buffer mounts = {0};

    int r = spec.sealed_mounts ? mounts_unseal(home, &spec, &mounts, err) : 0;
    if (r < 0)
        return r;
    r = sandbox_open(sandbox, home, &spec, err);
    if (r < 0)
        return r;
    r = host_mounts_provide(sandbox, &spec, false, err);
    if (r < 0)
        sandbox_end(sandbox);
    return r;
}

int on_sandbox_open(struct monitor_call *call, struct error *err)
{
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    const struct monitor_grant *grant = call->grant;
    struct sandbox_spec spec;
    AUTO_LOG(log);

    int r = take_spec(call, &spec, err);
    if (r < 0)
        return r;
    const char *task = cursor_str(call->body);
    const char *id = cursor_str(call->body);
    r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (*task && !spec.log) {
        r = monitor_open_log(grant, task, &log, NULL, err);
        if (r < 0)
            return r;
        spec.log = &log;
    }
    if (spec.log && !spec.log->is_own)
        snprintf(spec.log->sandbox, sizeof(spec.log->sandbox), "%s", id);

    r = open_with_mounts(&sandbox, grant->home, spec, err);
    if (r < 0)
        return r;
    sandbox_facts_put(&call->answer, &sandbox);
    if (spec.lifetime == LIFETIME_ATTACHED)
        call->answer_fd = take_fd(&sandbox.control_fd);
    /* Now, because sandbox_close() waits for as long as a keeper that we have started runs. */
    monitor_answer(call);
    return 0;
}

static bool may_pass_on(const struct monitor_call *call, uint32_t request,
                        const struct buffer *body)
{
    struct cursor fields = cursor_over(body->data, body->len);

    switch (request) {
    case SESSION_DIAL:
    case SESSION_SEARCH:
        return monitor_is_unix_socket(call->attached_fd, SOCK_STREAM);
    case SESSION_POLICY: /* a client whose spec is fixed can only close the network */
        return call->attached_fd < 0 && (!call->grant->spec || !*cursor_str(&fields));
    case SESSION_KEYRING:
    case SESSION_NETWORK:
        return call->attached_fd < 0 && !call->grant->spec;
    case SESSION_MASKS:
    case SESSION_TRANSFER:
    case SESSION_USAGE:
    case SESSION_ACTIVITY:
    case SESSION_DENIALS:
    case SESSION_LABELS:
    case SESSION_FREEZE:
    case SESSION_RESUME:
        return call->attached_fd < 0;
    default:
        return false;
    }
}

/* The server shows what the sandboxes of `cloche mcp` use, and can ask nothing else of them. */
static bool may_measure(const struct monitor_call *call, const char *name, uint32_t request)
{
    const struct monitor_grant any_attached = {.prefix = SESSION_ATTACHED};

    return request == SESSION_USAGE && !call->grant->spec &&
           monitor_is_own_name(&any_attached, name);
}

int on_session_ask(struct monitor_call *call, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    const char *name = cursor_str(call->body);
    uint32_t request = cursor_u32(call->body);
    size_t len = cursor_left(call->body);

    buffer_put(&body, cursor_take(call->body, len), call->body->failed ? 0 : len);
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!monitor_is_own_name(call->grant, name) && !may_measure(call, name, request))
        return err_set(err, -ESRCH, "the sandbox was not found");
    if (!may_pass_on(call, request, &body))
        return err_set(err, -EPERM, "the monitor does not pass on request %u", request);
    int fd = session_send(call->grant->home, name, request, &body, call->attached_fd, err);
    if (fd < 0)
        return fd;
    call->answer_fd = fd;
    if (shutdown(fd, SHUT_WR) < 0)
        return err_sys(err, "end the request to the sandbox");
    return 0;
}

int on_session_exists(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    bool exists = monitor_is_own_name(call->grant, name) && session_exists(call->grant->home, name);
    buffer_put_u32(&call->answer, exists);
    return 0;
}

int on_session_end(struct monitor_call *call, struct error *err)
{
    const char *name = monitor_take_own_name(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    session_end(call->grant->home, name);
    return 0;
}

int on_session_list(struct monitor_call *call, struct error *err)
{
    json_auto_t *names = json_array();

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = session_list(call->grant->home, names, err);
    if (r < 0)
        return r;
    monitor_put_names(call, names);
    return 0;
}

int on_session_list_attached(struct monitor_call *call, struct error *err)
{
    json_auto_t *names = json_array();

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = session_list_attached(call->grant->home, names, err);
    if (r < 0)
        return r;
    monitor_put_names(call, names);
    return 0;
}

int on_ending_find(struct monitor_call *call, struct error *err)
{
    const char *name = monitor_take_own_name(call);
    int64_t date_ms = 0;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    buffer_put_u32(&call->answer, ending_find(call->grant->home, name, &date_ms));
    buffer_put_u64(&call->answer, (uint64_t)date_ms);
    return 0;
}

int on_ending_latest(struct monitor_call *call, struct error *err)
{
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    buffer_put_u64(&call->answer, ending_latest(call->grant->home));
    return 0;
}

int on_status(struct monitor_call *call, struct error *err)
{
    json_auto_t *status = NULL;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = server_status(call->grant->home, &status, err);
    if (r < 0)
        return r;
    AUTO_FREE char *text = json_dumps(status, JSON_COMPACT);
    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    buffer_put_str(&call->answer, text);
    return 0;
}
