/* The guest agent: PID 1 of every sandbox, statically linked so that it needs nothing of the image.
 *
 * Standard input is the channel to the keeper. Any failure of the agent's own is fatal: it says why
 * on standard error and exits, which ends the sandbox, and the keeper passes the reason on.
 */
#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "guest/agent/jobs.h"
#include "guest/agent/services.h"
#include "guest/agent/shown_mounts.h"
#include "guest/agent/system.h"
#include "guest/agent/thrashing.h"
#include "guest/cgroups.h"
#include "guest/confine.h"
#include "guest/disk.h"
#include "guest/memory.h"
#include "guest/net/net.h"
#include "guest/step_mounts.h"
#include "guest/trust.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

struct agent {
    struct guest guest;
    struct jobs jobs;
    struct net net;
    struct services services;
    struct guest_limits applied;
    bool parked, frozen;
    struct buffer boot_message;  /* guest.template_env points into it */
    struct buffer claim_message; /* and guest.claim_env into this */
    struct buffer trust_message; /* or into this, once there has been one */
    uint32_t next_stage;         /* MSG_BOOT, MSG_WAKE, MSG_CLAIM, then anything past them */
    uint64_t refresh_at_ms;
    struct mux *mux;
};

static int send_ready(struct agent *agent, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, PROTOCOL_VERSION);
    return mux_send(agent->mux, MSG_READY, 0, &body, err);
}

static int apply_limits(struct agent *agent, struct error *err)
{
    const struct guest_limits *wanted = &agent->guest.limits, *applied = &agent->applied;

    /* A rehearsal's will do on gVisor, where the CPUs are not real and so need no new choosing. */
    if (agent->guest.kernel == KERNEL_GVISOR && wanted->cpus == applied->cpus &&
        wanted->pids == applied->pids)
        return 0;
    agent->applied = *wanted;
    int r = confine_claim(&agent->guest, err);
    if (r < 0)
        return r;
    return system_show_cpus(&agent->guest, err);
}

static struct cursor keep_message(struct buffer *copy, struct cursor *message)
{
    size_t len = cursor_left(message);

    buffer_put(copy, cursor_take(message, len), len);
    return cursor_over(copy->data, copy->len);
}

static int prepare_guest(struct guest *guest, const char *user, const struct guest_limits *likely,
                         bool has_no_disk, struct error *err)
{
    int r = system_boot(guest, user, err);
    if (r < 0)
        return r;
    r = confine_boot(err);
    if (r < 0)
        return r;
    r = cgroups_boot(guest, likely, err);
    if (r < 0)
        return r;
    r = memory_boot(guest, err);
    if (r < 0)
        return r;
    r = disk_boot(guest, likely, has_no_disk, err);
    if (r < 0)
        return r;
    guest->limits = *likely;
    memory_show(guest);
    return 0;
}

/* What a template runs before its snapshot. Either text may be empty. */
struct warm_up {
    const char *script, *command;
    const char *const *command_env;
};

static int run_warm_up(struct agent *agent, const struct warm_up *warm_up,
                       const struct guest_limits *likely, struct error *err)
{
    int r;

    if (*warm_up->script) {
        r = warm_start(&agent->jobs.warm, &agent->guest, warm_up->script, err);
        if (r < 0)
            return r;
    }
    /* Before the snapshot, so that most claims find their mounts in place. */
    r = system_provide(&agent->guest, likely, err);
    if (r < 0 || !*warm_up->command)
        return r;
    return warm_up_run(&agent->guest, warm_up->command, warm_up->command_env, err);
}

static int on_boot(struct agent *agent, struct cursor *message, struct error *err)
{
    struct cursor body = keep_message(&agent->boot_message, message);

    uint32_t version = cursor_u32(&body);
    if (version != PROTOCOL_VERSION)
        return err_set(err, -EPROTO, "the host speaks protocol %u and the agent %d; rebuild both",
                       version, PROTOCOL_VERSION);
    agent->guest.template_env = cursor_list(&body);
    const char *script = cursor_str(&body), *command = cursor_str(&body);
    AUTO_FREE const char **command_env = cursor_list(&body);
    const char *user = cursor_str(&body);
    agent->guest.workdir = cursor_str(&body);
    bool has_no_disk = cursor_u32(&body) != 0;
    struct guest_limits likely = guest_limits_take(&body);
    if (!cursor_finished(&body) || likely.writable)
        return err_set(err, -EPROTO, "the boot message is malformed");
    /* What the command starts must share its files with the workload, whatever the claim asks. */
    agent->guest.needs_overlay = *command != '\0';

    int r = prepare_guest(&agent->guest, user, &likely, has_no_disk, err);
    if (r < 0)
        return r;
    r = run_warm_up(agent, &(struct warm_up){script, command, command_env}, &likely, err);
    if (r < 0)
        return r;
    return send_ready(agent, err);
}

