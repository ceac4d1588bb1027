#include "guest/envd/command.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/thread.h"
#include "guest/envd/ended_commands.h"
#include "guest/envd/launch.h"
#include "guest/memory.h"
#include "wire/envd_outcomes.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#define FIRST_CHUNK_BYTES (64 * KIB) /* what a pipe holds at first */
#define BUSY_CHUNK_BYTES (256 * KIB)
/* What a command leaves running may hold its output open. That delays its end by this much. */
#define STRAGGLERS_MS 250
#define UNREAD_MAX_BYTES (2 * MIB)   /* that a pipe could hold when it exits */
#define LAST_OUTPUT_BYTES (64 * KIB) /* of each stream */
#define OUTCOMES_KEPT (2 * COMMANDS_MAX)

/* Held from a start until the command is listed, so that it is not reaped unknown. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct command *table[COMMANDS_MAX];
static struct ended_commands ended; /* under the same lock */
/* So is this ring. It has no time limit, because the host's server may be down for long. */
static struct kept_outcome {
    uint64_t handle, duration_ms;
    int status;
    bool ran_out_of_memory;
} outcomes[OUTCOMES_KEPT];
static size_t outcome_count;
/* One for all the deadlines. A command's own thread may be held up by a follower that does not
 * read. */
static int timer_fd = -1;
static uint64_t timer_ms = NO_DEADLINE;

static const json_t *tag_of(const struct command *command)
{
    return json_object_get(command->description, "tag");
}

