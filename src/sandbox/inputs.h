/* The host's files that a task starts with. They are checked before a sandbox is spent on them. */
#pragma once

#include "base/error.h"

#include <limits.h>

#define INPUTS_MAX 4096
#define SCRIPT_MAX_BYTES (16 * MIB) /* for one that comes through a pipe */

struct input {
    char *source; /* absolute, with no symbolic link in it */
    char *name;   /* in the guest's home; "" for a folder whose contents go there directly */
    bool is_dir;
};

struct inputs {
    struct input *items;
    size_t count;
    int script_fd; /* holds a script that came through a pipe, or -1 */
};

#define INPUTS_NONE     \
    {                   \
        .script_fd = -1 \
    }

void inputs_done(struct inputs *inputs);

/* A link that `path` names is followed. Links inside a folder are copied as links. */
int inputs_add(struct inputs *inputs, const char *path, struct error *err);

/* After the others. A script that is among them runs where it is. "-" is standard input. */
int inputs_add_script(struct inputs *inputs, const char *path, char guest_path[PATH_MAX],
                      struct error *err);

/* Writes them as a tree. Returns -EPIPE if the guest stopped reading. */
int inputs_send(const struct inputs *inputs, FILE *stream, struct error *err);
