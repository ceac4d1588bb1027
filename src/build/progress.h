/* How far a build has come: what each step reads and changes. */
#pragma once

#include "build/ignore.h"
#include "build/stage.h"
#include "tiers/tier.h"

/* What a stage knows while it is built, and its image does not keep. */
struct scope {
    size_t first;       /* the index of its FROM among the plan's steps */
    json_t *arguments;  /* the ARGs in force */
    json_t *from_env;   /* the names that the Dockerfile's ENV has set, which no ARG overrides */
    bool has_cmd;       /* of its own */
    bool is_in_trigger; /* the step came from its base's ONBUILD */
};

struct progress {
    struct stage *stage; /* the one that is being built */
    const struct tier *tier;
    const json_t *step; /* with no quotes or variables left */
    struct scope *scope;
    struct part *parts; /* the other stages so far */
    json_t *outer;      /* the ARGs from before the first FROM */
    json_t *unused;     /* of the plan's ARGs */
    bool may_reuse;
    bool has_blamed; /* the error names a step already */
    struct ignore ignore;
};

/* The stage, template or image that a step's "from" names. It is made the first time, and lasts
 * for the build. */
int steps_source(struct progress *progress, const char *from, struct stage **ret_stage,
                 struct error *err);

json_t *progress_env(const struct progress *progress);
/* Plans from E2B's SDKs work as the sandbox's user, and in its home. */
bool progress_is_e2b(const struct progress *progress);
/* Who the next step acts as, and where. */
const char *progress_user(const struct progress *progress);
const char *progress_folder(const struct progress *progress);

/* Gives the stage the usual PATH if it has none. */
void progress_ensure_path(const struct progress *progress);
/* A whole path, without "." and "..", and with no slash at its end. */
int progress_path(const struct progress *progress, const char *text, char path[PATH_MAX],
                  struct error *err);
/* Runs one of cloche-unpack's actions that take no input on the image's files. */
int progress_adjust_image(struct stage *stage, const char *action, const char *argument,
                          struct error *err);
