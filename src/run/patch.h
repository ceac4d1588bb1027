/* What a run has changed in the folder that it was given, as a patch for `git apply`.
 *
 * The guest sends only files, as it does for artifacts, and the same ones are held back. The host's
 * git compares them with the originals in a jail, and never sees the repository's own data.
 */
#pragma once

#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/inputs.h"
#include "template/scratch.h"

struct patch {
    const struct input *root; /* the folder that was given */
    int root_fd;
    struct scratch scratch;
    char work[PATH_MAX]; /* holds the two sides, old/ and new/ */
    int made_fd;         /* git's output */
};

#define PATCH_NONE                                     \
    {                                                  \
        .root_fd = -1, .scratch.fd = -1, .made_fd = -1 \
    }

/* Before the command runs, since it cannot be run again for the sake of its patch. Needs
 * patch_done() whatever it returns. */
int patch_begin(struct patch *patch, const struct home *home, const struct inputs *inputs,
                struct error *err);
void patch_done(struct patch *patch);

/* Needs only `root_fd` and `work` of the host's files. `changes` gets the guest's, with those that
 * were left out. */
int patch_receive(const struct patch *patch, struct sandbox *sandbox, uint64_t max_files,
                  struct artifacts *changes, struct error *err);
/* For the deputy, since it starts a jail. */
int patch_compare(const struct patch *patch, struct error *err);
/* Replaces the contents of `fd`. */
int patch_deliver(const struct patch *patch, int fd, unsigned labels, struct log *log,
                  struct error *err);
