#include "audit/recorder.h"

#include "audit/log_budget.h"
#include "base/clock.h"
#include "base/thread.h"
#include "wire/monitor_link.h"

#include <stdatomic.h>

#define TURN_US 100000
#define IDLE_MS 10000 /* after which a log is closed, until its next entry */

/* One for each sandbox that has had entries of late. */
struct writer {
    struct writer *next;
    char id[LOG_SANDBOX_DIGITS + 1];
    unsigned users;       /* these three are under `list_lock` */
    pthread_mutex_t lock; /* for the rest */
    const struct home *home;
    struct log log;
    struct log_budget budget;
    int held_fd; /* shows that the client of an MCP sandbox or a run is alive; or -1 */
    uint64_t used_ms;
    bool is_over; /* its log has ended, or it has none */
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct writer *writers; /* only the thread removes any */
static bool has_thread, is_off;

static void *attend_writers(void *unused);

static struct writer *add_writer(const struct home *home, const char *id)
{
    has_thread = has_thread || thread_start(attend_writers, NULL);
    struct writer *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return NULL;
    snprintf(writer->id, sizeof(writer->id), "%s", id);
    pthread_mutex_init(&writer->lock, NULL);
    writer->home = home;
    writer->log.fd = writer->held_fd = -1;
    writer->next = writers;
    writers = writer;
    return writer;
}

/* Locks it. Without a `home`, it is NULL unless it exists. */
static struct writer *take_writer(const struct home *home, const char *id)
{
    pthread_mutex_lock(&list_lock);
    struct writer *writer = writers;
    while (writer && !str_equal(writer->id, id))
        writer = writer->next;
    if (!writer && home && log_is_sandbox_id(id))
        writer = add_writer(home, id);
    if (writer)
        writer->users++;
    pthread_mutex_unlock(&list_lock);
    if (writer)
        pthread_mutex_lock(&writer->lock);
    return writer;
}

static void release_writer(struct writer **writer)
{
    if (!*writer)
        return;
    (*writer)->used_ms = clock_ms();
    pthread_mutex_unlock(&(*writer)->lock);
    pthread_mutex_lock(&list_lock);
    (*writer)->users--;
    pthread_mutex_unlock(&list_lock);
}

#define AUTO_WRITER AUTO(release_writer) struct writer *

/* Returns false if it has no own log. After any other failure, entries wait or are counted. */
static bool reopen_log(struct writer *writer)
{
    struct sandbox_log_info info;
    struct error ignored;

    log_close(&writer->log);
    int r = sandbox_log_open(&writer->log, writer->home, writer->id, NULL, &info, &ignored);
    if (r == -ENOENT || (r == 0 && !writer->log.is_own)) {
        log_close(&writer->log);
        writer->is_over = true;
        return false;
    }
    writer->is_over = r == 0 && info.has_ended;
    if (r == 0)
        log_refresh(&writer->log, &ignored); /* the budget goes by its size */
    return true;
}

/* A copy from a cluster's store may have taken the file's place. */
static bool provide_log(struct writer *writer)
{
    struct stat file;

    if (writer->log.fd >= 0 && !writer->is_over && fstat(writer->log.fd, &file) == 0 &&
        file.st_nlink > 0)
        return true;
    return reopen_log(writer);
}

/* Returns whether it can be forgotten. */
static bool attend(struct writer *writer)
{
    if (log_budget_has_backlog(&writer->budget) && provide_log(writer))
        log_budget_advance(&writer->budget, &writer->log);
    bool is_idle = clock_ms() - writer->used_ms > IDLE_MS;
    if (writer->is_over)
        return is_idle || !log_budget_has_backlog(&writer->budget);
    if (!is_idle || log_budget_has_backlog(&writer->budget))
        return false;
    log_close(&writer->log);
    return writer->held_fd < 0 && log_budget_is_rested(&writer->budget, &writer->log);
}

static void forget(struct writer *writer)
{
    struct writer **link = &writers;

    while (*link != writer)
        link = &(*link)->next;
    *link = writer->next;
    log_close(&writer->log);
    close_fd(&writer->held_fd);
    log_budget_done(&writer->budget);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

static void *attend_writers(void *unused)
{
    pthread_mutex_lock(&list_lock);
    while (writers) {
        for (struct writer *writer = writers, *next; writer; writer = next) {
            pthread_mutex_unlock(&list_lock);
            pthread_mutex_lock(&writer->lock);
            bool can_go = attend(writer);
            /* Before the writer's lock goes, so that nobody can have used it meanwhile. */
            pthread_mutex_lock(&list_lock);
            pthread_mutex_unlock(&writer->lock);
            next = writer->next;
            if (can_go && writer->users == 0)
                forget(writer);
        }
        pthread_mutex_unlock(&list_lock);
        usleep(TURN_US);
        pthread_mutex_lock(&list_lock);
    }
    has_thread = false;
    pthread_mutex_unlock(&list_lock);
    return unused;
}

void recorder_turn_off(void)
{
    is_off = true;
}

/* No server may be there to do it. Nobody waits for the answer. */
static void begin_sweep(void)
{
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    struct error ignored;

    if (monitor_is_attached() && !atomic_flag_test_and_set(&has_begun)) {
        int reply = monitor_begin(MONITOR_LOG_SWEEP, NULL, -1, &ignored);
        close_fd(&reply);
    }
}

int recorder_begin(const struct home *home, const struct sandbox_log_info *info, unsigned labels,
                   json_t *fields, struct error *err)
{
    AUTO_LOG(log);

    int r = sandbox_log_create(&log, home, info, labels, fields, err);
    if (r < 0 || !(info->is_mcp || info->is_run))
        return r;
    AUTO_WRITER writer = take_writer(home, info->id);
    if (!writer)
        return err_set(err, -ENOMEM, "out of memory");
    writer->held_fd = take_fd(&log.fd);
    writer->is_over = false;
    if (info->is_mcp)
        begin_sweep();
    return 0;
}

/* Returns whether the sandbox has a log. */
static bool add(const struct home *home, const char *id, const char *event, unsigned labels,
                json_t *fields, json_t *mark)
{
    AUTO_WRITER writer = is_off || !fields ? NULL : take_writer(home, id);

    if (!writer || !provide_log(writer)) {
        json_decref(fields);
        return false;
    }
    log_budget_add(&writer->budget, &writer->log, event, labels, fields, mark);
    return true;
}

void recorder_add(const struct home *home, const char *id, const char *event, unsigned labels,
                  json_t *fields)
{
    add(home, id, event, labels, fields, NULL);
}

json_t *recorder_add_command(const struct home *home, const char *id, unsigned labels,
                             json_t *fields)
{
    json_auto_t *mark = json_object();

    return add(home, id, "command", labels, fields, mark) ? json_incref(mark) : NULL;
}

json_t *recorder_mark_of(uint64_t seq)
{
    return json_pack("{s:I}", "seq", (json_int_t)seq);
}

void recorder_add_result(const struct home *home, const char *id, json_t *mark, json_t *fields)
{
    AUTO_WRITER writer = is_off ? NULL : take_writer(home, id);
    json_auto_t *owned = mark;

    if (writer && provide_log(writer))
        log_budget_add_result(&writer->budget, &writer->log, owned, fields);
    else
        json_decref(fields);
}

void recorder_end(const struct home *home, const char *id, json_t *fields)
{
    AUTO_WRITER writer = take_writer(home, id);
    json_auto_t *owned = fields;
    struct error ignored;

    if (!writer || !reopen_log(writer) || writer->is_over)
        return;
    log_budget_flush(&writer->budget, &writer->log, true);
    int r = log_add(&writer->log, "lifecycle", writer->budget.labels, json_incref(owned), &ignored);
    /* While the disk is full it stays live, for a later sweep or recovery to end. */
    if (r != -ENOSPC && r != -EDQUOT)
        sandbox_log_set_ended(home, id, true, &ignored);
    writer->is_over = true;
    close_fd(&writer->held_fd);
}

static void flush(const char *id, bool is_last)
{
    AUTO_WRITER writer = take_writer(NULL, id);

    if (writer && log_budget_has_backlog(&writer->budget) && provide_log(writer))
        log_budget_flush(&writer->budget, &writer->log, is_last);
}

void recorder_finish(const char *id)
{
    flush(id, true);
}

void recorder_flush(const char *id)
{
    json_auto_t *ids = json_array();

    if (id) {
        flush(id, false);
        return;
    }
    pthread_mutex_lock(&list_lock);
    for (const struct writer *writer = writers; writer; writer = writer->next)
        json_array_append_new(ids, json_string(writer->id));
    pthread_mutex_unlock(&list_lock);
    for (size_t i = 0; i < json_array_size(ids); i++)
        flush(json_text_at(ids, i), true);
}
