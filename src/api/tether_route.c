#include "api/tether_route.h"

#include "api/fields.h"
#include "api/tether_log.h"
#include "api/tether_sandboxes.h"
#include "api/tether_snapshots.h"
#include "base/io.h"
#include "base/thread.h"
#include "net/connections.h"
#include "wire/remote_link.h"
#include "wire/tunnel.h"

#include <sys/socket.h>

#define THREADS_MAX 64
#define OWN_DESCRIPTORS 5 /* of a tether that carries nothing */

static int on_facts(struct monitor_call *call, struct error *err)
{
    const struct buffer *facts = &tether_of(call)->facts;

    buffer_put(&call->answer, facts->data, facts->len);
    return monitor_check_end(call, err);
}

/* Here a worker is a thread. The others keep their order, on which the log depends. */
static const struct monitor_rule rules[] = {
    {MONITOR_REMOTE_FACTS, MONITOR_INLINE, on_facts},
    {MONITOR_REMOTE_BEGIN, MONITOR_WORKER, tether_on_begin},
    {MONITOR_REMOTE_OPEN, MONITOR_WORKER, tether_on_open},
    {MONITOR_REMOTE_END, MONITOR_WORKER, tether_on_end},
    {MONITOR_SESSION_ASK, MONITOR_INLINE, tether_on_session_ask},
    {MONITOR_SESSION_END, MONITOR_WORKER, tether_on_session_end},
    {MONITOR_ENDING_FIND, MONITOR_WORKER, tether_on_ending_find},
    {MONITOR_REMOTE_SEARCH, MONITOR_WORKER, tether_on_search},
    {MONITOR_REMOTE_SNAPSHOT, MONITOR_WORKER, tether_on_snapshot},
    {MONITOR_REMOTE_DISCARD, MONITOR_WORKER, tether_on_discard},
    {MONITOR_REMOTE_ENTRY, MONITOR_INLINE, tether_on_entry},
    {MONITOR_REMOTE_RECEIPT, MONITOR_INLINE, tether_on_receipt},
    {0},
};

struct job {
    const struct monitor_grant *grant;
    const struct monitor_rule *rule;
    struct packet request;
};

static void *work(void *argument)
{
    AUTO_FREE struct job *job = argument;

    monitor_carry_out(job->grant, job->rule, &job->request);
    packet_done(&job->request);
    TETHER_LOCKED((struct tether *)job->grant->context);
    locked_tether->threads--;
    return NULL;
}

/* Takes the request, if it succeeds. */
static int start_worker(const struct monitor_grant *grant, const struct monitor_rule *rule,
                        struct packet *request, struct error *err)
{
    TETHER_LOCKED((struct tether *)grant->context);
    struct job *job = locked_tether->threads < THREADS_MAX ? malloc(sizeof(*job)) : NULL;

    if (job)
        *job = (struct job){grant, rule, *request};
    if (!job || !thread_start(work, job)) {
        free(job);
        return err_set(err, -EAGAIN, "the server is short of threads; try again");
    }
    locked_tether->threads++;
    *request = (struct packet){0};
    return 0;
}

static void dispatch(const struct monitor_grant *grant, struct packet *request)
{
    const struct monitor_rule *rule = rules;
    struct error err;
    int r = 0;

    if (request->fd_count == 0) /* no answer is wanted */
        request->fds[0] = -1;
    else if (!monitor_is_unix_socket(request->fds[0], SOCK_SEQPACKET))
        return;
    while (rule->handle && rule->type != request->type)
        rule++;
    if (!rule->handle)
        r = err_set(&err, -EPERM, "the server does not serve request %u", request->type);
    else if (rule->place == MONITOR_WORKER)
        r = start_worker(grant, rule, request, &err);
    else
        monitor_carry_out(grant, rule, request);
    if (r < 0)
        control_send_failure(request->fds[0], r, &err);
}

static void *carry(void *tunnel)
{
    struct error err;

    int r = tunnel_run(tunnel, &err);
    if (r < 0)
        tunnel_cut(tunnel, r, &err);
    return NULL;
}

/* Until the command has left, or has been lost. */
static void serve_requests(struct tether *tether, int link_fd)
{
    const struct monitor_grant grant = {&this_host.home, rules, "", .context = tether};
    AUTO_PACKET struct packet request = {0};

    while (monitor_receive(link_fd, &request, TUNNEL_PACKET_MAX_BYTES) == 0) {
        dispatch(&grant, &request);
        packet_done(&request);
    }
    tether_dismiss_all(tether);
    TETHER_LOCKED(tether);
    while (tether->threads > 0)
        pthread_cond_wait(&tether->changed, &tether->lock);
}

static void tether_done(struct tether *tether)
{
    tether_discard_snapshots(tether);
    tether_free_sandboxes(tether);
    packet_done(&tether->receipt);
    buffer_done(&tether->facts);
}

