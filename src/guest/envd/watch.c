#include "guest/envd/watch.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/walk.h"
#include "guest/envd/entries.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#define WATCHERS_MAX 64
#define EVENTS_MAX 65536 /* uncollected, in one watcher */

static const struct {
    uint32_t mask;
    const char *name;
} kinds[] = {
    {IN_CREATE | IN_MOVED_TO, "EVENT_TYPE_CREATE"},
    {IN_MODIFY, "EVENT_TYPE_WRITE"},
    {IN_DELETE, "EVENT_TYPE_REMOVE"},
    {IN_MOVED_FROM, "EVENT_TYPE_RENAME"},
    {IN_ATTRIB, "EVENT_TYPE_CHMOD"},
};

struct watch {
    int fd, stop_fd;
    char id[17];
    char top[PATH_MAX];
    bool recursive, with_entries;
    bool overflowed;
    /* From each watch descriptor to its path beneath the top, with a final slash. */
    json_t *folders;
    json_t *events;
    uint32_t upload_cookie; /* of the latest upload that was given its name */
};

/* Over the watchers, and all that is theirs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct watch *watchers[WATCHERS_MAX];

static void watch_free(struct watch **watch)
{
    if (!*watch)
        return;
    close_fd(&(*watch)->fd);
    close_fd(&(*watch)->stop_fd);
    json_decref((*watch)->folders);
    json_decref((*watch)->events);
    free(*watch);
}

static void note_event(struct watch *watch, const char *name, size_t kind)
{
    bool exists = !(kinds[kind].mask & (IN_DELETE | IN_MOVED_FROM));
    char path[PATH_MAX];

    json_t *entry =
        watch->with_entries && exists && path_format(path, "%s/%s", watch->top, name) == 0
            ? entry_describe(path)
            : NULL;
    json_auto_t *event = json_pack("{s:o, s:s, s:o*}", "name", json_text(name), "type",
                                   kinds[kind].name, "entry", entry);
    watch->overflowed |=
        json_array_size(watch->events) == EVENTS_MAX || json_array_append(watch->events, event) < 0;
}

static int add_one(struct watch *watch, const char *name)
{
    char path[PATH_MAX], key[16];

    int number = path_format(path, "%s/%s", watch->top, name) < 0
                     ? -1
                     : inotify_add_watch(watch->fd, path,
                                         IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB);
    snprintf(key, sizeof(key), "%d", number);
    if (number < 0 || path_format(path, "%s%s", name, *name ? "/" : "") < 0)
        return -1;
    return json_object_set_new(watch->folders, key, json_string_nocheck(path));
}

struct descent {
    struct watch *watch;
    bool is_new; /* what is in it came before we could watch */
};

static int add_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct descent *descent = context;

    if (descent->is_new)
        note_event(descent->watch, entry->path, 0);
    if (S_ISDIR(entry->info.st_mode) && add_one(descent->watch, entry->path) < 0 && errno != ENOENT)
        return err_sys(err, "watch %s", entry->path);
    return entry->too_deep ? WALK_SKIP : 0;
}

static int add_tree(struct watch *watch, const char *name, bool is_new, struct error *err)
{
    char path[PATH_MAX];

    if (add_one(watch, name) < 0 || path_format(path, "%s/%s", watch->top, name) < 0)
        return err_sys(err, "watch %s", watch->top);
    AUTO_CLOSE int folder = watch->recursive ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return folder < 0 ? 0
                      : walk_tree(folder, name, add_entry, &(struct descent){watch, is_new}, err);
}

/* An upload is shown as the making and the writing of its file, once that is whole. */
static uint32_t mask_to_report(struct watch *watch, const struct inotify_event *event)
{
    if (str_starts(event->name, DRAFT_PREFIX)) {
        if (event->mask & IN_MOVED_FROM)
            watch->upload_cookie = event->cookie;
        return 0;
    }
    bool is_upload = event->mask & IN_MOVED_TO && event->cookie == watch->upload_cookie;
    return event->mask | (is_upload ? IN_MODIFY : 0);
}

static void take_events(struct watch *watch)
{
    _Alignas(struct inotify_event) char bytes[64 * KIB];
    const struct inotify_event *event;
    struct error err;

    ssize_t len = read(watch->fd, bytes, sizeof(bytes));
    for (ssize_t at = 0; at < len; at += (ssize_t)(sizeof(*event) + event->len)) {
        char key[16], name[PATH_MAX];
        event = (const struct inotify_event *)(bytes + at);
        snprintf(key, sizeof(key), "%d", event->wd);
        watch->overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
        if (event->mask & IN_IGNORED)
            json_object_del(watch->folders, key);
        if (event->len == 0 ||
            path_format(name, "%s%s", json_get_text(watch->folders, key, ""), event->name) < 0)
            continue;
        uint32_t mask = mask_to_report(watch, event);
        for (size_t kind = 0; kind < ARRAY_LEN(kinds); kind++) {
            if (mask & kinds[kind].mask)
                note_event(watch, name, kind);
        }
        if (watch->recursive && event->mask & IN_ISDIR && event->mask & kinds[0].mask)
            watch->overflowed |= add_tree(watch, name, event->mask & IN_CREATE, &err) == -ENOSPC;
    }
}

