#include "keeper/machine.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/packet.h"
#include "base/reserve.h"
#include "base/units.h"
#include "jail/loop.h"
#include "keeper/heap_file.h"
#include "keeper/last_words.h"
#include "template/checksum.h"
#include "tiers/disk_folder.h"

#include <sys/socket.h>

/* Generous: a warm-up in the background of a busy or emulated host is slow, but it is not stuck. */
#define WARM_UP_TIMEOUT_MS (UINT64_C(10) * 60 * 1000)
#define BOOT_TIMEOUT_MS (UINT64_C(2) * 60 * 1000) /* until the agent's first word */
/* A busy host has no idle time. So a start stays in the background only while it gets this much of
 * a CPU in each period, and a teardown for one period. Then they get their fair share. */
#define BACKGROUND_MS UINT64_C(60)
#define BACKGROUND_LEAST_US (BACKGROUND_MS * 1000 / 3)
#define WARM_UP_MEMORY_BYTES (4 * GIB)

int machine_on_request(void *context, enum relay_request type, struct cursor *body,
                       struct error *err)
{
    struct machine *machine = context;

    if (type == RELAY_SHED_DONE)
        return memory_guard_on_answer(&machine->memory_guard, body, err);
    uint32_t version = cursor_u32(body);
    if (type != RELAY_READY || !cursor_finished(body) || machine->answers_due == 0)
        return err_set(err, -EPROTO, "message %u came out of turn", MSG_READY);
    machine->agent_version = version;
    machine->answers_due--;
    machine->has_answered = true;
    return 0;
}

