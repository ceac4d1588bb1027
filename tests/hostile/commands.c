/* The places where `cloche` is taken over. */
#include "build/dockerfile.h"
#include "client/sandbox.h"
#include "run/artifacts.h"
#include "stand_in.h"

WRAP(dockerfile_parse);
int __wrap_dockerfile_parse(const char *text, json_t *steps, struct error *err)
{
    probe_at("dockerfile", -1);
    return __real_dockerfile_parse(text, steps, err);
}

WRAP(sandbox_call);
int __wrap_sandbox_call(struct sandbox *sandbox, const struct call_request *request,
                        int lanes[LANE_COUNT], struct error *err)
{
    if (request->type == MSG_RUN)
        probe_at("output", -1);
    return __real_sandbox_call(sandbox, request, lanes, err);
}

WRAP(artifacts_receive);
int __wrap_artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                             const struct artifact_limits *limits, struct error *err)
{
    probe_at("files", out_fd);
    return __real_artifacts_receive(artifacts, stream, out_fd, limits, err);
}