void command_release(struct command **reference)
{
    struct command *command = *reference;

    if (!command || __atomic_sub_fetch(&command->references, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    close_fds((int[]){command->output_fds[0], command->output_fds[1], command->input_fd,
                      command->exited_fd, command->over_fd},
              5);
    json_decref(command->description);
    buffer_done(&command->last_output[0]);
    buffer_done(&command->last_output[1]);
    free(command);
}

static const char *stream_name(const struct command *command, size_t stream)
{
    return command->is_terminal ? "pty" : stream ? "stderr" : "stdout";
}

static json_t *data_event(const struct command *command, size_t stream, const void *data,
                          size_t len)
{
    AUTO_BUFFER struct buffer text = {0};

    base64_put(&text, data, len);
    return json_pack("{s:{s:{s:s}}}", "event", "data", stream_name(command, stream),
                     buffer_text(&text));
}

/* The same event as a frame. Jansson would check and copy each character several times. */
static void put_data_frame(struct buffer *frame, const char *name, const void *data, size_t len)
{
    static const char tail[] = "\"}}}";
    char head[32];

    size_t head_len = (size_t)snprintf(head, sizeof(head), "{\"event\":{\"data\":{\"%s\":\"", name);
    frame_put_head(frame, 0, head_len + 4 * howmany(len, 3) + strlen(tail));
    buffer_put(frame, head, head_len);
    base64_put(frame, data, len);
    buffer_put(frame, tail, strlen(tail));
}

static bool wants_raw(const struct follower *follower)
{
    return json_is_true(json_object_get(follower->call->request, "raw")); /* not E2B's */
}

/* What a follower gets first, as an array. */
static json_t *first_events(const struct command *command, bool is_raw)
{
    json_t *events = json_pack("[{s:{s:{s:i, s:o*}}}]", "event", "start", "pid", command->pid,
                               "raw", is_raw ? json_true() : NULL);
    const bool exited = command->exited;

    for (size_t stream = 0; exited && stream < ARRAY_LEN(command->last_output); stream++) {
        const struct buffer *last = &command->last_output[stream];
        size_t len = MIN(last->len, LAST_OUTPUT_BYTES);
        if (len > 0)
            json_array_append_new(events,
                                  data_event(command, stream, last->data + last->len - len, len));
    }
    return events;
}

static json_t *describe_end(const struct guest *guest, int status, bool ran_out_of_memory)
{
    const struct memory_notice notice = memory_notice(guest);
    bool exited = WIFEXITED(status);
    char text[64];

    if (exited)
        snprintf(text, sizeof(text), "exit status %d", WEXITSTATUS(status));
    else
        snprintf(text, sizeof(text), "signal: %s", sigdescr_np(WTERMSIG(status)) ?: "unknown");
    const char *error = ran_out_of_memory ? notice.text : text;
    /* `signal` is ours: E2B gives only its name. */
    return json_pack("{s:i, s:b, s:s, s:s*, s:i}", "exitCode", exited ? WEXITSTATUS(status) : -1,
                     "exited", exited, "status", text, "error", status ? error : NULL, "signal",
                     exited ? 0 : WTERMSIG(status));
}

json_t *command_end_event(const struct command *command)
{
    return json_pack("{s:{s:o}}", "event", "end",
                     describe_end(command->guest, command->status, command->ran_out_of_memory));
}

void command_follow(struct command *command, struct follower *follower)
{
    pthread_mutex_lock(&command->followers_lock);
    json_auto_t *events = first_events(command, wants_raw(follower));
    call_emit_all(follower->call, events);
    follower->next = command->followers;
    command->followers = follower;
    pthread_mutex_unlock(&command->followers_lock);
}

void command_unfollow(struct command *command, const struct follower *follower)
{
    struct follower **place = &command->followers;

    pthread_mutex_lock(&command->followers_lock);
    while (*place != follower)
        place = &(*place)->next;
    *place = follower->next;
    pthread_mutex_unlock(&command->followers_lock);
}

/* For these two the caller has the table's lock. */
static void send_signal(struct command *command, int number)
{
    if (command->exited) /* its number may be another's by now */
        return;
    command->was_killed |= number == SIGKILL;
    launch_signal_tree(command->guest, command->pid, number);
}

static void ring_by(uint64_t deadline_ms)
{
    const struct itimerspec when = {
        .it_value = {(time_t)(deadline_ms / 1000), (long)(deadline_ms % 1000) * 1000000}};

    if (deadline_ms < timer_ms && timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &when, NULL) == 0)
        timer_ms = deadline_ms;
}

void command_signal(struct command *command, int number)
{
    pthread_mutex_lock(&table_lock);
    send_signal(command, number);
    pthread_mutex_unlock(&table_lock);
}

int command_open_timer(void)
{
    timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return timer_fd;
}

void command_on_timer(void)
{
    uint64_t rings;

    pthread_mutex_lock(&table_lock);
    if (read(timer_fd, &rings, sizeof(rings)) > 0)
        timer_ms = NO_DEADLINE;
    for (size_t i = 0; i < COMMANDS_MAX; i++) {
        if (table[i] && clock_ms() >= table[i]->deadline_ms) {
            send_signal(table[i], SIGKILL);
            table[i]->deadline_ms = NO_DEADLINE;
        } else if (table[i]) {
            ring_by(table[i]->deadline_ms);
        }
    }
    ring_by(ended_commands_expire(&ended, clock_ms()));
    pthread_mutex_unlock(&table_lock);
}

/* Up to twice as much is kept, so that few writes have to move it. */
static void keep_last(struct buffer *last, const uint8_t *data, size_t len)
{
    size_t kept = MIN(len, LAST_OUTPUT_BYTES);

    if (kept == LAST_OUTPUT_BYTES || last->len + kept > 2 * LAST_OUTPUT_BYTES)
        buffer_consume(last, last->len - (LAST_OUTPUT_BYTES - kept));
    buffer_put(last, data + len - kept, kept);
}

static void emit_output(struct command *command, size_t stream, const uint8_t *data, size_t len)
{
    pthread_mutex_lock(&command->followers_lock);
    keep_last(&command->last_output[stream], data, len);
    for (const struct follower *follower = command->followers; follower;
         follower = follower->next) {
        AUTO_BUFFER struct buffer frame = {0};
        if (wants_raw(follower)) {
            frame_put_head(&frame, stream ? FRAME_STDERR : FRAME_STDOUT, len);
            buffer_put(&frame, data, len);
        } else {
            put_data_frame(&frame, stream_name(command, stream), data, len);
        }
        call_emit_frame(follower->call, &frame);
    }
    pthread_mutex_unlock(&command->followers_lock);
}

static size_t pass_output(struct command *command, size_t stream)
{
    size_t *size = &command->chunk_bytes[stream];
    uint8_t spare[KIB];
    AUTO_FREE uint8_t *allocated = malloc(*size);
    uint8_t *chunk = allocated ?: spare;

    ssize_t n = read(command->output_fds[stream], chunk, allocated ? *size : sizeof(spare));
    if (n <= 0) {
        if (n == 0 || (errno != EAGAIN && errno != EINTR))
            close_fd(&command->output_fds[stream]);
        return 0;
    }
    if (*size == FIRST_CHUNK_BYTES && (size_t)n > *size / 2) {
        mux_widen_pipe(command->output_fds[stream]);
        *size = BUSY_CHUNK_BYTES;
    }
    emit_output(command, stream, chunk, (size_t)n);
    return (size_t)n;
}

static bool failed_after_memory_kill(const struct command *command)
{
    return command->status != 0 && !command->was_killed &&
           memory_kills(command->guest) != command->kills_before;
}

static bool tells_of_sigkill(int status)
{
    return WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 128 + SIGKILL;
}

/* On its standard error, since that is all that the Python SDK shows of a failure. The victim may
 * have been a child, so any failure that follows a kill is told of it. */
static void tell_of_memory(struct command *command)
{
    AUTO_BUFFER struct buffer line = {0};

    if (!failed_after_memory_kill(command))
        return;
    command->ran_out_of_memory = tells_of_sigkill(command->status);
    buffer_printf(&line, "cloche: %s%s\n", memory_notice(command->guest).text,
                  command->is_terminal ? "\r" : "");
    emit_output(command, 1, line.data, line.len);
}

/* Returns the bytes passed, or -1 if there was nothing by the deadline. */
static ssize_t await_output(struct command *command, int also_fd, uint64_t deadline_ms,
                            bool *ret_also)
{
    struct pollfd fds[] = {{command->output_fds[0], POLLIN, 0},
                           {command->output_fds[1], POLLIN, 0},
                           {also_fd, POLLIN, 0}};
    size_t passed = 0;

    if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), poll_timeout(deadline_ms))) <= 0)
        return -1;
    for (size_t i = 0; i < 2; i++)
        passed += fds[i].revents ? pass_output(command, i) : 0;
    *ret_also = fds[2].revents != 0;
    return (ssize_t)passed;
}