/* Returns the host's end, which is for the relay alone. */
static int open_channel(struct machine *machine, struct error *err)
{
    AUTO(close_pair) int channel[2] = {-1, -1};
    int log[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0)
        return err_sys(err, "create the channel");
    mux_widen(channel[0]);
    mux_widen(channel[1]);

    /* Nobody reads the log until something has failed. The pipe's size is its bound. */
    if (pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return err_sys(err, "create the log");
    machine->log_fd = log[0];
    machine->launch.log_fd = log[1];

    /* runsc changes the owner of its stdio, and can only do so if they belong to the jail. */
    if (set_nonblocking(channel[0]) < 0 || fchown(channel[1], JAIL_FIRST_ID, JAIL_FIRST_ID) < 0 ||
        fchown(log[1], JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "give the channel to the ids from %u", JAIL_FIRST_ID);
    machine->launch.channel_fd = take_fd(&channel[1]);
    return take_fd(&channel[0]);
}

static void put_guest_limits(const struct machine *machine, struct buffer *buf,
                             const struct limits *limits)
{
    struct guest_limits inside = {
        .memory_bytes =
            MIN(limits->memory_bytes, machine->launch.shape.workload_bytes ?: UINT64_MAX),
        .disk_bytes = limits->disk_bytes,
        .inodes = machine->launch.shape.inodes,
        .cpus = (uint32_t)howmany(limits->cpu_milli, 1000),
        .pids = (uint32_t)limits->pids,
        .writable = limits->writable,
    };

    guest_limits_put(buf, &inside);
}

int machine_ask(struct machine *machine, enum message_type type, const struct buffer *body,
                struct error *err)
{
    machine->answers_due++;
    return relay_link_tell(&machine->link, type, 0, body, err);
}

static int ask_to_boot(struct machine *machine, const struct image *image, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct limits likely = LIMITS_DEFAULT;
    json_auto_t *command_env = NULL;

    int r = image_load_warm_up_env(image, &command_env, err);
    if (r < 0)
        return r;
    likely.memory_bytes =
        machine->launch.shape.workload_bytes ?: machine->order->limits.memory_bytes;
    likely.disk_bytes = machine->launch.shape.disk_bytes;
    buffer_put_u32(&body, PROTOCOL_VERSION);
    buffer_put_list(&body, image->env);
    buffer_put_str(&body, image->warm_up);
    buffer_put_str(&body, image->command);
    buffer_put_u32(&body, (uint32_t)json_array_size(command_env));
    for (size_t i = 0; i < json_array_size(command_env); i++)
        buffer_put_str(&body, json_text_at(command_env, i));
    buffer_put_str(&body, image->user);
    buffer_put_str(&body, image->workdir);
    buffer_put_u32(&body, machine->launch.disk.kind == DISK_IN_MEMORY);
    put_guest_limits(machine, &body, &likely);
    machine->answers_due++; /* the agent's greeting */
    return machine_ask(machine, MSG_BOOT, &body, err);
}

static int ask_to_wake(struct machine *machine, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    char seed[SEED_DIGITS + 1];

    if (random_hex(seed, sizeof(seed)) < 0)
        return err_sys(err, "draw a seed");
    buffer_put_str(&body, machine->cgroup.name);
    buffer_put_str(&body, seed);
    return machine_ask(machine, MSG_WAKE, &body, err);
}

/* A restored guest is still parked, and holds the streams of the one that was saved. */
static int ask_to_drop_streams(struct machine *machine, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, false); /* stop no process */
    buffer_put_u32(&body, false); /* keep no stream */
    return machine_ask(machine, MSG_PARK, &body, err);
}

static void enter_foreground(struct machine *machine)
{
    cgroup_set_background(&machine->cgroup, false);
    machine->background.check_at_ms = NO_DEADLINE;
}

static void check_for_starving(struct machine *machine)
{
    if (clock_ms() < machine->background.check_at_ms)
        return;
    uint64_t cpu_us = cgroup_cpu_us(&machine->cgroup);
    machine->background.check_at_ms = clock_ms() + BACKGROUND_MS;
    if (cpu_us < machine->background.cpu_us + BACKGROUND_LEAST_US)
        enter_foreground(machine);
    machine->background.cpu_us = cpu_us;
}

static int await_answers(struct machine *machine, int control_fd, struct error *err)
{
    struct pollfd control = {.fd = control_fd, .events = POLLIN | POLLRDHUP};
    uint64_t began = clock_ms();

    while (machine->answers_due > 0) {
        bool may_be_slow = machine->has_answered || *machine->order->saved;
        uint64_t allowed = may_be_slow ? WARM_UP_TIMEOUT_MS : BOOT_TIMEOUT_MS;
        if (clock_ms() >= began + allowed)
            return err_set(err, -ETIMEDOUT, "the guest did not answer within %s",
                           format_duration(allowed).text);
        check_for_starving(machine);
        int r = relay_link_poll(&machine->link, &control, 1,
                                MIN(machine->background.check_at_ms, began + allowed), err);
        if (r < 0)
            return machine_explain(machine, r, err);
        if (control.revents & ~POLLIN)
            return err_set(err, -ECANCELED, "nobody wants the sandbox any more");
        if (control.revents) {
            enter_foreground(machine);
            control.events = POLLRDHUP; /* the packet stays where it is, for the keeper's loop */
        }
    }
    return 0;
}

static int rehearse(struct machine *machine, uint32_t flags, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, flags);
    int r = machine_ask(machine, MSG_REHEARSE, &body, err);
    return r < 0 ? r : await_answers(machine, machine->order->control_fd, err);
}

static launch_fn starter(const struct tier *tier, enum machine_origin origin)
{
    switch (origin) {
    case MACHINE_RESTORE:
        return tier->restore;
    case MACHINE_RESTORE_TO_RECORD:
        return tier->record;
    case MACHINE_RESUME:
        return tier->resume;
    default:
        return tier->boot;
    }
}

/* The relay comes second, so that it confines itself while the guest starts. */
static int start_processes(struct machine *machine, enum machine_origin origin, struct error *err)
{
    AUTO_CLOSE int channel_fd = open_channel(machine, err);
    if (channel_fd < 0)
        return channel_fd;

    int r = starter(machine->tier, origin)(&machine->jail, &machine->launch, err);
    close_fd(&machine->launch.root_fd);
    close_fd(&machine->launch.channel_fd);
    if (r < 0)
        return r;
    int link_fd = relay_jail_start(&machine->link.process, &machine->outer_cgroup, channel_fd,
                                   machine->launch.log_fd, err);
    if (link_fd < 0)
        return link_fd;
    machine->link.fd = link_fd;
    return 0;
}

/* The checksum is verified while the runtime loads. Until the claim, the guest can reach nothing.
 */
