#include "state/saved_state.h"

#include "state/record.h"
#include "base/io.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "cluster/saved_transfer.h"
#include "policy/labels.h"

#include <sys/file.h>

static struct saved saved_of(const json_t *record)
{
    const json_t *saved = json_object_get(record, "saved");

    return (struct saved){record_text(record, "image"), record_text(saved, "folder"),
                          record_flag(saved, "memory")};
}

static int name_folder(json_t *record, bool memory, struct error *err)
{
    char name[ID_DIGITS + 1];

    if (random_hex(name, sizeof(name)) < 0)
        return err_sys(err, "draw a name");
    json_object_set_new(record, "saved", json_pack("{s:s, s:b}", "folder", name, "memory", memory));
    return 0;
}

int saved_create(json_t *record, bool memory, bool durably, struct error *err)
{
    const char *live = record_text(record, "live");
    unsigned labels = LABELS_ALL;
    struct error ignored;

    int r = name_folder(record, memory, err);
    struct saved saved = saved_of(record);
    r = r
            ?: saved_write(&api.home, &saved, live,
                           (uint64_t)json_get_int(json_object_get(record, "limits"), "disk"),
                           durably, err);
    /* Afterwards, so that they cover all that was saved. Without an answer it may hold anything. */
    if (r == 0)
        session_label(&api.home, live, 0, &labels, &ignored);
    json_object_set_new(record, "labels", labels_to_json(labels));
    return r;
}

void saved_remove(const json_t *record)
{
    const char *archive = record_text(json_object_get(record, "saved"), "bundle");
    struct saved saved = saved_of(record);
    struct error ignored; /* `cloche gc --cluster` takes what is left */

    saved_delete(&api.home, &saved);
    if (*archive && api.cluster)
        saved_transfer_delete(api.cluster, archive, &ignored);
}

int saved_hold_snapshot(const json_t *snapshot, int *ret_fd, struct error *err)
{
    struct saved saved = saved_of(snapshot);

    if (!*saved.folder) {
        *ret_fd = -1;
        return 0;
    }
    int fd = saved_hold_existing(&api.home, &saved, err);
    if (fd < 0)
        return fd;
    *ret_fd = fd;
    return 0;
}

void saved_remove_snapshot(const json_t *snapshot)
{
    AUTO_CLOSE int fd = -1;
    struct error ignored;

    if (saved_hold_snapshot(snapshot, &fd, &ignored) == 0 && fd >= 0)
        TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    saved_remove(snapshot);
}

int saved_send(json_t *record, struct error *err)
{
    struct saved saved = saved_of(record);

    int r = saved_transfer_send(api.cluster, &api.home, &saved, record_text(record, "kit"), err);
    json_object_set_new(record, "saved",
                        json_pack("{s:s, s:b}", "bundle", saved.folder, "memory", saved.memory));
    return r;
}

int saved_fetch(json_t *record, struct error *err)
{
    json_auto_t *stored = json_incref(json_object_get(record, "saved"));

    int r = name_folder(record, record_flag(stored, "memory"), err);
    struct saved saved = saved_of(record);
    return r
               ?: saved_transfer_fetch(api.cluster, &api.home, record_text(stored, "bundle"),
                                       &saved, record_text(record, "kit"), err);
}

int saved_restore_files(const json_t *record, struct error *err)
{
    struct saved saved = saved_of(record);

    return saved_put_files(&api.home, &saved, record_text(record, "live"), err);
}

static bool is_recorded(const void *records, const char *name)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        if (str_equal(saved_of(record).folder, name) || str_equal(record_text(record, "kit"), name))
            return true;
    }
    return false;
}

void saved_keep_only(const json_t *records)
{
    saved_sweep(&api.home, is_recorded, records);
}
