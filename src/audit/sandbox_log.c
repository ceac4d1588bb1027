#include "audit/sandbox_log.h"

#include "audit/task.h"
#include "base/io.h"
#include "wire/monitor_link.h"
#include "wire/session_protocol.h"

#define HEAD_BYTES 384 /* of a first line, which hold the owner and the kind */
#define TASK_LINK_START "../" TASK_FOLDER "/"

struct log_path {
    char text[sizeof(SANDBOX_LOG_LIVE_FOLDER "/") + LOG_SANDBOX_DIGITS];
};

static struct log_path path_in(const char *folder, const char *id)
{
    struct log_path path;

    snprintf(path.text, sizeof(path.text), "%s/%.*s", folder, LOG_SANDBOX_DIGITS, id);
    return path;
}

static int not_found(const char *id, struct error *err)
{
    return err_set(err, -ENOENT,
                   "no log of the sandbox '%.60s' was found; it may have ended so long ago that "
                   "its log has been removed",
                   id);
}

const char *sandbox_log_kind(const struct sandbox_log_info *info)
{
    return info->is_mcp ? "mcp" : info->is_run ? "run" : "sandbox";
}

int sandbox_log_draw_id(char id[LOG_SANDBOX_DIGITS + 1], struct error *err)
{
    const char *prefix = monitor_prefix();
    const char *tag = session_is_attached(prefix) ? prefix + strlen(SESSION_ATTACHED) : "";

    if (random_hex(id, LOG_SANDBOX_DIGITS + 1) < 0)
        return err_sys(err, "draw an id");
    memcpy(id, tag, MIN(strlen(tag), LOG_SANDBOX_DIGITS));
    return 0;
}

/* Root reads these, so nothing is parsed. They come before any text that a client chose. */
static bool read_head(const void *data, size_t len, struct sandbox_log_info *info)
{
    static const char key[] = ",\"owner\":\"";
    char head[HEAD_BYTES];

    snprintf(head, sizeof(head), "%.*s", (int)MIN(len, sizeof(head)), len ? (char *)data : "");
    const char *owner = strstr(head, key);
    if (!owner)
        return false;
    owner += strlen(key);
    size_t owner_len = strcspn(owner, "\"");
    snprintf(info->owner, sizeof(info->owner), "%.*s", (int)owner_len, owner);
    info->is_mcp = str_starts(owner + owner_len, "\",\"kind\":\"mcp\"");
    info->is_run = str_starts(owner + owner_len, "\",\"kind\":\"run\"");
    return true;
}

static bool has_head(int fd, struct sandbox_log_info *info)
{
    char head[HEAD_BYTES];
    ssize_t len = pread(fd, head, sizeof(head), 0);

    return len > 0 && read_head(head, (size_t)len, info);
}

/* Returns the descriptor. A log that a power cut has left without its first line is not found. */
static int open_and_describe(const struct home *home, const char *id, int flags,
                             struct sandbox_log_info *info, struct error *err)
{
    const struct log_path path = path_in(SANDBOX_LOG_FOLDER, id);
    char target[sizeof(TASK_LINK_START) + TASK_ID_DIGITS] = "";
    struct stat file;

    memset(info, 0, sizeof(*info)); /* its padding too, since a monitor sends it whole */
    if (!log_is_sandbox_id(id))
        return not_found(id, err);
    AUTO_CLOSE int fd = openat(home->fd, path.text, flags | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &file) < 0)
        return errno == ENOENT ? not_found(id, err) : err_sys(err, "open the sandbox's log");
    if (!has_head(fd, info))
        return not_found(id, err);
    snprintf(info->id, sizeof(info->id), "%s", id);
    if (readlinkat(home->fd, path.text, target, sizeof(target) - 1) > 0) {
        snprintf(info->task, sizeof(info->task), "%s", target + strlen(TASK_LINK_START));
        return take_fd(&fd);
    }
    info->has_ended = faccessat(home->fd, path_in(SANDBOX_LOG_LIVE_FOLDER, id).text, F_OK, 0) < 0;
    info->size = (uint64_t)file.st_size;
    info->changed_ms = file.st_mtim.tv_sec * 1000 + file.st_mtim.tv_nsec / 1000000;
    return take_fd(&fd);
}

static int open_through_monitor(const char *id, struct sandbox_log_info *info, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    if (!log_is_sandbox_id(id))
        return not_found(id, err);
    int r = monitor_ask_about(MONITOR_LOG_OPEN, id, &answer, err);
    if (r < 0)
        return r;
    if (answer.fd_count != 1 || cursor_left(&answer.body) != sizeof(*info))
        return err_set(err, -EPROTO, "the monitor's answer about a log is malformed");
    memcpy(info, cursor_take(&answer.body, sizeof(*info)), sizeof(*info));
    return take_fd(&answer.fds[0]);
}