/* The client chooses how many descriptors its tunnel has, so they come out of its owner's share. */
static int may_hold(void *connection, unsigned descriptors, struct error *err)
{
    return connections_hold_files(connection, descriptors + OWN_DESCRIPTORS, err);
}

static int upgrade(struct client *client, struct tether *tether, struct error *err)
{
    const char *task = json_get_text(tether->order, "task", NULL);
    AUTO(close_pair) int ends[2] = {-1, -1};
    struct http_link *link = &client->link;
    AUTO(tunnel_free) struct tunnel *tunnel = NULL;
    pthread_t carrier;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    const struct tunnel_order order = {
        .stream_fd = link->fd,
        .early = {link->in.data, link->in.len, link->used, false},
        .link_fd = ends[1],
        .is_server = true,
        .silence_ms = REMOTE_SILENCE_MS,
        .may_hold = may_hold,
        .context = connections_own(),
    };
    int r = tunnel_new(&order, &tunnel, err);
    if (r < 0)
        return r;
    close_fd(&ends[1]);
    buffer_printf(&link->out, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
                              "Upgrade: " REMOTE_PROTOCOL "\r\n");
    if (task) /* which has been opened, and so is a plain id */
        buffer_printf(&link->out, REMOTE_TASK_HEADER ": %s\r\n", task);
    buffer_printf(&link->out, "\r\n");
    bool has_switched = http_link_write(link, NULL, 0);
    link->answered = link->failed = true; /* no more HTTP */
    if (!has_switched || pthread_create(&carrier, NULL, carry, tunnel) != 0)
        return 0;
    serve_requests(tether, ends[0]);
    /* First, so that all has been recorded by the time that the command exits. */
    tether_done(tether);
    close_fd(&ends[0]);
    pthread_join(carrier, NULL);
    return 0;
}

/* For a receipt or a prompt. It is kept for as long as a sandbox's own log would be. */
static int begin_task(const struct client *client, json_t *order, const char *prompt,
                      struct error *err)
{
    json_auto_t *grant = json_object();
    AUTO_TASK(task);

    for (const char *const *key = policy_keys; *key; key++)
        json_object_set(grant, *key, json_object_get(order, *key));
    json_object_del(grant, "secrets"); /* a key's task allows all of its owner's */
    const struct task_order wanted = {
        prompt, grant, NULL, client->owner, .public_only = true, .expires = true};
    int r = task_create(&task, &this_host.home, &wanted, err);
    if (r < 0)
        return r;
    if (json_object_set_new(order, "task", json_string(task.log.task)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

static int check_upgrade(const struct http_head *request, struct error *err)
{
    const char *protocol = http_get(request, "Upgrade");

    if (!protocol)
        return err_set(err, -EINVAL,
                       "this route is for 'cloche run' and 'cloche mcp', and needs their Upgrade "
                       "header; a proxy in front of the server must pass that on, as for a "
                       "WebSocket");
    if (!str_equal(protocol, REMOTE_PROTOCOL))
        return err_set(err, -EINVAL,
                       "the server speaks " REMOTE_PROTOCOL " and this command speaks %.40s; use "
                       "the server's release of Cloche, " CLOCHE_VERSION,
                       protocol);
    return 0;
}

static int take_order(struct tether *tether, struct error *err)
{
    static const struct field fields[] = {{"session", JSON_TRUE}, {"prompt", JSON_STRING}, {0}};
    json_auto_t *own = fields_take(tether->order, fields);

    int r = fields_check(own, fields, "", err);
    if (r < 0)
        return r;
    tether->is_session = json_is_true(json_object_get(own, "session"));
    if (random_hex(tether->seed, sizeof(tether->seed)) < 0)
        return err_sys(err, "draw the seed of the placeholders");
    /* Before any task is made, so that a refusal leaves none behind. */
    r = tether_check_order(tether, err);
    const char *prompt = json_get_text(own, "prompt", NULL);
    if (r < 0 || !prompt || json_object_get(tether->order, "task"))
        return r;
    r = begin_task(tether->client, tether->order, prompt, err);
    if (r < 0)
        return r;
    return tether_check_order(tether, err);
}

int tether_serve(struct client *client, struct error *err)
{
    int r = check_upgrade(&client->link.reader.head, err);
    if (r < 0)
        return r;
    r = may_hold(connections_own(), 0, err);
    if (r < 0)
        return r;
    AUTO_FREE struct tether *tether = malloc(sizeof(*tether));
    if (!tether)
        return err_set(err, -ENOMEM, "out of memory");
    *tether = (struct tether){client, client->body, .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    r = take_order(tether, err);
    if (r == 0)
        r = upgrade(client, tether, err);
    tether_done(tether);
    return r;
}
