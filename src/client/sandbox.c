#include "client/sandbox.h"

#include "client/keeper_spawn.h"
#include "client/remote_server.h"
#include "client/server_link.h"
#include "client/session_link.h"
#include "egress/keyring.h"
#include "egress/secrets_spawn.h"
#include "tiers/disk_folder.h"
#include "wire/control.h"
#include "wire/monitor_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static int claim(struct sandbox *sandbox, const struct sandbox_spec *spec, int secrets_fd,
                 bool pooled, struct error *err)
{
    const struct log *log = spec->log;
    const int attached[] = {log ? log->fd : -1, secrets_fd};
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    /* Ahead of CONTROL_READY, which hurries a start in the background. If the keeper has gone, its
     * reason is still there to be read. */
    sandbox_claim_put(&body, spec);
    buffer_put_str(&body, log ? log->task : "");
    buffer_put_str(&body, log ? log->sandbox : "");
    if (packet_send(sandbox->control_fd, CONTROL_CLAIM, &body, attached + !log,
                    (log != NULL) + (secrets_fd >= 0)) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return err_sys(err, "claim the sandbox");

    int r = control_expect(sandbox->control_fd, CONTROL_READY, &answer, err);
    if (r < 0)
        return r;
    bool restored = cursor_u32(&answer.body) != 0;
    sandbox->started_from = pooled ? "pool" : restored ? "snapshot" : "boot";
    r = control_expect(sandbox->control_fd, CONTROL_CLAIMED, &answer, err);
    if (r < 0)
        return r;
    snprintf(sandbox->image.text, sizeof(sandbox->image.text), "%s", cursor_str(&answer.body));
    snprintf(sandbox->runtime_copy.text, sizeof(sandbox->runtime_copy.text), "%s",
             cursor_str(&answer.body));
    sandbox->has_no_disk = cursor_u32(&answer.body) != 0;
    return 0;
}

/* Returns the control socket of a sandbox that nobody has claimed, and sets its limits. */
static int find_keeper(struct sandbox *sandbox, const struct sandbox_spec *spec, bool *ret_pooled,
                       struct error *err)
{
    sandbox->limits = spec->limits;
    if (spec->alone)
        return keeper_spawn(spec, NEED_NOW, "", &sandbox->keeper, err);

    int fd = server_take(sandbox->home, spec, ret_pooled, &sandbox->limits, err);
    /* A server that does not answer may have a ceiling, which a policy must not escape. */
    bool does_without = fd == -ENOTCONN || (fd == -ETIME && !spec->policy);
    if (does_without && spec->lifetime == LIFETIME_ATTACHED && !spec->needs_server)
        return keeper_spawn(spec, NEED_NOW, "", &sandbox->keeper, err);
    return fd;
}

static int take_name(struct sandbox *sandbox, const struct sandbox_spec *spec, struct error *err)
{
    if (spec->is_session && !spec->name)
        return session_draw_attached_name(sandbox->name, err);
    snprintf(sandbox->name, sizeof(sandbox->name), "%s", spec->name ?: "");
    return 0;
}

void sandbox_facts_put(struct buffer *buf, const struct sandbox *sandbox)
{
    buffer_put_str(buf, sandbox->started_from);
    buffer_put_str(buf, sandbox->image.text);
    buffer_put_str(buf, sandbox->runtime_copy.text);
    buffer_put_u32(buf, sandbox->has_no_disk);
    limits_put(buf, &sandbox->limits);
}

static void take_facts(struct cursor *cur, struct sandbox *sandbox)
{
    const char *from = cursor_str(cur);

    sandbox->started_from = str_equal(from, "pool")       ? "pool"
                            : str_equal(from, "snapshot") ? "snapshot"
                                                          : "boot";
    snprintf(sandbox->image.text, sizeof(sandbox->image.text), "%s", cursor_str(cur));
    snprintf(sandbox->runtime_copy.text, sizeof(sandbox->runtime_copy.text), "%s", cursor_str(cur));
    sandbox->has_no_disk = cursor_u32(cur) != 0;
    sandbox->limits = limits_take(cur);
}

static int open_through_monitor(struct sandbox *sandbox, const struct sandbox_spec *spec,
                                struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};
    struct sandbox_spec named = *spec;

    named.name = sandbox->name;
    sandbox_spec_put(&body, &named);
    sandbox_claim_put(&body, &named);
    buffer_put_str(&body, spec->log ? spec->log->task : "");
    buffer_put_str(&body, spec->log ? spec->log->sandbox : "");
    AUTO_CLOSE int reply = monitor_begin(MONITOR_SANDBOX_OPEN, &body, -1, err);
    if (reply < 0)
        return reply;
    int r = monitor_await(reply, &answer, err);
    if (r < 0)
        return r;
    take_facts(&answer.body, sandbox);
    if (answer.fd_count > 0) {
        sandbox->control_fd = take_fd(&answer.fds[0]);
        sandbox->monitor_fd = take_fd(&reply);
    }
    return 0;
}

/* A server's limits count only where the user has chosen none, since they bound what comes out. */
static int open_remotely(struct sandbox *sandbox, const struct sandbox_spec *spec,
                         struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, spec->log->sandbox);
    buffer_put_u32(&body, spec->labels);
    buffer_put_str(&body, spec->saved ?: "");
    AUTO_CLOSE int reply = monitor_begin(MONITOR_REMOTE_OPEN, &body, -1, err);
    if (reply < 0)
        return reply;
    int r = monitor_await(reply, &answer, err);
    if (r < 0)
        return r;
    take_facts(&answer.body, sandbox);
    snprintf(sandbox->name, sizeof(sandbox->name), "%s", cursor_str(&answer.body));
    if (answer.fd_count != 1)
        return err_set(err, -EPROTO, "the server's answer is malformed");
    sandbox->control_fd = take_fd(&answer.fds[0]);
    sandbox->monitor_fd = take_fd(&reply);
    const struct limits servers = sandbox->limits;
    sandbox->limits = spec->limits;
    limits_fill_in(&sandbox->limits, &servers);
    return limits_check(&sandbox->limits, err);
}

