#include "client/ending.h"

#include "base/clock.h"
#include "base/io.h"
#include "wire/monitor_link.h"
#include "wire/session_protocol.h"

#include <sys/stat.h>

static const struct {
    const char *name, *explanation;
} endings[ENDING_COUNT] = {
    [ENDING_CRASHED] = {"crashed", "crashed, or its processes on the host were killed"},
    [ENDING_MEMORY] = {"memory", "ran out of memory, and killing a process did not help"},
    [ENDING_HOST_STOPPED] = {"host stopped", "ended when its host stopped"},
    [ENDING_KILLED] = {"killed", "was killed on request"},
    [ENDING_EXPIRED] = {"expired", "expired, at the end of its timeout"},
    [ENDING_DISCONNECTED] = {"disconnected", "ended with the connection to its server"},
};

const char *ending_name(enum ending ending)
{
    return endings[ending].name;
}

enum ending ending_named(const char *name)
{
    for (enum ending ending = 0; ending < ENDING_COUNT; ending++) {
        if (str_equal(name, endings[ending].name))
            return ending;
    }
    return ENDING_CRASHED;
}

const char *ending_explain(enum ending ending)
{
    return endings[ending].explanation;
}

void ending_note(const struct home *home, const char *session, enum ending ending)
{
    char path[PATH_MAX];

    path_format(path, ENDING_FOLDER "/%s", session);
    if (symlinkat(ending_name(ending), home->fd, path) < 0)
        return; /* it will be taken for a crash */
}

static int64_t date_of(const struct stat *info)
{
    return info->st_mtim.tv_sec * 1000 + info->st_mtim.tv_nsec / 1000000;
}

static enum ending find_through_monitor(const char *session, int64_t *ret_date_ms)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored; /* as if there were no note */

    buffer_put_str(&body, session);
    if (monitor_ask(MONITOR_ENDING_FIND, &body, &answer, &ignored) < 0) {
        *ret_date_ms = clock_date_ms();
        return ENDING_CRASHED;
    }
    uint32_t ending = cursor_u32(&answer.body);
    *ret_date_ms = (int64_t)cursor_u64(&answer.body);
    return ending < ENDING_COUNT ? (enum ending)ending : ENDING_CRASHED;
}

enum ending ending_find(const struct home *home, const char *session, int64_t *ret_date_ms)
{
    int64_t boot_ms = clock_date_ms() - (int64_t)(clock_read_us(CLOCK_BOOTTIME) / 1000);
    char path[PATH_MAX], name[32] = {0};
    struct stat info;

    if (monitor_is_attached())
        return find_through_monitor(session, ret_date_ms);
    path_format(path, ENDING_FOLDER "/%s", session);
    if (readlinkat(home->fd, path, name, sizeof(name) - 1) > 0 &&
        fstatat(home->fd, path, &info, AT_SYMLINK_NOFOLLOW) == 0) {
        *ret_date_ms = date_of(&info);
        return ending_named(name);
    }
    /* Such a keeper has left its socket, which is as old as the session. */
    path_format(path, SESSION_FOLDER "/%s", session);
    bool is_of_earlier_boot = fstatat(home->fd, path, &info, 0) == 0 && date_of(&info) < boot_ms;
    *ret_date_ms = is_of_earlier_boot ? boot_ms : clock_date_ms();
    return is_of_earlier_boot ? ENDING_HOST_STOPPED : ENDING_CRASHED;
}

uint64_t ending_latest(const struct home *home)
{
    AUTO_PACKET struct packet answer = {0};
    struct stat folder = {0};
    struct error ignored;

    if (monitor_is_attached()) {
        int r = monitor_ask(MONITOR_ENDING_LATEST, NULL, &answer, &ignored);
        return r < 0 ? 0 : cursor_u64(&answer.body);
    }
    fstatat(home->fd, ENDING_FOLDER, &folder, 0);
    return (uint64_t)folder.st_mtim.tv_sec * 1000000000 + (uint64_t)folder.st_mtim.tv_nsec;
}

void ending_forget(const struct home *home, const char *session)
{
    char path[PATH_MAX];

    path_format(path, ENDING_FOLDER "/%s", session);
    unlinkat(home->fd, path, 0);
}
