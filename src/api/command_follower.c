/* One request waits for all of a sandbox's commands, and carries none of their output. So it takes
 * one connection, and costs nothing while they run.
 *
 * A sandbox that the first release saved has an envd without that route, which forgets a command as
 * soon as it has ended. There a thread connects to each command, and drops its output.
 */
#include "api/command_follower.h"

#include "base/clock.h"
#include "base/thread.h"
#include "client/command_entries.h"
#include "state/commands.h"
#include "state/hold.h"
#include "state/storage.h"

#include <poll.h>

#define REST_US 20000 /* between two requests, however fast the guest answers */
#define RETRY_MS 500
#define OUTCOMES_MAX_BYTES MIB
#define LIST_MAX_BYTES (16 * MIB)
#define LIST_PATIENCE_MS 10000
#define ATTENDANTS_MAX 256 /* on the whole host */

struct attendant {
    struct command_ticket ticket;
    json_int_t pid;
    char session[SESSION_NAME_DIGITS + 1];
};

static atomic_uint attendant_count;

/* Releases `message`. */
static int ask(const struct http_peer *peer, const char *target, json_t *message, size_t limit,
               json_t **ret_answer, struct error *err)
{
    const struct http_request request = {"POST", target, .type = "application/json"};
    json_auto_t *owned = message;
    AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);
    AUTO_HTTP_LINK(link);

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    const struct buffer body = {.data = (uint8_t *)text, .len = strlen(text)};
    int r = http_peer_ask(peer, &request, &body, &link, err);
    if (r < 0)
        return r;
    return http_peer_read_json(peer, &link, limit, ret_answer, err);
}

static json_t *result_of_outcome(const json_t *outcome)
{
    struct exec_result result;

    if (!json_is_object(outcome))
        return command_result_without_status("unknown");
    exec_read_end(json_object_get(outcome, "end"), &result);
    json_t *fields = command_result_of_exit(&result);
    json_object_set_new(fields, "duration_ms", json_integer(json_get_int(outcome, "duration_ms")));
    return fields;
}

/* Returns how many commands have ended. */
static int await_outcomes(const struct http_peer *peer, const struct commands_wanted *wanted,
                          struct error *err)
{
    json_t *handles = json_array();
    json_auto_t *outcomes = NULL;
    int count = 0;

    for (size_t i = 0; i < wanted->count; i++)
        json_array_append_new(handles, json_string(wanted->items[i].ticket.handle));
    int r = ask(peer, ENVD_OUTCOMES_ROUTE, json_pack("{s:o}", "commands", handles),
                OUTCOMES_MAX_BYTES, &outcomes, err);
    if (r < 0)
        return r;
    for (const struct command_wanted *item = wanted->items; item < wanted->items + wanted->count;
         item++) {
        const json_t *outcome = json_object_get(outcomes, item->ticket.handle);
        if (!outcome || (json_is_null(outcome) && item->is_new))
            continue;
        commands_end(&item->ticket, result_of_outcome(outcome));
        count++;
    }
    return count;
}

static json_t *brief_of_process(const struct record *record, const json_t *config)
{
    json_auto_t *argv = json_pack("[s]", json_get_text(config, "cmd", ""));
    json_auto_t *fields = json_object();

    json_array_extend(argv, json_object_get(config, "args"));
    json_auto_t *masks = commands_masks(record, json_object_get(config, "envs"), json_incref(argv));
    command_entry_set_argv(fields, argv, masks);
    return command_entry_brief(fields);
}

/* A command that was read back from the log has no pid, and is known only by its text. Each has
 * its process taken out of `processes`. */
static void claim_process(struct command_wanted *item, json_t *processes,
                          const struct record *record)
{
    for (size_t i = json_array_size(processes); i-- > 0;) {
        json_t *process = json_array_get(processes, i);
        if (!item->pid && !json_object_get(process, "brief"))
            json_object_set_new(process, "brief",
                                brief_of_process(record, json_object_get(process, "config")));
        if (item->pid ? item->pid != json_get_int(process, "pid")
                      : !json_equal(item->brief, json_object_get(process, "brief")))
            continue;
        item->pid = json_get_int(process, "pid");
        commands_set_pid(&item->ticket, item->pid);
        json_array_remove(processes, i);
        return;
    }
}

static int drop_output(void *context, enum lane lane, const void *data, size_t len,
                       struct error *err)
{
    (void)context, (void)lane, (void)data, (void)len, (void)err;
    return 0;
}

