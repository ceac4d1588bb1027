/* What a run's client and a session's keeper both do with a --mount's folder on the host. */
#pragma once

#include "client/spec.h"

/* Its path had no link in it when the operator gave it, and none is followed now. -ESTALE means
 * that the folder is no longer there, or that another user's has taken its place. */
int folder_open(const struct folder *folder, struct error *err);

/* Adds its labels to `labels`, and logs it if there is a log. `with_marks` adds those that its
 * files are marked with, which takes a walk of the whole folder. */
int folder_label(const struct folder *folder, int fd, bool with_marks, struct log *log,
                 unsigned *labels, struct error *err);
