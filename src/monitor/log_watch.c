/* One inotify watch covers all the sandboxes' own logs. Each task's log has a watch of its own, on
 * the file and not on its folder, because its creator writes to it through a descriptor from before
 * it had a name.
 */
#include "monitor/log_watch.h"

#include "audit/log_feed.h"
#include "audit/sandbox_log.h"
#include "audit/task.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"

#include <poll.h>
#include <sys/inotify.h>

#define GATHER_US 10000 /* between rounds, so that a busy log costs one notice for many entries */
#define SEARCH_EVERY_MS 500 /* only if inotify has run out of watches */
#define MTIME_SLACK_MS 2000
#define KEPT_OPEN_MAX 256

struct watcher {
    const struct home *home;
    int client_fd, inotify_fd;
    int logs_watch, tasks_watch;
    json_t *tasks;   /* ids, by their watches' numbers */
    json_t *changed; /* this round's logs, each with whether it has been removed */
    /* The descriptors of the tasks' logs that have changed last. A run removes its task as it ends,
     * maybe before its last entries have been read. */
    json_t *kept_open;
    int64_t searched_ms; /* inotify has told of all changes since then, unless `must_search` */
    bool must_search, lacks_watches, is_over;
};

static bool is_task(const char *name)
{
    return strlen(name) == TASK_ID_DIGITS && !name[strspn(name, "0123456789abcdef")];
}

struct log_path {
    char text[sizeof(TASK_FOLDER "/" SANDBOX_LOG_FOLDER "/log") + LOG_ID_BYTES];
};

static struct log_path path_of(const char *log)
{
    struct log_path path;

    snprintf(path.text, sizeof(path.text),
             is_task(log) ? TASK_FOLDER "/%s/log" : SANDBOX_LOG_FOLDER "/%s", log);
    return path;
}

struct watch_key {
    char text[16];
};

static struct watch_key key_of(int watch)
{
    struct watch_key key;

    snprintf(key.text, sizeof(key.text), "%d", watch);
    return key;
}

static int add_watch(const struct watcher *watcher, const char *path, uint32_t events)
{
    char whole[PATH_MAX];

    path_format(whole, "/proc/self/fd/%d/%s", watcher->home->fd, path);
    return inotify_add_watch(watcher->inotify_fd, whole, events);
}

static bool watch_for_task(struct watcher *watcher, const char *id, const char *path,
                           uint32_t events)
{
    int watch = add_watch(watcher, path, events);

    if (watch >= 0)
        json_object_set_new(watcher->tasks, key_of(watch).text, json_string(id));
    else if (errno != ENOENT)
        watcher->lacks_watches = true;
    return watch >= 0;
}

/* A new task's folder comes a moment before its log. */
static void watch_task(struct watcher *watcher, const char *id)
{
    char folder[PATH_MAX];

    if (watch_for_task(watcher, id, path_of(id).text, IN_MODIFY))
        return;
    path_format(folder, TASK_FOLDER "/%s", id);
    watch_for_task(watcher, id, folder, IN_CREATE | IN_ONESHOT);
    watch_for_task(watcher, id, path_of(id).text, IN_MODIFY);
}

/* Blocks while the client is behind. `date_ms` and `fd` count only where the notice has them. */
static void notify(struct watcher *watcher, enum log_notice notice, const char *log,
                   uint64_t date_ms, int fd)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, log);
    if (notice == LOG_NOTICE_COPIED)
        buffer_put_u64(&body, date_ms);
    if (packet_send(watcher->client_fd, notice, &body, &fd, notice == LOG_NOTICE_CHANGED) < 0)
        watcher->is_over = true;
}

static void notify_of_copy(struct watcher *watcher, const char *log)
{
    struct statx info;

    if (statx(watcher->home->fd, path_of(log).text, AT_SYMLINK_NOFOLLOW, STATX_BTIME | STATX_CTIME,
              &info) < 0)
        return;
    struct statx_timestamp made = info.stx_mask & STATX_BTIME ? info.stx_btime : info.stx_ctime;
    notify(watcher, LOG_NOTICE_COPIED, log, (uint64_t)made.tv_sec * 1000 + made.tv_nsec / 1000000,
           -1);
}

static void on_event(struct watcher *watcher, const struct inotify_event *event)
{
    const char *log = event->len > 0 ? event->name : "";
    bool is_of_folder = event->wd == watcher->logs_watch || event->wd == watcher->tasks_watch;

    if (!is_of_folder)
        log = json_get_text(watcher->tasks, key_of(event->wd).text, "");
    watcher->must_search |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (event->mask & IN_IGNORED) {
        json_object_del(watcher->tasks, key_of(event->wd).text);
        watcher->is_over |= is_of_folder; /* it has been deleted; the client starts afresh */
        return;
    }
    if (!is_task(log) && !log_is_sandbox_id(log))
        return;
    if (is_task(log) && event->mask & (IN_CREATE | IN_MOVED_TO))
        watch_task(watcher, log);
    else if (event->mask & IN_MOVED_TO)
        notify_of_copy(watcher, log);
    json_object_set_new(watcher->changed, log, json_boolean(event->mask & IN_DELETE));
}

