#include "client/sandbox_snapshot.h"

#include "client/remote_server.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "policy/labels.h"
#include "tiers/runtime_copy.h"
#include "wire/monitor_link.h"

static struct saved saved_in(const struct sandbox_snapshot *snapshot)
{
    return (struct saved){snapshot->image.text, snapshot->folder, snapshot->memory};
}

static enum saved_life life_for(unsigned flags)
{
    if (flags & SNAPSHOT_DURABLE)
        return SAVED_DURABLY;
    return flags & SNAPSHOT_FOR_FORKS ? SAVED_FOR_FORKS : SAVED_FOR_PROCESS;
}

int sandbox_snapshot_write(const struct home *home, const char *session,
                           struct sandbox_snapshot *snapshot, unsigned flags, struct error *err)
{
    const struct saved saved = saved_in(snapshot);
    struct error ignored;

    int r = saved_write(home, &saved, session, snapshot->limits.disk_bytes, life_for(flags), err);
    if (r < 0)
        return r;
    /* Asked afterwards, so that they cover all that was saved. With no answer, assume them all. */
    snapshot->labels = LABELS_ALL;
    session_label(home, session, 0, &snapshot->labels, &ignored);
    if (!snapshot->memory || flags & SNAPSHOT_AND_PARK)
        return 0;
    r = session_ask(home, session, SESSION_RESUME, NULL, NULL, err);
    if (r < 0)
        saved_delete(home, &saved);
    return r;
}

static int hold_and_write(const struct sandbox *sandbox, struct sandbox_snapshot *snapshot,
                          unsigned flags, struct error *err)
{
    const struct saved saved = saved_in(snapshot);

    int fd = saved_hold(sandbox->home, &saved, err);
    if (fd < 0)
        return fd;
    snapshot->folder_hold = fd;
    if (snapshot->memory)
        snapshot->runtime_copy_hold = runtime_copy_hold(sandbox->home, snapshot->runtime_copy.text);
    return sandbox_snapshot_write(sandbox->home, sandbox->name, snapshot, flags, err);
}

static int take_remotely(const struct sandbox *sandbox, bool memory, struct sandbox_snapshot *ret,
                         struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, sandbox->name);
    buffer_put_u32(&body, memory);
    int r = monitor_ask(MONITOR_REMOTE_SNAPSHOT, &body, &answer, err);
    if (r < 0)
        return r;
    *ret = (struct sandbox_snapshot)SANDBOX_SNAPSHOT_NONE;
    snprintf(ret->folder, sizeof(ret->folder), "%s", cursor_str(&answer.body));
    ret->labels = cursor_u32(&answer.body) & LABELS_ALL;
    ret->limits = sandbox->limits;
    ret->memory = memory;
    return 0;
}

int sandbox_snapshot_take(const struct sandbox *sandbox, bool memory, unsigned flags,
                          struct sandbox_snapshot *ret, struct error *err)
{
    struct sandbox_snapshot snapshot = SANDBOX_SNAPSHOT_NONE;

    if (remote_is_on())
        return take_remotely(sandbox, memory, ret, err);
    snapshot.image = sandbox->image;
    snapshot.runtime_copy = sandbox->runtime_copy;
    snapshot.limits = sandbox->limits;
    snapshot.memory = memory;
    int r = session_draw_attached_name(snapshot.folder, err);
    if (r < 0)
        return r;
    r = hold_and_write(sandbox, &snapshot, flags, err);
    if (r < 0) {
        sandbox_snapshot_discard(sandbox->home, &snapshot);
        return r;
    }
    *ret = snapshot;
    return 0;
}

void sandbox_snapshot_discard(const struct home *home, struct sandbox_snapshot *snapshot)
{
    const struct saved saved = saved_in(snapshot);
    struct error ignored; /* it ends with the connection in any case */

    if (remote_is_on())
        monitor_ask_about(MONITOR_REMOTE_DISCARD, snapshot->folder, NULL, &ignored);
    else
        saved_delete(home, &saved);
    close_fd(&snapshot->folder_hold);
    close_fd(&snapshot->runtime_copy_hold);
    *snapshot->folder = '\0';
}

int sandbox_restore(struct sandbox *sandbox, const struct home *home,
                    const struct sandbox_spec *spec, const struct sandbox_snapshot *snapshot,
                    struct error *err)
{
    const struct saved saved = saved_in(snapshot);
    struct sandbox_spec restored = *spec;

    restored.image = snapshot->image.text;
    restored.limits = snapshot->limits;
    restored.labels |= snapshot->labels;
    bool is_whole = snapshot->memory || remote_is_on(); /* a server puts the files in itself */
    if (is_whole) {
        restored.saved = snapshot->folder;
        restored.runtime_copy = snapshot->runtime_copy.text;
    }
    int r = sandbox_open(sandbox, home, &restored, err);
    if (r < 0 || is_whole)
        return r;
    r = saved_put_files(home, &saved, sandbox->name, err);
    if (r < 0)
        sandbox_end(sandbox);
    return r;
}

int sandbox_roll_back(struct sandbox *sandbox, const struct home *home,
                      const struct sandbox_spec *spec, const struct sandbox_snapshot *snapshot,
                      struct error *err)
{
    struct sandbox_spec continued = *spec;
    struct sandbox earlier;
    struct error ignored; /* one that has ended cannot say */

    if (sandbox->control_fd >= 0)
        session_get_transfer(home, sandbox->name, &continued.transferred_bytes, &ignored);
    int r = sandbox_restore(&earlier, home, &continued, snapshot, err);
    if (r < 0) {
        sandbox_close(&earlier);
        return r;
    }
    sandbox_end(sandbox);
    *sandbox = earlier;
    return 0;
}
