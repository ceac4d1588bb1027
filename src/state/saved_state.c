#include "state/saved_state.h"

#include "base/io.h"
#include "client/session_link.h"
#include "policy/labels.h"
#include "state/storage.h"

#include <sys/file.h>

struct saved saved_of(const struct record *record)
{
    return (struct saved){record->image.text, record->saved.folder, record->saved.memory};
}

static int name_folder(struct record *record, bool memory, struct error *err)
{
    record->saved = (struct record_saved){.memory = memory};
    if (random_hex(record->saved.folder, sizeof(record->saved.folder)) < 0)
        return err_sys(err, "draw a name");
    return 0;
}

int saved_create(struct record *record, bool memory, bool durably, struct error *err)
{
    struct error ignored;

    int r = name_folder(record, memory, err);
    if (r < 0)
        return r;
    const struct saved saved = saved_of(record);
    r = saved_write(&this_host.home, &saved, record->session, record->limits.disk_bytes, durably,
                    err);
    if (r < 0)
        return r;
    /* Asked afterwards, so that they cover all that was saved. With no answer, assume them all. */
    record->labels = LABELS_ALL;
    session_label(&this_host.home, record->session, 0, &record->labels, &ignored);
    return 0;
}

void saved_remove(const struct record *record)
{
    const struct saved saved = saved_of(record);

    if (*record->saved.folder)
        saved_delete(&this_host.home, &saved);
    if (*record->saved.archive)
        storage->remove_archive(record->saved.archive);
}

int saved_hold_snapshot(const struct record *snapshot, int *ret_fd, struct error *err)
{
    const struct saved saved = saved_of(snapshot);

    if (!*saved.folder) {
        *ret_fd = -1;
        return 0;
    }
    int fd = saved_hold_existing(&this_host.home, &saved, err);
    if (fd < 0)
        return fd;
    *ret_fd = fd;
    return 0;
}

void saved_remove_snapshot(const struct record *snapshot)
{
    AUTO_CLOSE int fd = -1;
    struct error ignored;

    if (saved_hold_snapshot(snapshot, &fd, &ignored) == 0 && fd >= 0)
        TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    saved_remove(snapshot);
}

int saved_fetch(struct record *record, struct error *err)
{
    const struct record_saved stored = record->saved;

    int r = name_folder(record, stored.memory, err);
    if (r < 0)
        return r;
    return storage->fetch_archive(stored.archive, record, err);
}

int saved_restore_files(const struct record *record, struct error *err)
{
    const struct saved saved = saved_of(record);

    return saved_put_files(&this_host.home, &saved, record->session, err);
}

static bool is_needed(const void *needed, const char *name)
{
    return json_object_get(needed, name) != NULL;
}

void saved_keep_only(const json_t *needed)
{
    saved_sweep(&this_host.home, is_needed, needed);
}