static void read_events(struct watcher *watcher)
{
    _Alignas(struct inotify_event) char events[64 * KIB];
    ssize_t len;

    do {
        len = read(watcher->inotify_fd, events, sizeof(events));
        for (ssize_t at = 0; at < len;) {
            const struct inotify_event *event = (const void *)(events + at);
            on_event(watcher, event);
            at += (ssize_t)(sizeof(*event) + event->len);
        }
    } while (len > (ssize_t)sizeof(events) / 2);
}

static int look_at_log(void *context, const struct walk_entry *entry, struct error *err)
{
    struct watcher *watcher = context;
    struct stat info = entry->info;

    (void)err;
    if (is_task(entry->name)) {
        watch_task(watcher, entry->name);
        if (fstatat(watcher->home->fd, path_of(entry->name).text, &info, 0) < 0)
            return 0;
    } else if (!log_is_sandbox_id(entry->name)) {
        return 0;
    }
    if (1000 * (int64_t)info.st_mtime + MTIME_SLACK_MS >= watcher->searched_ms)
        json_object_set_new(watcher->changed, entry->name, json_false());
    return 0;
}

/* Finds by their dates the changes of which inotify has not told. */
static void search(struct watcher *watcher)
{
    static const char *const folders[] = {TASK_FOLDER, SANDBOX_LOG_FOLDER};
    int64_t began_ms = clock_date_ms();
    struct error ignored;

    watcher->must_search = watcher->lacks_watches = false;
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        AUTO_CLOSE int folder = open_dir_at(watcher->home->fd, folders[i]);
        watcher->lacks_watches |= walk_dir(folder, look_at_log, watcher, &ignored) < 0;
    }
    watcher->searched_ms = began_ms;
}

/* Returns -1 if it is not among those that are kept open. */
static int take_kept(struct watcher *watcher, const char *log)
{
    const json_t *kept = json_object_get(watcher->kept_open, log);
    int fd = kept ? (int)json_integer_value(kept) : -1;

    json_object_del(watcher->kept_open, log);
    return fd;
}

static void keep_open(struct watcher *watcher, const char *log, int *fd)
{
    if (json_object_size(watcher->kept_open) == KEPT_OPEN_MAX)
        close(take_kept(watcher, json_object_iter_key(json_object_iter(watcher->kept_open))));
    if (json_object_set_new(watcher->kept_open, log, json_integer(*fd)) == 0)
        take_fd(fd);
}

static void tell_changes(struct watcher *watcher)
{
    const char *log;
    json_t *is_removed;

    json_object_foreach (watcher->changed, log, is_removed) {
        AUTO_CLOSE int fd = take_kept(watcher, log);
        /* This refuses the link that a sandbox in a task has. */
        if (fd < 0)
            fd = open_beneath(watcher->home->fd, path_of(log).text, O_RDONLY);
        if (fd >= 0)
            notify(watcher, LOG_NOTICE_CHANGED, log, 0, fd);
        if (json_is_true(is_removed))
            notify(watcher, LOG_NOTICE_REMOVED, log, 0, -1);
        else if (fd >= 0 && is_task(log))
            keep_open(watcher, log, &fd);
    }
    json_object_clear(watcher->changed);
}

static int watch_folder(const struct watcher *watcher, const char *name, uint32_t events,
                        struct error *err)
{
    AUTO_CLOSE int made = home_open_dir(watcher->home, name, err);
    if (made < 0)
        return made;

    int watch = add_watch(watcher, name, events | IN_CREATE | IN_MOVED_TO | IN_DELETE);
    if (watch < 0)
        return err_sys(err, "watch the logs (is fs.inotify.max_user_watches too low?)");
    return watch;
}

static void serve(struct watcher *watcher)
{
    struct pollfd fds[] = {{watcher->inotify_fd, POLLIN, 0}, {watcher->client_fd, POLLIN, 0}};

    for (;;) {
        watcher->must_search |=
            watcher->lacks_watches && clock_date_ms() >= watcher->searched_ms + SEARCH_EVERY_MS;
        read_events(watcher);
        if (watcher->must_search)
            search(watcher);
        tell_changes(watcher);
        if (watcher->is_over)
            return;
        usleep(GATHER_US);
        int ready = poll(fds, ARRAY_LEN(fds), watcher->lacks_watches ? SEARCH_EVERY_MS : -1);
        watcher->is_over = ready > 0 && fds[1].revents;
    }
}

int on_log_watch(struct monitor_call *call, struct error *err)
{
    AUTO_CLOSE int inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    json_auto_t *tasks = json_object();
    json_auto_t *changed = json_object();
    json_auto_t *kept_open = json_object(); /* its descriptors close as the worker exits */
    struct watcher watcher = {
        .home = call->grant->home,
        .client_fd = call->reply_fd,
        .inotify_fd = inotify_fd,
        .tasks = tasks,
        .changed = changed,
        .kept_open = kept_open,
        .searched_ms = (int64_t)cursor_u64(call->body),
        .must_search = true,
    };

    if (inotify_fd < 0)
        return err_sys(err, "watch the logs (is fs.inotify.max_user_instances too low?)");
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    watcher.logs_watch = watch_folder(&watcher, SANDBOX_LOG_FOLDER, IN_MODIFY, err);
    if (watcher.logs_watch < 0)
        return watcher.logs_watch;
    watcher.tasks_watch = watch_folder(&watcher, TASK_FOLDER, 0, err);
    if (watcher.tasks_watch < 0)
        return watcher.tasks_watch;
    monitor_answer(call);
    serve(&watcher);
    return 0;
}