int sandbox_log_open(struct log *log, const struct home *home, const char *id, const char *owner,
                     struct sandbox_log_info *ret_info, struct error *err)
{
    struct sandbox_log_info info = {0};

    AUTO_CLOSE int fd = monitor_is_attached()
                            ? open_through_monitor(id, &info, err)
                            : open_and_describe(home, id, O_RDWR | O_APPEND, &info, err);
    if (fd < 0)
        return fd;
    if (owner && !str_equal(owner, info.owner))
        return not_found(id, err);
    log_adopt(log, take_fd(&fd), *info.task ? info.task : id, id);
    log->is_read_only = monitor_is_attached();
    if (ret_info)
        memcpy(ret_info, &info, sizeof(info));
    return 0;
}

/* Returns a file of the logs' folder that has no name yet. */
static int write_nameless(const struct home *home, struct cursor text, struct error *err)
{
    AUTO_CLOSE int live = home_open_dir(home, SANDBOX_LOG_LIVE_FOLDER, err);
    if (live < 0)
        return live;
    AUTO_CLOSE int folder = home_open_dir(home, SANDBOX_LOG_FOLDER, err);
    if (folder < 0)
        return folder;
    AUTO_CLOSE int fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, text.data, text.len) < 0)
        return err_sys(err, "write the sandbox's log");
    return take_fd(&fd);
}

static int give_name(const struct home *home, int fd, const char *name)
{
    char path[PATH_MAX];

    path_format(path, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, path, home->fd, name, AT_SYMLINK_FOLLOW);
}

/* Makes way for a new log, unless there is one that can be read. */
static int clear_remains(const struct home *home, const char *id, struct error *err)
{
    struct sandbox_log_info info;

    AUTO_CLOSE int fd = open_and_describe(home, id, O_RDONLY, &info, err);
    if (fd >= 0)
        return err_set(err, -EEXIST, "the sandbox %s has a log already", id);
    if (fd != -ENOENT)
        return fd;
    unlinkat(home->fd, path_in(SANDBOX_LOG_FOLDER, id).text, 0);
    unlinkat(home->fd, path_in(SANDBOX_LOG_LIVE_FOLDER, id).text, 0);
    return 0;
}

int sandbox_log_store(const struct home *home, const char *id, struct cursor first_line,
                      const char *only, struct error *err)
{
    const struct log_path live = path_in(SANDBOX_LOG_LIVE_FOLDER, id);
    struct sandbox_log_info info = {0};

    if (!log_is_sandbox_id(id) || !read_head(first_line.data, first_line.len, &info) ||
        first_line.len > LOG_OWN_MAX_BYTES / 2 || (only && !str_equal(only, info.owner)))
        return err_set(err, -EPERM, "that cannot begin a sandbox's log");
    int r = clear_remains(home, id, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int file = write_nameless(home, first_line, err);
    if (file < 0)
        return file;
    /* A sweep finds a log by its name among the logs, so by then it must be live and held. */
    if (give_name(home, file, live.text) < 0)
        return err_sys(err, "name the sandbox's log");
    AUTO_CLOSE int fd = openat(home->fd, live.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) < 0 ||
        give_name(home, file, path_in(SANDBOX_LOG_FOLDER, id).text) < 0) {
        r = err_sys(err, "name the sandbox's log");
        unlinkat(home->fd, live.text, 0);
        return r;
    }
    return take_fd(&fd);
}

int sandbox_log_create(struct log *log, const struct home *home,
                       const struct sandbox_log_info *info, unsigned labels, json_t *fields,
                       struct error *err)
{
    json_t *all = json_pack("{s:i, s:s, s:s}", "version", LOG_VERSION, "owner", info->owner, "kind",
                            sandbox_log_kind(info));
    AUTO_BUFFER struct buffer body = {0};
    int fd;

    json_object_update_missing_new(all, fields);
    if (monitor_is_attached())
        buffer_put_str(&body, info->id);
    int r = log_make_first_line(info->id, labels, all, &body, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        fd = monitor_ask_for_fd(MONITOR_LOG_CREATE, &body, -1, err);
    else
        fd = sandbox_log_store(home, info->id, cursor_over(body.data, body.len), NULL, err);
    if (fd < 0)
        return fd;
    log_adopt(log, fd, info->id, info->id);
    log->is_read_only = true;
    return 0;
}

int sandbox_log_replace(const struct home *home, const char *id, struct cursor text,
                        struct error *err)
{
    const struct log_path path = path_in(SANDBOX_LOG_FOLDER, id);
    const struct log_path live = path_in(SANDBOX_LOG_LIVE_FOLDER, id);
    AUTO_BUFFER struct buffer body = {0};

