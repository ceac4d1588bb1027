#include "audit/task.h"

#include "base/io.h"
#include "base/walk.h"
#include "policy/narrow.h"
#include "policy/tools.h"

#include <inttypes.h>
#include <sys/mman.h>

#define OWNER_DIGITS \
    6 /* an id begins with these of its owner's digest, so that a listing opens no other's */
#define TASKS_PER_OWNER 10000
#define FAMILY_MAX 1000
#define DEPTH_MAX 8
#define PROMPT_MAX_BYTES (256 * KIB)
#define DIGITS "0123456789"

int mandate_check_setting(const char *key, const json_t *value, struct error *err)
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

static int open_folder(const struct home *home, const char *id, struct error *err)
{
    const char *rest = id + strspn(id, DIGITS "abcdef");
    char path[PATH_MAX];

    if (rest != id + MANDATE_ID_DIGITS || strlen(id) >= JOURNAL_ID_BYTES ||
        (*rest && (*rest != '.' || rest[1 + strspn(rest + 1, DIGITS)])))
        return not_found(id, err);
    path_format(path, MANDATE_FOLDER "/%.*s", MANDATE_ID_DIGITS, id);
    int fd = open_dir_at(home->fd, path);
    return fd >= 0           ? fd
           : errno == ENOENT ? not_found(id, err)
                             : err_sys(err, "open the task %s", id);
}

static int open_log(struct journal *journal, int folder, const char *id, const char *sandbox,
                    struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(folder, "log", O_PATH);

    int r = fd < 0 ? not_found(id, err) : journal_open(journal, fd, id, sandbox, err);
    journal->is_stored = true;
    return r;
}

int mandate_open_log(struct journal *journal, const struct home *home, const char *id,
                     const char *sandbox, struct error *err)
{
    AUTO_CLOSE int folder = open_folder(home, id, err);

    return folder < 0 ? folder : open_log(journal, folder, id, sandbox, err);
}

