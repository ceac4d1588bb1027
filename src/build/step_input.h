/* Where a step's files come from, and how the cache knows them again without reading them.
 *
 * A step is cached by the contents of its files. A note in the cache gives that digest for what is
 * cheap to find out: the files' inodes and times, or the history of the stage that has them.
 */
#pragma once

#include "build/context.h"
#include "build/progress.h"

struct step_input {
    struct progress *progress;
    struct selection selection; /* the caller sets `sources`, and adds `excludes` and `rules` */
    /* Fills in `folder`, when the files themselves are needed. NULL once that is done. */
    int (*open)(struct step_input *input, struct error *err);
    void *subject; /* for that */
    char folder[PATH_MAX];
    bool owns_folder;
    /* Tells it from other inputs. If it `is_fixed`, that also decides what the files are. */
    struct digest name;
    bool is_fixed;
    /* While a stage_change_fn runs: the selected files as a stream, and what they were. */
    int stream_fd;
    struct summary summary;
};

#define AUTO_STEP_INPUT(name) AUTO(step_input_done) struct step_input name = {.stream_fd = -1}

/* For a kind of input that is defined elsewhere. `place` is for errors. */
void step_input_init(struct step_input *input, struct progress *progress, const char *place);
/* The stage, template or image that `from` names. If that is NULL, the step's upload or else the
 * build's context. */
int step_input_find(struct step_input *input, struct progress *progress, const char *from,
                    struct error *err);
/* A file for each of `documents`, which are {"name", "text"}. */
void step_input_of_documents(struct step_input *input, struct progress *progress,
                             json_t *documents);
void step_input_done(struct step_input *input);

/* As stage_change() on the present stage, for a change that also depends on these files. */
int step_input_change_stage(struct progress *progress, struct step_input *inputs, size_t count,
                            stage_change_fn change, void *context, struct error *err);

/* As stage_unpack(), for a folder that is no part of the image and so has a budget of its own. */
int unpack_aside(const struct stage *stage, const char *root, int fd, const char *const *words,
                 struct error *err);
/* Adds the value, so that the order of an object's keys makes no difference. */
int digest_add_json(struct digest *digest, const json_t *value, struct error *err);
