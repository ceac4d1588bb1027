#include "audit/task.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "policy/narrow.h"
#include "policy/tools.h"
#include "wire/monitor_link.h"

#include <inttypes.h>
#include <sys/mman.h>

/* An id begins with these digits of its owner's digest, so that a listing opens no other's. */
#include <sys/file.h>

#define EXPIRY_MARK "expires"
#define OWNER_DIGITS 6
#define TASKS_PER_OWNER 10000
#define FAMILY_MAX 1000
#define DEPTH_MAX 8
#define PROMPT_MAX_BYTES (256 * KIB)
#define DIGITS "0123456789"

int task_check_setting(const char *key, const json_t *value, struct error *err)
{
    if (str_equal(key, "tools"))
        return tools_check(value, err);
    if (!str_equal(key, "max_calls") && !str_equal(key, "max_sandboxes"))
        return -ENOKEY;
    return json_is_integer(value) && json_integer_value(value) >= 0
               ? 0
               : err_set(err, -EINVAL, "write a whole number");
}

static int not_found(const char *id, struct error *err)
{
    return err_set(err, -ENOENT, "the task '%.60s' was not found; 'cloche task ls' lists them", id);
}

int task_open_folder(const struct home *home, const char *id, struct error *err)
{
    const char *rest = id + strspn(id, DIGITS "abcdef");
    char path[PATH_MAX];

    if (rest != id + TASK_ID_DIGITS || strlen(id) >= LOG_ID_BYTES ||
        (*rest && (*rest != '.' || rest[1 + strspn(rest + 1, DIGITS)])))
        return not_found(id, err);
    path_format(path, TASK_FOLDER "/%.*s", TASK_ID_DIGITS, id);
    int fd = open_dir_at(home->fd, path);
    return fd >= 0           ? fd
           : errno == ENOENT ? not_found(id, err)
                             : err_sys(err, "open the task %s", id);
}

static int open_log(struct log *log, int folder, const char *id, const char *sandbox,
                    struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(folder, "log", O_PATH);

    if (fd < 0)
        return not_found(id, err);
    int r = log_open(log, fd, id, sandbox, err);
    log->is_stored = true;
    return r;
}

static int open_log_through_monitor(struct log *log, const char *id, const char *sandbox,
                                    struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    if (log_is_sandbox_id(id))
        return not_found(id, err);
    buffer_put_str(&body, id);
    int fd = monitor_ask_for_fd(MONITOR_LOG_OPEN, &body, -1, err);
    if (fd < 0)
        return fd;
    log_adopt(log, fd, id, sandbox);
    log->is_read_only = true;
    return 0;
}

int task_open_log(struct log *log, const struct home *home, const char *id, const char *sandbox,
                  struct error *err)
{
    if (monitor_is_attached())
        return open_log_through_monitor(log, id, sandbox, err);

    AUTO_CLOSE int folder = task_open_folder(home, id, err);
    if (folder < 0)
        return folder;
    return open_log(log, folder, id, sandbox, err);
}

