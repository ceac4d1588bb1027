#include "state/commands.h"
#include "client/session_link.h"

#include "audit/recorder.h"
#include "audit/task.h"
#include "audit/unfinished.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "client/command_entries.h"
#include "client/masking.h"
#include "client/secret_masks.h"
#include "state/storage.h"
#include "state/telemetry.h"

#include <inttypes.h>
#include <search.h>
#include <signal.h>

#define PREFIX_DIGITS 8 /* of a handle; a count follows */
#define REMEMBERED_MAX 256
#define REMEMBERED_VALUE_BYTES (8 * KIB)
#define SURE_PIECES 64
#define SURE_BYTES (64 * KIB)
#define ARRIVAL_MS 5000      /* within which a request reaches envd, if it ever does */
#define TIMEOUT_MARGIN_MS 50 /* envd's clock for a timeout starts just before the command's */

struct command {
    struct command *older;
    struct command_ticket ticket;
    char task[LOG_ID_BYTES], session[SESSION_NAME_DIGITS + 1];
    json_t *mark;  /* stands for its entry's number; NULL if a flood left that out */
    json_t *brief; /* NULL unless it is a process or a cell */
    json_int_t pid, timeout_ms;
    int64_t date_ms, began_ms; /* the second is monotonic */
    bool is_process, is_followed;
    bool is_recovered; /* so it may have ended long before we hear of that */
};