static int on_map_heap(struct agent *agent, struct error *err)
{
    int r = warm_map_heap(&agent->jobs.warm, err);
    if (r < 0)
        return r;
    return send_ready(agent, err);
}

static int on_wake(struct agent *agent, struct cursor *body, struct error *err)
{
    snprintf(agent->guest.host_name, sizeof(agent->guest.host_name), "%s", cursor_str(body));

    int r = system_wake(&agent->guest, cursor_str(body), true, err);
    if (r < 0)
        return r;
    r = net_wake(&agent->net, err);
    if (r < 0)
        return r;
    return send_ready(agent, err);
}

static void rehearse_session(void *services, const struct guest *drafted)
{
    struct guest likely = *drafted;

    likely.is_session = likely.sudo = true;
    services_rehearse(services, &likely);
}

/* gVisor builds address spaces and caches on first use, and patches each place that makes a system
 * call the first time that it does. A virtual machine reads programs from its disk, and faults its
 * RAM in. Going through a run's motions takes all that off the real run's clock. On gVisor a
 * session's mounts and its envd cost as much as a command, so they are made now too.
 */
static int on_rehearse(struct agent *agent, struct cursor *body, struct error *err)
{
    uint32_t flags = cursor_u32(body);

    int r = apply_limits(agent, err);
    if (r < 0)
        return r;
    if (flags & REHEARSE_SESSION && agent->guest.kernel == KERNEL_GVISOR)
        r = system_draft(&agent->guest, rehearse_session, &agent->services, err);
    else
        r = jobs_rehearse(&agent->jobs, err);
    if (r < 0)
        return r;
    if (flags & REHEARSE_INTERPRETER) {
        r = warm_rehearse(&agent->jobs.warm, err);
        if (r < 0)
            return r;
    }
    jobs_prepare(&agent->jobs);
    return send_ready(agent, err);
}

static int on_claim(struct agent *agent, struct cursor *message, struct error *err)
{
    struct cursor body = keep_message(&agent->claim_message, message);

    struct guest_limits limits = guest_limits_take(&body);
    uint64_t date_us = cursor_u64(&body);
    uint32_t flags = cursor_u32(&body);
    agent->guest.is_session = flags & CLAIM_SESSION;
    agent->guest.sudo = flags & CLAIM_SUDO;
    const char *step_mounts = cursor_str(&body);
    bool has_rules = cursor_u32(&body) != 0;
    agent->net.dns.private_names = cursor_list(&body);
    size_t trust_start = body.pos;
    AUTO(trust_order_done) struct trust_order trust = trust_order_take(&body);
    struct cursor trust_bytes = cursor_over(body.data + trust_start, body.pos - trust_start);
    bool copies_folders = cursor_u32(&body) != 0;
    AUTO_FREE const char **folders = cursor_list(&body);
    if (!cursor_finished(&body) || !folders)
        return err_set(err, -EPROTO, "the claim is malformed");
    agent->guest.has_folders = *folders != NULL;
    agent->guest.needs_overlay |= agent->guest.has_folders;
    /* Only there is all that root can write within the disk limit. */
    limits.writable |= agent->guest.user.uid == 0;
    /* An early envd has the mounts and the privileges of the usual session, and cannot lose them.
     */
    if (flags != (CLAIM_SESSION | CLAIM_SUDO) || !limits.writable || *folders || *step_mounts)
        services_dismiss(&agent->services);

    int r = system_set_date(&agent->guest, date_us, err);
    if (r < 0)
        return r;
    r = system_provide(&agent->guest, &limits, err);
    if (r < 0)
        return r;
    r = mounts_mount(&agent->guest, folders, copies_folders, err);
    if (r < 0)
        return r;
    r = apply_limits(agent, err);
    if (r < 0)
        return r;
    memory_show(&agent->guest);
    agent->refresh_at_ms = clock_ms() + MEMINFO_REFRESH_MS;
    r = trust_adopt(&agent->guest, &trust, err);
    if (r < 0)
        return r;
    r = trust_install(&agent->guest, err);
    /* A build's first steps may be the ones that install the certificates. */
    if (r < 0 && trust.is_needed && !(*step_mounts && r == -ENOENT))
        return r;
    /* A session's log must show an attempt at an address even if no rule allows anything. */
    if (has_rules || agent->guest.is_session) {
        r = net_open(&agent->net, err);
        if (r < 0 && has_rules)
            return r;
    }
    if (agent->guest.is_session &&
        chown(GUEST_HOME, agent->guest.user.uid, agent->guest.user.gid) < 0)
        return err_sys(err, "give " GUEST_HOME " to its user");
    /* The step's command gets the reason, since the host does not wait for a claim's outcome. */
    if (step_mounts_mount(&agent->guest, step_mounts, err) < 0)
        agent->guest.refusal = *err;
    r = confine_lock(&agent->guest, err);
    if (r < 0 || !agent->guest.is_session)
        return r;
    warm_undo_rehearsal(&agent->jobs.warm);
    services_prepare(&agent->services, trust_bytes);
    return 0;
}

