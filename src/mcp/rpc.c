#include "mcp/rpc.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "mcp/instructions.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

#define MESSAGE_MAX_BYTES (16 * MIB)
#define READ_BYTES (64 * KIB)
#define STATELESS_REVISION "2026-07-28"
#define META "io.modelcontextprotocol/"

enum rpc_error {
    RPC_PARSE = -32700,
    RPC_REQUEST = -32600,
    RPC_METHOD = -32601,
    RPC_PARAMS = -32602,
    RPC_INTERNAL = -32603,
    RPC_REVISION = -32022,
};

static const char *const handshake_revisions[] = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                  "2024-11-05"};

struct server {
    const struct run *run;
    const char *workdir;
    struct policy policy; /* of its sandboxes */
    struct buffer line;
    bool skipping; /* the rest of a line that is too long */
    bool input_ended, output_failed;
    struct call_queue *calls;
};

static const char *revision_of(const json_t *request)
{
    return json_get_text(json_object_get(json_object_get(request, "params"), "_meta"),
                         META "protocolVersion", NULL);
}

static json_t *identity(void)
{
    return json_pack("{s:s, s:s}", "name", "cloche", "version", CLOCHE_VERSION);
}

static void send_message(struct server *server, const json_t *request, const char *key,
                         json_t *value)
{
    json_t *id = json_object_get(request, "id");
    json_auto_t *message =
        json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id",
                  json_is_string(id) || json_is_number(id) ? id : NULL, key, value);
    struct error ignored;

    server->output_failed |= json_print(message, &ignored) < 0;
}

static void refuse(struct server *server, const json_t *request, enum rpc_error code,
                   const char *message)
{
    json_t *data = code == RPC_REVISION ? json_pack("{s:[s], s:s}", "supported", STATELESS_REVISION,
                                                    "requested", revision_of(request))
                                        : NULL;

    send_message(server, request, "error",
                 json_pack("{s:i, s:s, s:o*}", "code", code, "message", message, "data", data));
}

static void answer(struct server *server, const json_t *request, json_t *result, bool cacheable)
{
    if (revision_of(request))
        json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
                                                 "_meta", META "serverInfo", identity()));
    if (revision_of(request) && cacheable)
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    if (result)
        send_message(server, request, "result", result);
    else
        refuse(server, request, RPC_INTERNAL, "the server is out of memory");
}

static json_t *introduce(const struct server *server, const json_t *params, bool is_handshake)
{
    json_t *result = json_pack("{s:{s:{}}, s:o}", "capabilities", "tools", "instructions",
                               instructions_write(server->run, server->workdir, &server->policy));
    const char *revision = handshake_revisions[0];

    for (size_t i = 0; i < ARRAY_LEN(handshake_revisions); i++) {
        if (str_equal(json_get_text(params, "protocolVersion", ""), handshake_revisions[i]))
            revision = handshake_revisions[i];
    }
    json_object_update_new(
        result, is_handshake
                    ? json_pack("{s:s, s:o}", "protocolVersion", revision, "serverInfo", identity())
                    : json_pack("{s:[s]}", "supportedVersions", STATELESS_REVISION));
    return result;
}

static json_t *list_tools(const struct server *server)
{
    return json_pack("{s:o}", "tools",
                     tools_list(server->run, instructions_has_network(&server->policy)));
}

static void answer_call(void *server, const json_t *request, json_t *result)
{
    answer(server, request, result, false);
}

static void queue_call(struct server *server, json_t *request, size_t size)
{
    const json_t *params = json_object_get(request, "params");
    const json_t *arguments = json_object_get(params, "arguments");
    const struct tool *tool = tools_find(json_get_text(params, "name", ""));

    if (!tool)
        refuse(server, request, RPC_PARAMS, "there is no such tool; tools/list has them");
    else if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        refuse(server, request, RPC_PARAMS, "the arguments must be an object");
    else if (!call_queue_add(server->calls, tool, request, size))
        refuse(server, request, RPC_INTERNAL,
               "too many calls are waiting; await their results first");
}

