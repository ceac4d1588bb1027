#include "keeper/start.h"

#include "base/io.h"
#include "base/process.h"
#include "keeper/machine_heap.h"
#include "keeper/machine_save.h"
#include "template/checksum.h"
#include "template/snapshot_budget.h"

#define LOCK_RETRY_MS 20
/* A runtime may hold a descriptor for each file that the guest has mapped, and a thousand more. */
#define AMPLE_FILES 2048

static int start_and_save(const struct order *order, enum machine_origin origin, save_fn save,
                          const char *state_dir, struct error *err)
{
    struct machine machine = {0};

    int r = machine_start(&machine, order, origin, state_dir, err);
    if (r == 0 && origin == MACHINE_BOOT_TO_SNAPSHOT)
        r = machine_heap_receive(&machine, err);
    if (r == 0)
        r = machine_save(&machine, save, err);
    machine_destroy(&machine);
    return r;
}

static int fill_snapshot(struct snapshot *snapshot, const struct order *order, struct error *err)
{
    const struct tier *tier = order->tier;
    const char *folder = snapshot->state_dir;

    int r = snapshot_begin(snapshot, err);
    if (r < 0)
        return r;
    r = start_and_save(order, MACHINE_BOOT_TO_SNAPSHOT, tier->snapshot, folder, err);
    if (r < 0)
        return r;
    if (tier->record) {
        r = start_and_save(order, MACHINE_RESTORE_TO_RECORD, tier->save_recording, folder, err);
        if (r < 0)
            return r;
    }
    return snapshot_commit(snapshot, err);
}

/* Returns 1 once it is open, as snapshot_open() does. */
static int make_snapshot(struct snapshot *snapshot, const struct order *order, struct error *err)
{
    int r = fill_snapshot(snapshot, order, err);
    if (r < 0) {
        snapshot_abandon(snapshot);
        return err_wrap(err, r, "make a snapshot");
    }
    snapshot_budget_add(&order->home, &order->image, snapshot);
    return 1;
}

/* Of many keepers that find no snapshot, one makes it and the others wait. */
static int obtain_snapshot(struct snapshot *snapshot, const struct order *order, struct error *err)
{
    int r;

    while ((r = snapshot_open(snapshot, err)) == 0) {
        if (snapshot_try_lock(snapshot)) {
            r = snapshot_open(snapshot, err);
            if (r == 0 && snapshot_retire(snapshot))
                r = make_snapshot(snapshot, order, err);
            snapshot_unlock(snapshot);
            if (r != 0)
                break;
        }
        struct pollfd control = {.fd = order->control_fd, .events = POLLRDHUP};
        if (poll(&control, 1, LOCK_RETRY_MS) > 0)
            return err_set(err, -ECANCELED, "nobody wants the sandbox any more");
    }
    return MIN(r, 0);
}

static int restore_saved(struct machine *machine, struct order *order, int folder,
                         struct error *err)
{
    AUTO_CLOSE int turn = -1;

    int r = machine_read_saved(order, folder, &turn, err);
    if (r < 0)
        return r;
    return machine_start(machine, order, MACHINE_RESUME, order->saved, err);
}

static int resume(struct machine *machine, struct order *order, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, order->saved);
    struct error damage;

    if (!order->tier->resume)
        return err_set(err, -ENOTSUP, "it cannot restore memory");
    int r = checksum_is_due(folder, err);
    if (r < 0)
        return r;
    order->verifies_saved = r > 0;
    r = restore_saved(machine, order, folder, err);
    /* It may have failed before it came to the checksum. */
    if (r < 0 && order->verifies_saved && checksum_verify(folder, &damage) == -EBADMSG)
        return err_set(err, -EBADMSG, "%s", damage.text);
    return r;
}

/* A runtime that is told its memory anew at each restore needs no snapshot for each size. But what
 * a warm-up command has started may have sized itself already. */
static struct shape snapshot_shape(const struct order *order)
{
    struct shape shape = order->shape;

    if (!shape.ram_bytes && !*order->image.command)
        shape.workload_bytes = 0;
    return shape;
}

static int snapshot_key(const struct order *order, struct digest_hex *ret_key, struct error *err)
{
    const struct shape shape = snapshot_shape(order);
    struct digest digest;

    int r = tier_snapshot_key(order->tier, &order->runtime, &shape, ret_key, err);
    if (r < 0 || !order->follows_folders)
        return r;
    digest_init(&digest);
    digest_add_str(&digest, ret_key->text);
    digest_add_str(&digest, "follows folders");
    *ret_key = digest_finish(&digest);
    return 0;
}

static bool needs_snapshot(const struct order *order)
{
    bool has_warm_up = *order->image.warm_up || *order->image.command;

    return order->tier->restore && !order->cold && (has_warm_up || !order->tier->boots_sooner);
}

int start_guest(struct machine *machine, struct order *order, bool *ret_restored, struct error *err)
{
    const struct tier *tier = order->tier;
    AUTO_SNAPSHOT(snapshot);
    struct digest_hex key;

    *ret_restored = *order->saved ? tier->restore != NULL : needs_snapshot(order);
    if (*order->saved)
        return resume(machine, order, err);
    if (!*ret_restored)
        return machine_start(machine, order, MACHINE_BOOT, NULL, err);

    int r = snapshot_budget_check(err);
    if (r < 0)
        return r;
    r = snapshot_key(order, &key, err);
    if (r < 0)
        return r;
    r = snapshot_init(&snapshot, &order->image, tier->engine, &key, err);
    if (r < 0)
        return r;

    for (bool may_retry = true;; may_retry = false) {
        r = obtain_snapshot(&snapshot, order, err);
        if (r < 0)
            return r;
        r = machine_start(machine, order, MACHINE_RESTORE, snapshot.state_dir, err);
        if (r == -EPIPE && process_raise_file_limit() < AMPLE_FILES)
            return err_wrap(err, r,
                            "this template may need %d open files, so raise the hard limit, as "
                            "with 'ulimit -n'",
                            AMPLE_FILES);
        if (r != -EPIPE || !may_retry)
            return r;
        /* The runtime refused it, or the guest crashed in it, for a reason that no key covers. */
        snapshot_discard(&snapshot);
    }
}
