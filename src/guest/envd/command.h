/* The commands that envd has started. Each has a thread that passes its output to whichever
 * calls are following it. A slow follower slows the command. Only the last of the output is
 * kept, for those who come once the command has ended.
 */
#pragma once

#include "guest/envd/call.h"

#include <pthread.h>
#include <stdatomic.h>

#define COMMANDS_MAX 1024

struct follower {
    struct call *call;
    struct follower *next;
};

struct command {
    pid_t pid;
    uint64_t handle;     /* by which the host's log knows it, or 0 */
    json_t *description; /* as List shows it */
    bool is_terminal;
    int output_fds[2];
    size_t chunk_bytes[2];  /* to read from each; it grows once a read is large */
    int exited_fd, over_fd; /* events: it has been reaped; and its output has been passed on too */
    uint64_t started_ms, deadline_ms;
    int status;
    atomic_bool exited;
    const struct guest *guest;
    uint64_t kills_before; /* for memory, when it started */
    bool was_killed;       /* by us */
    bool ran_out_of_memory;
    unsigned references;

    pthread_mutex_t input_lock;
    int input_fd; /* -1 once it is closed */

    pthread_mutex_t followers_lock; /* held to write to one */
    struct follower *followers;
    struct buffer last_output[2]; /* under the same lock */
};

#define AUTO_COMMAND AUTO(command_release)

/* Both return it with a reference. A `follower` may be given, to follow from the first byte. */
int command_start(const struct call *call, struct follower *follower, struct command **ret,
                  struct error *err);
/* By the "process" in a message: its pid or its tag. */
int command_find(const json_t *message, struct command **ret, struct error *err);
void command_release(struct command **reference);
/* The same for one that ended in the last 30 s: all the events that its late follower gets, as an
 * array that the caller owns. NULL if there is none. */
json_t *command_find_ended(const json_t *message);
/* By its handle. Returns {"end", "duration_ms"} if it is among the last few thousand to have
 * exited. Otherwise it returns NULL, and if the command still runs, `ret_running` gets a reference.
 */
json_t *command_find_outcome(const struct guest *guest, uint64_t handle,
                             struct command **ret_running);
/* Once `over_fd` is ready. */
json_t *command_end_event(const struct command *command);

/* Sends the start event, and the last output if its process has exited already. */
void command_follow(struct command *command, struct follower *follower);
void command_unfollow(struct command *command, const struct follower *follower);

void command_signal(struct command *command, int number);
json_t *command_list(void);
/* After SIGCHLD. */
void command_reap(void);
/* Before any command starts. When the descriptor that it returns is readable, call the second,
 * which kills the commands that are overdue and forgets those that ended long ago. */
int command_open_timer(void);
void command_on_timer(void);
