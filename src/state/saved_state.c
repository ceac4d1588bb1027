#include "state/saved_state.h"

#include "base/io.h"
#include "state/storage.h"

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

int saved_create(struct record *record, bool memory, unsigned flags, struct error *err)
{
    struct sandbox_snapshot snapshot = SANDBOX_SNAPSHOT_NONE;

    int r = name_folder(record, memory, err);
    if (r < 0)
        return r;
    snapshot.image = record->image;
    snapshot.limits = record->limits;
    snapshot.memory = memory;
    SET_TEXT(snapshot.folder, record->saved.folder);
    r = sandbox_snapshot_write(&this_host.home, record->session, &snapshot, flags, err);
    if (r < 0)
        return r;
    record->labels = snapshot.labels;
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
    const struct saved saved = saved_of(snapshot);

    saved_delete_when_free(&this_host.home, &saved);
    if (*snapshot->saved.archive)
        storage->remove_archive(snapshot->saved.archive);
}

int saved_fetch(struct record *record, struct error *err)
{
    const struct record_saved stored = record->saved;

    int r = name_folder(record, stored.memory, err);
    if (r < 0)
        return r;
    return storage->fetch_archive(stored.archive, record, err);
}

void saved_put_transfer(struct buffer *buf, const struct record *record)
{
    const struct saved saved = saved_of(record);

    saved_put(buf, &saved);
    buffer_put_u32(buf, saved.memory);
    buffer_put_str(buf, record->runtime_copy.text);
}

int saved_restore_files(const struct record *record, struct error *err)
{
    const struct saved saved = saved_of(record);

    return saved_put_files(&this_host.home, &saved, record->session, err);
}
