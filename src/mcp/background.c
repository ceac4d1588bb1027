#include "mcp/background.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/command_entries.h"
#include "wire/session_protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#define TERM_PATIENCE_MS 2000

struct background_command {
    struct background_mark mark;
    struct background_reading reading;
    char tag[32], session[SESSION_NAME_DIGITS + 1];
    struct http_peer peer;
    json_t *argv, *env;        /* NULL if it was running already */
    struct exec exec;          /* its thread's */
    struct mcp_command logged; /* likewise */
    const struct background *background;
    pthread_t thread;
    int stop[2];
    int changed_fd;

    pthread_mutex_t lock; /* for the rest */
    struct background_view view;
    struct buffer kept; /* the end of its output */
};

static void command_free(struct background_command *command)
{
    close_pair(&command->stop);
    close_fd(&command->changed_fd);
    json_decref(command->argv);
    json_decref(command->env);
    buffer_done(&command->kept);
    free(command);
}

static int on_start(void *context, struct error *err)
{
    struct background_command *command = context;

    (void)err;
    pthread_mutex_lock(&command->lock);
    command->view.state = BACKGROUND_RUNNING;
    command->view.pid = command->exec.pid;
    pthread_mutex_unlock(&command->lock);
    eventfd_write(command->changed_fd, 1);
    return 0;
}

static int on_output(void *context, enum lane lane, const void *data, size_t len, struct error *err)
{
    struct background_command *command = context;
    struct buffer *kept = &command->kept;
    size_t last = MIN(len, BACKGROUND_KEPT_BYTES);

    (void)lane;
    pthread_mutex_lock(&command->lock);
    /* Seldom, since it moves all that stays. */
    if (kept->len + len > 2 * BACKGROUND_KEPT_BYTES)
        buffer_consume(kept, kept->len + last - BACKGROUND_KEPT_BYTES);
    else
        last = len;
    buffer_put(kept, (const uint8_t *)data + len - last, last);
    bool failed = kept->failed;
    command->view.total += failed ? 0 : len;
    pthread_mutex_unlock(&command->lock);
    eventfd_write(command->changed_fd, 1);
    return failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static void log_end(struct background_command *command, int code, const struct exec_result *result)
{
    const struct background *background = command->background;
    const char *cut_by = background->is_rolling_back ? "rollback" : "end";
    json_t *fields = code == 0
                         ? command_result_of_exit(result)
                         : command_result_without_status(code == -EREMOTEIO ? "refused" : cut_by);

    json_object_set_new(fields, "background", json_integer(command->mark.id));
    mcp_log_result(background->log, &command->logged, fields);
}

static void *follow(void *argument)
{
    struct background_command *command = argument;
    struct exec *exec = &command->exec;
    struct exec_result result;
    struct error err = {""};

    *exec = (struct exec){
        .peer = &command->peer,
        .argv = command->argv,
        .env = command->env,
        .tag = command->tag,
        .on_start = on_start,
        .on_output = on_output,
        .context = command,
    };
    int r = command->argv ? exec_run(exec, &result, &err) : exec_attach(exec, &result, &err);
    log_end(command, r, &result);
    pthread_mutex_lock(&command->lock);
    command->view.state = r < 0 ? BACKGROUND_FAILED : BACKGROUND_ENDED;
    command->view.result = result;
    command->view.failure = err;
    pthread_mutex_unlock(&command->lock);
    eventfd_write(command->changed_fd, 1);
    return NULL;
}

struct background_view background_view(struct background_command *command)
{
    pthread_mutex_lock(&command->lock);
    struct background_view view = command->view;
    pthread_mutex_unlock(&command->lock);
    return view;
}

static bool is_over(struct background_command *command)
{
    return background_view(command).state >= BACKGROUND_ENDED;
}

static void forget(struct background *background, size_t index)
{
    struct background_command *command = background->commands[index];

    close_fd(&command->stop[1]);
    pthread_join(command->thread, NULL);
    command_free(command);
    background->count--;
    for (size_t i = index; i < background->count; i++)
        background->commands[i] = background->commands[i + 1];
}

void background_clear(struct background *background)
{
    while (background->count > 0)
        forget(background, background->count - 1);
    background->is_rolling_back = false;
}

static int add(struct background *background, const struct http_peer *peer,
               const struct background_mark *mark, json_t *argv, json_t *env,
               struct mcp_command *logged, struct error *err)
{
    struct background_command *command = malloc(sizeof(*command));

    if (!command)
        return err_set(err, -ENOMEM, "out of memory");
    *command = (struct background_command){
        .mark = *mark,
        .argv = json_deep_copy(argv),
        .env = json_deep_copy(env),
        .logged = *logged,
        .background = background,
        .stop = {-1, -1},
        .changed_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .view.id = mark->id,
    };
    snprintf(command->tag, sizeof(command->tag), "background-%u", mark->id);
    snprintf(command->session, sizeof(command->session), "%s", peer->name);
    bool ready = command->changed_fd >= 0 && pipe2(command->stop, O_CLOEXEC) == 0 &&
                 (command->argv || !argv);
    command->peer = http_peer_of_session(peer->home, command->session);
    command->peer.stop_fd = command->stop[0];
    if (!ready || pthread_create(&command->thread, NULL, follow, command) != 0) {
        command_free(command);
        return err_set(err, -EAGAIN, "the host is short of threads or descriptors; try again");
    }
    background->commands[background->count++] = command;
    *logged = (struct mcp_command){0};
    return 0;
}

/* Returns 1 at news of the command, and 0 at the deadline. */
static int await_change(const struct background_command *command, uint64_t deadline_ms, int stop_fd,
                        struct error *err)
{
    struct pollfd fds[] = {{command->changed_fd, POLLIN, 0}, {stop_fd, 0, 0}};
    eventfd_t count;

    if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), poll_timeout(deadline_ms))) < 0)
        return err_sys(err, "wait for the command");
    if (fds[1].revents)
        return err_set(err, -ECANCELED, "the call was cancelled");
    eventfd_read(command->changed_fd, &count);
    return clock_ms() < deadline_ms;
}

