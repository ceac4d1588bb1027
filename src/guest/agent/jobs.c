#include "guest/agent/jobs.h"

#include "base/io.h"
#include "guest/agent/changes.h"
#include "guest/agent/shown_mounts.h"
#include "guest/cgroups.h"
#include "guest/confine.h"
#include "guest/memory.h"
#include "guest/spawn.h"
#include "wire/tree.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/wait.h>

static int send_result(struct jobs *jobs, uint32_t call, const struct call_result *result,
                       struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    mux_drop(jobs->mux, lane_stream(call, LANE_IN));
    call_result_put(&body, result);
    return mux_send(jobs->mux, MSG_RESULT, call, &body, err);
}

/* Only a pipe's owner may open it again, as /dev/stdout for example. */
static int open_lanes_for_run(const struct guest *guest, int stdio[LANE_COUNT],
                              int ours[LANE_COUNT])
{
    if (lanes_open(stdio, ours) < 0)
        return -1;
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        if (fchown(stdio[lane], guest->uid, guest->gid) < 0)
            return -1;
    }
    return 0;
}

void jobs_prepare(struct jobs *jobs)
{
    /* Finding a lane's end needs room for a frame, and on gVisor new memory is slow to come by. */
    buffer_reserve(&jobs->mux->out, 2 * MUX_MAX_PAYLOAD);
    jobs->spare_uid = jobs->guest->uid;
    jobs->has_spare = jobs->has_spare ||
                      open_lanes_for_run(jobs->guest, jobs->spare_stdio, jobs->spare_ours) == 0;
}

static int obtain_lanes(struct jobs *jobs, int stdio[LANE_COUNT], int ours[LANE_COUNT])
{
    if (!jobs->has_spare || jobs->spare_uid != jobs->guest->uid)
        return open_lanes_for_run(jobs->guest, stdio, ours);
    memcpy(stdio, jobs->spare_stdio, sizeof(jobs->spare_stdio));
    memcpy(ours, jobs->spare_ours, sizeof(jobs->spare_ours));
    jobs->has_spare = false;
    return 0;
}

static int connect_lanes(struct jobs *jobs, uint32_t call, struct cursor *body,
                         int stdio[LANE_COUNT], struct error *err)
{
    AUTO_LANES(ours);

    if (obtain_lanes(jobs, stdio, ours) < 0)
        return err_sys(err, "create pipes");
    int r = mux_add_sink(jobs->mux, lane_stream(call, LANE_IN), take_fd(&ours[LANE_IN]), UINT64_MAX,
                         err);
    if (r < 0)
        return r;
    r = mux_add_source(jobs->mux, lane_stream(call, LANE_OUT), take_fd(&ours[LANE_OUT]),
                       cursor_u64(body), err);
    if (r < 0)
        return r;
    return mux_add_source(jobs->mux, lane_stream(call, LANE_ERR), take_fd(&ours[LANE_ERR]),
                          cursor_u64(body), err);
}

/* Returns as spawn_program() does. */
static int start_run(struct jobs *jobs, struct cursor *body, const int stdio[LANE_COUNT],
                     pid_t *ret_pid, struct error *err)
{
    AUTO(run_request_done) struct run_request request = run_request_take(body);
    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "the run is malformed");

    AUTO_FREE const char **env = spawn_environment(jobs->guest, request.env);
    if (!env)
        return err_set(err, -ENOMEM, "out of memory");
    if (request.python && jobs->warm.pid)
        return warm_run(&jobs->warm, jobs->guest, request.argv, env, stdio, ret_pid, err);

    /* A script is among the inputs, and runs beside them. */
    struct spawn spawn = {request.argv, env, stdio, true,
                          request.python ? NULL : jobs->guest->workdir};
    return spawn_program(jobs->guest, &spawn, ret_pid, err);
}

/* Renumbers the helper's own descriptors, of which any may be -1. The rest must go, or it would
 * hold its own pipes open. */
