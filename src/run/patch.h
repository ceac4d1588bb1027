/* What a task has changed in the folder that it was given, as a patch for `git apply`.
 *
 * The guest sends only files, as it does for artifacts, and the same ones are held back. The host's
 * git compares them with the originals in a jail, and never sees the repository's own data.
 */
#pragma once

#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/inputs.h"

/* Before the task runs, since it cannot be run again for the sake of its patch. */
int patch_check(const struct inputs *inputs, struct error *err);

/* Replaces the contents of `fd`. `changes` gets the files, with those that were left out. */
int patch_collect(struct sandbox *sandbox, struct log *log, const struct inputs *inputs,
                  uint64_t max_files, int fd, struct artifacts *changes, struct error *err);