int mandate_refresh(struct mandate *mandate, struct error *err)
{
    json_auto_t *entries = json_array();

    mandate->family = mandate->family ?: json_object();
    int r = journal_find(&mandate->journal, (const char *const[]){"task", NULL}, entries, err);
    for (size_t i = json_object_size(mandate->family); r == 0 && i < json_array_size(entries);
         i++) {
        json_t *entry = json_array_get(entries, i);
        if (json_get_int(entry, "version") != JOURNAL_VERSION)
            return err_set(err, -EPROTONOSUPPORT,
                           "the task %s is from a later release of Cloche; use that release",
                           mandate->journal.task);
        if (json_object_set(mandate->family, json_get_text(entry, "task", ""), entry) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    mandate->entry = json_object_get(mandate->family, mandate->journal.task);
    return r == 0 && !mandate->entry ? not_found(mandate->journal.task, err) : r;
}

static int load(struct mandate *mandate, struct error *err)
{
    struct json_place place;

    policy_done(&mandate->policy);
    return mandate_refresh(mandate, err)
               ?: policy_parse(&mandate->policy, json_object_get(mandate->entry, "grant"), &place,
                               err);
}

int mandate_open(struct mandate *mandate, const struct home *home, const char *id,
                 const char *owner, struct error *err)
{
    int r = mandate->folder_fd = open_folder(home, id, err);

    if (r >= 0)
        r = open_log(&mandate->journal, mandate->folder_fd, id, "", err) ?: load(mandate, err);
    return r == 0 && owner && !str_equal(json_get_text(mandate->entry, "owner", ""), owner)
               ? not_found(id, err)
               : r;
}

void mandate_close(struct mandate *mandate)
{
    journal_close(&mandate->journal);
    close_fd(&mandate->folder_fd);
    json_decref(mandate->family);
    policy_done(&mandate->policy);
    *mandate = (struct mandate)MANDATE_NONE;
}

const json_t *mandate_parent(const struct mandate *mandate, const json_t *entry)
{
    return json_object_get(mandate->family, json_get_text(entry, "parent", ""));
}

const json_t *mandate_root(const struct mandate *mandate)
{
    return json_object_getn(mandate->family, mandate->journal.task, MANDATE_ID_DIGITS);
}

bool mandate_is_within(const struct mandate *mandate, const char *id, const char *ancestor)
{
    const json_t *entry = json_object_get(mandate->family, id);

    while (entry && !str_equal(json_get_text(entry, "task", ""), ancestor))
        entry = mandate_parent(mandate, entry);
    return entry != NULL;
}

json_t *mandate_view(const struct mandate *mandate)
{
    const json_t *entry = mandate->entry;

    return json_pack(
        "{s:s, s:O?, s:O, s:O, s:O, s:O, s:o}", "taskID", mandate->journal.task, "parent",
        json_object_get(entry, "parent"), "owner", json_object_get(entry, "owner"), "createdAt",
        json_object_get(entry, "time"), "prompt", json_object_get(entry, "prompt"), "grant",
        json_object_get(entry, "grant"), "labels", labels_to_json(mandate->journal.chain.holds));
}

int mandate_list(const struct home *home, const char *owner, int64_t since_ms, json_t *ids,
                 struct error *err)
{
    struct digest_hex mark = digest_of(owner, strlen(owner ?: ""));
    int fd = open_dir_at(home->fd, MANDATE_FOLDER);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    char path[PATH_MAX];
    struct stat info;

    if (!folder) {
        close_fd(&fd);
        return errno == ENOENT ? 0 : err_sys(err, "list the tasks");
    }
    for (const struct dirent *item; (item = readdir(folder));) {
        if (strlen(item->d_name) != MANDATE_ID_DIGITS ||
            (owner && strncmp(item->d_name, mark.text, OWNER_DIGITS) != 0))
            continue;
        path_format(path, "%s/log", item->d_name);
        if (since_ms == 0 || (fstatat(fd, path, &info, 0) == 0 && info.st_mtime >= since_ms / 1000))
            json_array_append_new(ids, json_string(item->d_name));
    }
    closedir(folder);
    return 0;
}

int mandate_remove(const struct home *home, const char *id, const char *owner, struct error *err)
{
    AUTO_MANDATE(mandate);
    char path[PATH_MAX];

    int r = mandate_open(&mandate, home, id, owner, err);
    if (r < 0 && (owner || mandate.folder_fd < 0))
        return r;
    if (id[MANDATE_ID_DIGITS])
        return err_set(err, -EINVAL,
                       "a sub-task is part of its task's log, and goes only with that task");
    path_format(path, MANDATE_FOLDER "/%s", id);
    return remove_tree(home->fd, path, err);
}

/* The grant without what is only a file's. */
static int read_grant(const struct mandate_order *order, json_t *grant, struct policy *policy,
                      struct error *err)
{
    struct json_place place;
    const char *key;
    json_t *value;

    json_object_foreach (order->grant, key, value) {
        if (json_is_null(value) || str_equal(key, "$schema") ||
            (str_equal(key, "version") && json_number_value(value) == 1))
            continue;
        int r = policy_has_key(key) ? 0 : mandate_check_setting(key, value, err);
        if (r == -ENOKEY)
            err_record_set(
                err, r,
                "this key is unknown; a grant has a policy's network keys, tools, max_calls and max_sandboxes");
        if (r < 0 || json_object_set(grant, key, value) < 0)
            return err_wrap(err, -EINVAL, "the grant: %.80s", key);
    }
    if (policy_parse(policy, grant, &place, err) < 0)
        return err_wrap(err, -EINVAL, "the grant: %s", place.depth ? place.steps[0].key : "");
    if (order->public_only && !order->parent && (policy->secret_count > 0 || policy->pin_count > 0))
        return err_set(
            err, -EPERM,
            "only the operator can grant secrets or pin names, with 'cloche task create'");
    AUTO_FREE char *text = NULL;
    return policy_dump(policy, &text, err);
}

static int add_entry(struct mandate *mandate, const struct mandate_order *order, json_t *grant,
                     struct error *err)
{
    return journal_add(&mandate->journal, "task", 0,
                       json_pack("{s:i, s:s*, s:s, s:b, s:o, s:O}", "version", JOURNAL_VERSION,
                                 "parent", order->parent, "owner", order->owner, "public_only",
                                 order->public_only, "prompt", json_text(order->prompt), "grant",
                                 grant),
                       err)
               ?: journal_sync(&mandate->journal, err);
}

/* Its log gets its name only when the first entry is on disk. */
static int create_stored(struct mandate *mandate, const struct home *home,
                         const struct mandate_order *order, const char *id, json_t *grant,
                         struct error *err)
{
    json_auto_t *others = json_array();

    AUTO_CLOSE int tasks = mandate_list(home, order->owner, 0, others, err)
                               ?: home_open_dir(home, MANDATE_FOLDER, err);
    if (tasks < 0)
        return tasks;
    if (json_array_size(others) >= TASKS_PER_OWNER)
        return err_set(err, -EAGAIN,
                       "an owner has at most %d tasks; keep their receipts, and remove some",
                       TASKS_PER_OWNER);
    AUTO_CLOSE int fd = openat(tasks, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    int r = fd < 0 ? err_sys(err, "create the task's log")
                   : journal_open(&mandate->journal, fd, id, "", err) ?: add_entry(mandate, order, grant, err);
    if (r < 0)
        return r;
    if (mkdirat(tasks, id, 0700) < 0 || (mandate->folder_fd = open_dir_at(tasks, id)) < 0 ||
        publish_once(fd, mandate->folder_fd, "log") < 0 || fsync(tasks) < 0)
        return err_sys(err, "store the task");
    mandate->journal.is_stored = true;
    return 0;
}

static int create_whole(struct mandate *mandate, const struct home *home,
                        const struct mandate_order *order, json_t *grant, struct error *err)
{
    char id[MANDATE_ID_DIGITS + 1];

    memcpy(id, digest_of(order->owner, strlen(order->owner)).text, OWNER_DIGITS);
    if (random_hex(id + OWNER_DIGITS, sizeof(id) - OWNER_DIGITS) < 0)
        return err_sys(err, "draw the task's id");
    if (!order->is_passing)
        return create_stored(mandate, home, order, id, grant, err);
    AUTO_CLOSE int fd = memfd_create("log", MFD_CLOEXEC);
    return fd < 0 ? err_sys(err, "create the task's log")
                  : journal_open(&mandate->journal, fd, id, "", err) ?: add_entry(mandate, order, grant, err);
}

/* Tools and budgets need no more than this, since every ancestor's grant has its say on each use.
 */
static int check_child(const struct mandate *parent, json_t *grant, struct error *err)
{
    const char *name;
    size_t depth = 0;
    json_t *tool;

    for (const json_t *entry = parent->entry; entry;
         entry = mandate_parent(parent, entry), depth++) {
        const json_t *tools = json_object_get(json_object_get(entry, "grant"), "tools");
        json_object_foreach (json_object_get(grant, "tools"), name, tool) {
            if ((tools || !mandate_parent(parent, entry)) && !json_object_get(tools, name))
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

static int create_child(struct mandate *mandate, struct mandate_order order, json_t *grant,
                        const struct policy *asked, struct error *err)
{
    AUTO_POLICY struct policy narrowed = {0};
    struct journal *journal = &mandate->journal;

    int r = policy_narrow(&mandate->policy, asked, &narrowed, err) ?: journal_lock(journal, err);
    if (r < 0)
        return r;
    r = mandate_refresh(mandate, err) ?: check_child(mandate, grant, err);
    if (r == 0) {
        order.owner = json_get_text(mandate->entry, "owner", "");
        order.public_only = json_is_true(json_object_get(mandate->entry, "public_only"));
        snprintf(journal->task + MANDATE_ID_DIGITS, sizeof(journal->task) - MANDATE_ID_DIGITS,
                 ".%" PRIu64, journal->chain.entries);
        r = json_object_update(grant, narrowed.json) < 0 ? err_set(err, -ENOMEM, "out of memory")
                                                         : add_entry(mandate, &order, grant, err);
    }
    journal_unlock(journal);
    return r;
}

int mandate_create(struct mandate *mandate, const struct home *home,
                   const struct mandate_order *order, struct error *err)
{
    AUTO_POLICY struct policy asked = {0};
    json_auto_t *grant = json_object();

    if (strlen(order->prompt) > PROMPT_MAX_BYTES)
        return err_set(err, -EFBIG, "a prompt may have at most %d KiB",
                       (int)(PROMPT_MAX_BYTES / KIB));
    int r = read_grant(order, grant, &asked, err);
    if (r == 0 && order->parent)
        r = mandate_open(mandate, home, order->parent, order->public_only ? order->owner : NULL,
                         err)
                ?: create_child(mandate, *order, grant, &asked, err);
    else if (r == 0)
        r = create_whole(mandate, home, order, grant, err);
    return r ?: load(mandate, err);
}
