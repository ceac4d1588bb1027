/* The commands and cells that run in this host's sandboxes, from their entries until their results.
 *
 * Each gets one result, from whoever knows it first: the thread that serves its request, its
 * sandbox's follower, or the step of the lifecycle that cuts it short. This table is only in
 * memory. The log is what lasts, and after a restart or a pause the table is read back from it.
 */
#pragma once

#include "state/record.h"
#include "wire/envd_outcomes.h"

/* Names one command. Any call with it does nothing once that has its result. */
struct command_ticket {
    char sandbox[ID_DIGITS + 1];
    char handle[ENVD_HANDLE_DIGITS + 1];
};

/* Its output so far. */
struct command_flow {
    size_t pieces, bytes;
    bool is_followed;
};

/* Before the first thread. `follower` is run on a thread for each sandbox that has commands to
 * follow, and frees its argument, the sandbox's id. */
void commands_init(void *(*follower)(void *id));

/* Whether the sandbox has any log. */
bool commands_are_logged(const struct record *record);
/* Returns the masks (client/masking.h) for one entry: of the sandbox's variables, of `variables`,
 * which may be NULL, of those that its latest commands had, and of the secrets that stand in
 * `texts`. That is an array, as for secret_masks_add(), and is released. */
json_t *commands_masks(const struct record *record, const json_t *variables, json_t *texts);

/* Logs a command before it runs, and releases `fields`. `task_log` is open if the sandbox has a
 * task, and only then can this fail. */
int commands_begin(const struct record *record, struct log *task_log, unsigned labels,
                   json_t *fields, struct command_ticket *ret_ticket, struct error *err);
void commands_set_pid(const struct command_ticket *ticket, json_int_t pid);
/* Logs its result, and releases `fields`. Their "duration_ms", if any, is the guest's word. */
void commands_end(const struct command_ticket *ticket, json_t *fields);
/* For a process whose end the request may not see: asks the guest for it. */
void commands_follow(const struct command_ticket *ticket);
/* Before output is passed to a client. One that does not read can keep the command's end from
 * reaching us, so once there is more than a socket surely holds, this has the command followed. */
void commands_note_output(const struct command_ticket *ticket, struct command_flow *flow,
                          size_t len);

/* {"text", "startedAt"} of the newest command or cell that still runs, or NULL. It does no I/O. */
json_t *commands_current(const char *id);

/* Whether any still lacks its result. */
bool commands_are_pending(const char *id);

/* For the lifecycle, which holds the sandbox. The first two take its record from before the step.
 * Its commands are gone for good, and `ended_by` says why. */
void commands_cut(const struct record *record, const char *ended_by);
/* It was paused with its memory. Its processes will go on, but its cells have lost their clients.
 */
void commands_suspend(const struct record *record);
/* It runs, and this server has not seen how its earlier commands began. */
void commands_recover(const struct record *record);

/* What a follower is to ask about. */
struct commands_wanted {
    char session[SESSION_NAME_DIGITS + 1];
    struct command_wanted {
        struct command_ticket ticket;
        json_int_t pid; /* or 0 if that is not known */
        json_t *brief;  /* see command_entry_brief() */
        bool is_new;    /* its request may not have reached envd yet */
    } * items;
    size_t count;
    int stop_fd; /* hangs up once this list is out of date */
};

/* Returns false if there is nothing left, and the follower must then end. */
bool commands_get_wanted(const char *id, struct commands_wanted *ret_wanted);
void commands_wanted_done(struct commands_wanted *wanted);
/* Takes a command off that list, until commands_follow() is called again. */
void commands_unfollow(const struct command_ticket *ticket);
/* Ends those that were begun in a session which has gone. */
void commands_cut_session(const char *id, const char *session, const char *ended_by);
