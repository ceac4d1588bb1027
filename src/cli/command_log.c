/* cloche log and cloche events. On the host they read the logs themselves, and need no server. */
#include "audit/log_feed.h"
#include "audit/log_follower.h"
#include "audit/receipt.h"
#include "audit/sandbox_log.h"
#include "audit/task.h"
#include "base/text.h"
#include "cli/api_client.h"
#include "cli/command_receipts.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/timeline.h"
#include "monitor/log_watch.h"
#include "monitor/private_monitor.h"
#include "monitor/task_requests.h"

#include <inttypes.h>
#include <poll.h>

#define FOLLOW_EVERY_MS 100
#define RECONNECT_S 1
#define RECONNECTS_MAX 30 /* in a row that fail */

#define JSON_OPTION                                                      \
    {                                                                    \
        "--json", NULL, "Print each entry in full, as one line of JSON." \
    }

struct printer {
    bool as_json;
    struct timeline timeline;
    int64_t last_seq; /* -1 at first */
};

static int print_entry(struct printer *printer, const json_t *entry, struct error *err)
{
    printer->last_seq = json_get_int(entry, "seq");
    if (printer->as_json) {
        AUTO_FREE char *line = json_dumps(entry, JSON_COMPACT | JSON_ENSURE_ASCII);
        if (!line)
            return err_set(err, -ENOMEM, "out of memory");
        puts(line);
    } else {
        timeline_print_entry(&printer->timeline, entry);
    }
    return ferror(stdout) ? err_sys(err, "print the log") : 0;
}

static int print_line(void *printer, const char *line, size_t len, struct error *err)
{
    json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);

    if (!json_is_object(entry))
        return err_set(err, -EBADMSG, "a line of the log is damaged");
    return print_entry(printer, entry, err);
}

static int print_receipt(struct printer *printer, const char *path, const char *key_path,
                         struct error *err)
{
    json_auto_t *predicate = NULL;

    int r = receipts_verify(path, key_path, NULL, &predicate, err);
    if (r < 0)
        return r;
    json_auto_t *entries = receipt_entries(predicate);
    for (size_t i = 0; i < json_array_size(entries) && r == 0; i++)
        r = print_entry(printer, json_array_get(entries, i), err);
    return r;
}

/* Opens `home`, and gives up all privilege. What is left is to read logs, through a monitor. */
static int confine_to_logs(struct home *home, struct error *err)
{
    static const struct monitor_rule rules[] = {
        {MONITOR_LOG_OPEN, MONITOR_INLINE, on_log_open},
        {MONITOR_LOG_WATCH, MONITOR_WORKER, on_log_watch},
        {0},
    };
    const struct monitor_grant grant = {home, rules, .prefix = "", .kept_fds = {-1, -1}};

    int r = home_open(home, err);
    if (r < 0)
        return r;
    r = monitor_fork_own(&grant, err);
    if (r < 0)
        return r;
    return privilege_drop(&privilege_only_descriptors, err);
}

static int not_found(const char *id, struct error *err)
{
    return err_set(err, -ENOENT,
                   "'%s' is no file, and no task or sandbox with a log; see 'cloche ls --all' and "
                   "'cloche task ls'",
                   id);
}

static int open_stored(const struct home *home, const char *id, struct log *log,
                       struct log_reader *reader, struct error *err)
{
    struct sandbox_log_info info = {0};
    int r;

    if (log_is_sandbox_id(id))
        r = sandbox_log_open(log, home, id, NULL, &info, err);
    else
        r = task_open_log(log, home, id, "", err);
    if (r < 0)
        return r == -ENOENT ? not_found(id, err) : r;
    *reader = (struct log_reader){log->fd, .sandbox = *info.task ? id : NULL};
    return 0;
}

static int check_chain(struct log *log, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct chain chain;

    int r = log_text(log, &text, err);
    if (r < 0)
        return r;
    return log_verify(&text, UINT64_MAX, NULL, &chain, err);
}

static int print_news(struct printer *printer, struct log_reader *reader, struct error *err)
{
    struct log_line line;
    int r;

    while ((r = log_reader_next(reader, &line, err)) > 0) {
        r = print_line(printer, line.text, line.len, err);
        if (r < 0)
            return r;
    }
    return r;
}

/* As in a pipe to `head`. */
static bool await_readers_going(int most_ms)
{
    return poll(&(struct pollfd){STDOUT_FILENO, 0, 0}, 1, most_ms) > 0;
}

static int print_stored(struct printer *printer, const char *id, bool follows, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_LOG_READER reader = {0};
    AUTO_LOG(log);
    struct log_follower follower = {&home, id, &reader, 0};

    int r = confine_to_logs(&home, err);
    if (r < 0)
        return r;
    r = open_stored(&home, id, &log, &reader, err);
    if (r < 0)
        return r;
    r = check_chain(&log, err);
    if (r < 0)
        return r;
    while (follows) {
        r = print_news(printer, &reader, err);
        if (r < 0)
            return r;
        follows = log_follower_goes_on(&follower) && !await_readers_going(FOLLOW_EVERY_MS);
    }
    return print_news(printer, &reader, err);
}

/* Whether there is any more to follow. In doubt, there is. */
static bool goes_on_remotely(const char *kind, const char *id)
{
    json_auto_t *view = NULL;
    struct error ignored;

    int r = api_call("GET", http_target(kind, id, "").text, NULL, &view, &ignored);
    return r != -ENOENT && !str_equal(json_get_text(view, "state", ""), "ended");
}

