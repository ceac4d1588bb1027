/* The host's files that a run starts with. They are checked before a sandbox is spent on them. */
#pragma once

#include "client/spec.h"

#include <limits.h>

#define INPUTS_MAX 4096
/* How the source of a script that came through a pipe begins. */
#define INPUTS_PIPED "/proc/self/fd/"
#define PIPED_SCRIPT_NAME "stdin.py"
#define SCRIPT_MAX_BYTES (16 * MIB) /* for one that comes through a pipe */

struct input {
    char *source; /* absolute, with no symbolic link in it */
    char *name;   /* in the guest's home; "" for a folder whose contents go there directly */
    bool is_dir;
};

/* A file or a folder, and all beneath it. */
struct input_label {
    char *source; /* as an input's; "-" for standard input */
    bool trusted, private;
};

/* Inputs that are not this host's files. The sources of their labels are paths in the guest. */
struct input_tree {
    /* As inputs_send(), which calls it. It does its own logging. */
    int (*write)(void *context, FILE *stream, unsigned *labels, struct error *err);
    void *context;
    const char *script; /* the text of the one that is PIPED_SCRIPT_NAME, or NULL */
};

struct inputs {
    struct input *items;
    size_t count;
    struct input_label *labels;
    size_t label_count;
    struct input_tree tree; /* in place of `items` */
    bool marks_ignored;     /* untracked files in folders that git ignores get TREE_IS_IGNORED */
    /* How many files get an entry each in the log. The rest of each input share one. */
    enum inputs_listing {
        LISTING_THOUSANDS,
        LISTING_PROJECT, /* the same, but few of them are from folders that git ignores */
        LISTING_FEW,     /* as any own log has */
        LISTING_ALL,     /* as the first release did */
    } listing;
    bool script_is_stdin;
    int script_fd;   /* holds a script that came through a pipe, or -1 */
    uint32_t folder; /* 0 for the guest's home; else the number, and 1, of a mount that is copied */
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

/* For a script that a receipt has. */
int inputs_add_text(struct inputs *inputs, const void *text, size_t len, struct error *err);
/* Under a name of the caller's choice. */
int inputs_add_as(struct inputs *inputs, const char *path, const char *name, struct error *err);

/* Says that what is at `path` is private, or else that it is trusted. */
int inputs_label(struct inputs *inputs, const char *path, bool private, struct error *err);
/* The same, for a source that is not looked for. */
int inputs_label_source(struct inputs *inputs, const char *source, bool private, struct error *err);
/* After all else: adds each labelled path that is neither in nor above an input or a mount. */
int inputs_add_labelled(struct inputs *inputs, const struct sandbox_spec *spec, struct error *err);
/* What has been said of this source. Its file's own mark may add to that. */
unsigned inputs_labels_of(const struct inputs *inputs, const char *source);

/* Writes them as a tree, logs each if there is a log, and adds their labels to `labels`.
 * Returns -EPIPE if the guest stopped reading. */
int inputs_send(const struct inputs *inputs, FILE *stream, struct log *log, unsigned *labels,
                struct error *err);