static int on_park(struct agent *agent, struct cursor *body, struct error *err)
{
    agent->frozen = cursor_u32(body) != 0;
    bool keeps_streams = cursor_u32(body) != 0;

    agent->parked = agent->mux->is_paused = true;
    if (agent->frozen)
        kill(-1, SIGSTOP);
    if (!keeps_streams) {
        net_forget(&agent->net);
        mux_drop_all(agent->mux);
    }
    return send_ready(agent, err);
}

static int on_resume(struct agent *agent, struct cursor *body, struct error *err)
{
    const char *name = cursor_str(body), *seed = cursor_str(body);

    if (*name)
        snprintf(agent->guest.host_name, sizeof(agent->guest.host_name), "%s", name);
    int r = system_set_date(&agent->guest, cursor_u64(body), err);
    if (r < 0)
        return r;
    r = system_wake(&agent->guest, seed, *name != '\0', err);
    if (r < 0)
        return r;
    if (agent->frozen)
        kill(-1, SIGCONT);
    agent->parked = agent->mux->is_paused = agent->frozen = false;
    return send_ready(agent, err);
}

/* envd writes the files, since the workload may have put links in their way by now. */
static int on_trust(struct agent *agent, struct cursor *message, struct error *err)
{
    struct buffer earlier = agent->trust_message;
    const char **earlier_env = agent->guest.claim_env;

    agent->trust_message = (struct buffer){0};
    struct cursor body = keep_message(&agent->trust_message, message);
    AUTO(trust_order_done) struct trust_order trust = trust_order_take(&body);
    if (!cursor_finished(&body))
        return err_set(err, -EPROTO, "the message of what to trust is malformed");
    int r = trust_adopt(&agent->guest, &trust, err);
    if (r < 0)
        return r;
    free(earlier_env);
    buffer_done(&earlier);
    services_tell_trust(&agent->services, &agent->trust_message);
    return 0;
}

static int on_shed(struct agent *agent, struct cursor *body, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    uint64_t excess_bytes = cursor_u64(body);

    buffer_put_u32(&answer, memory_shed(&agent->guest, excess_bytes, cursor_u32(body) != 0));
    return mux_send(agent->mux, MSG_SHED_DONE, 0, &answer, err);
}

static int on_message(void *context, uint32_t type, uint32_t id, struct cursor *body,
                      struct error *err)
{
    struct agent *agent = context;

    if (type == MSG_REHEARSE && agent->next_stage > MSG_BOOT && agent->next_stage <= MSG_CLAIM)
        return on_rehearse(agent, body, err);
    if (type == MSG_DIAL && agent->next_stage == MSG_WAKE)
        return services_dial_heap(&agent->services, id, body, err);
    if (type == MSG_MAP_HEAP && agent->next_stage == MSG_WAKE)
        return on_map_heap(agent, err);
    /* No call is served until the limits are in place, and no stage is repeated. */
    if (agent->next_stage <= MSG_CLAIM ? type != agent->next_stage++ : type <= MSG_CLAIM)
        return err_set(err, -EPROTO, "message %u came out of turn", type);

    switch (type) {
    case MSG_BOOT:
        return on_boot(agent, body, err);
    case MSG_WAKE:
        return on_wake(agent, body, err);
    case MSG_CLAIM:
        return on_claim(agent, body, err);
    case MSG_PUT:
    case MSG_RUN:
    case MSG_GET:
        return jobs_start(&agent->jobs, type, id, body, err);
    case MSG_CANCEL:
        jobs_cancel(&agent->jobs, id);
        return 0;
    case MSG_DIAL:
        return services_dial(&agent->services, id, body, err);
    case MSG_PARK:
        return on_park(agent, body, err);
    case MSG_RESUME:
        return on_resume(agent, body, err);
    case MSG_TRUST:
        return on_trust(agent, body, err);
    case MSG_SHED:
        return on_shed(agent, body, err);
    case MSG_CAPACITY:
        disk_set_capacity(&agent->guest, cursor_u64(body));
        return 0;
    case MSG_VERDICT:
        return net_on_verdict(&agent->net, id, cursor_u32(body) != 0, err);
    case MSG_CUT:
        net_on_cut(&agent->net, id);
        return 0;
    default:
        return err_set(err, -EPROTO, "message %u is unknown", type);
    }
}