int background_await(struct background_command *command, uint64_t enough, uint64_t deadline_ms,
                     int stop_fd, struct error *err)
{
    int r = 1;

    while (r > 0 && !is_over(command) && background_view(command).total < enough)
        r = await_change(command, deadline_ms, stop_fd, err);
    return MIN(r, 0);
}

/* One whose end has been reported goes before one whose end has not. */
int background_make_room(struct background *background, struct error *err)
{
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; background->count == BACKGROUND_MAX && i < BACKGROUND_MAX; i++) {
            struct background_command *command = background->commands[i];
            if (pass == 0 ? command->reading.saw_end : is_over(command))
                forget(background, i);
        }
    }
    if (background->count < BACKGROUND_MAX)
        return 0;
    return err_set(err, -EAGAIN,
                   "%d background commands are running already; end one with stop_command, such "
                   "as %u",
                   BACKGROUND_MAX, background->commands[0]->mark.id);
}

int background_start(struct background *background, const struct http_peer *peer, json_t *argv,
                     json_t *env, struct mcp_command *logged, struct background_command **ret,
                     struct error *err)
{
    const char *line = json_text_at(argv, json_array_size(argv) - 1);
    struct background_mark mark = {.id = background->last_id + 1};
    size_t len = MIN(strcspn(line, "\r\n"), sizeof(mark.label) - 1);

    memcpy(mark.label, line, len - text_unfinished(line, len));
    int r = add(background, peer, &mark, argv, env, logged, err);
    if (r < 0)
        return r;
    background->last_id++;
    *ret = background->commands[background->count - 1];
    return 0;
}

void background_await_start(struct background_command *command, const struct http_peer *peer)
{
    struct error ignored;

    while (background_view(command).state == BACKGROUND_STARTING &&
           await_change(command, peer->deadline_ms, peer->stop_fd, &ignored) > 0)
        continue;
}

int background_find(const struct background *background, json_int_t id,
                    struct background_command **ret, struct error *err)
{
    AUTO_BUFFER struct buffer list = {0};

    for (size_t i = background->count; i-- > 0;) {
        struct background_command *command = background->commands[i];
        if (command->mark.id == id) {
            *ret = command;
            return 0;
        }
        buffer_printf(&list, "%s%u (%s)", list.len ? ", " : "it has ", command->mark.id,
                      command->mark.label);
    }
    return err_set(err, -ENOENT, "this sandbox has no background command %lld; %s", id,
                   list.len ? buffer_text(&list) : "start one with start_command");
}