static int watch_open(const struct call *call, struct watch **ret, struct error *err)
{
    struct watch *watch = *ret = malloc(sizeof(*watch));

    if (!watch)
        return err_set(err, -ENOMEM, "out of memory");
    *watch = (struct watch){
        .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .recursive = json_is_true(json_object_get(call->request, "recursive")),
        .with_entries = json_is_true(json_object_get(call->request, "includeEntry")),
        .folders = json_object(),
        .events = json_array(),
    };
    if (watch->fd < 0 || watch->stop_fd < 0 || random_hex(watch->id, sizeof(watch->id)) < 0)
        return err_sys(err, "create a watcher");
    AUTO_CLOSE int folder = entry_open_folder(call, watch->top, err);
    return folder < 0 ? folder : add_tree(watch, "", false, err);
}

static int check_whole(const struct watch *watch, struct error *err)
{
    return watch->overflowed
               ? err_set(err, -EAGAIN,
                         "events were lost, since there were too many; watch the folder anew")
               : 0;
}

int watch_stream(struct call *call, struct error *err)
{
    AUTO(watch_free) struct watch *watch = NULL;

    int r = watch_open(call, &watch, err);
    if (r < 0)
        return r;
    http_link_read_all(call->link, &call->pending, FRAME_MAX_BYTES);
    call_emit(call, json_pack("{s:{}}", "start"));
    while (!watch->overflowed) {
        r = call_await(call, watch->fd, err);
        if (r < 0)
            return r;
        if (r == 0)
            call_emit(call, json_pack("{s:{}}", "keepalive"));
        take_events(watch);
        for (size_t i = 0; i < json_array_size(watch->events); i++)
            call_emit(call, json_pack("{s:O}", "filesystem", json_array_get(watch->events, i)));
        json_array_clear(watch->events);
    }
    return check_whole(watch, err);
}

/* At once, and not when they are collected: a new folder must be watched before it is used. */
static void *gather(void *argument)
{
    AUTO(watch_free) struct watch *watch = argument;

    for (bool stopped = false; !stopped;) {
        struct pollfd fds[] = {{watch->fd, POLLIN, 0}, {watch->stop_fd, POLLIN, 0}};
        poll(fds, ARRAY_LEN(fds), -1);
        pthread_mutex_lock(&lock);
        stopped = fds[1].revents != 0;
        take_events(watch);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

/* An empty slot if `id` is NULL. Hold the lock. */
static struct watch **find_slot(const char *id)
{
    for (struct watch **slot = watchers; slot < watchers + WATCHERS_MAX; slot++) {
        if (id ? *slot && str_equal((*slot)->id, id) : !*slot)
            return slot;
    }
    return NULL;
}

int watch_create(struct call *call, struct error *err)
{
    AUTO(watch_free) struct watch *watch = NULL;

    int r = watch_open(call, &watch, err);
    if (r < 0)
        return r;
    call->response = json_pack("{s:s}", "watcherId", watch->id);
    pthread_mutex_lock(&lock);
    struct watch **slot = find_slot(NULL);
    if (slot && thread_start(gather, watch)) {
        *slot = watch;
        watch = NULL;
    }
    pthread_mutex_unlock(&lock);
    return watch
               ? err_set(err, -EAGAIN, "a sandbox has at most %d watchers; stop one", WATCHERS_MAX)
               : 0;
}

static int collect_or_remove(struct call *call, bool removes, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct watch **slot = find_slot(json_get_text(call->request, "watcherId", ""));
    int r = slot ? 0 : err_set(err, -ENOENT, "there is no such watcher");
    if (slot && *slot && removes) {
        eventfd_write((*slot)->stop_fd, 1);
        *slot = NULL;
    } else if (slot && *slot) {
        take_events(*slot);
        call->response = json_pack("{s:o}", "events", (*slot)->events);
        (*slot)->events = json_array();
        r = check_whole(*slot, err);
    }
    pthread_mutex_unlock(&lock);
    return r;
}

int watch_collect(struct call *call, struct error *err)
{
    return collect_or_remove(call, false, err);
}

int watch_remove(struct call *call, struct error *err)
{
    return collect_or_remove(call, true, err);
}

bool watch_has_watchers(void)
{
    bool has_any = false;

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < WATCHERS_MAX; i++)
        has_any |= watchers[i] != NULL;
    pthread_mutex_unlock(&lock);
    return has_any;
}
