/* The deputy keeps a command's privileges after the command has dropped them.
 *
 * It is forked before any hostile byte is read, so it knows from the command line all that it will
 * work on. A request is only a number, and can at most have that work done at the wrong time. All
 * that it ever reads from the command is which sandbox a patch is of.
 */
#pragma once

#include "base/error.h"

#include <sys/types.h>

enum deputy_request {
    DEPUTY_INPUTS = 1, /* writes the inputs to the pipe that comes with it; answers their labels */
    DEPUTY_DIFF,       /* runs git on the patch's two sides */
    /* A session's first sandbox is starting: moves an earlier one's patches and receipt aside, and
     * answers as patch_files_clear() does. It may be repeated. */
    DEPUTY_BEGIN,
    DEPUTY_PATCH_FILE, /* carries out the struct patch_order that is in the pipe */
    DEPUTY_RECEIPT,    /* signs the receipt and writes it */
};

struct deputy {
    pid_t pid; /* 0 if there is none */
    int link_fd;
    int lifeline_fd;
};

struct deputy_duties {
    /* Returns the answer, or a negative errno. `fd` is a pipe, or -1. */
    int (*serve)(void *context, enum deputy_request request, int fd, struct error *err);
    /* When the command has ended, however it did. */
    void (*clean_up)(void *context);
    void *context;
    int unwanted_fd; /* one that must close when the command closes it, or -1 */
};

int deputy_start(struct deputy *deputy, const struct deputy_duties *duties, struct error *err);
/* Blocks, and returns the answer. `fd` may be -1. Threads take turns. */
int deputy_ask(const struct deputy *deputy, enum deputy_request request, int fd, struct error *err);
/* The same in two steps, for a caller that serves the pipe in between. */
int deputy_order(const struct deputy *deputy, enum deputy_request request, int fd,
                 struct error *err);
int deputy_await(const struct deputy *deputy, struct error *err);
/* Waits until it has cleaned up. */
void deputy_done(struct deputy *deputy);