struct sandbox_commands {
    char id[ID_DIGITS + 1]; /* first, for the tree */
    /* Of the handles that were given out while this struct was in the tree. */
    char prefix[PREFIX_DIGITS + 1];
    uint32_t last_number;
    struct command *newest;
    size_t count;
    json_t *remembered; /* masks, oldest first */
    bool has_follower;
    bool has_left; /* it is paused or has ended, and is here only until its follower has gone */
    int wake_fd;   /* the other end of its follower's `stop_fd` */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *sandboxes; /* a tree */
static void *(*run_follower)(void *id);

void commands_init(void *(*follower)(void *id))
{
    run_follower = follower;
}

bool commands_are_logged(const struct record *record)
{
    return *record->task || this_host.keeps_logs;
}

/* From here to unlist_all(), the caller has the lock. */
static int by_id(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct sandbox_commands *find_sandbox(const char *id)
{
    struct sandbox_commands **found = tfind(id, &sandboxes, by_id);

    return found ? *found : NULL;
}

static struct sandbox_commands *find_or_add_sandbox(const char *id)
{
    struct sandbox_commands *sandbox = find_sandbox(id);

    if (sandbox) {
        sandbox->has_left = false;
        return sandbox;
    }
    sandbox = calloc(1, sizeof(*sandbox));
    if (!sandbox)
        return NULL;
    SET_TEXT(sandbox->id, id);
    sandbox->wake_fd = -1;
    if (random_hex(sandbox->prefix, sizeof(sandbox->prefix)) == 0 &&
        tsearch(sandbox, &sandboxes, by_id))
        return sandbox;
    free(sandbox);
    return NULL;
}

static void remove_if_unused(struct sandbox_commands *sandbox)
{
    if (!sandbox->has_left || sandbox->newest || sandbox->has_follower)
        return;
    json_decref(sandbox->remembered);
    tdelete(sandbox, &sandboxes, by_id);
    free(sandbox);
}

static struct command **find_place(struct sandbox_commands *sandbox, const char *handle)
{
    for (struct command **place = sandbox ? &sandbox->newest : NULL; place && *place;
         place = &(*place)->older) {
        if (str_equal((*place)->ticket.handle, handle))
            return place;
    }
    return NULL;
}

static void wake_follower(struct sandbox_commands *sandbox)
{
    close_fd(&sandbox->wake_fd);
    if (sandbox->has_follower)
        return;
    char *id = strdup(sandbox->id);
    sandbox->has_follower = id && thread_start(run_follower, id);
    if (!sandbox->has_follower)
        free(id);
}

static struct command *unlist(struct sandbox_commands *sandbox, struct command **place)
{
    struct command *command = *place;

    *place = command->older;
    command->older = NULL;
    sandbox->count--;
    return command;
}

/* Returns those of that session, as a list that has the oldest first. */
static struct command *unlist_all(struct sandbox_commands *sandbox, const char *session)
{
    struct command *taken = NULL;

    for (struct command **place = &sandbox->newest; *place;) {
        if (!str_equal((*place)->session, session)) {
            place = &(*place)->older;
            continue;
        }
        struct command *command = unlist(sandbox, place);
        command->older = taken;
        taken = command;
    }
    return taken;
}

static void remember(struct sandbox_commands *sandbox, json_t *masks)
{
    size_t left = REMEMBERED_MAX;
    const char *value;
    json_t *name;

    sandbox->remembered = sandbox->remembered ?: json_object();
    json_object_foreach (masks, value, name) {
        if (left-- == 0)
            return;
        if (strlen(value) > REMEMBERED_VALUE_BYTES)
            continue;
        json_object_del(sandbox->remembered, value); /* so that it becomes the newest */
        json_object_set_nocheck(sandbox->remembered, value, name);
        if (json_object_size(sandbox->remembered) > REMEMBERED_MAX)
            json_object_del(sandbox->remembered,
                            json_object_iter_key(json_object_iter(sandbox->remembered)));
    }
}

json_t *commands_masks(const struct record *record, const json_t *variables, json_t *texts)
{
    json_auto_t *owned = texts;
    json_t *masks = json_object();

    masking_add(masks, variables);
    pthread_mutex_lock(&lock);
    bool has_own = json_object_size(masks) > 0;
    struct sandbox_commands *sandbox =
        has_own ? find_or_add_sandbox(record->id) : find_sandbox(record->id);
    if (sandbox && has_own)
        remember(sandbox, masks);
    if (sandbox)
        json_object_update_missing(masks, sandbox->remembered);
    pthread_mutex_unlock(&lock);
    masking_add(masks, record->env);
    if (has_own)
        session_mask(&this_host.home, record->session, masks);
    if (*record->seed) /* it has had a keyring */
        secret_masks_add(masks, &this_host.home, record->session, owned);
    return masks;
}

static struct command *command_new(const struct record *record, const json_t *entry)
{
    struct command *command = malloc(sizeof(*command));

    if (!command)
        return NULL;
    *command = (struct command){
        .brief = command_entry_brief(entry),
        .timeout_ms = json_get_int(entry, "time_limit_ms"),
        .date_ms = clock_date_ms(),
        .began_ms = (int64_t)clock_ms(),
        .is_process = json_object_get(entry, "argv") != NULL,
    };
    SET_TEXT(command->ticket.sandbox, record->id);
    SET_TEXT(command->task, record->task);
    SET_TEXT(command->session, record->session);
    return command;
}

static void command_free(struct command *command)
{
    json_decref(command->mark);
    json_decref(command->brief);
    free(command);
}

static void add_duration(const struct command *command, json_t *fields)
{
    const json_t *given = json_object_get(fields, "duration_ms");
    const char *ended_by = json_get_text(fields, "ended_by", "");
    json_int_t duration_ms = MAX((int64_t)clock_ms() - command->began_ms, 0);
    bool has_status = json_is_integer(json_object_get(fields, "exit_code"));

    if (given)
        duration_ms = MIN(MAX(json_integer_value(given), 0), duration_ms);
    /* The first release's envd has forgotten a command by the time that we hear of its timeout. */
    bool was_killed =
        str_equal(ended_by, "unknown")
            ? !command->is_recovered
            : str_equal(ended_by, "signal") && json_get_int(fields, "signal") == SIGKILL;
    bool timed_out = was_killed && command->timeout_ms > 0 &&
                     duration_ms >= command->timeout_ms - TIMEOUT_MARGIN_MS;
    if (has_status || (!command->is_recovered && !str_equal(ended_by, "unknown")))
        json_object_set_new(fields, "duration_ms", json_integer(duration_ms));
    if (timed_out)
        json_object_set_new(fields, "ended_by", json_string("timeout"));
}

/* It is too late to refuse the command. The task's next request meets the same fault. */
static void log_in_task(const struct command *command, json_t *fields)
{
    struct error ignored;
    AUTO_LOG(log);

    json_object_set(fields, "command", command->mark);
    if (task_open_log(&log, &this_host.home, command->task, command->ticket.sandbox, &ignored) == 0)
        log_add(&log, "result", 0, json_incref(fields), &ignored);
}

/* Frees a command that is in no list, and releases `fields`. */
static void finish(struct command *command, json_t *fields)
{
    json_auto_t *owned = fields;

    add_duration(command, owned);
    if (*command->task)
        log_in_task(command, owned);
    else
        recorder_add_result(&this_host.home, command->ticket.sandbox, json_incref(command->mark),
                            json_incref(owned));
    command_free(command);
}

static void finish_all(struct command *list, const char *ended_by)
{
    for (struct command *next; list; list = next) {
        next = list->older;
        finish(list, command_result_without_status(ended_by));
    }
}

static void draw_handle(struct command *command)
{
    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_or_add_sandbox(command->ticket.sandbox);
    if (sandbox)
        snprintf(command->ticket.handle, sizeof(command->ticket.handle), "%s%08" PRIx32,
                 sandbox->prefix, ++sandbox->last_number);
    pthread_mutex_unlock(&lock);
}

/* A guest could claim that every command still runs, so past a bound the oldest is given up. */
static void list(struct command *command)
{
    struct command *dropped = command;

    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_or_add_sandbox(command->ticket.sandbox);
    if (sandbox) {
        struct command **place = &sandbox->newest;
        while (sandbox->count == ENVD_OUTCOMES_MAX && (*place)->older)
            place = &(*place)->older;
        dropped = sandbox->count == ENVD_OUTCOMES_MAX ? unlist(sandbox, place) : NULL;
        command->older = sandbox->newest;
        sandbox->newest = command;
        sandbox->count++;
    }
    if (sandbox && command->is_followed)
        wake_follower(sandbox);
    pthread_mutex_unlock(&lock);
    finish_all(dropped, "unknown");
}

int commands_begin(const struct record *record, struct log *task_log, unsigned labels,
                   json_t *fields, struct command_ticket *ret_ticket, struct error *err)
{
    json_auto_t *entry = fields;
    struct command *command = command_new(record, entry);

    if (!command)
        return *record->task ? err_set(err, -ENOMEM, "out of memory") : 0;
    draw_handle(command);
    json_object_set_new(entry, "handle", json_string(command->ticket.handle));
    if (*record->task) {
        int r = log_add(task_log, "command", labels, json_incref(entry), err);
        if (r < 0) {
            command_free(command);
            return r;
        }
        command->mark = json_integer((json_int_t)task_log->chain.entries - 1);
    } else {
        command->mark =
            recorder_add_command(&this_host.home, record->id, labels, json_incref(entry));
    }
    *ret_ticket = command->ticket;
    list(command);
    return 0;
}

void commands_set_pid(const struct command_ticket *ticket, json_int_t pid)
{
    pthread_mutex_lock(&lock);
    struct command **place = find_place(find_sandbox(ticket->sandbox), ticket->handle);
    if (place)
        (*place)->pid = pid;
    pthread_mutex_unlock(&lock);
}

void commands_end(const struct command_ticket *ticket, json_t *fields)
{
    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_sandbox(ticket->sandbox);
    struct command **place = find_place(sandbox, ticket->handle);
    struct command *command = place ? unlist(sandbox, place) : NULL;
    pthread_mutex_unlock(&lock);
    if (command)
        finish(command, fields);
    else
        json_decref(fields);
}

void commands_follow(const struct command_ticket *ticket)
{
    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_sandbox(ticket->sandbox);
    struct command **place = find_place(sandbox, ticket->handle);
    if (place && !(*place)->is_followed) {
        (*place)->is_followed = true;
        wake_follower(sandbox);
    }
    pthread_mutex_unlock(&lock);
}

void commands_unfollow(const struct command_ticket *ticket)
{
    pthread_mutex_lock(&lock);
    struct command **place = find_place(find_sandbox(ticket->sandbox), ticket->handle);
    if (place)
        (*place)->is_followed = false;
    pthread_mutex_unlock(&lock);
}

void commands_note_output(const struct command_ticket *ticket, struct command_flow *flow,
                          size_t len)
{
    flow->pieces++;
    flow->bytes += len;
    if (flow->is_followed || (flow->pieces <= SURE_PIECES && flow->bytes <= SURE_BYTES))
        return;
    flow->is_followed = true;
    commands_follow(ticket);
}

json_t *commands_current(const char *id)
{
    json_t *view = NULL;

    pthread_mutex_lock(&lock);
    const struct sandbox_commands *sandbox = find_sandbox(id);
    for (const struct command *command = sandbox ? sandbox->newest : NULL; command && !view;
         command = command->older) {
        if (command->brief)
            view = json_pack("{s:O, s:s}", "text", command->brief, "startedAt",
                             clock_format(command->date_ms).text);
    }
    pthread_mutex_unlock(&lock);
    return view;
}

bool commands_are_pending(const char *id)
{
    pthread_mutex_lock(&lock);
    const struct sandbox_commands *sandbox = find_sandbox(id);
    bool has_any = sandbox && sandbox->newest;
    pthread_mutex_unlock(&lock);
    return has_any;
}

static int find_unfinished(const struct record *record, json_t *lines, struct error *err)
{
    AUTO_LOG(log);

    recorder_flush(record->id);
    int r = *record->task ? task_open_log(&log, &this_host.home, record->task, record->id, err)
                          : sandbox_log_open(&log, &this_host.home, record->id, NULL, NULL, err);
    if (r < 0)
        return r;
    return unfinished_find_commands(&log, record->id, lines, err);
}

/* Returns those of the log that have no result, oldest first, but for any with that prefix. */
static struct command *read_back(const struct record *record, const char *own_prefix)
{
    json_auto_t *lines = json_array();
    struct command *found = NULL;
    struct error err;

    int r = commands_are_logged(record) ? find_unfinished(record, lines, &err) : 0;
    if (r < 0 && r != -ENOENT)
        telemetry_trouble(record->id, err.text);
    for (size_t i = json_array_size(lines); i-- > 0;) {
        json_auto_t *entry = json_loads(json_text_at(lines, i), JSON_ALLOW_NUL, NULL);
        const char *handle = json_get_text(entry, "handle", "");
        bool is_known = !entry || (*own_prefix && str_starts(handle, own_prefix));
        struct command *command = is_known ? NULL : command_new(record, entry);
        if (!command)
            continue;
        SET_TEXT(command->ticket.handle, handle);
        json_int_t seq = json_get_int(entry, "seq");
        command->mark = *record->task ? json_integer(seq) : recorder_mark_of((uint64_t)seq);
        clock_parse(json_get_text(entry, "time", ""), &command->date_ms);
        command->began_ms -= clock_date_ms() - command->date_ms;
        command->is_recovered = command->is_followed = true;
        command->older = found;
        found = command;
    }
    return found;
}

void commands_recover(const struct record *record)
{
    char prefix[PREFIX_DIGITS + 1] = "";

    /* Requests may be coming in already. */
    pthread_mutex_lock(&lock);
    const struct sandbox_commands *sandbox = find_or_add_sandbox(record->id);
    if (sandbox)
        SET_TEXT(prefix, sandbox->prefix);
    pthread_mutex_unlock(&lock);

    for (struct command *command = read_back(record, prefix), *next; command; command = next) {
        next = command->older;
        command->older = NULL;
        /* The interpreter interrupts a cell whose connection has closed. */
        if (command->is_process)
            list(command);
        else
            finish_all(command, command->brief ? "interrupt" : "unknown");
    }
}

/* Takes a session's commands out of the table. From now on, they count as another server's. */
static struct command *let_go(const char *id, const char *session)
{
    struct command *taken = NULL;

    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_sandbox(id);
    if (sandbox) {
        taken = unlist_all(sandbox, session);
        random_hex(sandbox->prefix, sizeof(sandbox->prefix));
        sandbox->has_left = true;
        close_fd(&sandbox->wake_fd);
        remove_if_unused(sandbox);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

void commands_cut(const struct record *record, const char *ended_by)
{
    finish_all(let_go(record->id, record->session), ended_by);
    if (!record_is_running(record))
        finish_all(read_back(record, ""), ended_by);
}

void commands_suspend(const struct record *record)
{
    for (struct command *command = let_go(record->id, record->session), *next; command;
         command = next) {
        next = command->older;
        if (command->is_process)
            command_free(command);
        else
            finish(command, command_result_without_status("pause"));
    }
}

void commands_cut_session(const char *id, const char *session, const char *ended_by)
{
    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_sandbox(id);
    struct command *taken = sandbox ? unlist_all(sandbox, session) : NULL;
    pthread_mutex_unlock(&lock);
    finish_all(taken, ended_by);
}

/* Of one session. A sandbox has commands in two only while it is being rolled back. */
static void list_wanted(const struct sandbox_commands *sandbox, struct commands_wanted *wanted)
{
    for (const struct command *command = sandbox->newest; command; command = command->older) {
        if (!command->is_followed ||
            (wanted->count > 0 && !str_equal(wanted->session, command->session)))
            continue;
        SET_TEXT(wanted->session, command->session);
        wanted->items[wanted->count++] = (struct command_wanted){
            command->ticket, command->pid, json_incref(command->brief),
            !command->pid && (int64_t)clock_ms() - command->began_ms < ARRIVAL_MS};
    }
}

bool commands_get_wanted(const char *id, struct commands_wanted *ret_wanted)
{
    int ends[2] = {-1, -1};

    pthread_mutex_lock(&lock);
    struct sandbox_commands *sandbox = find_sandbox(id);
    *ret_wanted = (struct commands_wanted){
        .items = calloc(sandbox->count + 1, sizeof(*ret_wanted->items)), .stop_fd = -1};
    if (ret_wanted->items)
        list_wanted(sandbox, ret_wanted);
    close_fd(&sandbox->wake_fd);
    bool goes_on = sandbox->has_follower = ret_wanted->count > 0;
    if (goes_on && pipe2(ends, O_CLOEXEC) == 0) {
        ret_wanted->stop_fd = ends[0];
        sandbox->wake_fd = ends[1];
    }
    remove_if_unused(sandbox);
    pthread_mutex_unlock(&lock);
    return goes_on;
}

void commands_wanted_done(struct commands_wanted *wanted)
{
    for (size_t i = 0; i < wanted->count; i++)
        json_decref(wanted->items[i].brief);
    free(wanted->items);
    close_fd(&wanted->stop_fd);
}