int task_refresh(struct task *task, struct error *err)
{
    json_auto_t *entries = json_array();

    task->family = task->family ?: json_object();
    int r = log_find(&task->log, (const char *const[]){"task", NULL}, entries, err);
    for (size_t i = json_object_size(task->family); r == 0 && i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (json_get_int(entry, "version") != LOG_VERSION)
            return err_set(err, -EPROTONOSUPPORT,
                           "the task %s is from a later release of Cloche; use that release",
                           task->log.task);
        if (json_object_set(task->family, json_get_text(entry, "task", ""), entry) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    task->entry = json_object_get(task->family, task->log.task);
    return r == 0 && !task->entry ? not_found(task->log.task, err) : r;
}

static int load(struct task *task, struct error *err)
{
    struct json_place place;

    policy_done(&task->policy);
    int r = task_refresh(task, err);
    if (r < 0)
        return r;
    return policy_parse(&task->policy, json_object_get(task->entry, "grant"), &place, err);
}

static int open_files(struct task *task, const struct home *home, const char *id, struct error *err)
{
    if (monitor_is_attached())
        return open_log_through_monitor(&task->log, id, "", err);

    int folder = task_open_folder(home, id, err);
    if (folder < 0)
        return folder;
    task->folder_fd = folder;
    return open_log(&task->log, folder, id, "", err);
}

int task_open(struct task *task, const struct home *home, const char *id, const char *owner,
              struct error *err)
{
    int r = open_files(task, home, id, err);
    if (r < 0)
        return r;
    r = load(task, err);
    if (r < 0)
        return r;
    if (owner && !str_equal(json_get_text(task->entry, "owner", ""), owner))
        return not_found(id, err);
    return 0;
}

void task_close(struct task *task)
{
    log_close(&task->log);
    close_fd(&task->folder_fd);
    json_decref(task->family);
    policy_done(&task->policy);
    *task = (struct task)TASK_NONE;
}

const json_t *task_parent(const struct task *task, const json_t *entry)
{
    return json_object_get(task->family, json_get_text(entry, "parent", ""));
}

const json_t *task_root(const struct task *task)
{
    return json_object_getn(task->family, task->log.task, TASK_ID_DIGITS);
}

bool task_is_within(const struct task *task, const char *id, const char *ancestor)
{
    const json_t *entry = json_object_get(task->family, id);

    while (entry && !str_equal(json_get_text(entry, "task", ""), ancestor))
        entry = task_parent(task, entry);
    return entry != NULL;
}

json_t *task_view(const struct task *task)
{
    const json_t *entry = task->entry;

    return json_pack("{s:s, s:O?, s:O, s:O, s:O, s:O, s:o}", "taskID", task->log.task, "parent",
                     json_object_get(entry, "parent"), "owner", json_object_get(entry, "owner"),
                     "createdAt", json_object_get(entry, "time"), "prompt",
                     json_object_get(entry, "prompt"), "grant", json_object_get(entry, "grant"),
                     "labels", labels_to_json(task->log.chain.labels));
}

static int list_folder(const struct home *home, const char *owner, int64_t since_ms, json_t *ids,
                       struct error *err)
{
    struct digest_hex mark = digest_of(owner, strlen(owner ?: ""));
    int fd = open_dir_at(home->fd, TASK_FOLDER);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    char path[PATH_MAX];
    struct stat info;

    if (!folder) {
        close_fd(&fd);
        return errno == ENOENT ? 0 : err_sys(err, "list the tasks");
    }
    for (const struct dirent *item; (item = readdir(folder));) {
        if (strlen(item->d_name) != TASK_ID_DIGITS ||
            (owner && strncmp(item->d_name, mark.text, OWNER_DIGITS) != 0))
            continue;
        path_format(path, "%s/log", item->d_name);
        if (since_ms == 0 || (fstatat(fd, path, &info, 0) == 0 && info.st_mtime >= since_ms / 1000))
            json_array_append_new(ids, json_string(item->d_name));
    }
    closedir(folder);
    return 0;
}

int task_list(const struct home *home, const char *owner, int64_t since_ms, json_t *ids,
              struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    if (!monitor_is_attached())
        return list_folder(home, owner, since_ms, ids, err);
    buffer_put_str(&body, owner ?: "");
    buffer_put_u64(&body, (uint64_t)since_ms);
    return monitor_ask_for_names(MONITOR_TASK_LIST, &body, ids, err);
}

int task_remove(const struct home *home, const char *id, const char *owner, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    AUTO_TASK(task);
    char path[PATH_MAX];

    if (monitor_is_attached()) {
        buffer_put_str(&body, id);
        buffer_put_str(&body, owner ?: "");
        return monitor_ask(MONITOR_TASK_REMOVE, &body, NULL, err);
    }
    int r = task_open(&task, home, id, owner, err);
    if (r < 0 && (owner || task.folder_fd < 0))
        return r;
    if (id[TASK_ID_DIGITS])
        return err_set(err, -EINVAL,
                       "a sub-task is part of its task's log, and goes only with that task");
    path_format(path, TASK_FOLDER "/%s", id);
    return remove_tree(home->fd, path, err);
}

int task_let_expire(const struct task *task, struct error *err)
{
    AUTO_CLOSE int fd = openat(task->folder_fd, EXPIRY_MARK, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || flock(fd, LOCK_SH) < 0)
        return err_sys(err, "mark the task %s", task->log.task);
    return take_fd(&fd);
}

static bool has_expired(const struct home *home, const char *id, uint64_t age_ms)
{
    struct error ignored;
    struct stat log;

    AUTO_CLOSE int folder = task_open_folder(home, id, &ignored);
    AUTO_CLOSE int mark =
        folder < 0 ? -1 : open_beneath(folder, EXPIRY_MARK, O_RDONLY | O_NONBLOCK);
    if (mark < 0 || fstatat(folder, "log", &log, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    int64_t idle_ms = clock_date_ms() - (log.st_mtime + 1) * 1000;
    return idle_ms > 0 && (uint64_t)idle_ms > age_ms && flock(mark, LOCK_EX | LOCK_NB) == 0;
}

void task_remove_expired(const struct home *home, uint64_t age_ms)
{
    json_auto_t *ids = json_array();
    struct error ignored; /* the next call tries again */
    char path[PATH_MAX];

    list_folder(home, NULL, 0, ids, &ignored);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        path_format(path, TASK_FOLDER "/%s", json_text_at(ids, i));
        if (has_expired(home, json_text_at(ids, i), age_ms))
            remove_tree(home->fd, path, &ignored);
    }
}

/* The grant without what is only a file's. */
static int read_grant(const struct task_order *order, json_t *grant, struct policy *policy,
                      struct error *err)
{
    struct json_place place;
    const char *key;
    json_t *value;

    json_object_foreach (order->grant, key, value) {
        if (json_is_null(value) || str_equal(key, "$schema") ||
            (str_equal(key, "version") && json_number_value(value) == 1))
            continue;
        int r = policy_has_key(key) ? 0 : task_check_setting(key, value, err);
        if (r == -ENOKEY)
            err_record_set(err, r,
                           "this key is unknown; a grant has a policy's network keys, tools, "
                           "max_calls and max_sandboxes");
        if (r < 0 || json_object_set(grant, key, value) < 0)
            return err_wrap(err, -EINVAL, "the grant: %.80s", key);
    }
    if (policy_parse(policy, grant, &place, err) < 0)
        return err_wrap(err, -EINVAL, "the grant: %s", place.depth ? place.steps[0].key : "");
    bool has_secrets = policy->secret_count > 0;
    bool needs_operator = has_secrets || policy->pin_count > 0;
    if (!order->parent &&
        ((order->public_only && needs_operator) || (order->is_from_api && has_secrets)))
        return err_set(
            err, -EPERM,
            "only the operator can grant secrets or pin names, with 'cloche task create'");
    AUTO_FREE char *text = NULL;
    return policy_dump(policy, &text, err);
}

static int add_entry(struct task *task, const struct task_order *order, json_t *grant,
                     struct error *err)
{
    json_t *fields =
        json_pack("{s:i, s:s*, s:s, s:b, s:o, s:O}", "version", LOG_VERSION, "parent",
                  order->parent, "owner", order->owner, "public_only", order->public_only, "prompt",
                  json_text(order->prompt), "grant", grant);

    int r = log_add(&task->log, "task", 0, fields, err);
    if (r < 0)
        return r;
    return log_sync(&task->log, err);
}

/* `fd` is an empty file, or -1 with errno set. */
static int begin_log(struct task *task, int fd, const struct task_order *order, const char *id,
                     json_t *grant, struct error *err)
{
    if (fd < 0)
        return err_sys(err, "create the task's log");
    int r = log_open(&task->log, fd, id, "", err);
    if (r < 0)
        return r;
    return add_entry(task, order, grant, err);
}

/* Its log gets its name only when the first entry is on disk. */
static int create_stored(struct task *task, const struct home *home, const struct task_order *order,
                         const char *id, json_t *grant, struct error *err)
{
    json_auto_t *others = json_array();

    int r = task_list(home, order->owner, 0, others, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int tasks = home_open_dir(home, TASK_FOLDER, err);
    if (tasks < 0)
        return tasks;
    if (json_array_size(others) >= TASKS_PER_OWNER)
        return err_set(err, -EAGAIN,
                       "an owner has at most %d tasks; keep their receipts, and remove some",
                       TASKS_PER_OWNER);
    AUTO_CLOSE int fd = openat(tasks, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    r = begin_log(task, fd, order, id, grant, err);
    if (r < 0)
        return r;
    if (mkdirat(tasks, id, 0700) < 0 || (task->folder_fd = open_dir_at(tasks, id)) < 0 ||
        publish_once(fd, task->folder_fd, "log") < 0 || fsync(tasks) < 0)
        return err_sys(err, "store the task");
    task->log.is_stored = true;
    return 0;
}

static int create_whole(struct task *task, const struct home *home, const struct task_order *order,
                        json_t *grant, struct error *err)
{
    char id[TASK_ID_DIGITS + 1];

    memcpy(id, digest_of(order->owner, strlen(order->owner)).text, OWNER_DIGITS);
    if (random_hex(id + OWNER_DIGITS, sizeof(id) - OWNER_DIGITS) < 0)
        return err_sys(err, "draw the task's id");
    if (!order->is_passing)
        return create_stored(task, home, order, id, grant, err);
    AUTO_CLOSE int fd = memfd_create("log", MFD_CLOEXEC);
    return begin_log(task, fd, order, id, grant, err);
}

/* Tools and budgets need no more than this, since every ancestor's grant has its say on each use.
 */
static int check_child(const struct task *parent, json_t *grant, struct error *err)
{
    const char *name;
    size_t depth = 0;
    json_t *tool;

    for (const json_t *entry = parent->entry; entry; entry = task_parent(parent, entry), depth++) {
        const json_t *tools = json_object_get(json_object_get(entry, "grant"), "tools");
        json_object_foreach (json_object_get(grant, "tools"), name, tool) {
            if ((tools || !task_parent(parent, entry)) && !json_object_get(tools, name))
                return err_set(
                    err, -EPERM,
                    "tools: %.80s is not within the task's grant, which can only be narrowed",
                    name);
        }
    }
    if (depth == DEPTH_MAX || json_object_size(parent->family) >= FAMILY_MAX)
        return err_set(err, -EAGAIN, "a task has at most %d sub-tasks, %d deep", FAMILY_MAX,
                       DEPTH_MAX);
    return 0;
}

/* The caller has the log's lock. `task` is the parent, and becomes the child. */
static int add_child(struct task *task, struct task_order order, json_t *grant,
                     const struct policy *narrowed, struct error *err)
{
    struct log *log = &task->log;

    int r = task_refresh(task, err);
    if (r < 0)
        return r;
    r = check_child(task, grant, err);
    if (r < 0)
        return r;
    order.owner = json_get_text(task->entry, "owner", "");
    order.public_only = json_is_true(json_object_get(task->entry, "public_only"));
    snprintf(log->task + TASK_ID_DIGITS, sizeof(log->task) - TASK_ID_DIGITS, ".%" PRIu64,
             log->chain.entries);
    if (json_object_update(grant, narrowed->json) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return add_entry(task, &order, grant, err);
}

static int create_child(struct task *task, const struct home *home, const struct task_order *order,
                        json_t *grant, const struct policy *asked, struct error *err)
{
    AUTO_POLICY struct policy narrowed = {0};

    int r = task_open(task, home, order->parent, order->public_only ? order->owner : NULL, err);
    if (r < 0)
        return r;
    r = policy_narrow(&task->policy, asked, &narrowed, err);
    if (r < 0)
        return r;
    r = log_lock(&task->log, err);
    if (r < 0)
        return r;
    r = add_child(task, *order, grant, &narrowed, err);
    log_unlock(&task->log);
    return r;
}

static int create_through_monitor(struct task *task, const struct home *home,
                                  const struct task_order *order, const json_t *grant,
                                  struct error *err)
{
    AUTO_FREE char *text = json_dumps(grant, JSON_COMPACT);
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    if (order->parent && !*order->parent)
        return not_found("", err);
    buffer_put_str(&body, order->owner);
    buffer_put_str(&body, order->parent ?: "");
    buffer_put_u32(&body, order->public_only);
    buffer_put_u32(&body, order->expires);
    buffer_put_str(&body, order->prompt);
    buffer_put_str(&body, text);
    int r = monitor_ask(MONITOR_TASK_CREATE, &body, &answer, err);
    if (r < 0)
        return r;
    return task_open(task, home, cursor_str(&answer.body), NULL, err);
}

int task_create(struct task *task, const struct home *home, const struct task_order *order,
                struct error *err)
{
    AUTO_POLICY struct policy asked = {0};
    json_auto_t *grant = json_object();

    if (strlen(order->prompt) > PROMPT_MAX_BYTES)
        return err_set(err, -EFBIG, "a prompt may have at most %d KiB",
                       (int)(PROMPT_MAX_BYTES / KIB));
    /* Before the monitor is asked, so that root reads only a grant that has passed once. */
    int r = read_grant(order, grant, &asked, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return create_through_monitor(task, home, order, grant, err);
    if (order->parent)
        r = create_child(task, home, order, grant, &asked, err);
    else
        r = create_whole(task, home, order, grant, err);
    if (r < 0)
        return r;
    return load(task, err);
}
