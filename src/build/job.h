/* A build, from the side of whoever orders it. A plan is a JSON object:
 *
 *     name, source            the template's, and for people where it came from
 *     steps                   as build/dockerfile.h has them. Any may have "force". FROM may have a
 *                             "kind": "template", "image" or "import". RUN may have a "user", and
 *                             COPY an "upload", the path of an archive that is its context
 *     context, arguments      a folder; the values of ARGs
 *     outer, target           as the parser gives them. Without these, the first stage is built
 *     command                 the warm-up
 *     starts_cmd, cmd_check   the image's CMD is the warm-up; a command that says when it is ready
 *     isolation or engine, limits, policy, timeout_ms     for each RUN
 *     secrets                 [name, host] for each of the policy's; from the command line alone
 *     max_bytes, force
 *     owner, build, logins, as_user, sandbox_limits       from the API alone
 */
#pragma once

#include "base/json.h"
#include "base/process.h"
#include "template/scratch.h"

struct build_job {
    const struct home *home;
    struct scratch scratch;
    struct helper builder;
};

/* With the defaults, and no name or steps. */
json_t *build_plan_new(void);

/* The build dies with the calling thread. If this succeeds, the job needs build_finish(). */
int build_start(struct build_job *job, const struct home *home, json_t *plan, int log_fd,
                struct error *err);
/* Makes it fail, unless it has already named its template. */
void build_cancel(const struct build_job *job);
/* Waits, and removes whatever has no name. */
int build_finish(struct build_job *job, struct error *err);