/* A stream also ends when its server restarts, and when its sandbox leaves a cluster's node. */
static int print_remote(struct printer *printer, const char *id, bool follows, struct error *err)
{
    const char *kind = log_is_sandbox_id(id) ? "/cloche/v1/sandboxes/" : "/cloche/v1/tasks/";

    int r = api_limit_to(API_ROUTES("GET /cloche/v1/sandboxes/", "GET /cloche/v1/tasks/"), err);
    if (r < 0)
        return r;
    for (unsigned failures = 0;;) {
        char rest[64];
        int len = snprintf(rest, sizeof(rest), "/log?follow=%s", follows ? "true" : "false");
        if (printer->last_seq >= 0)
            snprintf(rest + len, sizeof(rest) - (size_t)len, "&after=%" PRId64, printer->last_seq);
        r = api_stream(http_target(kind, id, rest).text, print_line, printer, err);
        failures = r < 0 ? failures + 1 : 0;
        if (r == -ENOENT && printer->last_seq < 0)
            return not_found(id, err);
        if (!follows || printer->last_seq < 0 || ferror(stdout) || failures > RECONNECTS_MAX)
            return r;
        /* The last request is for what may have been written since the stream broke off. */
        follows = goes_on_remotely(kind, id);
        if (!follows && r == 0 && !log_is_sandbox_id(id))
            return 0;
        if (follows)
            sleep(RECONNECT_S);
    }
}

/* A reader that has had enough, such as `head`, is no failure. */
static int conclude(int r)
{
    return r == -EPIPE && ferror(stdout) ? 0 : r;
}

static const struct option_spec log_specs[] = {
    RECEIPT_KEY_OPTION,
    JSON_OPTION,
    {"--follow", NULL,
     "Keep printing new entries until the sandbox ends or the task is removed. This does not "
     "work with a receipt."},
    {0},
};

static const struct usage log_usage = {
    .synopsis = "Usage: cloche log [options] SANDBOX, TASK or RECEIPT\n",
    .about = "Prints a log as a timeline of commands, files, connections and decisions. Name a "
             "sandbox's id, a task's id or a receipt file. A sandbox's log can still be read "
             "after the sandbox has ended.\n",
    .options = log_specs,
    .notes = HELP_RECEIPT " " HELP_TASK "\n",
    .example = "  cloche log --follow $id\n",
};

int command_log(struct args *args, struct error *err)
{
    enum {
        KEY,
        AS_JSON,
        FOLLOW,
    };
    const char *given[3];

    int r = args_read(args, &log_usage, given, 1, 1, err);
    if (r < 0)
        return r;
    const char *name = args->rest[0];
    struct printer printer = {.as_json = given[AS_JSON] != NULL, .last_seq = -1};
    bool follows = given[FOLLOW] != NULL;
    bool is_file = given[KEY] || str_equal(name, "-") || access(name, F_OK) == 0;
    if (is_file && follows)
        return err_set(err, -EINVAL, "a receipt does not grow; leave out --follow");
    if (follows)
        setlinebuf(stdout);
    if (is_file)
        r = print_receipt(&printer, name, given[KEY], err);
    else if (remote_is_on())
        r = print_remote(&printer, name, follows, err);
    else
        r = print_stored(&printer, name, follows, err);
    if (r == 0 && fflush(stdout) != 0)
        r = err_sys(err, "print the log");
    return conclude(r);
}

static void print_event(void *printer, const struct log_news *news)
{
    AUTO_BUFFER struct buffer line = {0};
    struct error ignored; /* a damaged log must not end the others' events */

    log_news_put(&line, news);
    print_line(printer, (char *)line.data, line.len, &ignored);
}

static int print_local_events(struct printer *printer, struct error *err)
{
    AUTO(log_feed_close) struct log_feed feed = LOG_FEED_NONE;
    AUTO_HOME struct home home = {.fd = -1};

    int r = confine_to_logs(&home, err);
    if (r < 0)
        return r;
    r = log_feed_open(&feed, err);
    if (r < 0)
        return r;
    if (isatty(STDERR_FILENO))
        say("waiting for events; Ctrl-C stops");
    for (;;) {
        struct pollfd fds[] = {{feed.fd, POLLIN, 0}, {STDOUT_FILENO, 0, 0}};
        if (poll(fds, ARRAY_LEN(fds), -1) > 0 && fds[1].revents)
            return 0;
        if (log_feed_read(&feed, print_event, printer, err) < 0) {
            sleep(RECONNECT_S);
            r = log_feed_open(&feed, err);
        }
        if (r < 0)
            return r;
        if (ferror(stdout))
            return await_readers_going(0) ? 0 : err_set(err, -EIO, "the events cannot be printed");
    }
}

static int print_remote_events(struct printer *printer, struct error *err)
{
    int r = api_stream("/cloche/v1/events", print_line, printer, err);
    if (r < 0)
        return r;
    return err_set(err, -ECONNRESET, "the server has ended the stream of events; is it stopping?");
}

static const struct option_spec events_specs[] = {
    JSON_OPTION,
    {0},
};

static const struct usage events_usage = {
    .synopsis = "Usage: cloche events [options]\n",
    .about = "Prints each new entry in the log of any sandbox or task, as it happens, until you "
             "press Ctrl-C. To see earlier entries, use 'cloche log'.\n",
    .options = events_specs,
    .example = "  cloche events --json\n",
};

int command_events(struct args *args, struct error *err)
{
    const char *as_json;

    int r = args_read(args, &events_usage, &as_json, 0, 0, err);
    if (r < 0)
        return r;
    struct printer printer = {.as_json = as_json != NULL, .timeline.is_of_many_logs = true};
    setlinebuf(stdout);
    if (remote_is_on())
        return conclude(print_remote_events(&printer, err));
    return print_local_events(&printer, err);
}
