/* Runs a command in a session, by way of its envd. These calls block. */
#pragma once

#include "client/http_peer.h"

#include <sys/ioctl.h>

struct exec {
    const struct http_peer *peer;
    const json_t *argv;             /* an array of strings, with the program first */
    const json_t *env;              /* an object of strings, or NULL */
    const char *cwd;                /* or NULL for the user's */
    bool has_input;                 /* which exec_write() then gives it */
    const struct winsize *terminal; /* or NULL. All its output is then LANE_OUT */
    uint64_t timeout_ms;            /* or 0 for none */
    uint64_t max_output;            /* of both streams together, or 0 for no cap */
    const char *tag;                /* by which it can be found again, or NULL */
    /* It is killed when its answer is no longer read, even if the reader has died or the sandbox
     * has been copied. While it is silent, `on_output` gets 0 bytes at least once a minute. */
    bool is_tied;

    /* A failure of either of these is that of exec_run(). `on_start` may be NULL. */
    int (*on_start)(void *context, struct error *err);
    int (*on_output)(void *context, enum lane lane, const void *data, size_t len,
                     struct error *err);
    void *context;

    /* These are set before `on_start`. */
    json_int_t pid;
    bool takes_raw_input; /* an older guest wants base64 */
};

struct exec_result {
    uint64_t output_bytes; /* with those past the cap, which are dropped. Set after a failure too */
    int exit_code;         /* -1 if a signal ended it */
    int signal;
    /* In the guest's words: how it ended, and the same with the cause, such as its memory. */
    char status[64], error[192];
};

/* Returns once the command has ended. It fails with -ETIMEDOUT, with -ECANCELED if the peer's
 * `stop_fd` hangs up, and with -ECONNABORTED if the answer breaks off. After any failure, a command
 * that has a timeout is killed with all that it has started, and one that has none runs on. */
int exec_run(struct exec *exec, struct exec_result *result, struct error *err);
/* The same for a command that runs already, with that `tag`, or else that `pid`. Its earlier output
 * is not given, and it runs on after a failure. */
int exec_attach(struct exec *exec, struct exec_result *result, struct error *err);
/* Signals the command that has this tag, and all that it has started. */
int exec_signal_tagged(const struct http_peer *peer, const char *tag, int number,
                       struct error *err);

/* Fills `result` from the "end" of one of envd's events. */
void exec_read_end(const json_t *end, struct exec_result *result);

/* These are for any thread, from `on_start` on. */
int exec_write(const struct exec *exec, const void *data, size_t len, struct error *err);
int exec_close_input(const struct exec *exec, struct error *err);
int exec_signal(const struct exec *exec, int number, struct error *err);
int exec_resize(const struct exec *exec, const struct winsize *size, struct error *err);
