/* The client never gets a folder's descriptor, from which ".." would lead out of it. */
#include "monitor/saved_requests.h"

#include "base/io.h"
#include "base/walk.h"
#include "template/store.h"
#include "tiers/runtime_copy.h"

#include <poll.h>

#define WRITE_BACK_EVERY_MS 10

struct saved monitor_take_saved(struct monitor_call *call)
{
    struct saved saved = {.image = cursor_str(call->body)};

    call->body->failed |= !monitor_allows_image(call->grant, saved.image);
    saved.folder = monitor_take_own_name(call);
    return saved;
}

/* For the requests that end with one flag. */
static int take_with_flag(struct monitor_call *call, struct saved *ret_saved, bool *ret_flag,
                          struct error *err)
{
    *ret_saved = monitor_take_saved(call);
    *ret_flag = cursor_u32(call->body) != 0;
    return monitor_check_end(call, err);
}

static uint32_t take_choice(struct monitor_call *call, uint32_t last)
{
    uint32_t choice = cursor_u32(call->body);

    call->body->failed |= choice > last;
    return choice;
}

static int hold_new(const struct home *home, const struct saved *saved, struct error *err)
{
    AUTO_IMAGE(image);

    /* Or the client could make a folder that looks like an image. */
    int r = image_open(home, saved->image, &image, err);
    if (r < 0)
        return r;
    return saved_hold(home, saved, err);
}

/* Does not wait for the disk. The fsync() that follows reports any failure. */
static int write_back(void *context, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);

    (void)context, (void)err;
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return 0;
}

int on_saved_hold(struct monitor_call *call, struct error *err)
{
    const struct home *home = call->grant->home;
    const struct saved saved = monitor_take_saved(call);
    enum saved_hold how = take_choice(call, SAVED_HOLD_AND_WRITE_BACK);
    struct pollfd release = {call->reply_fd, POLLIN, 0};
    struct error ignored;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = how == SAVED_HOLD_EXISTING ? saved_hold_existing(home, &saved, err)
                                                       : hold_new(home, &saved, err);
    if (folder < 0)
        return folder;
    monitor_answer(call);
    const int timeout_ms = how == SAVED_HOLD_AND_WRITE_BACK ? WRITE_BACK_EVERY_MS : -1;
    while (TEMP_FAILURE_RETRY(poll(&release, 1, timeout_ms)) == 0)
        walk_dir(folder, write_back, NULL, &ignored);
    return 0;
}

int on_saved_memory(struct monitor_call *call, struct error *err)
{
    const struct saved saved = monitor_take_saved(call);
    const char *session = monitor_take_own_name(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return saved_write_memory(call->grant->home, &saved, session, err);
}

int on_saved_files(struct monitor_call *call, struct error *err)
{
    struct saved saved;
    bool creates;

    int r = take_with_flag(call, &saved, &creates, err);
    if (r < 0)
        return r;
    int fd = saved_open_files(call->grant->home, &saved, creates, err);
    if (fd < 0)
        return fd;
    call->answer_fd = fd;
    return 0;
}

int on_saved_commit(struct monitor_call *call, struct error *err)
{
    const struct saved saved = monitor_take_saved(call);
    enum saved_life life = take_choice(call, SAVED_FOR_FORKS);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return saved_commit(call->grant->home, &saved, life, err);
}

int on_saved_delete(struct monitor_call *call, struct error *err)
{
    struct saved saved;
    int pins[SAVED_PINS_MAX];
    bool waits;

    int r = take_with_flag(call, &saved, &waits, err);
    if (r < 0)
        return r;
    size_t count = saved_pin_files(call->grant->home, &saved, pins);
    if (waits)
        saved_delete_when_free(call->grant->home, &saved);
    else
        saved_delete(call->grant->home, &saved);
    monitor_answer(call);
    close_fds(pins, count);
    return 0;
}

int on_saved_sweep(struct monitor_call *call, struct error *err)
{
    json_auto_t *needed = json_array();

    while (cursor_left(call->body) > 0 && !call->body->failed) {
        if (json_array_append_new(needed, json_string(cursor_str(call->body))) < 0)
            return err_set(err, -ENOMEM, "the names that are needed cannot be noted");
    }
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    saved_sweep_except(call->grant->home, needed);
    return 0;
}

int on_runtime_hold(struct monitor_call *call, struct error *err)
{
    const char *name = monitor_take_digest(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = runtime_copy_hold(call->grant->home, name);
    if (folder < 0)
        return err_sys(err, "hold the runtime copy");
    monitor_answer(call);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){call->reply_fd, POLLIN, 0}, 1, -1));
    return 0;
}
