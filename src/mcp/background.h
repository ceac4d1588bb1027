/* One sandbox's background commands. Each has a thread that follows it, and keeps the end of its
 * output. All of these functions are for the thread that is using the sandbox. */
#pragma once

#include "client/exec.h"
#include "mcp/mcp_log.h"

#include <stdatomic.h>

#define BACKGROUND_MAX 16
#define BACKGROUND_KEPT_BYTES MIB
#define BACKGROUND_LABEL_BYTES 64

struct background_command;

/* With only its `log` set, it is empty. */
struct background {
    struct mcp_log *log;         /* which gets each one's result as soon as it ends */
    atomic_bool is_rolling_back; /* so that is what cuts them short, until they are cleared */
    struct background_command *commands[BACKGROUND_MAX]; /* the oldest is first */
    size_t count;
    unsigned last_id;
};

/* Those that were running when a snapshot was taken. */
struct background_marks {
    struct background_mark {
        unsigned id;
        char label[BACKGROUND_LABEL_BYTES]; /* the start of its command line */
    } items[BACKGROUND_MAX];
    size_t count;
};

/* A command at one moment. */
struct background_view {
    unsigned id;
    enum {
        BACKGROUND_STARTING,
        BACKGROUND_RUNNING,
        BACKGROUND_ENDED,
        BACKGROUND_FAILED
    } state;
    json_int_t pid;            /* in the guest, once it runs */
    struct exec_result result; /* once it has ended */
    struct error failure;      /* if it could not be started or followed */
    uint64_t total;            /* of its output so far */
};

/* Stops following them all, and forgets them. They end only with their sandbox. */
void background_clear(struct background *background);

/* If there is no room for another, forgets the oldest that has ended. */
int background_make_room(struct background *background, struct error *err);
/* With the id after `last_id`, once there is room. It outlives `peer`'s deadline and stop_fd.
 * On success it takes over `logged`. */
int background_start(struct background *background, const struct http_peer *peer, json_t *argv,
                     json_t *env, struct mcp_command *logged, struct background_command **ret,
                     struct error *err);
/* Until it runs or has failed, or `peer` gives up. */
void background_await_start(struct background_command *command, const struct http_peer *peer);
/* The error lists those that there are. */
int background_find(const struct background *background, json_int_t id,
                    struct background_command **ret, struct error *err);

void background_mark(const struct background *background, struct background_marks *ret);
/* Follows them again, in a sandbox that was restored. */
int background_resume(struct background *background, const struct http_peer *peer,
                      const struct background_marks *marks, struct error *err);

struct background_view background_view(struct background_command *command);
/* Waits until it has ended, its output has reached `enough` bytes, `deadline_ms` has come or
 * `stop_fd` has hung up. Only the last is a failure. */
int background_await(struct background_command *command, uint64_t enough, uint64_t deadline_ms,
                     int stop_fd, struct error *err);
/* Appends at most `limit` bytes of output from `*offset`, which is first moved to the nearest byte
 * that is kept. */
void background_read(struct background_command *command, uint64_t *offset, size_t limit,
                     struct buffer *bytes, struct background_view *ret_view);
/* Sends SIGTERM, and soon afterwards SIGKILL to whatever is left of it. */
int background_stop(struct background_command *command, const struct http_peer *peer,
                    struct error *err);

/* What its reader has done so far, and keeps up to date. */
struct background_reading {
    uint64_t offset;
    bool saw_end;
};
struct background_reading *background_reading(struct background_command *command);