static int keep_only(struct files_place *place, struct error *err)
{
    int *const fds[] = {&place->ledger_fd, &place->own_fd, &place->watch_fd, &place->memory_fd};
    const int end = LANE_COUNT + (int)ARRAY_LEN(fds);
    int next = LANE_COUNT;

    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        if (*fds[i] >= 0 && *fds[i] < end && (*fds[i] = fcntl(*fds[i], F_DUPFD, end)) < 0)
            return err_sys(err, "keep the ledger");
    }
    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        if (*fds[i] >= 0 && (*fds[i] = dup2(*fds[i], next++)) < 0)
            return err_sys(err, "keep the ledger");
    }
    closefrom(next);
    return 0;
}

static int become_owner(const struct guest *guest, uint32_t folder, struct error *err)
{
    struct guest owner = *guest;

    if (folder > 0 && mounts_enter_copy(guest, folder - 1) < 0)
        return err_sys(err, "enter the folder's copy");
    if (folder > 0) /* the workload's rules forbid writing there */
        owner.landlock_fd = -1;
    if (cgroups_count_memory(guest) < 0 || confine_self(&owner) < 0)
        return err_sys(err, "become the workload's user");
    if (guest->is_session && (setgid(guest->user.gid) < 0 || setuid(guest->user.uid) < 0))
        return err_sys(err, "become the sandbox's user");
    return 0;
}

/* ext4 dates a write through a memory mapping, and gVisor does not. A session's survey learns of
 * one from inotify instead, since it cannot read every input after every call. */
static bool needs_sums(const struct guest *guest)
{
    struct statfs info;

    return !guest->is_session && (statfs(".", &info) < 0 || info.f_type != EXT4_SUPER_MAGIC);
}

static int run_file_helper(const struct jobs *jobs, uint32_t type, struct cursor *body,
                           const int stdio[LANE_COUNT], struct error *err)
{
    static char buffer[TREE_BUFFER_BYTES];
    const struct guest *guest = jobs->guest;
    uint32_t folder = type == MSG_PUT ? cursor_u32(body) : 0;
    bool is_mixed = folder == 0 && (guest->seed_fds[DIR_HOME] >= 0 || guest->has_folders);
    struct files_place place = {
        folder ? -1 : jobs->ledger_fd, is_mixed ? open_dir_at(guest->scratch_fd, "home") : -1,
        jobs->watch_fd, jobs->memory_fd, .needs_sums = folder == 0 && needs_sums(guest)};

    if (is_mixed && place.own_fd < 0)
        return err_sys(err, "open the disk");
    for (int fd = 0; fd < LANE_COUNT; fd++) {
        if (dup2(stdio[fd], fd) < 0)
            return err_sys(err, "connect the lanes");
    }
    setvbuf(type == MSG_PUT ? stdin : stdout, buffer, _IOFBF, sizeof(buffer));
    int r = type == MSG_PUT ? become_owner(guest, folder, err) : 0;
    if (r < 0)
        return r;
    r = keep_only(&place, err);
    if (r < 0)
        return r;
    if (type == MSG_PUT)
        return files_unpack(stdin, &place, err);

    /* Still root: a file that the workload made unreadable is an artifact too. */
    const struct get_request request = get_request_take(body);
    if (request.flags & GET_CHANGES)
        return changes_pack(stdout, &place, &request, err);
    return files_pack(stdout, &place, request.max_files, request.max_bytes, err);
}

/* Without these, each survey looks everywhere and each input is read again, which is only slower.
 */
static void prepare_to_follow(struct jobs *jobs, uint32_t type)
{
    const bool is_survey = jobs->guest->is_session && type == MSG_GET;
    const bool has_sums = !jobs->guest->is_session && jobs->guest->kernel == KERNEL_GVISOR;

    if (jobs->watch_fd < 0 && (is_survey || (has_sums && type == MSG_PUT)))
        jobs->watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (jobs->memory_fd < 0 && is_survey)
        jobs->memory_fd = memfd_create("survey", MFD_CLOEXEC);
}