/* It has just ended, and the stream of its own request may be about to say how. */
static void give_up(const struct command_ticket *ticket)
{
    usleep(RETRY_MS * 1000);
    commands_end(ticket, command_result_without_status("unknown"));
}

static void *attend(void *argument)
{
    AUTO_FREE struct attendant *attendant = argument;
    const struct http_peer peer = http_peer_of_session(&this_host.home, attendant->session);
    struct exec exec = {.peer = &peer, .pid = attendant->pid, .on_output = drop_output};
    struct exec_result result;
    struct error ignored;

    int r = exec_attach(&exec, &result, &ignored);
    if (r == 0)
        commands_end(&attendant->ticket, command_result_of_exit(&result));
    else if (r == -EREMOTEIO)
        give_up(&attendant->ticket);
    else
        commands_follow(&attendant->ticket);
    attendant_count--;
    return NULL;
}

/* If that cannot be done now, the command stays wanted. */
static void start_attendant(const struct command_wanted *item, const char *session)
{
    struct attendant *attendant = malloc(sizeof(*attendant));

    if (!attendant)
        return;
    *attendant = (struct attendant){.ticket = item->ticket, .pid = item->pid};
    SET_TEXT(attendant->session, session);
    commands_unfollow(&item->ticket);
    if (++attendant_count <= ATTENDANTS_MAX && thread_start(attend, attendant))
        return;
    attendant_count--;
    free(attendant);
    commands_follow(&item->ticket);
}

static int follow_in_old_envd(struct http_peer peer, struct commands_wanted *wanted,
                              struct error *err)
{
    struct command_wanted *const end = wanted->items + wanted->count;
    json_auto_t *answer = NULL;
    AUTO_RECORD(record);

    peer.deadline_ms = clock_ms() + LIST_PATIENCE_MS;
    int r = storage_load_own(wanted->items->ticket.sandbox, &record, err);
    if (r < 0)
        return r;
    r = ask(&peer, "/process.Process/List", json_object(), LIST_MAX_BYTES, &answer, err);
    if (r < 0)
        return r;
    json_t *processes = json_object_get(answer, "processes");
    if (json_array_size(processes) > ENVD_OUTCOMES_MAX)
        return err_set(err, -EIO, "the sandbox's list of commands is malformed");
    for (struct command_wanted *item = wanted->items; item < end; item++) {
        claim_process(item, processes, &record);
        if (item->pid && attendant_count < ATTENDANTS_MAX)
            start_attendant(item, wanted->session);
        else if (!item->pid && !item->is_new)
            commands_end(&item->ticket, command_result_without_status("unknown"));
    }
    return 0;
}

/* A step of the lifecycle deals with the commands that it finds, and the hold waits for that. What
 * is left here began just as the session ended. */
static void check_session(const char *id, const char *session)
{
    struct error ignored; /* the next failure brings us back */
    AUTO_HOLD(hold);

    if (hold_take(&hold, id, &ignored) < 0)
        return;
    if (!record_exists(&hold.record))
        commands_cut_session(id, session, "end");
    else if (!record_is_running(&hold.record))
        commands_cut_session(id, session, "pause");
    else if (!str_equal(hold.record.session, session))
        commands_cut_session(id, session, "unknown");
}

/* Returns whether to go on. `old_session` names the one that is known to have an old envd. */
static bool follow_once(const char *id, char old_session[SESSION_NAME_DIGITS + 1])
{
    AUTO(commands_wanted_done) struct commands_wanted wanted;
    struct error ignored;

    if (!commands_get_wanted(id, &wanted))
        return false;
    struct http_peer peer = http_peer_of_session(&this_host.home, wanted.session);
    peer.stop_fd = wanted.stop_fd;
    peer.patience_ms = -1;
    int r = -EREMOTEIO;
    if (!str_equal(old_session, wanted.session))
        r = await_outcomes(&peer, &wanted, &ignored);
    if (r == -EREMOTEIO) {
        memcpy(old_session, wanted.session, sizeof(wanted.session));
        r = follow_in_old_envd(peer, &wanted, &ignored);
    }
    if (r < 0 && r != -ECANCELED)
        check_session(id, wanted.session);
    if (r <= 0)
        poll(&(struct pollfd){wanted.stop_fd, 0, 0}, 1, RETRY_MS);
    usleep(REST_US);
    return true;
}

void *command_follower_run(void *id)
{
    AUTO_FREE char *owned = id;
    char old_session[SESSION_NAME_DIGITS + 1] = "";

    while (follow_once(owned, old_session))
        continue;
    return NULL;
}
