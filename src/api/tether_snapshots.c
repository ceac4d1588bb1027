#include "api/tether_snapshots.h"

/* Each keeps two of the monitor's workers, of which sandboxes may need the other half. */
#define SERVER_SNAPSHOTS_MAX 480

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *counts; /* by owner */
static json_int_t total;

/* An owner may take one more while it has fewer than are left, so it cannot take them all. */
static bool change_count(const char *owner, int change)
{
    pthread_mutex_lock(&lock);
    counts = counts ?: json_object();
    bool may = change < 0 || json_get_int(counts, owner) < SERVER_SNAPSHOTS_MAX - total;
    if (may) {
        json_add_to_count(counts, owner, change);
        total += change;
    }
    pthread_mutex_unlock(&lock);
    return may;
}

static void discard(const struct tether *tether, struct sandbox_snapshot *snapshot)
{
    sandbox_snapshot_discard(&this_host.home, snapshot);
    change_count(tether->client->owner, -1);
}

/* "" finds a free one. */
static struct sandbox_snapshot *find(struct tether *tether, const char *name)
{
    for (size_t i = 0; i < TETHER_SNAPSHOTS_MAX; i++) {
        if (str_equal(tether->snapshots[i].folder, name))
            return &tether->snapshots[i];
    }
    return NULL;
}

int tether_find_snapshot(struct tether *tether, const char *name, struct sandbox_snapshot *ret,
                         struct error *err)
{
    const struct sandbox_snapshot *found = *name ? find(tether, name) : NULL;

    if (!found)
        return err_set(err, -ENOENT, "the snapshot was lost with the connection to the server");
    *ret = *found;
    return 0;
}

/* Gives what a snapshot needs to know of the sandbox, and none of its descriptors. */
static int describe(struct tether *tether, const char *name, struct sandbox *ret, struct error *err)
{
    struct tether_sandbox *box;

    TETHER_LOCKED(tether);
    const struct tether_machine *machine = tether_find_machine(tether, name, &box);
    if (!machine || machine->state != MACHINE_OPEN)
        return err_set(err, -ESRCH, TETHER_HAS_ENDED);
    *ret = machine->sandbox;
    ret->control_fd = ret->monitor_fd = -1;
    return 0;
}

static bool keep(struct tether *tether, const struct sandbox_snapshot *snapshot)
{
    TETHER_LOCKED(tether);
    struct sandbox_snapshot *place = find(tether, "");

    if (place)
        *place = *snapshot;
    return place != NULL;
}

int tether_on_snapshot(struct monitor_call *call, struct error *err)
{
    struct tether *tether = tether_of(call);
    const char *name = cursor_str(call->body);
    bool memory = cursor_u32(call->body) != 0;
    struct sandbox_snapshot snapshot;
    struct sandbox sandbox;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = describe(tether, name, &sandbox, err);
    if (r < 0)
        return r;
    if (!change_count(tether->client->owner, 1))
        return err_set(err, -EAGAIN,
                       "the server has no room for another of this key's MCP snapshots; close a "
                       "sandbox that has some");
    r = sandbox_snapshot_take(&sandbox, memory, 0, &snapshot, err);
    if (r < 0) {
        change_count(tether->client->owner, -1);
        return r;
    }
    if (!keep(tether, &snapshot)) {
        discard(tether, &snapshot);
        return err_set(err, -EAGAIN, "a command may have %d snapshots", TETHER_SNAPSHOTS_MAX);
    }
    buffer_put_str(&call->answer, snapshot.folder);
    buffer_put_u32(&call->answer, snapshot.labels);
    return 0;
}

static int take_out(struct tether *tether, const char *name, struct sandbox_snapshot *ret,
                    struct error *err)
{
    TETHER_LOCKED(tether);
    int r = tether_find_snapshot(tether, name, ret, err);
    if (r < 0)
        return r;
    *find(tether, name)->folder = '\0';
    return 0;
}

int tether_on_discard(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    struct sandbox_snapshot snapshot;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = take_out(tether_of(call), name, &snapshot, err);
    if (r < 0)
        return r;
    discard(tether_of(call), &snapshot);
    return 0;
}

void tether_discard_snapshots(struct tether *tether)
{
    for (size_t i = 0; i < TETHER_SNAPSHOTS_MAX; i++) {
        if (*tether->snapshots[i].folder)
            discard(tether, &tether->snapshots[i]);
    }
}