void background_mark(const struct background *background, struct background_marks *ret)
{
    ret->count = 0;
    for (size_t i = 0; i < background->count; i++) {
        if (!is_over(background->commands[i]))
            ret->items[ret->count++] = background->commands[i]->mark;
    }
}

/* The rollback ended its first entry, or it had ended before that. */
static int resume(struct background *background, const struct http_peer *peer,
                  const struct background_mark *mark, struct error *err)
{
    json_t *fields = json_pack("{s:s, s:I, s:b}", "route", "start_command", "background",
                               (json_int_t)mark->id, "restored", true);
    struct mcp_command logged;

    int r = mcp_log_command(background->log, fields, &logged, err);
    if (r < 0)
        return r;
    r = add(background, peer, mark, NULL, NULL, &logged, err);
    if (r < 0)
        mcp_log_result(background->log, &logged, command_result_without_status("unknown"));
    return r;
}

int background_resume(struct background *background, const struct http_peer *peer,
                      const struct background_marks *marks, struct error *err)
{
    for (size_t i = 0; i < marks->count; i++) {
        int r = resume(background, peer, &marks->items[i], err);
        if (r < 0)
            return err_wrap(err, r, "follow the background command %u", marks->items[i].id);
    }
    return 0;
}

void background_read(struct background_command *command, uint64_t *offset, size_t limit,
                     struct buffer *bytes, struct background_view *ret_view)
{
    const struct buffer *kept = &command->kept;

    pthread_mutex_lock(&command->lock);
    uint64_t total = command->view.total;
    *offset = MIN(MAX(*offset, total - MIN(kept->len, BACKGROUND_KEPT_BYTES)), total);
    size_t left = total - *offset;
    if (left > 0)
        buffer_put(bytes, kept->data + kept->len - left, MIN(left, limit));
    *ret_view = command->view;
    pthread_mutex_unlock(&command->lock);
}

static int drop_output(void *context, enum lane lane, const void *data, size_t len,
                       struct error *err)
{
    (void)context, (void)lane, (void)data, (void)len, (void)err;
    return 0;
}

/* A shell dies of SIGTERM at once, while a server that it started may linger or ignore it. envd
 * signals no command that has exited, so the rest of its process group is ended from inside. */
static int end_stragglers(const struct http_peer *peer, json_int_t group, uint64_t deadline_ms,
                          struct error *err)
{
    json_auto_t *argv = json_pack(
        "[s, s, o]", "/bin/bash", "-c",
        json_sprintf("for ((i = 0; i < %d; i += 100)); do kill -0 -- -%lld || exit; sleep 0.1; "
                     "done; kill -KILL -- -%lld",
                     poll_timeout(deadline_ms), group, group));
    struct http_peer as_root = *peer;
    struct exec exec = {.peer = &as_root, .argv = argv, .on_output = drop_output};

    as_root.user = "root";
    return group > 1 ? exec_run(&exec, &(struct exec_result){0}, err) : 0;
}

int background_stop(struct background_command *command, const struct http_peer *peer,
                    struct error *err)
{
    struct error ignored; /* it may have ended by itself */

    if (background_view(command).state == BACKGROUND_ENDED)
        return 0;
    exec_signal_tagged(peer, command->tag, SIGTERM, &ignored);
    uint64_t deadline_ms = MIN(clock_ms() + TERM_PATIENCE_MS, (clock_ms() + peer->deadline_ms) / 2);
    int r = background_await(command, UINT64_MAX, deadline_ms, peer->stop_fd, err);
    if (r < 0)
        return r;
    struct background_view view = background_view(command);
    if (view.state == BACKGROUND_ENDED)
        return end_stragglers(peer, view.pid, deadline_ms, err);
    exec_signal_tagged(peer, command->tag, SIGKILL, &ignored);
    return background_await(command, UINT64_MAX, peer->deadline_ms, peer->stop_fd, err);
}

struct background_reading *background_reading(struct background_command *command)
{
    return &command->reading;
}
