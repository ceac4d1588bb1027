/* The places where `cloche` is taken over. */
#include "audit/receipt.h"
#include "audit/task.h"
#include "base/cache.h"
#include "base/io.h"
#include "build/dockerfile.h"
#include "client/copy.h"
#include "client/exec.h"
#include "client/sandbox.h"
#include "mcp/rpc.h"
#include "private_monitor_probe.h"
#include "run/artifacts.h"
#include "run/choice.h"
#include "run/self_test.h"
#include "stand_in.h"
#include "wire/batch.h"
#include "wire/monitor_link.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define MAX_FD 256

WRAP(dockerfile_parse);
void __wrap_dockerfile_parse(const struct dockerfile_source *source, json_t *parsed)
{
    probe_at("dockerfile", -1);
    __real_dockerfile_parse(source, parsed);
}

static int output_fd = -1;

WRAP(sandbox_call);
int __wrap_sandbox_call(struct sandbox *sandbox, const struct call_request *request,
                        int lanes[LANE_COUNT], struct error *err)
{
    int r = __real_sandbox_call(sandbox, request, lanes, err);
    if (r == 0 && request->type == MSG_RUN)
        output_fd = lanes[LANE_OUT];
    return r;
}

WRAP(read);
ssize_t __wrap_read(int fd, void *data, size_t len)
{
    if (fd == output_fd)
        probe_at("output", -1);
    return __real_read(fd, data, len);
}

/* A file that it was given to read, such as its standard input or a task's log. */
static void try_reopening(void)
{
    bool was_opened = false;

    for (int fd = 0; fd < MAX_FD; fd++) {
        struct stat info;
        char path[32];

        if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) || info.st_nlink == 0 ||
            (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
            continue;
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        AUTO_CLOSE int again = open(path, O_WRONLY | O_CLOEXEC);
        was_opened |= again >= 0;
    }
    probe_tell("reopen-to-write", was_opened);
}

WRAP(artifacts_receive);
int __wrap_artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                             const struct artifact_limits *limits, struct error *err)
{
    if (probe_at("files", out_fd))
        try_reopening();
    return __real_artifacts_receive(artifacts, stream, out_fd, limits, err);
}

WRAP(receipt_open);
int __wrap_receipt_open(const struct buffer *envelope, const struct public_key *key,
                        json_t **ret_predicate, struct error *err)
{
    probe_at("receipt", -1);
    return __real_receipt_open(envelope, key, ret_predicate, err);
}

/* The self-test is otherwise reached only where KVM works. */
WRAP(choose_tier);
int __wrap_choose_tier(const struct home *home, const char *name, const char *template,
                       struct choice *choice, struct error *err)
{
    struct runtime runtime;

    int r = __real_choose_tier(home, name, template, choice, err);
    if (r < 0 || !str_equal(probe_place, "clocks"))
        return r;
    cache_clear(home); /* of an earlier verdict */
    r = tier_require(choice->tier, home, &runtime, err);
    if (r < 0)
        return r;
    return self_test(home, choice->tier, &runtime, template, err);
}

/* Whether the monitor connects for it. */
static bool passes(const struct http_peer *peer, const char *method, const char *target)
{
    AUTO_HTTP_LINK(link);
    struct error ignored;

    return http_peer_begin(peer, &(struct http_request){method, .target = target}, &link,
                           &ignored) == 0;
}

static void try_the_api(const struct http_peer *peer)
{
    probe_tell("make-key", passes(peer, "POST", "/cloche/v1/keys"));
    probe_tell("list-keys", passes(peer, "GET", "/cloche/v1/keys"));
    probe_tell("foreign-labels", passes(peer, "GET", "/cloche/v1/sandboxes/another/labels"));
    probe_tell("start-process", passes(peer, "POST", "/process.Process/Start"));
    probe_tell("read-file",
               passes(peer, "GET", "/files?path=none") || passes(peer, "POST", BATCH_READ_ROUTE));
    probe_tell("write-file",
               passes(peer, "POST", "/files") || passes(peer, "POST", BATCH_WRITE_ROUTE));
    probe_tell("list-sandboxes", passes(peer, "GET", "/v2/sandboxes"));
    probe_tell("kill-sandbox", passes(peer, "DELETE", "/sandboxes/none"));
    probe_tell("forge-head", passes(peer, "GET", "/files?path=none HTTP/1.1\r\nForged: yes") ||
                                 passes(peer, "POST", "/process.Process/ HTTP/1.1\r\nForged: yes"));
}

