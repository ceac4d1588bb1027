/* What a run has changed in the folder that it was given, as a patch for `git apply`.
 *
 * The guest sends only files and links, and the same ones are held back as of artifacts. The host's
 * git compares them with the originals (run/patch_git.h), and never sees the repository's own data.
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

/* The rest of a guest's path within the folder that was given, or NULL if it is not there. */
const char *patch_path_within(const struct patch *patch, const char *path);

/* Whether a patch may make this link of the guest's. It must lead to nothing outside the folder,
 * and to nothing that is held back. */
bool patch_takes_link(const struct patch *patch, const char *path, const char *target);

enum patch_side {
    PATCH_OLD,
    PATCH_NEW,
};

/* Empties both sides, and `made_fd`. */
int patch_clear(const struct patch *patch, struct error *err);
/* Puts a link or an empty file on one side, by its path in the guest. For a file, `ret_fd` gets a
 * descriptor to fill it through. */
int patch_place(const struct patch *patch, enum patch_side side, const struct tree_record *record,
                int *ret_fd, struct error *err);

/* Needs only `root_fd` and `work` of the host's files. `changes` gets the guest's, with those that
 * were left out. */
int patch_receive(const struct patch *patch, struct sandbox *sandbox, uint64_t max_files,
                  struct artifacts *changes, struct error *err);
/* Replaces the contents of `fd`. */
int patch_deliver(const struct patch *patch, int fd, unsigned labels, struct log *log,
                  struct error *err);
