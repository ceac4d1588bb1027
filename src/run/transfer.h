/* Files into and out of a sandbox, as calls. */
#pragma once

#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/inputs.h"

/* Takes `fd` if it succeeds. */
FILE *transfer_open_stream(int *fd, const char *mode, char buffer[TREE_BUFFER_BYTES]);

/* Writes or reads a whole tree. Returns -EPIPE if the guest's end has closed. */
typedef int (*transfer_fn)(void *context, FILE *stream, struct error *err);

/* `folder` is as in struct inputs. */
int transfer_put(struct sandbox *sandbox, uint32_t folder, transfer_fn write, void *context,
                 struct error *err);
/* `read` must hold the guest to the request's limits. */
int transfer_get(struct sandbox *sandbox, const struct get_request *request, transfer_fn read,
                 void *context, struct error *err);

int transfer_inputs(struct sandbox *sandbox, const struct inputs *inputs, struct log *log,
                    struct error *err);
/* For the deputy of a process that is confined. */
int transfer_write_inputs(const struct inputs *inputs, int fd, struct log *log, unsigned *labels,
                          struct error *err);

/* `max_files` bounds their number and the disk limit their total size. They get digests if there is
 * a log, or if the caller `wants_digests`. */
int transfer_artifacts(struct sandbox *sandbox, uint64_t max_files, int out_fd, bool wants_digests,
                       struct artifacts *artifacts, struct log *log, struct error *err);
/* The same, for a process that has no folder. The caller logs them. */
int transfer_artifacts_into(struct sandbox *sandbox, uint64_t max_files,
                            const struct artifact_sink *sink, struct artifacts *artifacts,
                            struct error *err);
/* As transfer_artifacts(), but unmarked and unlogged, for what a patch of the folder `project` is
 * made of. */
int transfer_changes(struct sandbox *sandbox, const char *project, uint64_t max_files, int out_fd,
                     struct artifacts *changes, struct error *err);
