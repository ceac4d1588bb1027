/* How far a build has come: what each step reads and changes. */
#pragma once

#include "build/ignore.h"
#include "build/stage.h"
#include "tiers/tier.h"

struct progress {
    struct stage *stage;
    const struct tier *tier;
    const json_t *step;
    json_t *arguments; /* the ARGs in force */
    json_t *outer;     /* those from before FROM */
    json_t *unused;    /* of the plan's */
    bool may_reuse;
    struct ignore ignore;
};

json_t *progress_env(const struct progress *progress);
/* Plans from E2B's SDKs work as the sandbox's user, and in its home. */
bool progress_is_e2b(const struct progress *progress);
/* Who the next step acts as, and where. */
const char *progress_user(const struct progress *progress);
const char *progress_folder(const struct progress *progress);

/* All of a step's words see the variables as they were before it. */
int progress_expand(const struct progress *progress, const json_t *words, json_t *expanded,
                    struct error *err);
/* A whole path, without "." and "..", and with no slash at its end. */
int progress_path(const struct progress *progress, const char *text, char path[PATH_MAX],
                  struct error *err);
/* Runs one of cloche-unpack's actions that take no input on the image's files. */
int progress_adjust_image(const struct stage *stage, const char *action, const char *argument,
                          struct error *err);

/* "" if there is none. */
const char *word_at(const json_t *words, size_t index);
