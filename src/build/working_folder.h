/* With no USER, a sandbox's commands run as `user` and not as root. So that it can work in the
 * template's WORKDIR, it is given that folder once no RUN can notice. */
#pragma once

#include "build/progress.h"

struct early_gift {
    char path[PATH_MAX];
    const char *words[3];
};

/* If the target stage's step at `index` is a COPY or an ADD that no RUN follows, makes its layer
 * give the folder away, so that its files are stored once. The caller clears the stage's `ending`
 * after the step, and keeps `gift` until then. */
void working_folder_give_early(struct progress *progress, size_t index, struct early_gift *gift);

/* After the last step. Also creates the volumes' folders. */
int working_folder_give(struct progress *progress, struct error *err);
