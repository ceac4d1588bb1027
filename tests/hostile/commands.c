/* Makes `cloche` a stand-in for itself, taken over where it begins to parse. The linker's --wrap
 * puts each function here in the place of the real one, and $CLOCHE_PROBE_AT names the one at which
 * the probe runs. It reports on standard error, and the command then goes on. */
#include "client/sandbox.h"
#include "probe.h"
#include "run/artifacts.h"

static void probe_at(const char *place, int own_fd)
{
    static bool has_run;

    if (has_run || !str_equal(getenv("CLOCHE_PROBE_AT") ?: "", place))
        return;
    has_run = true;
    probe_run(STDERR_FILENO, own_fd);
}

#define WRAP(name) extern typeof(name) __real_##name, __wrap_##name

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