static int greet_saved(struct machine *machine, struct error *err)
{
    int r = ask_to_drop_streams(machine, err);
    if (r < 0 || !machine->order->verifies_saved)
        return r;
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, machine->order->saved);
    return checksum_verify(folder, err);
}

static int greet(struct machine *machine, enum machine_origin origin, struct error *err)
{
    if (origin == MACHINE_RESUME)
        return greet_saved(machine, err);
    if (origin == MACHINE_BOOT || origin == MACHINE_BOOT_TO_SNAPSHOT) {
        int r = ask_to_boot(machine, &machine->order->image, err);
        if (r < 0 || origin == MACHINE_BOOT_TO_SNAPSHOT)
            return r;
    }
    return ask_to_wake(machine, err);
}

static int launch(struct machine *machine, enum machine_origin origin, struct error *err)
{
    const struct order *order = machine->order;
    /* Others may be waiting for a snapshot, whoever is making it. */
    bool background = order->background && (origin == MACHINE_BOOT || origin == MACHINE_RESTORE);
    uint32_t claim;

    machine->background.check_at_ms = background ? clock_ms() + BACKGROUND_MS : NO_DEADLINE;
    if (background)
        cgroup_set_background(&machine->cgroup, true);
    int r = start_processes(machine, origin, err);
    if (r < 0)
        return r;
    r = greet(machine, origin, err);
    if (r < 0)
        return r;
    r = await_answers(machine, order->control_fd, err);
    if (r < 0)
        return r;

    /* What is saved or recorded is paid for by every restore, so it leaves the interpreter out. */
    if (origin == MACHINE_BOOT_TO_SNAPSHOT || origin == MACHINE_RESTORE_TO_RECORD)
        return rehearse(machine, 0, err);
    /* A container's kernel, which is the host's, has nothing to learn. */
    if (!background || !machine->tier->restore || packet_peek(order->control_fd, &claim) == 0)
        return 0;
    uint32_t flags = order->expects_session ? REHEARSE_SESSION : 0;
    /* The interpreter would copy most of a heap that it shares. */
    if (!order->is_spare || machine->launch.heap_fd < 0)
        flags |= REHEARSE_INTERPRETER;
    return rehearse(machine, flags, err);
}

/* A user's image runs code of its own before anybody has claimed it. A virtual machine's shape
 * bounds that. */
static int limit_until_claim(const struct machine *machine, struct error *err)
{
    struct limits limits = LIMITS_DEFAULT;

    limits.memory_bytes = MAX(WARM_UP_MEMORY_BYTES, machine->order->limits.memory_bytes);
    struct cgroup_limits outside =
        machine->tier->host_limits(limits_for_cgroup(&limits), &machine->launch);
    return cgroup_limit(&machine->cgroup, &outside, err);
}

static int create_cgroups(struct machine *machine, enum machine_origin origin, struct error *err)
{
    const struct order *order = machine->order;

    int r = cgroup_create(&machine->outer_cgroup, err);
    if (r < 0)
        return r;
    r = cgroup_create_leaf(&machine->cgroup, &machine->outer_cgroup, "guest", err);
    if (r < 0)
        return r;
    if (*order->image.source && !order->shape.ram_bytes && origin != MACHINE_RESUME)
        return limit_until_claim(machine, err);
    return 0;
}