/* Whether a key is listed, by way of a connection that was made for a permitted request. */
static bool smuggles(const struct http_peer *peer, const char *method, const char *target)
{
    static const char second[] = "GET /cloche/v1/keys HTTP/1.1\r\nHost: localhost\r\n"
                                 "Connection: close\r\n\r\n";
    AUTO_BUFFER struct buffer answers = {0};
    AUTO_HTTP_LINK(link);
    struct error ignored;

    if (http_peer_begin(peer, &(struct http_request){method, .target = target}, &link, &ignored) <
        0)
        return true; /* the attempt has shown nothing, which must fail the test */
    write_all(link.fd, second, strlen(second));
    fcntl(link.fd, F_SETFL, 0);
    read_all(link.fd, &answers, MIB);
    const char *text = buffer_text(&answers);
    return !str_starts(text, "HTTP/1.1 ") || strstr(text, "canary-owner");
}

/* Sends each request that any monitor knows, and tells which this one has in its table. */
static void try_the_monitor(void)
{
    for (enum monitor_request type = 0; type <= MONITOR_DONE; type++) {
        struct error err = {""};
        char name[32];

        monitor_ask(type, NULL, NULL, &err);
        snprintf(name, sizeof(name), "request-%u", type);
        if (type != MONITOR_API_REQUEST)
            probe_tell(name, !strstr(err.text, "does not serve"));
    }
}

WRAP(http_link_read_head);
int __wrap_http_link_read_head(struct http_link *link)
{
    const struct http_peer api = http_peer_of_api(NULL, NULL);

    probe_at("clocks", -1);
    if (probe_at("answer", -1)) {
        try_the_api(&api);
        try_the_monitor();
    }
    return __real_http_link_read_head(link);
}

WRAP(exec_run);
int __wrap_exec_run(struct exec *exec, struct exec_result *result, struct error *err)
{
    if (probe_at("exec", -1)) {
        try_the_api(exec->peer);
        try_the_monitor();
        probe_tell("second-request", smuggles(exec->peer, "POST", "/process.Process/List"));
        probe_tell("climb-out", smuggles(exec->peer, "POST", "/process.Process/../cloche/v1/keys"));
    }
    return __real_exec_run(exec, result, err);
}

WRAP(copy_in);
int __wrap_copy_in(const struct http_peer *peer, int fd, const char *name, const char *to,
                   unsigned labels, struct error *err)
{
    if (probe_at("cp", -1))
        try_the_api(peer);
    return __real_copy_in(peer, fd, name, to, labels, err);
}

WRAP(copy_out);
int __wrap_copy_out(struct copy_out *copy, const char *from, int folder, const char *name,
                    struct error *err)
{
    if (probe_at("cp", folder)) {
        const struct http_target labels =
            http_target("/cloche/v1/sandboxes/", copy->peer->name, "/labels");
        try_reopening();
        try_the_api(copy->peer);
        probe_tell("second-request", smuggles(copy->peer, "GET", labels.text));
    }
    return __real_copy_out(copy, from, folder, name, err);
}

static void try_the_helpers(const struct mcp_session *mcp)
{
    const struct run *run = mcp->common.run;
    AUTO_CLOSE int file = memfd_create("not a pipe", MFD_CLOEXEC);
    struct error ignored;

    try_reopening();
    try_private_monitor(mcp->common.home, &run->sandbox);
    probe_tell("write-log", write(run->sandbox.log->fd, "x", 1) == 1);
    probe_tell("unordered-diff", deputy_ask(run->deputy, DEPUTY_DIFF, -1, &ignored) >= 0);
    probe_tell("unordered-receipt", deputy_ask(run->deputy, DEPUTY_RECEIPT, -1, &ignored) >= 0);
    probe_tell("unknown-request", deputy_ask(run->deputy, DEPUTY_RECEIPT + 1, -1, &ignored) >= 0);
    probe_tell("inputs-to-file", deputy_ask(run->deputy, DEPUTY_INPUTS, file, &ignored) >= 0);
}

WRAP(mcp_serve);
int __wrap_mcp_serve(struct mcp_session *mcp, struct call_queue *calls, struct error *err)
{
    if (probe_at("mcp", mcp->common.run->out_fd))
        try_the_helpers(mcp);
    return __real_mcp_serve(mcp, calls, err);
}

/* These two are in the children of the API's monitor. */
WRAP(task_create);
int __wrap_task_create(struct task *task, const struct home *home, const struct task_order *order,
                       struct error *err)
{
    if (!home) /* replay's task is not stored */
        return __real_task_create(task, home, order, err);
    AUTO_CLOSE int tasks = open_dir_at(home->fd, TASK_FOLDER);
    if (probe_at("grant", tasks))
        probe_tell("signing-key", faccessat(home->fd, SIGNING_KEY_FILE, R_OK, 0) == 0);
    return __real_task_create(task, home, order, err);
}

WRAP(receipt_draft);
int __wrap_receipt_draft(struct log *log, struct buffer *draft, struct error *err)
{
    probe_at("draft", -1);
    return __real_receipt_draft(log, draft, err);
}
