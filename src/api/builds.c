#include "api/builds.h"

#include "api/build_plan.h"
#include "api/fields.h"
#include "api/templates.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "client/limits.h"
#include "state/admission.h"
#include "wire/monitor_link.h"

/* Past the first, only an owner that has none running may start one. */
#define RUNNING_USUALLY 4
#define RUNNING_MAX 16
#define KNOWN_PER_OWNER 128 /* its oldest that is not running is then forgotten */
#define LOG_MAX_LINES 2000
#define LINE_BYTES 1024
#define PAGE_LINES 100

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By id, the oldest first: {"owner", "alias", "limits", "status", "log", "reason"}. */
static json_t *builds;
static unsigned running;

struct work {
    json_t *build;
    json_t *limits;      /* a copy of the build's, which needs no lock */
    struct buffer order; /* as server/key_plan.h has it */
    struct place place;
};

static bool has_status(const json_t *build, const char *status)
{
    return str_equal(json_get_text(build, "status", ""), status);
}

/* For these two the caller has the lock. `status` may be NULL. */
static size_t count_builds(const char *owner, const char *status)
{
    size_t count = 0;
    const char *id;
    json_t *build;

    json_object_foreach (builds, id, build)
        count += str_equal(json_get_text(build, "owner", ""), owner) &&
                 (!status || has_status(build, status));
    return count;
}

static void forget_oldest(const char *owner)
{
    const char *id;
    json_t *build;

    if (count_builds(owner, NULL) <= KNOWN_PER_OWNER)
        return;
    json_object_foreach (builds, id, build) {
        if (str_equal(json_get_text(build, "owner", ""), owner) && !has_status(build, "building")) {
            json_object_del(builds, id);
            return;
        }
    }
}

/* For the template's sandboxes. Its own files take none of their disks, so all of that is free. */
static int read_limits(const json_t *body, json_t **ret_limits, struct error *err)
{
    json_int_t least_disk = json_get_int(body, "minFreeDiskMb") * (json_int_t)MIB;
    struct limits limits = api.bounds.usual;

    if (json_get_int(body, "cpuCount") > 0)
        limits.cpu_milli = (uint64_t)json_get_int(body, "cpuCount") * 1000;
    if (json_get_int(body, "memoryMB") > 0)
        limits.memory_bytes = (uint64_t)json_get_int(body, "memoryMB") * MIB;
    limits.disk_bytes = MAX(limits.disk_bytes, (uint64_t)least_disk);
    *ret_limits = limits_to_json(&limits);
    json_object_set_new(*ret_limits, "least_disk", json_integer(least_disk));
    int r = limits_check(&limits, err);
    if (r < 0)
        return r;
    return limits_check_ceiling(&limits, &api.bounds.most, err);
}

int builds_announce(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"name", JSON_STRING},
                                          {"alias", JSON_STRING},
                                          {"cpuCount", JSON_INTEGER},
                                          {"memoryMB", JSON_INTEGER},
                                          {"tags", JSON_NULL},
                                          {"maxCpuCount", JSON_NULL},
                                          {"maxMemoryMB", JSON_NULL},
                                          {"minFreeDiskMb", JSON_INTEGER},
                                          {0}};
    const char *alias =
        json_get_text(client->body, "name", json_get_text(client->body, "alias", ""));
    json_auto_t *limits = NULL;
    char id[ID_DIGITS + 1];

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = templates_check_free(client, alias, err);
    if (r < 0)
        return r;
    r = read_limits(client->body, &limits, err);
    if (r < 0)
        return r;
    if (random_hex(id, sizeof(id)) < 0)
        return err_sys(err, "draw an id");

    pthread_mutex_lock(&lock);
    builds = builds ?: json_object();
    json_object_set_new(builds, id,
                        json_pack("{s:s, s:s, s:O, s:s, s:[]}", "owner", client->owner, "alias",
                                  alias, "limits", limits, "status", "waiting", "log"));
    forget_oldest(client->owner);
    pthread_mutex_unlock(&lock);
    return client_answer(client, 202,
                         json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:[s]}", "templateID", alias,
                                   "buildID", id, "public", false, "names", alias, "aliases", alias,
                                   "tags", "default"));
}

static void log_line(json_t *build, const char *line)
{
    pthread_mutex_lock(&lock);
    json_t *log = json_object_get(build, "log");
    if (json_array_size(log) <= LOG_MAX_LINES)
        json_array_append_new(log, json_pack("{s:s, s:s, s:o}", "timestamp",
                                             clock_format(clock_date_ms()).text, "level", "info",
                                             "message",
                                             json_text(json_array_size(log) < LOG_MAX_LINES
                                                           ? line
                                                           : "the rest of the log is left out")));
    pthread_mutex_unlock(&lock);
}