static bool has_output(const struct command *command)
{
    return command->output_fds[0] >= 0 || command->output_fds[1] >= 0;
}

/* In one step, so that a client finds it in one place or the other. */
static void move_to_ended(const struct command *command)
{
    json_t *events = first_events(command, false); /* this thread alone writes the last output */

    json_array_append_new(events, command_end_event(command));
    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < COMMANDS_MAX; i++) {
        if (table[i] == command)
            table[i] = NULL;
    }
    ended_commands_add(&ended, command->pid, tag_of(command), events, clock_ms());
    ring_by(ended_commands_expire(&ended, clock_ms()));
    pthread_mutex_unlock(&table_lock);
}

static void *attend(void *argument)
{
    AUTO_COMMAND struct command *command = argument;
    bool exited = false;

    while (!exited)
        await_output(command, command->exited_fd, NO_DEADLINE, &exited);
    uint64_t deadline = clock_ms() + STRAGGLERS_MS;
    for (ssize_t total = 0, n = 0; has_output(command) && n >= 0 &&
                                   (total < (ssize_t)UNREAD_MAX_BYTES || clock_ms() < deadline);
         total += n)
        n = await_output(command, -1, deadline, &exited);
    tell_of_memory(command);

    move_to_ended(command);
    eventfd_write(command->over_fd, 1);
    while (has_output(command)) /* so that the stragglers get no SIGPIPE */
        await_output(command, -1, NO_DEADLINE, &exited);
    return NULL;
}

static int open_terminal(struct command *command, const json_t *size, int stdio[LANE_COUNT])
{
    struct winsize window = {(uint16_t)json_get_int(size, "rows"),
                             (uint16_t)json_get_int(size, "cols"), 0, 0};
    char path[64];

    int master = command->input_fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, path, sizeof(path)) != 0 ||
        ioctl(master, TIOCSWINSZ, &window) < 0)
        return -1;
    for (size_t i = 0; i < LANE_COUNT; i++)
        stdio[i] = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    command->output_fds[0] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return MIN(MIN(stdio[LANE_ERR], command->output_fds[0]), 0);
}

static int open_streams(struct command *command, const struct call *call, int stdio[LANE_COUNT])
{
    int ours[LANE_COUNT];

    if (command->is_terminal
            ? open_terminal(command, json_object_get(json_object_get(call->request, "pty"), "size"),
                            stdio) < 0
            : lanes_open(stdio, ours) < 0)
        return -1;
    if (!command->is_terminal) {
        command->input_fd = ours[LANE_IN];
        memcpy(command->output_fds, &ours[LANE_OUT], sizeof(command->output_fds));
    }
    /* So that it can open them again, as /dev/stdout. */
    for (size_t i = 0; i < LANE_COUNT; i++) {
        if (fchown(stdio[i], call->user.uid, call->user.gid) < 0)
            return -1;
    }
    if (set_nonblocking(command->input_fd) < 0)
        return -1;
    if (!command->is_terminal && json_is_false(json_object_get(call->request, "stdin")))
        close_fd(&command->input_fd);
    return 0;
}

static int launch_and_list(struct command *command, const struct call *call, struct error *err)
{
    AUTO_LANES(stdio);
    size_t slot = 0;

    while (slot < COMMANDS_MAX && table[slot])
        slot++;
    if (slot == COMMANDS_MAX)
        return err_set(err, -EAGAIN, "%d commands are running already", COMMANDS_MAX);
    if (command->exited_fd < 0 || command->over_fd < 0 || open_streams(command, call, stdio) < 0)
        return err_sys(err, "open the command's streams");
    int r = launch_program(call, stdio, command->is_terminal, &command->pid, err);
    if (r < 0)
        return r;
    command->description = json_pack("{s:i, s:O*, s:O*}", "pid", command->pid, "config",
                                     json_object_get(call->request, "process"), "tag",
                                     json_object_get(call->request, "tag"));
    table[slot] = command;
    ring_by(command->deadline_ms);
    return 0;
}