/* Returns as spawn_program() does: a session that has used up its processes must live on. */
static int start_file_helper(struct jobs *jobs, uint32_t type, struct cursor *body,
                             const int stdio[LANE_COUNT], pid_t *ret_pid, struct error *err)
{
    prepare_to_follow(jobs, type);
    if (jobs->ledger_fd < 0)
        jobs->ledger_fd = memfd_create("ledger", MFD_CLOEXEC);
    pid_t pid = jobs->ledger_fd < 0 ? -1 : fork();
    if (pid < 0)
        return errno;
    if (pid == 0) {
        int r = run_file_helper(jobs, type, body, stdio, err);
        if (r < 0)
            dprintf(STDERR_FILENO, "%s", err->text);
        _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    *ret_pid = pid;
    return 0;
}

static struct job *find_job(struct jobs *jobs, pid_t pid)
{
    for (size_t i = 0; i < CALLS_MAX; i++) {
        if (jobs->table[i].pid == pid)
            return &jobs->table[i];
    }
    return NULL;
}

int jobs_start(struct jobs *jobs, uint32_t type, uint32_t call, struct cursor *body,
               struct error *err)
{
    AUTO_LANES(stdio);
    pid_t pid = 0;

    struct job *job = find_job(jobs, 0);
    if (!job)
        return err_set(err, -EBUSY, "more than %d calls are running", CALLS_MAX);

    uint64_t oom_kills = memory_kills(jobs->guest);
    int r = connect_lanes(jobs, call, body, stdio, err);
    if (r < 0)
        return r;
    if (type == MSG_RUN)
        r = start_run(jobs, body, stdio, &pid, err);
    else
        r = start_file_helper(jobs, type, body, stdio, &pid, err);
    if (r < 0)
        return r;
    if (r > 0)
        return send_result(jobs, call, &(struct call_result){OUTCOME_NOT_STARTED, r, 0}, err);
    *job = (struct job){pid, call, type == MSG_RUN, .oom_kills_before = oom_kills};
    return 0;
}

int jobs_rehearse(const struct jobs *jobs, struct error *err)
{
    AUTO_FREE const char **env = spawn_environment(jobs->guest, (const char *const[]){NULL});
    AUTO_LANES(stdio);
    AUTO_LANES(ours);
    pid_t pid = 0;

    if (!env || open_lanes_for_run(jobs->guest, stdio, ours) < 0)
        return err_sys(err, "prepare a rehearsal");
    /* A shell and one child: the two address spaces that most runs need. */
    const char *const argv[] = {"/bin/sh", "-c", "/bin/true; :", NULL};
    int r = spawn_program(jobs->guest, &(struct spawn){argv, env, stdio, true, NULL}, &pid, err);
    close_fds(ours, LANE_COUNT);
    if (r == 0)
        waitpid(pid, NULL, 0);
    confine_reached(jobs->guest, 0); /* only for its system calls, which end every run */
    return MIN(r, 0);                /* an image need not have a shell */
}

void jobs_cancel(struct jobs *jobs, uint32_t call)
{
    for (struct job *job = jobs->table; job < jobs->table + CALLS_MAX; job++) {
        if (!job->pid || job->call != call)
            continue;
        job->result.reached = confine_reached(jobs->guest, 0);
        kill(job->is_run ? -1 : job->pid, SIGKILL);
    }
}

static void note_ending(const struct jobs *jobs, struct job *job, int status)
{
    job->result.outcome = WIFEXITED(status) ? OUTCOME_EXITED : OUTCOME_SIGNALED;
    job->result.value = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    /* A run ends with any kill. A copy of files goes on unless it is the victim. */
    if ((job->is_run || WIFSIGNALED(status)) && memory_kills(jobs->guest) > job->oom_kills_before)
        job->result = (struct call_result){.outcome = OUTCOME_MEMORY};
}

int jobs_reap(struct jobs *jobs, struct error *err)
{
    struct job run = {0};
    int status = 0;

    /* After a run's first process, every other is killed and awaited. Nothing can then hold its
     * lanes open, or change a file while it is being packed. */
    for (pid_t pid; (pid = waitpid(-1, &status, run.pid ? 0 : WNOHANG)) > 0;) {
        struct job *job = find_job(jobs, pid);
        if (pid == jobs->warm.pid)
            warm_release(&jobs->warm);
        if (job) {
            note_ending(jobs, job, status);
            if (job->is_run) {
                job->result.reached |= confine_reached(jobs->guest, 1);
                run = *job;
            } else if (send_result(jobs, job->call, &job->result, err) < 0) {
                return -EIO;
            }
            job->pid = 0;
        }
        if (run.pid)
            kill(-1, SIGKILL);
    }
    return run.pid ? send_result(jobs, run.call, &run.result, err) : 0;
}