static int carry_out(const struct work *work, struct error *err)
{
    AUTO(close_pair) int log[2] = {-1, -1};
    AUTO_FCLOSE FILE *lines = NULL;
    char line[LINE_BYTES];

    if (pipe2(log, O_CLOEXEC) < 0 || !(lines = fdopen(log[0], "r")))
        return err_sys(err, "create the log");
    take_fd(&log[0]);
    AUTO_CLOSE int reply = monitor_begin(MONITOR_BUILD, &work->order, log[1], err);
    if (reply < 0)
        return reply;
    close_fd(&log[1]);
    while (fgets(line, sizeof(line), lines)) {
        line[strcspn(line, "\n")] = '\0';
        log_line(work->build, line);
    }
    return monitor_await(reply, NULL, err);
}

/* `problem` is NULL after a success. */
static void conclude(struct work *work, const char *problem)
{
    admission_leave(&work->place);
    pthread_mutex_lock(&lock);
    running -= work->build != NULL;
    json_object_update_new(work->build, problem ? json_pack("{s:s, s:{s:o}}", "status", "error",
                                                            "reason", "message", json_text(problem))
                                                : json_pack("{s:s}", "status", "ready"));
    json_decref(work->build);
    pthread_mutex_unlock(&lock);
    json_decref(work->limits);
    buffer_done(&work->order);
    free(work);
}

static void *run_build(void *work)
{
    struct error err;

    conclude(work, carry_out(work, &err) < 0 ? err.text : NULL);
    return NULL;
}

/* The caller has the lock. */
static int find(const struct client *client, json_t **ret_build, struct error *err)
{
    *ret_build = json_object_get(builds, client->second_id);
    if (!str_equal(json_get_text(*ret_build, "owner", ""), client->owner) ||
        !str_equal(json_get_text(*ret_build, "alias", ""), client->id))
        return err_set(err, -ENOENT,
                       "the build was not found; a restart of the server forgets them");
    return 0;
}

static int take_turn(const struct client *client, struct work *work, struct error *err)
{
    json_t *build;

    pthread_mutex_lock(&lock);
    int r = find(client, &build, err);
    if (r == 0 && !has_status(build, "waiting"))
        r = err_set(err, -EBUSY, "the build has been started already");
    if (r == 0 &&
        running >= (count_builds(client->owner, "building") ? RUNNING_USUALLY : RUNNING_MAX))
        r = err_set(err, -EAGAIN, "the server is running %u builds; try again when one has ended",
                    running);
    if (r == 0) {
        running++;
        work->build = json_incref(build);
        json_object_set_new(build, "status", json_string("building"));
        work->limits = json_deep_copy(json_object_get(build, "limits"));
    }
    pthread_mutex_unlock(&lock);
    return r;
}

static int begin(const struct client *client, struct work *work, struct error *err)
{
    int r = take_turn(client, work, err);
    if (r < 0)
        return r;
    r = templates_check_free(client, client->id, err);
    if (r < 0)
        return r;
    r = build_plan_read(client, work->limits, &work->order, err);
    if (r < 0)
        return r;
    r = admission_enter(&work->place, client->owner, err);
    if (r < 0)
        return r;
    if (!thread_start(run_build, work))
        return err_set(err, -EAGAIN, "cannot start a thread");
    return 0;
}

int builds_start(struct client *client, struct error *err)
{
    struct work *work = calloc(1, sizeof(*work));

    if (!work)
        return err_set(err, -ENOMEM, "out of memory");
    work->place.is_build = true;
    int r = begin(client, work, err);
    if (r < 0) {
        conclude(work, err->text);
        return r;
    }
    return client_answer(client, 202, json_object());
}

int builds_report(struct client *client, struct error *err)
{
    AUTO_FREE char *offset = http_query(client->link.reader.head.text, "logsOffset");
    size_t first = strtoul(offset ?: "", NULL, 10);
    json_t *build, *answer = NULL;

    pthread_mutex_lock(&lock);
    int r = find(client, &build, err);
    if (r == 0) {
        const json_t *log = json_object_get(build, "log");
        json_t *page = json_array();
        for (size_t i = first; i < json_array_size(log) && i - first < PAGE_LINES; i++)
            json_array_append_new(page, json_deep_copy(json_array_get(log, i)));
        answer = json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", client->id, "buildID",
                           client->second_id, "status", json_get_text(build, "status", ""), "logs",
                           "logEntries", page, "reason",
                           json_deep_copy(json_object_get(build, "reason")));
    }
    pthread_mutex_unlock(&lock);
    if (r < 0)
        return r;
    return client_answer(client, 200, answer);
}
