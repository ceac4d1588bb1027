#include "keeper/machine_save.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/reserve.h"

#define SESSION_TIMEOUT_MS 60000
#define SAVE_BASE_MS 120000
#define SLOWEST_BYTES_PER_MS (8 * KIB)
#define LAST_WORDS_BYTES 600

/* Beside the runtime's files: {"version", "disk_used"}. The first release wrote none. */
#define MANIFEST "manifest.json"
#define MANIFEST_VERSION 1

static uint64_t disk_used(const struct machine *machine)
{
    struct stat file = {0};

    fstat(machine->launch.disk.fd, &file);
    return (uint64_t)file.st_blocks * S_BLKSIZE;
}

/* Leaves out a runtime's own memory, most of which is not saved. */
static uint64_t estimate_size(const struct machine *machine)
{
    struct memory_use use = memory_use_read(machine->cgroup.fds[CGROUP_MEMORY]);

    return disk_used(machine) + (machine->tier->runtime_bytes ? use.shared_bytes : use.held_bytes);
}

static int save_in_time(struct machine *machine, save_fn save, const char *folder,
                        struct error *err)
{
    uint64_t bytes = estimate_size(machine),
             allowed_ms = SAVE_BASE_MS + bytes / SLOWEST_BYTES_PER_MS;

    int r = reserve_check(&machine->order->home, bytes, err);
    if (r < 0)
        return r;
    const struct save order = {folder, clock_ms() + allowed_ms * (machine->tier->slow ? 4 : 1)};
    return save(&machine->jail, &machine->launch, &order, err);
}

int machine_save(struct machine *machine, save_fn save, struct error *err)
{
    int r = save_in_time(machine, save, machine->launch.state_dir, err);

    return r < 0 && r != -ENOSPC ? machine_explain(machine, r, err) : r;
}

static int ask_and_await(struct machine *machine, enum message_type type, const struct buffer *body,
                         struct error *err)
{
    uint64_t deadline = clock_ms() + SESSION_TIMEOUT_MS;

    int r = machine_ask(machine, type, body, err);
    while (r == 0 && machine->answers_due > 0) {
        if (clock_ms() >= deadline)
            return err_set(err, -ETIMEDOUT, "the guest does not answer");
        r = mux_poll(&machine->mux, NULL, 0, poll_timeout(deadline), err);
        if (r < 0)
            return machine_explain(machine, r, err);
    }
    return r;
}

int machine_park(struct machine *machine, bool freeze, bool keeps_streams, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    machine->mux.is_paused = true;
    if (!keeps_streams)
        mux_drop_all(&machine->mux);
    buffer_put_u32(&body, freeze);
    buffer_put_u32(&body, keeps_streams);
    int r = ask_and_await(machine, MSG_PARK, &body, err);
    if (r < 0 || !keeps_streams)
        return r;
    /* We may have answered the guest's last frames, with credit or a verdict. A second round trip
     * shows that it has read those too, so that it is not saved with part of a frame. */
    return ask_and_await(machine, MSG_PARK, &body, err);
}

static int write_manifest(const struct machine *machine, const char *folder, struct error *err)
{
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, folder);
    json_auto_t *manifest = json_pack("{s:i, s:I}", "version", MANIFEST_VERSION, "disk_used",
                                      (json_int_t)disk_used(machine));

    return dir < 0 ? err_sys(err, "open %s", folder) : json_save(dir, MANIFEST, manifest, err);
}

int machine_read_saved(struct order *order, int folder_fd, struct error *err)
{
    json_auto_t *manifest = NULL;

    int r = json_load_versioned(folder_fd, MANIFEST, MANIFEST_VERSION, &manifest, err);
    order->is_first_release = r == -ENOENT;
    if (r < 0)
        return order->is_first_release ? 0 : r;
    return reserve_check(&order->home, (uint64_t)json_get_int(manifest, "disk_used"), err);
}

int machine_save_session(struct machine *machine, const char *folder, struct error *err)
{
    AUTO_BUFFER struct buffer words = {0};

    if (!machine->tier->save)
        return err_set(err, -ENOTSUP, "the %s tier cannot save memory", machine->tier->name);
    if (chown(folder, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "give %s to the jail", folder);
    /* Saving is not the task's work, and none of the task's limits may stand in its way. */
    int r = memory_guard_lend(&machine->memory_guard, err);
    if (r < 0)
        return r;
    read_all(machine->log_fd, &words, 64 * KIB);
    words.len = 0;
    cgroup_unthrottle(&machine->cgroup);
    r = save_in_time(machine, machine->tier->save, folder, err);
    if (cgroup_limit_cpu(&machine->cgroup, machine->cpu_milli) < 0) {
        machine_halt(machine);
        return err_set(err, -EIO, "its CPU limit could not be set again");
    }

    read_all(machine->log_fd, &words, 64 * KIB);
    if (r < 0 && r != -ETIMEDOUT && words.len > 0)
        return err_set(err, r, "%.*s", (int)MIN(words.len, LAST_WORDS_BYTES), words.data);
    return r < 0 || machine->launch.is_first_release ? r : write_manifest(machine, folder, err);
}

int machine_resume(struct machine *machine, bool is_clone, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    char seed[SEED_DIGITS + 1];

    if (random_hex(seed, sizeof(seed)) < 0)
        return err_sys(err, "draw a seed");
    buffer_put_str(&body, is_clone ? machine->cgroup.name : "");
    buffer_put_str(&body, seed);
    buffer_put_u64(&body, clock_read_us(CLOCK_REALTIME));
    machine->mux.is_paused = false;
    return ask_and_await(machine, MSG_RESUME, &body, err);
}
