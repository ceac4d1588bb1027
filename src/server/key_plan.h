/* The plan for a build that an API key has ordered. */
#pragma once

#include "server/api_bounds.h"

/* A plan (build/job.h) can name the host's files, so the API's order is never used as one. This
 * makes a new plan from the order's few fields:
 *
 *     name, owner, source, logins, force, sandbox_limits, and command if there is one
 *     template or image     what it is built from
 *     steps                 those after FROM. A COPY's "upload" is a name
 */
int key_plan_make(const struct home *home, const struct api_bounds *bounds, json_t *order,
                  json_t **ret_plan, struct error *err);

/* Where the upload of this name is kept. The name must be a digest. */
void key_plan_upload_path(const struct home *home, const char *name, char path[PATH_MAX]);
