/* Files into and out of a sandbox, as calls. */
#pragma once

#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/deputy.h"
#include "run/inputs.h"

int transfer_inputs(struct sandbox *sandbox, const struct inputs *inputs, struct log *log,
                    struct error *err);
/* The same for a process that is confined: its deputy reads the files, and calls the second. */
int transfer_inputs_by(const struct deputy *deputy, struct sandbox *sandbox, struct error *err);
int transfer_write_inputs(const struct inputs *inputs, int fd, struct log *log, unsigned *labels,
                          struct error *err);

/* `max_files` bounds their number and the disk limit their total size. */
int transfer_artifacts(struct sandbox *sandbox, uint64_t max_files, int out_fd,
                       struct artifacts *artifacts, struct log *log, struct error *err);
/* The same, unmarked and unlogged, with an entry too for each input that has gone. */
int transfer_changes(struct sandbox *sandbox, uint64_t max_files, int out_fd,
                     struct artifacts *changes, struct error *err);