    if (monitor_is_attached()) {
        buffer_put_str(&body, id);
        buffer_put(&body, text.data, text.len);
        return monitor_ask(MONITOR_LOG_REPLACE, &body, NULL, err);
    }
    if (!log_is_sandbox_id(id) || text.len > LOG_OWN_MAX_BYTES)
        return err_set(err, -EPERM, "that cannot be a sandbox's log");
    AUTO_CLOSE int file = write_nameless(home, text, err);
    if (file < 0)
        return file;
    /* The first step fails if the log is live, and the second takes that name away again. */
    if (give_name(home, file, live.text) < 0 ||
        renameat(home->fd, live.text, home->fd, path.text) < 0)
        return err_sys(err, "replace the log of the sandbox %s", id);
    return 0;
}

int sandbox_log_link(const struct home *home, const char *id, const char *task, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    char target[PATH_MAX];

    if (monitor_is_attached()) {
        buffer_put_str(&body, id);
        buffer_put_str(&body, task);
        return monitor_ask(MONITOR_LOG_LINK, &body, NULL, err);
    }
    if (!log_is_sandbox_id(id))
        return not_found(id, err);
    AUTO_CLOSE int checked = task_open_folder(home, task, err);
    if (checked < 0)
        return checked;
    AUTO_CLOSE int folder = home_open_dir(home, SANDBOX_LOG_FOLDER, err);
    if (folder < 0)
        return folder;
    path_format(target, TASK_LINK_START "%.*s/log", TASK_ID_DIGITS, task);
    if (symlinkat(target, folder, id) < 0 && errno != EEXIST)
        return err_sys(err, "link the sandbox to its task's log");
    return 0;
}

int sandbox_log_set_ended(const struct home *home, const char *id, bool has_ended,
                          struct error *err)
{
    const struct log_path path = path_in(SANDBOX_LOG_FOLDER, id);
    const struct log_path live = path_in(SANDBOX_LOG_LIVE_FOLDER, id);
    AUTO_BUFFER struct buffer body = {0};

    if (monitor_is_attached()) {
        buffer_put_str(&body, id);
        buffer_put_u32(&body, has_ended);
        return monitor_ask(MONITOR_LOG_MARK, &body, NULL, err);
    }
    if (!log_is_sandbox_id(id))
        return not_found(id, err);
    if (has_ended && unlinkat(home->fd, live.text, 0) < 0 && errno != ENOENT)
        return err_sys(err, "end the sandbox's log");
    if (!has_ended && linkat(home->fd, path.text, home->fd, live.text, 0) < 0 && errno != EEXIST)
        return err_sys(err, "take up the sandbox's log again");
    return 0;
}

static bool has_changed_since(int folder, const char *name, int64_t since_ms)
{
    struct stat file;

    return fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(file.st_mode) &&
           file.st_mtime >= since_ms / 1000;
}

static int list_folder(const struct home *home, const struct sandbox_log_filter *filter,
                       struct buffer *items, struct error *err)
{
    int fd =
        open_dir_at(home->fd, filter->only_live ? SANDBOX_LOG_LIVE_FOLDER : SANDBOX_LOG_FOLDER);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    struct sandbox_log_info info;
    int r = 0;

    if (!folder) {
        close_fd(&fd);
        return errno == ENOENT ? 0 : err_sys(err, "list the sandboxes' logs");
    }
    for (const struct dirent *item; r == 0 && (item = readdir(folder));) {
        if (filter->since_ms && !has_changed_since(fd, item->d_name, filter->since_ms))
            continue;
        AUTO_CLOSE int file = open_and_describe(home, item->d_name, O_RDONLY, &info, err);
        if (file < 0)
            r = file == -ENOENT ? 0 : file;
        else if (!filter->owner || str_equal(filter->owner, info.owner))
            buffer_put(items, &info, sizeof(info));
    }
    closedir(folder);
    return r;
}

static int list_through_monitor(const struct sandbox_log_filter *filter, struct buffer *items,
                                struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, filter->owner ?: "");
    buffer_put_u32(&body, filter->only_live);
    buffer_put_u64(&body, (uint64_t)filter->since_ms);
    int r = monitor_ask(MONITOR_LOG_LIST, &body, &answer, err);
    if (r < 0)
        return r;
    size_t len = cursor_left(&answer.body);
    buffer_put(items, cursor_take(&answer.body, len), len);
    return 0;
}

int sandbox_log_list(const struct home *home, const struct sandbox_log_filter *filter,
                     struct sandbox_log_list *list, struct error *err)
{
    AUTO_BUFFER struct buffer items = {0};

    int r = monitor_is_attached() ? list_through_monitor(filter, &items, err)
                                  : list_folder(home, filter, &items, err);
    if (r < 0)
        return r;
    if (items.failed)
        return err_set(err, -ENOMEM, "out of memory");
    *list = (struct sandbox_log_list){(void *)items.data, items.len / sizeof(*list->items)};
    items.data = NULL;
    return 0;
}

void sandbox_log_list_done(struct sandbox_log_list *list)
{
    free(list->items);
    *list = (struct sandbox_log_list){0};
}