static void on_line(struct server *server, const uint8_t *line, size_t len)
{
    json_auto_t *request =
        json_loadb((const char *)line, len, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    const json_t *params = json_object_get(request, "params");
    const char *method = json_get_text(request, "method", NULL), *revision = revision_of(request);

    if (!request) {
        refuse(server, NULL, RPC_PARSE, "the line is not JSON");
    } else if (!method) {
        if (!json_object_get(request, "result") && !json_object_get(request, "error"))
            refuse(server, request, RPC_REQUEST, "send one request on each line, with a method");
    } else if (!json_object_get(request, "id")) {
        if (str_equal(method, "notifications/cancelled") && json_object_get(params, "requestId"))
            call_queue_cancel(server->calls, json_object_get(params, "requestId"));
    } else if (revision && !str_equal(revision, STATELESS_REVISION)) {
        refuse(server, request, RPC_REVISION, "this revision of the protocol is not spoken here");
    } else if (str_equal(method, "initialize") || str_equal(method, "server/discover")) {
        answer(server, request, introduce(server, params, *method == 'i'), true);
    } else if (str_equal(method, "tools/list")) {
        answer(server, request, list_tools(server), true);
    } else if (str_equal(method, "tools/call")) {
        queue_call(server, request, len);
    } else if (str_equal(method, "ping")) {
        answer(server, request, json_object(), false);
    } else {
        refuse(server, request, RPC_METHOD, "this server has only tools");
    }
}

static void end_line(struct server *server)
{
    struct buffer *line = &server->line;

    if (server->skipping || line->failed)
        refuse(server, NULL, RPC_REQUEST, "a message may have at most 16 MiB");
    else if (line->len > 1 || (line->len == 1 && *line->data != '\r'))
        on_line(server, line->data, line->len);
    buffer_done(line);
    server->skipping = false;
}

static void read_input(struct server *server)
{
    uint8_t chunk[READ_BYTES];
    ssize_t n = read(STDIN_FILENO, chunk, sizeof(chunk));

    server->input_ended = n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR);
    if (server->input_ended)
        end_line(server);
    for (size_t at = 0, len; (ssize_t)at < n; at += len + 1) {
        const uint8_t *end = memchr(chunk + at, '\n', (size_t)n - at);
        len = end ? (size_t)(end - chunk) - at : (size_t)n - at;
        server->skipping |= server->line.len + len > MESSAGE_MAX_BYTES;
        if (!server->skipping)
            buffer_put(&server->line, chunk + at, len);
        if (end)
            end_line(server);
    }
}

/* Returns whether to go on. */
static bool take_turn(struct server *server, int signal_fd)
{
    enum {
        SIGNALS,
        OUTPUT,
        INPUT,
        DONE,
    };

    uint64_t due_ms = call_queue_advance(server->calls);
    struct pollfd fds[] = {
        [SIGNALS] = {signal_fd, POLLIN, 0},
        [OUTPUT] = {STDOUT_FILENO, 0, 0},
        [INPUT] = {server->input_ended ? -1 : STDIN_FILENO, POLLIN, 0},
        [DONE] = {server->calls->done_fd, POLLIN, 0},
    };
    if (server->output_failed || (server->input_ended && !server->calls->first) ||
        TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), poll_timeout(due_ms))) < 0 ||
        fds[SIGNALS].revents || fds[OUTPUT].revents)
        return false;
    if (fds[DONE].revents)
        eventfd_read(server->calls->done_fd, &(eventfd_t){0});
    if (fds[INPUT].revents)
        read_input(server);
    return true;
}

int mcp_serve(struct mcp_session *mcp, struct call_queue *calls, struct error *err)
{
    AUTO_CLOSE int signal_fd =
        process_watch_signals((const int[]){SIGTERM, SIGINT, SIGHUP, 0}, err);
    struct server server = {mcp->common.run, mcp->common.workdir, .calls = calls};

    if (signal_fd < 0)
        return signal_fd;
    *calls = (struct call_queue){mcp, answer_call, &server, .done_fd = eventfd(0, EFD_CLOEXEC)};
    if (calls->done_fd < 0)
        return err_sys(err, "prepare to serve");
    int r = policy_load(&server.policy, server.run->sandbox.policy ?: "", err);
    while (r >= 0 && take_turn(&server, signal_fd))
        continue;
    call_queue_stop(calls);
    policy_done(&server.policy);
    buffer_done(&server.line);
    return MIN(r, 0);
}