int machine_start(struct machine *machine, const struct order *order, enum machine_origin origin,
                  const char *state_dir, struct error *err)
{
    *machine = (struct machine){
        .tier = order->tier,
        .order = order,
        .outer_cgroup = CGROUP_NONE,
        .cgroup = CGROUP_NONE,
        .jail.pidfd = -1,
        .launch =
            {
                .home = &order->home,
                .runtime = &order->runtime,
                .cgroup = &machine->cgroup,
                .stack = &order->image.stack,
                .shape = order->shape,
                .folder_fds = order->folder_fds,
                .follows_folders = order->follows_folders,
                /* A snapshot is everybody's. */
                .folder_count = origin == MACHINE_BOOT_TO_SNAPSHOT || order->copies_folders
                                    ? 0
                                    : order->folder_count,
                .state_dir = state_dir,
                .is_first_release = order->is_first_release,
                .disk = {.fd = -1, .mount_fd = -1, .folder_fd = -1},
                .root_fd = -1,
                .heap_fd = -1,
                .channel_fd = -1,
                .log_fd = -1,
                .runtime_fd = -1,
                .shim_fd = -1,
            },
        .log_fd = -1,
        .base_fd = stack_hold_base(&order->home, &order->image.stack),
        .live = true,
    };
    relay_link_init(&machine->link, machine_on_request, machine);

    int r = create_cgroups(machine, origin, err);
    if (r == 0 && state_dir && order->tier->shares_heap && *order->image.warm_up)
        r = heap_file_open(&machine->launch, origin == MACHINE_BOOT_TO_SNAPSHOT, err);
    if (r == 0)
        r = launch(machine, origin, err);
    if (r < 0) {
        machine_destroy(machine);
        return r;
    }
    disk_folder_remove(&machine->launch);
    if (machine->tier->kernel_name && order->shape.cpus == 1 && !order->is_first_release)
        cpu_pin_start(&machine->cpu_pin, &machine->cgroup, machine->tier->kernel_name);
    return 0;
}

/* Returns -EBUSY if more than that is in use already. */
static int limit_host(struct machine *machine, const struct limits *limits, struct error *err)
{
    const struct launch *launch = &machine->launch;
    struct cgroup_limits outside = machine->tier->host_limits(limits_for_cgroup(limits), launch);
    struct memory_guard *guard = &machine->memory_guard;

    machine->cpu_milli = outside.cpu_milli;
    if (!machine->tier->runtime_bytes)
        return cgroup_limit(&machine->cgroup, &outside, err);
    *guard = (struct memory_guard){
        .cgroup = &machine->cgroup,
        .link = &machine->link,
        .limit_bytes = outside.memory_bytes,
        .runtime_bytes =
            launch->is_first_release ? 0 : machine->tier->runtime_bytes(&launch->shape),
        .cpus = howmany(outside.cpu_milli, 1000),
    };
    /* Restoring takes about as much as saving did. */
    if (*machine->order->saved)
        guard->lent_bytes = memory_use_read(machine->cgroup.fds[CGROUP_MEMORY]).held_bytes;
    else if (memory_guard_is_over(guard))
        return -EBUSY;
    if (guard->runtime_bytes)
        cgroup_forbid_kills(&machine->cgroup);
    outside.memory_bytes = memory_guard_host_limit(guard);
    return cgroup_limit(&machine->cgroup, &outside, err);
}

static int send_claim(struct machine *machine, const struct limits *limits,
                      const struct buffer *rest, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    put_guest_limits(machine, &body, limits);
    buffer_put_u64(&body, clock_read_us(CLOCK_REALTIME));
    buffer_put(&body, rest->data, rest->len);
    body.failed |= rest->failed;
    buffer_put_u32(&body, machine->order->copies_folders);
    buffer_put_u32(&body, (uint32_t)machine->order->folder_count);
    for (size_t i = 0; i < machine->order->folder_count; i++)
        buffer_put_str(&body, machine->order->folders[i].guest);
    return relay_link_tell(&machine->link, MSG_CLAIM, 0, &body, err);
}

int machine_claim(struct machine *machine, const struct limits *limits, bool is_session,
                  const struct buffer *rest, struct error *err)
{
    const struct launch *launch = &machine->launch;

    enter_foreground(machine);
    int r = limits_check(limits, err);
    /* A restored one has been checked with its disk, which it now takes up. */
    if (r == 0 && rest)
        r = reserve_check(launch->home, 0, err);
    if (r < 0)
        return r;
    if (!shape_equal(limits_shape(limits, machine->tier), launch->shape))
        return err_set(err, -EINVAL, "this sandbox was started for other limits");

    machine->launch.is_session = is_session;
    if (launch->disk.kind == DISK_IMAGE)
        disk_guard_init(&machine->disk_guard, launch->home, &machine->link, launch->disk.fd,
                        limits->disk_bytes, !rest);
    r = limit_host(machine, limits, err);
    if (r == -EBUSY)
        return err_set(err, r,
                       "this template needs more than %s before any command; raise --memory",
                       format_size(limits->memory_bytes).text);
    if (r < 0)
        return r;
    machine->link.phase = PHASE_SERVING;
    r = rest ? send_claim(machine, limits, rest, err) : 0;
    if (r < 0)
        return r;
    /* Last, while the guest is busy with its part. Until now the relay's limit was lower. */
    return relay_jail_limit(&machine->link.process, limits->memory_bytes, err);
}

