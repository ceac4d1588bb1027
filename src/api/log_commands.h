/* Logs a request that makes a sandbox do something, and reads its result from the answer. */
#pragma once

#include "api/request_log.h"
#include "client/command_entries.h"
#include "net/forward.h"
#include "state/commands.h"

struct command_witness {
    struct witness witness; /* first */
    struct http_link *client, *guest;
    struct buffer body; /* of the request */
    json_t *masks;
    struct command_ticket ticket; /* its handle is empty unless a result is owed */
    enum {
        COMMAND_OTHER, /* such as a move or a signal */
        COMMAND_PROCESS,
        COMMAND_CELL,
    } kind;

    struct cell_watch cell;
    /* Of a process's stream. */
    struct buffer frame;
    size_t skipping; /* the rest of a frame that is raw, or too large to be anything but output */
    struct command_flow flow;
    bool has_started, has_exited;
    struct exec_result result;
};

/* Reads the request's body, and logs it. It needs command_witness_done() whatever it returns. */
int command_witness_init(struct command_witness *command, struct request_log *log, uint16_t port,
                         struct http_link *client, struct http_link *guest, struct error *err);
/* Once the head of the guest's answer has been read. */
void command_witness_see_head(struct command_witness *command);
/* Sees to it that the command gets a result, if it has none yet. */
void command_witness_done(struct command_witness *command);