int command_start(const struct call *call, struct follower *follower, struct command **ret,
                  struct error *err)
{
    const char *handle = http_get(&call->link->reader.head, ENVD_HANDLE_HEADER) ?: "";
    struct command *command = *ret = malloc(sizeof(*command));

    if (!command)
        return err_set(err, -ENOMEM, "out of memory");
    *command = (struct command){
        .handle = strtoull(handle, NULL, 16),
        .is_terminal = json_is_object(json_object_get(call->request, "pty")),
        .output_fds = {-1, -1},
        .chunk_bytes = {FIRST_CHUNK_BYTES, FIRST_CHUNK_BYTES},
        .exited_fd = eventfd(0, EFD_CLOEXEC),
        .over_fd = eventfd(0, EFD_CLOEXEC),
        .started_ms = clock_ms(),
        .deadline_ms = call->deadline_ms,
        .guest = call->guest,
        .kills_before = memory_kills(call->guest),
        .references = 1,
        .input_lock = PTHREAD_MUTEX_INITIALIZER,
        .input_fd = -1,
        .followers_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    pthread_mutex_lock(&table_lock);
    int r = launch_and_list(command, call, err);
    command->references += r == 0; /* the table's, which is its thread's */
    pthread_mutex_unlock(&table_lock);
    if (r < 0)
        return r;

    if (follower)
        command_follow(command, follower);
    if (!thread_start(attend, command)) {
        command_signal(command, SIGKILL);
        attend(command);
    }
    return 0;
}

int command_find(const json_t *message, struct command **ret, struct error *err)
{
    const json_t *selector = json_object_get(message, "process");
    const char *tag = json_get_text(selector, "tag", NULL);
    struct command *found = NULL;

    /* One that has only just exited gives way to a running one with the same tag. */
    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < COMMANDS_MAX && (!found || found->exited); i++) {
        if (table[i] && selector_matches(selector, table[i]->pid, tag_of(table[i])))
            found = table[i];
    }
    if (found)
        __atomic_add_fetch(&found->references, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&table_lock);

    if (!found && tag)
        return err_set(err, -ESRCH, "process with tag %s not found", tag);
    if (!found)
        return err_set(err, -ESRCH, "process with pid %d not found",
                       (int)json_get_int(selector, "pid"));
    *ret = found;
    return 0;
}

json_t *command_find_ended(const json_t *message)
{
    pthread_mutex_lock(&table_lock);
    json_t *events = ended_commands_find(&ended, json_object_get(message, "process"), clock_ms());
    pthread_mutex_unlock(&table_lock);
    return events;
}

json_t *command_find_outcome(const struct guest *guest, uint64_t handle,
                             struct command **ret_running)
{
    struct kept_outcome found = {0};

    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < MIN(outcome_count, OUTCOMES_KEPT); i++) {
        if (outcomes[i].handle == handle)
            found = outcomes[i];
    }
    for (size_t i = 0; i < COMMANDS_MAX && !found.handle && !*ret_running; i++) {
        if (table[i] && table[i]->handle == handle && !table[i]->exited) {
            *ret_running = table[i];
            __atomic_add_fetch(&table[i]->references, 1, __ATOMIC_RELAXED);
        }
    }
    pthread_mutex_unlock(&table_lock);
    if (!found.handle)
        return NULL;
    return json_pack("{s:o, s:I}", "end",
                     describe_end(guest, found.status, found.ran_out_of_memory), "duration_ms",
                     (json_int_t)found.duration_ms);
}

json_t *command_list(void)
{
    json_t *list = json_array();

    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < COMMANDS_MAX; i++) {
        if (table[i] && !table[i]->exited)
            json_array_append_new(list, json_deep_copy(table[i]->description));
    }
    pthread_mutex_unlock(&table_lock);
    return list;
}

/* As soon as it is reaped, since a client that does not read can hold up its output for ever. */
static void keep_outcome(const struct command *command)
{
    outcomes[outcome_count++ % OUTCOMES_KEPT] = (struct kept_outcome){
        command->handle,
        clock_ms() - command->started_ms,
        command->status,
        tells_of_sigkill(command->status) && failed_after_memory_kill(command),
    };
}

void command_reap(void)
{
    int status;

    pthread_mutex_lock(&table_lock);
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < COMMANDS_MAX; i++) {
            if (!table[i] || table[i]->pid != pid || table[i]->exited)
                continue;
            table[i]->status = status;
            table[i]->exited = true;
            keep_outcome(table[i]);
            eventfd_write(table[i]->exited_fd, 1);
        }
    }
    pthread_mutex_unlock(&table_lock);
}
