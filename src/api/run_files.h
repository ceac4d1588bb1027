/* A run's "files": from the list in its request to the tree that the guest unpacks. */
#pragma once

#include "api/body.h"
#include "run/inputs.h"

#define RUN_FILES_MAX 50000

struct run_file {
    const char *path;
    struct extent extent;
    bool is_executable, is_script;
};

struct run_files {
    struct run_file *items; /* in the order of a walk. They point into the body */
    size_t count;
    const struct spool *spool;
};

/* Adds the body's "code" as PIPED_SCRIPT_NAME. Needs run_files_done() whatever it returns. */
int run_files_read(struct run_files *files, struct long_body *body, struct error *err);
void run_files_done(struct run_files *files);

/* Whether it has a file at this path, or with `or_beneath` in this folder. */
bool run_files_have(const struct run_files *files, const char *path, bool or_beneath);

/* Gets the fields of each file's "input" entry, and releases them. */
typedef int (*run_file_fn)(void *context, unsigned labels, json_t *fields, struct error *err);

/* Adds to `labels` those that `inputs` gives the files. */
int run_files_write(const struct run_files *files, const struct inputs *inputs, FILE *stream,
                    unsigned *labels, run_file_fn on_file, void *context, struct error *err);