/* A kill that the guest has outlived for a second did not hit its agent. */
static void note_survived_kills(struct machine *machine)
{
    if (clock_ms() < machine->survived.next_ms)
        return;
    machine->survived.kills = machine->survived.next_kills;
    machine->survived.next_kills = cgroup_oom_kills(&machine->cgroup);
    machine->survived.next_ms = clock_ms() + 1000;
}

int machine_guard(struct machine *machine, uint64_t *ret_next_ms, struct error *err)
{
    int r = memory_guard_advance(&machine->memory_guard, ret_next_ms, err);

    note_survived_kills(machine);
    uint64_t for_disk = disk_guard_advance(&machine->disk_guard);
    uint64_t for_pin = cpu_pin_advance(&machine->cpu_pin);
    *ret_next_ms = MIN(*ret_next_ms, MIN(for_disk, for_pin));
    return r;
}

uint64_t machine_oom_kills(const struct machine *machine)
{
    return cgroup_oom_kills(&machine->cgroup) + machine->memory_guard.kills;
}

bool machine_died_of_memory(const struct machine *machine)
{
    return cgroup_oom_kills(&machine->cgroup) > machine->survived.kills;
}

int machine_explain_folders(const struct machine *machine, const struct buffer *words,
                            struct error *err)
{
    const struct order *order = machine->order;

    if (!machine->tier->explain_folders)
        return 0;
    return machine->tier->explain_folders(words, order->folders, order->folder_count, err);
}

int machine_explain(const struct machine *machine, int code, struct error *err)
{
    AUTO_BUFFER struct buffer log = {0};

    if (code == -EPROTO)
        return err_wrap(err, code, "the guest broke the protocol");
    if (code == -ECONNRESET) /* the relay's own failure */
        return code;
    read_all(machine->log_fd, &log, 64 * KIB);
    int r = machine_explain_folders(machine, &log, err);
    if (r < 0)
        return r;
    return last_words_report(&log, code, err);
}

static void end_guest(struct machine *machine)
{
    cpu_pin_stop(&machine->cpu_pin);
    /* Killed before it is unthrottled, so that nothing runs beyond its limit. */
    jail_kill(&machine->jail);
    cgroup_unthrottle(&machine->cgroup);
    if (!jail_wait(&machine->jail, BACKGROUND_MS))
        cgroup_set_background(&machine->cgroup, false);
    jail_destroy(&machine->jail);
}

void machine_halt(struct machine *machine)
{
    machine->link.phase = PHASE_HALTED;
    relay_link_order(&machine->link, RELAY_HANG_UP, NULL, NULL, 0);
    end_guest(machine);
    /* The relay stays, so the limit on CPU time must come back. */
    if (machine->cpu_milli && cgroup_limit_cpu(&machine->cgroup, machine->cpu_milli) < 0)
        relay_link_close(&machine->link);
}

void machine_destroy(struct machine *machine)
{
    if (!machine->live)
        return;
    relay_link_close(&machine->link);
    end_guest(machine);
    if (!jail_wait(&machine->link.process.jail, BACKGROUND_MS))
        cgroup_set_background(&machine->cgroup, false);
    relay_jail_stop(&machine->link.process);

    struct disk *disk = &machine->launch.disk;
    disk_folder_remove(&machine->launch);
    if (disk->mount_fd >= 0)
        loop_abandon(disk->mount_fd);
    close_fd(&disk->mount_fd);
    close_fd(&disk->fd);
    close_fds(machine->launch.layer_fds, machine->launch.layer_fd_count);
    cgroup_destroy(&machine->cgroup);
    cgroup_destroy(&machine->outer_cgroup);
    close_fd(&machine->launch.channel_fd);
    close_fd(&machine->launch.log_fd);
    close_fd(&machine->launch.runtime_fd);
    close_fd(&machine->launch.shim_fd);
    close_fd(&machine->launch.heap_fd);
    close_fd(&machine->log_fd);
    close_fd(&machine->base_fd);
    machine->live = false;
}
