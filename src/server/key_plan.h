/* The plan for a build that an API key has ordered. */
#pragma once

#include "server/api_bounds.h"

/* What a step's words are. */
enum key_step {
    KEY_STEP_RUN,     /* the command, and its user or "" */
    KEY_STEP_COPY,    /* the source, the target, the owner, the mode and the upload's name */
    KEY_STEP_ENV,     /* any number of NAME=VALUE */
    KEY_STEP_WORKDIR, /* one */
    KEY_STEP_USER,    /* one */
    KEY_STEP_COUNT,
};

extern const char *const key_step_names[KEY_STEP_COUNT];

/* A plan (build/job.h) can name the host's files, so the API never writes one. It sends an order:
 *
 *     str id, u64 date, str tags         as template/tag_table.h has them
 *     str name, str owner
 *     struct limits, u64 least disk      for the template's sandboxes
 *     str source                         for people
 *     str template, str image, str login what it is built from: the first, unless that is ""
 *     u32 force, str warm-up or ""
 *     for each step: u32 enum key_step, u32 force, str text for people, a list of words
 */
int key_plan_make(const struct home *home, const struct api_bounds *bounds, struct cursor *order,
                  json_t **ret_plan, struct error *err);

/* Where the upload of this name is kept. The name must be a digest. */
void key_plan_upload_path(const struct home *home, const char *name, char path[PATH_MAX]);
