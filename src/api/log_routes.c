#include "api/log_routes.h"

#include "api/events.h"
#include "api/query.h"
#include "audit/log_follower.h"
#include "state/sandbox_logs.h"

#define SEND_BYTES (128 * KIB)

struct selection {
    uint64_t from, before; /* seq */
    uint64_t last;
    char *events; /* with commas between them, or NULL */
    bool follows;
};

static void selection_done(struct selection *selection)
{
    free(selection->events);
}

static int read_selection(const struct client *client, struct selection *selection,
                          struct error *err)
{
    uint64_t after = UINT64_MAX;

    *selection = (struct selection){0, UINT64_MAX, UINT64_MAX, query_text(client, "events"), false};
    int r = query_number(client, "after", &after, err);
    if (r < 0)
        return r;
    selection->from = after == UINT64_MAX ? 0 : after + 1;
    r = query_number(client, "before", &selection->before, err);
    if (r < 0)
        return r;
    r = query_number(client, "last", &selection->last, err);
    if (r < 0)
        return r;
    r = query_flag(client, "follow", &selection->follows, err);
    if (r < 0)
        return r;
    if (selection->follows && selection->before != UINT64_MAX)
        return err_set(err, -EINVAL, "follow has no last entry; leave out before");
    return 0;
}

static bool is_selected(const struct selection *selection, const struct log_line *line)
{
    if (line->seq < selection->from || line->seq >= selection->before)
        return false;
    if (!selection->events)
        return true;
    for (const char *name = selection->events; *name; name += strspn(name, ",")) {
        size_t len = strcspn(name, ",");
        if (strlen(line->event) == len && str_starts(name, line->event))
            return true;
        name += len;
    }
    return false;
}

/* Moves `from` up, so that at most `last` of the present entries are left. */
static int skip_to_last(struct selection *selection, const struct log_reader *start,
                        struct error *err)
{
    AUTO_LOG_READER reader = {start->fd, .sandbox = start->sandbox};
    AUTO_BUFFER struct buffer seqs = {0};
    struct log_line line;
    int r;

    while ((r = log_reader_next(&reader, &line, err)) > 0) {
        if (is_selected(selection, &line))
            buffer_put(&seqs, &line.seq, sizeof(line.seq));
    }
    if (r < 0)
        return r;
    if (seqs.failed)
        return err_set(err, -ENOMEM, "out of memory");
    size_t count = seqs.len / sizeof(uint64_t);
    if (count > selection->last)
        selection->from = ((uint64_t *)seqs.data)[count - selection->last - 1] + 1;
    if (!selection->follows && count > 0) /* more may be written meanwhile */
        selection->before = ((uint64_t *)seqs.data)[count - 1] + 1;
    return 0;
}

/* All that there is so far. */
static int send_lines(struct client *client, struct log_reader *reader,
                      const struct selection *selection, struct error *err)
{
    AUTO_BUFFER struct buffer lines = {0};
    struct log_line line;
    int r;

    while (!client->link.failed && (r = log_reader_next(reader, &line, err)) != 0) {
        if (r < 0)
            return r;
        if (is_selected(selection, &line))
            buffer_put(&lines, line.text, line.len);
        if (lines.failed)
            return err_set(err, -ENOMEM, "out of memory");
        if (lines.len >= SEND_BYTES) {
            http_link_write(&client->link, lines.data, lines.len);
            lines.len = 0;
        }
    }
    http_link_write(&client->link, lines.data, lines.len);
    return 0;
}

static int follow(struct client *client, struct log_reader *reader, const char *log,
                  const struct selection *selection, struct error *err)
{
    AUTO_LISTENING listening = NULL;

    int r = events_listen_to_log(log, &listening, err);
    if (r < 0)
        return r;
    events_begin_stream(client);
    struct log_follower follower = {&this_host.home, client->id, reader, 0};
    do {
        r = send_lines(client, reader, selection, err);
        if (r < 0)
            return r;
    } while (log_follower_goes_on(&follower) && events_await(listening, client, LOG_FOLLOWER_MS));
    return 0;
}

/* `log` is the id by which the feed knows it. */
static int send_log(struct client *client, struct log_reader *reader, const char *log,
                    struct error *err)
{
    AUTO(selection_done) struct selection selection = {0};

    int r = read_selection(client, &selection, err);
    if (r < 0)
        return r;
    r = selection.last == UINT64_MAX ? 0 : skip_to_last(&selection, reader, err);
    if (r < 0)
        return r;
    if (selection.follows)
        r = follow(client, reader, log, &selection, err);
    else
        events_begin_stream(client);
    if (r < 0)
        return r;
    r = send_lines(client, reader, &selection, err);
    if (r < 0)
        return r;
    http_link_end(&client->link);
    return 0;
}

int log_routes_open(const struct client *client, struct log *log, struct log_reader *reader,
                    struct error *err)
{
    struct sandbox_log_info info;

    int r = sandbox_logs_find(client->id, client_scope(client), log, &info, err);
    if (r < 0)
        return r;
    *reader = (struct log_reader){log->fd, .sandbox = *info.task ? client->id : NULL};
    return 0;
}

int log_routes_send_sandbox(struct client *client, struct error *err)
{
    AUTO_LOG_READER reader = {0};
    AUTO_LOG(log);

    int r = log_routes_open(client, &log, &reader, err);
    if (r < 0)
        return r;
    log.task[strcspn(log.task, ".")] = '\0';
    return send_log(client, &reader, log.task, err);
}

int log_routes_send_task(struct client *client, struct error *err)
{
    AUTO_TASK(task);

    int r = task_open(&task, &this_host.home, client->id, client_scope(client), err);
    if (r < 0)
        return r;
    AUTO_LOG_READER reader = {.fd = task.log.fd};
    task.log.task[TASK_ID_DIGITS] = '\0'; /* a sub-task's log is its task's */
    return send_log(client, &reader, task.log.task, err);
}
