#include "audit/approvals_index.h"

#include "audit/log.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "policy/policy.h"
#include "wire/monitor_link.h"

#define INDEX_FOLDER "asking"
/* A file has the time of its making for a moment, and must not be taken for an expired one. */
#define KEPT_S 60

static int set_in(const struct home *home, const char *id, int64_t expires_ms, struct error *err)
{
    int64_t latest_ms = clock_date_ms() + (int64_t)POLICY_MAX_APPROVAL_MS;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {.tv_sec = MIN(expires_ms, latest_ms) / 1000}};

    if (!*id || strlen(id) >= LOG_ID_BYTES || id[strspn(id, "0123456789abcdef-")])
        return err_set(err, -EINVAL, "that is no approval's id");
    AUTO_CLOSE int folder = home_open_dir(home, INDEX_FOLDER, err);
    if (folder < 0)
        return folder;
    if (expires_ms == 0)
        return unlinkat(folder, id, 0) < 0 ? err_sys(err, "take the question off the list") : 0;
    AUTO_CLOSE int fd = openat(folder, id, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || futimens(fd, times) < 0)
        return err_sys(err, "list the question");
    return 0;
}

int approvals_index_set(const struct home *home, const char *id, int64_t expires_ms,
                        struct error *err)
{
    AUTO_HOME struct home own = {.fd = -1};
    AUTO_BUFFER struct buffer body = {0};

    if (monitor_is_attached()) {
        buffer_put_str(&body, id);
        buffer_put_u64(&body, (uint64_t)expires_ms);
        return monitor_ask(MONITOR_ASKING_SET, &body, NULL, err);
    }
    int r = home ? 0 : home_open(&own, err);
    if (r < 0)
        return r;
    return set_in(home ?: &own, id, expires_ms, err);
}

int approvals_index_list(const struct home *home, json_t *ids, struct error *err)
{
    time_t oldest = clock_date_ms() / 1000 - KEPT_S;
    struct stat info;

    if (monitor_is_attached())
        return monitor_ask_for_names(MONITOR_ASKING_LIST, NULL, ids, err);
    int fd = open_dir_at(home->fd, INDEX_FOLDER);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_fd(&fd);
        return errno == ENOENT ? 0 : err_sys(err, "list the approvals");
    }
    for (const struct dirent *item; (item = readdir(folder));) {
        if (*item->d_name == '.' || fstatat(fd, item->d_name, &info, 0) < 0)
            continue;
        if (info.st_mtime < oldest)
            unlinkat(fd, item->d_name, 0);
        else
            json_array_append_new(ids, json_string(item->d_name));
    }
    closedir(folder);
    return 0;
}
