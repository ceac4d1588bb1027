#include "build/job.h"

#include "base/io.h"
#include "client/limits.h"
#include "template/store.h"

#include <signal.h>
#include <sys/mman.h>

#define MOST_CPUS 4

json_t *build_plan_new(void)
{
    const struct limits limits = {
        4 * GIB, 1000 * (uint64_t)MIN(sysconf(_SC_NPROCESSORS_ONLN), MOST_CPUS),
        4096,    10 * GIB,
        true,    0};

    return json_pack("{s:[], s:{}, s:o, s:i, s:I}", "steps", "arguments", "limits",
                     limits_to_json(&limits), "timeout_ms", 30 * 60 * 1000, "max_bytes",
                     (json_int_t)(16 * GIB));
}

static int start_builder(struct build_job *job, json_t *plan, int log_fd, struct error *err)
{
    AUTO_CLOSE int plan_fd = memfd_create("plan", MFD_CLOEXEC);
    char program[PATH_MAX];

    if (plan_fd < 0)
        return err_sys(err, "create a file for the build's plan");
    int r = helper_path("cloche-builder", program, err);
    if (r < 0)
        return r;
    if (json_object_set_new(plan, "scratch", json_string(job->scratch.path)) < 0 ||
        json_dumpfd(plan, plan_fd, 0) < 0 || lseek(plan_fd, 0, SEEK_SET) < 0)
        return err_set(err, -EINVAL, "the build cannot be described; its paths must be UTF-8");
    return helper_start(&job->builder, (const char *const[]){program, NULL}, plan_fd, log_fd,
                        PROCESS_DETACH, err);
}

int build_start(struct build_job *job, const struct home *home, json_t *plan, int log_fd,
                struct error *err)
{
    *job = (struct build_job){.home = home, .scratch.fd = -1};
    int r = scratch_create(home, &job->scratch, err);
    if (r == 0)
        r = start_builder(job, plan, log_fd, err);
    if (r < 0)
        scratch_done(&job->scratch);
    return r;
}

void build_cancel(const struct build_job *job)
{
    kill(job->builder.pid, SIGTERM);
}

int build_finish(struct build_job *job, struct error *err)
{
    struct error ignored;

    int r = helper_finish(&job->builder, "the build", err);
    scratch_done(&job->scratch);
    /* One that succeeds has freed what it replaced. */
    AUTO_CLOSE int lock = r < 0 ? store_lock(job->home, &ignored) : -1;
    if (lock >= 0)
        store_collect(job->home, &ignored);
    return r;
}
