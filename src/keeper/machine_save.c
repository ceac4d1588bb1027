#include "keeper/machine_save.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/reserve.h"
#include "base/walk.h"
#include "client/saved.h"
#include "keeper/heap_file.h"

#include <sys/file.h>

#define SESSION_TIMEOUT_MS 60000
#define SAVE_BASE_MS 120000
#define SLOWEST_BYTES_PER_MS (8 * KIB)
#define LAST_WORDS_BYTES 600
#define NAME_LETTERS "0123456789abcdefghijklmnopqrstuvwxyz"
#define NAME_MAX_BYTES 64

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
    const struct launch *launch = &machine->launch;
    struct memory_use use = memory_use_read(machine->cgroup.fds[CGROUP_MEMORY]);

    if (machine->tier->runtime_bytes)
        return disk_used(machine) + use.shared_bytes;
    return disk_used(machine) + MIN(use.held_bytes + launch->mapped_bytes, launch->shape.ram_bytes);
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

int machine_ask_and_await(struct machine *machine, enum message_type type,
                          const struct buffer *body, struct error *err)
{
    uint64_t deadline = clock_ms() + SESSION_TIMEOUT_MS;

    int r = machine_ask(machine, type, body, err);
    while (r == 0 && machine->answers_due > 0) {
        if (clock_ms() >= deadline)
            return err_set(err, -ETIMEDOUT, "the guest does not answer");
        r = relay_link_poll(&machine->link, NULL, 0, deadline, err);
        if (r < 0)
            return machine_explain(machine, r, err);
    }
    return r;
}

int machine_park(struct machine *machine, bool freeze, bool keeps_streams, struct error *err)
{
    AUTO_BUFFER struct buffer pause = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&pause, keeps_streams);
    relay_link_order(&machine->link, RELAY_PAUSE, &pause, NULL, 0);
    buffer_put_u32(&body, freeze);
    buffer_put_u32(&body, keeps_streams);
    /* We may have answered the guest's last frames, with credit or a verdict. A second round trip
     * shows that it has read those too, so that it is not saved with part of a frame. */
    for (int trips = keeps_streams ? 2 : 1; trips > 0; trips--) {
        int r = machine_ask_and_await(machine, MSG_PARK, &body, err);
        if (r < 0)
            return r;
    }
    machine->link.phase = PHASE_PARKED;
    return 0;
}

/* With no fsync(), which would wait for the disk's whole queue. That comes with saved_commit(). */
static int write_manifest(const struct machine *machine, const char *folder, struct error *err)
{
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, folder);
    if (dir < 0)
        return err_sys(err, "open %s", folder);
    json_auto_t *manifest = json_pack("{s:i, s:I}", "version", MANIFEST_VERSION, "disk_used",
                                      (json_int_t)disk_used(machine));

    AUTO_CLOSE int fd = json_create(dir, MANIFEST, manifest, err);
    return MIN(fd, 0);
}

static int await_turn(int folder_fd, int *ret_turn_fd, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(folder_fd, MANIFEST, O_RDONLY);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return err_sys(err, "wait for the other copies");
    *ret_turn_fd = take_fd(&fd);
    return 0;
}

int machine_read_saved(struct order *order, int folder_fd, int *ret_turn_fd, struct error *err)
{
    json_auto_t *manifest = NULL;

    int r = json_load_versioned(folder_fd, MANIFEST, MANIFEST_VERSION, &manifest, err);
    order->is_first_release = r == -ENOENT;
    if (r < 0)
        return order->is_first_release ? 0 : r;
    uint64_t bytes = (uint64_t)json_get_int(manifest, "disk_used");
    if (reserve_check(&order->home,
                      MIN(bytes, INT64_MAX / SAVED_FORKS_AT_ONCE) * SAVED_FORKS_AT_ONCE, err) == 0)
        return 0;
    r = await_turn(folder_fd, ret_turn_fd, err);
    if (r < 0)
        return r;
    return reserve_check(&order->home, bytes, err);
}

static int refuse_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context, (void)entry;
    return err_set(err, -ENOTEMPTY, "the folder to save it in is not empty");
}

/* The name may come from a process that has been taken over. So it can mean only a folder of this
 * image's saved sandboxes, in which nothing has been saved yet. */
static int take_folder(const struct image *image, const char *name, char path[PATH_MAX],
                       struct error *err)
{
    size_t len = strlen(name);

    if (len == 0 || len > NAME_MAX_BYTES || strspn(name, NAME_LETTERS) != len)
        return err_set(err, -EINVAL, "the name to save it under is malformed");
    path_format(path, IMAGE_SAVED "/%s", name);
    AUTO_CLOSE int fd = open_beneath(image->fd, path, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return err_sys(err, "open the folder to save it in");
    int r = walk_dir(fd, refuse_entry, NULL, err);
    if (r < 0)
        return r;
    if (path_format(path, "%s/" IMAGE_SAVED "/%s", image->path, name) < 0)
        return err_sys(err, "find the folder to save it in");
    if (fchown(fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "give %s to the jail", path);
    return 0;
}

int machine_save_session(struct machine *machine, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer words = {0};
    char folder[PATH_MAX];

    if (!machine->tier->save)
        return err_set(err, -ENOTSUP, "the %s tier cannot save memory", machine->tier->name);
    int r = take_folder(&machine->order->image, name, folder, err);
    if (r < 0)
        return r;
    /* Saving is not the workload's doing, and none of its limits may stand in the way. */
    r = memory_guard_lend(&machine->memory_guard, err);
    if (r < 0)
        return r;
    read_all(machine->log_fd, &words, 64 * KIB);
    words.len = 0;
    cpu_pin_release(&machine->cpu_pin);
    cgroup_unthrottle(&machine->cgroup);
    r = save_in_time(machine, machine->tier->save, folder, err);
    if (cgroup_limit_cpu(&machine->cgroup, machine->cpu_milli) < 0) {
        machine_halt(machine);
        return err_set(err, -EIO, "its CPU limit could not be set again");
    }

    read_all(machine->log_fd, &words, 64 * KIB);
    int for_folders = r < 0 ? machine_explain_folders(machine, &words, err) : 0;
    if (for_folders < 0)
        return for_folders;
    if (r < 0 && r != -ETIMEDOUT && words.len > 0)
        return err_set(err, r, "%.*s", (int)MIN(words.len, LAST_WORDS_BYTES), words.data);
    if (r < 0 || machine->launch.is_first_release)
        return r;
    r = heap_file_save(&machine->launch, folder, err);
    if (r < 0)
        return r;
    return write_manifest(machine, folder, err);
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
    if (machine->link.phase == PHASE_HALTED)
        return err_set(err, -EPIPE, "the guest has stopped");
    machine->link.phase = PHASE_SERVING;
    relay_link_order(&machine->link, RELAY_UNPAUSE, NULL, NULL, 0);
    return machine_ask_and_await(machine, MSG_RESUME, &body, err);
}