int sandbox_open(struct sandbox *sandbox, const struct home *home, const struct sandbox_spec *spec,
                 struct error *err)
{
    *sandbox = (struct sandbox)SANDBOX_NONE;
    sandbox->home = home;
    sandbox->labels = spec->labels;

    int r = sandbox_spec_check(spec, err);
    if (r < 0)
        return r;
    if (remote_is_on())
        return open_remotely(sandbox, spec, err);
    r = take_name(sandbox, spec, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return open_through_monitor(sandbox, spec, err);
    AUTO_CLOSE int secrets_fd =
        spec->has_secrets ? secrets_spawn(spec->policy, &(pid_t){0}, err) : -1;
    if (spec->has_secrets && secrets_fd < 0)
        return secrets_fd;

    /* One that died while it waited in the pool has run nothing, so another will do. That must be
     * the server's too, or it would lack the server's policy. */
    for (unsigned tries = 0;; tries++) {
        struct sandbox_spec claimed = *spec;
        bool pooled = false;

        int fd = find_keeper(sandbox, spec, &pooled, err);
        if (fd < 0)
            return fd;
        sandbox->control_fd = fd;
        claimed.limits = sandbox->limits;
        claimed.name = sandbox->name;
        r = claim(sandbox, &claimed, secrets_fd, pooled, err);
        if (!pooled || (r != -ECONNRESET && r != -EPIPE) || tries == POOL_MAX_SIZE)
            return r;
        close_fd(&sandbox->control_fd);
    }
}

static void await_close(int fd)
{
    char ignored;

    while (fd >= 0 && read(fd, &ignored, 1) > 0)
        continue;
}

void sandbox_close(struct sandbox *sandbox)
{
    int status = 0;

    close_fd(&sandbox->control_fd);
    await_close(sandbox->monitor_fd);
    close_fd(&sandbox->monitor_fd);
    if (sandbox->keeper && TEMP_FAILURE_RETRY(waitpid(sandbox->keeper, &status, 0)) > 0 && status) {
        cgroup_sweep();
        disk_folder_sweep(sandbox->home);
    }
    sandbox->keeper = 0;
    denials_done(&sandbox->denials);
}

void sandbox_end(struct sandbox *sandbox)
{
    if (*sandbox->name)
        session_end(sandbox->home, sandbox->name);
    sandbox_close(sandbox);
    *sandbox->name = '\0';
}

void sandbox_fetch_denials(struct sandbox *sandbox)
{
    AUTO_PACKET struct packet answer = {0};
    struct error ignored;

    if (session_ask(sandbox->home, sandbox->name, SESSION_DENIALS, NULL, &answer, &ignored) == 0)
        denials_take(&answer.body, &sandbox->denials);
}

int sandbox_set_keyring(int control_fd, struct cursor keyring, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};

    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_sys(err, "create a pipe");
    keyring_put(&body, keyring);
    if (packet_send(control_fd, CONTROL_KEYRING, &body, &ends[1], 1) < 0)
        return err_sys(err, "reach the sandbox");
    close_fd(&ends[1]);
    await_close(ends[0]);
    return 0;
}

void sandbox_mask(const struct sandbox *sandbox, const json_t *masks)
{
    AUTO_BUFFER struct buffer body = {0};

    session_put_masks(&body, masks);
    if (body.len > 0) /* if the keeper has gone, the next call says so */
        packet_send(sandbox->control_fd, CONTROL_MASKS, &body, NULL, 0);
}

void sandbox_abort(const struct sandbox *sandbox)
{
    /* The keeper's end closes when it exits, which it does last of all. */
    if (sandbox->control_fd >= 0 && shutdown(sandbox->control_fd, SHUT_WR) == 0)
        await_close(sandbox->control_fd);
    if (sandbox->keeper)
        waitpid(sandbox->keeper, NULL, 0);
}

int sandbox_call(struct sandbox *sandbox, const struct call_request *request, int lanes[LANE_COUNT],
                 struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    AUTO_LANES(theirs);

    buffer_put_u32(&body, ++sandbox->last_call);
    buffer_put_u32(&body, request->type);
    buffer_put_u32(&body, sandbox->labels);
    buffer_put_u64(&body, request->timeout_ms);
    buffer_put_u64(&body, request->out_limit);
    buffer_put_u64(&body, request->err_limit);
    if (request->body) {
        buffer_put(&body, request->body->data, request->body->len);
        body.failed |= request->body->failed;
    }
    if (lanes_open(theirs, lanes) < 0)
        return err_sys(err, "create pipes");
    /* If the keeper has gone the lanes just close, and sandbox_result() has the reason. */
    if (packet_send(sandbox->control_fd, CONTROL_CALL, &body, theirs, LANE_COUNT) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return err_sys(err, "call the sandbox");
    return 0;
}

int sandbox_result(struct sandbox *sandbox, struct call_result *ret_result, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = control_expect(sandbox->control_fd, CONTROL_RESULT, &answer, err);
    if (r < 0)
        return r;
    uint32_t call = cursor_u32(&answer.body);
    *ret_result = call_result_take(&answer.body, OUTCOME_TIMEOUT);
    sandbox->labels |= cursor_u32(&answer.body);
    denials_take(&answer.body, &sandbox->denials);
    if (call != sandbox->last_call || !cursor_finished(&answer.body))
        return err_set(err, -EPROTO, "the keeper's result is malformed");
    return 0;
}
