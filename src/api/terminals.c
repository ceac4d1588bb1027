#include "api/terminals.h"

#include "api/fields.h"
#include "api/logged_exec.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "client/files.h"

#include <pthread.h>
#include <signal.h>
#include <sys/queue.h>

#define TERMINALS_PER_SANDBOX 32
#define CELLS_MAX 2000 /* across or down */
#define INPUT_MAX_BYTES (256 * KIB)
#define PATIENCE_MS 30000

struct terminal {
    struct client *client; /* whose request is its stream */
    json_int_t pid;        /* 0 until it has started */
    struct exec exec;
    LIST_ENTRY(terminal) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* also for each one's `pid` */
static LIST_HEAD(, terminal) terminals = LIST_HEAD_INITIALIZER(terminals);

static int enlist(struct terminal *added, struct error *err)
{
    const struct terminal *terminal;
    unsigned count = 0;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(terminal, &terminals, link)
    count += str_equal(terminal->client->id, added->client->id);
    if (count < TERMINALS_PER_SANDBOX)
        LIST_INSERT_HEAD(&terminals, added, link);
    pthread_mutex_unlock(&lock);
    if (count >= TERMINALS_PER_SANDBOX)
        return err_set(err, -EAGAIN, "a sandbox has at most %d terminals; close one",
                       TERMINALS_PER_SANDBOX);
    return 0;
}

static void delist(struct terminal *terminal)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(terminal, link);
    pthread_mutex_unlock(&lock);
}

static bool is_open(const struct client *client, json_int_t pid)
{
    const struct terminal *terminal;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(terminal, &terminals, link)
    {
        if (terminal->pid == pid && str_equal(terminal->client->id, client->id) &&
            credentials_equal(&terminal->client->credential, &client->credential))
            break;
    }
    pthread_mutex_unlock(&lock);
    return terminal != NULL;
}

static int read_size(json_t *body, struct winsize *ret, struct error *err)
{
    static const struct field fields[] = {{"cols", JSON_INTEGER}, {"rows", JSON_INTEGER}, {0}};

    int r = fields_check(body, fields, "", err);
    if (r < 0)
        return r;
    json_int_t cols = json_get_int(body, "cols"), rows = json_get_int(body, "rows");
    if (MIN(cols, rows) < 1 || MAX(cols, rows) > CELLS_MAX)
        return err_set(err, -EINVAL, "give \"cols\" and \"rows\", each from 1 to %d", CELLS_MAX);
    *ret = (struct winsize){.ws_col = (uint16_t)cols, .ws_row = (uint16_t)rows};
    return 0;
}

static struct http_peer peer_for(const struct client *client, const struct record *record)
{
    struct http_peer peer = http_peer_of_session(&this_host.home, record->session);

    peer.stop_fd = client->link.fd;
    return peer;
}

/* Releases `line`, which is NULL for an empty one. */
static int send_line(struct client *client, json_t *line, struct error *err)
{
    AUTO_FREE char *text = line ? json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    AUTO_BUFFER struct buffer out = {0};

    json_decref(line);
    if (!client->link.answered) /* what a guest says before the start is for nobody */
        return 0;
    buffer_printf(&out, "%s\n", text ?: "");
    if (out.failed || !http_link_write(&client->link, out.data, out.len))
        return err_set(err, -ECANCELED, "the terminal's reader has gone");
    return 0;
}

static int on_start(void *context, struct error *err)
{
    struct terminal *terminal = context;

    pthread_mutex_lock(&lock);
    terminal->pid = terminal->exec.pid;
    pthread_mutex_unlock(&lock);
    /* The header keeps nginx from holding the output back. */
    http_link_begin(&terminal->client->link, 200, "application/x-ndjson", -1,
                    "X-Accel-Buffering: no\r\n");
    return send_line(terminal->client, json_pack("{s:I}", "pid", terminal->exec.pid), err);
}

static int on_output(void *context, enum lane lane, const void *data, size_t len, struct error *err)
{
    const struct terminal *terminal = context;
    AUTO_BUFFER struct buffer text = {0};

    (void)lane;
    base64_put(&text, data, len);
    if (!buffer_text(&text))
        return err_set(err, -ENOMEM, "out of memory");
    return send_line(terminal->client, len ? json_pack("{s:s}", "output", text.data) : NULL, err);
}

static json_t *choose_shell(struct http_peer peer)
{
    json_auto_t *entry = NULL;
    struct error ignored; /* if the sandbox is at fault, the start says so */

    peer.deadline_ms = clock_ms() + PATIENCE_MS;
    bool has_bash = files_stat(&peer, "/bin/bash", &entry, &ignored) == 0;
    return json_pack("[s, s, s]", has_bash ? "/bin/bash" : "/bin/sh", "-i", "-l");
}