/* Returns the time by which to come back. */
static uint64_t tend_memory(struct agent *agent)
{
    if (agent->guest.kernel == KERNEL_GVISOR || agent->next_stage <= MSG_CLAIM)
        return NO_DEADLINE;
    if (clock_ms() >= agent->refresh_at_ms) {
        thrashing_check(&agent->guest);
        memory_show(&agent->guest);
        agent->refresh_at_ms = clock_ms() + MEMINFO_REFRESH_MS;
    }
    return agent->refresh_at_ms;
}

static int serve_once(struct agent *agent, int exits_fd, struct error *err)
{
    enum {
        EXITS,
        PRESSURE,
        NETWORK,
    };
    struct pollfd watched[NETWORK + NET_POLL_FDS] = {
        [EXITS] = {exits_fd, POLLIN, 0},
        [PRESSURE] = {agent->guest.pressure_fd, POLLPRI, 0},
    };
    struct signalfd_siginfo info;

    net_watch(&agent->net, &watched[NETWORK]);
    int r = mux_poll(agent->mux, watched, agent->parked ? 0 : ARRAY_LEN(watched),
                     poll_timeout(tend_memory(agent)), err);
    if (r < 0 || agent->parked)
        return r;
    /* First, so that the host hears of a run's last datagram before its end. */
    r = net_notice(&agent->net, &watched[NETWORK], err);
    if (r < 0)
        return r;
    if (watched[PRESSURE].revents)
        thrashing_on_pressure(&agent->guest);
    if (watched[EXITS].revents && read(exits_fd, &info, sizeof(info)) > 0)
        return jobs_reap(&agent->jobs, err);
    return 0;
}

static int serve(struct agent *agent, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    umask(022);

    AUTO_CLOSE int exits_fd = process_watch_signals((const int[]){SIGCHLD, 0}, err);
    if (exits_fd < 0)
        return exits_fd;
    if (agent->guest.kernel != KERNEL_GVISOR && fcntl(GUEST_TUN_FD, F_SETFD, FD_CLOEXEC) == 0)
        agent->guest.tun_fd = GUEST_TUN_FD;
    if (set_nonblocking(STDIN_FILENO) < 0)
        return err_sys(err, "open the channel");
    mux_init(agent->mux, STDIN_FILENO, on_message, agent);
    /* A microVM's channel is a virtio console, whose splice() drops what its queue cannot hold. */
    if (agent->guest.kernel == KERNEL_HOST)
        mux_allow_splicing(agent->mux);
    send_ready(agent, err);

    for (;;) {
        int r = serve_once(agent, exits_fd, err);
        if (r < 0)
            return r;
    }
}

int main(int argc, char **argv)
{
    static struct mux mux;
    static struct agent agent = {
        .guest = {.own_files_fd = -1,
                  .tun_fd = -1,
                  .scratch_fd = -1,
                  .copies_fd = -1,
                  .landlock_fd = -1,
                  .pids_fd = -1,
                  .freezer_fd = -1,
                  .memory_fd = -1,
                  .pids_members_fd = -1,
                  .memory_members_fd = -1,
                  .pressure_fd = -1,
                  .kills_fd = -1},
        .jobs = {.guest = &agent.guest,
                 .mux = &mux,
                 .warm = {.fd = -1, .untouched_fd = -1},
                 .ledger_fd = -1,
                 .watch_fd = -1,
                 .memory_fd = -1},
        .net = {.guest = &agent.guest, .mux = &mux, NET_NONE},
        .services = {.guest = &agent.guest, .mux = &mux, .warm = &agent.jobs.warm, SERVICES_NONE},
        .mux = &mux,
        .next_stage = MSG_BOOT,
    };
    struct error err;

    /* Outside a sandbox, mounting over /tmp and kill(-1) would wreck a real system. */
    if (getpid() != 1 || argc != 2) {
        fprintf(stderr, "This program is started by cloche, inside a sandbox.\n");
        return EXIT_FAILURE;
    }
    agent.guest.kernel = str_equal(argv[1], AGENT_IN_VM)       ? KERNEL_VM
                         : str_equal(argv[1], AGENT_ON_GVISOR) ? KERNEL_GVISOR
                                                               : KERNEL_HOST;
    serve(&agent, &err);
    fprintf(stderr, "%s\n", err.text);
    return EXIT_FAILURE;
}