/* The guest's own failures, which have no status of ours. */
static int blame_guest(int code)
{
    bool is_guests = code == -EREMOTEIO || code == -ECONNABORTED || code == -ETIMEDOUT;

    return is_guests ? -EHOSTDOWN : code;
}

static int finish(struct client *client, int code, const struct exec_result *result,
                  struct error *err)
{
    json_t *last;

    if (!client->link.answered)
        return code < 0 ? blame_guest(code) : err_set(err, -EHOSTDOWN, "the shell did not start");
    if (code == -ECONNABORTED)
        last = json_pack("{s:s}", "error", "the sandbox has been paused, rolled back or ended");
    else if (code < 0)
        last = json_pack("{s:o}", "error", json_text(err->text));
    else
        last = json_pack("{s:i}", "exit_code",
                         (uint8_t)(result->signal ? 128 + result->signal : result->exit_code));
    send_line(client, last, err);
    http_link_end(&client->link);
    return 0;
}

int terminals_open(struct client *client, struct error *err)
{
    struct exec_result result;
    struct winsize size;
    AUTO_RECORD(record);

    int r = read_size(client->body, &size, err);
    if (r < 0)
        return r;
    r = client_find_running(client, &record, err);
    if (r < 0)
        return r;
    const struct http_peer peer = peer_for(client, &record);
    json_auto_t *argv = choose_shell(peer);
    json_auto_t *env = json_pack("{s:s}", "TERM", "xterm-256color");
    struct terminal terminal = {
        .client = client,
        .exec =
            {
                .peer = &peer,
                .argv = argv,
                .env = env,
                .has_input = true,
                .terminal = &size,
                .is_tied = true,
                .on_start = on_start,
                .on_output = on_output,
                .context = &terminal,
            },
    };
    r = enlist(&terminal, err);
    if (r < 0)
        return r;
    client->link.timeout_ms = -1; /* a browser may put its tab to sleep */
    r = logged_exec_run(&record, &terminal.exec, &result, err);
    delist(&terminal);
    return finish(client, r, &result, err);
}

/* A terminal that is open, as a later request reaches it. */
struct open_terminal {
    struct record record;
    struct http_peer peer;
    struct exec exec;
};

static void open_terminal_done(struct open_terminal *reached)
{
    record_done(&reached->record);
}

static int reach(const struct client *client, struct open_terminal *reached, struct error *err)
{
    static const struct winsize any_size;
    char *end;
    json_int_t pid = strtoll(client->second_id, &end, 10);

    int r = client_find_running(client, &reached->record, err);
    if (r < 0)
        return r;
    if (pid <= 0 || *end || !is_open(client, pid))
        return err_set(err, -ENOENT, "you have no terminal %s open in this sandbox",
                       client->second_id);
    reached->peer = peer_for(client, &reached->record);
    reached->peer.deadline_ms = clock_ms() + PATIENCE_MS;
    reached->exec = (struct exec){.peer = &reached->peer, .terminal = &any_size, .pid = pid};
    return 0;
}

/* The guest may have acted, so the status is none that a client repeats. */
static int answer(struct client *client, int code)
{
    return code < 0 ? -EINPROGRESS : client_answer(client, 204, NULL);
}

int terminals_type(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"data", JSON_STRING}, {0}};
    AUTO(open_terminal_done) struct open_terminal reached = {0};
    AUTO_BUFFER struct buffer keys = {0};

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const char *text = json_get_text(client->body, "data", NULL);
    if (!text || !base64_take(&keys, text, strlen(text)))
        return err_set(err, -EINVAL, "give the keystrokes as \"data\", in base64");
    if (keys.len > INPUT_MAX_BYTES)
        return err_set(err, -EFBIG, "send at most %d KiB at a time", (int)(INPUT_MAX_BYTES / KIB));
    r = reach(client, &reached, err);
    if (r < 0)
        return r;
    r = logged_exec_admit_input(&reached.record, err);
    if (r < 0)
        return r;
    return answer(client, exec_write(&reached.exec, keys.data, keys.len, err));
}

int terminals_resize(struct client *client, struct error *err)
{
    AUTO(open_terminal_done) struct open_terminal reached = {0};
    struct winsize size;

    int r = read_size(client->body, &size, err);
    if (r < 0)
        return r;
    r = reach(client, &reached, err);
    if (r < 0)
        return r;
    return answer(client, exec_resize(&reached.exec, &size, err));
}

int terminals_kill(struct client *client, struct error *err)
{
    AUTO(open_terminal_done) struct open_terminal reached = {0};

    int r = reach(client, &reached, err);
    if (r < 0)
        return r;
    return answer(client, exec_signal(&reached.exec, SIGKILL, err));
}
