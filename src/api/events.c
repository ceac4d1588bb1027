#include "api/events.h"

#include "api/query.h"
#include "audit/log_feed.h"
#include "base/clock.h"
#include "base/thread.h"
#include "state/telemetry.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#define QUEUE_MAX_BYTES (4 * MIB)
#define STREAMS_PER_OWNER 64
#define CLOSING_MS 500
#define REOPEN_AFTER_S 1

struct listening {
    LIST_ENTRY(listening) others;
    int wake_fd;
    uint64_t heartbeat_ms;
    /* What it wants. Each may be empty. One that names a log has no queue. */
    char log[LOG_ID_BYTES], owner[OWNER_MAX + 1], sandbox[LOG_ID_BYTES];

    bool is_woken;
    struct buffer queue;
    uint64_t missed; /* entries that would have come after the queue's */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all of these */
static LIST_HEAD(, listening) listeners;
static struct log_feed feed = LOG_FEED_NONE;
static bool has_thread, is_closing;
static atomic_bool is_closed; /* all that there will be is in the queues */

static void wake(struct listening *listening)
{
    if (!listening->is_woken)
        eventfd_write(listening->wake_fd, 1);
    listening->is_woken = true;
}

static bool wants(const struct listening *listening, const struct log_news *news)
{
    if (*listening->log)
        return str_equal(listening->log, news->log);
    if (*listening->owner && !str_equal(listening->owner, news->owner))
        return false;
    return !*listening->sandbox || str_equal(listening->sandbox, news->line.sandbox) ||
           str_equal(listening->sandbox, news->log);
}

static void enqueue(struct listening *listening, const struct buffer *line)
{
    struct buffer *queue = &listening->queue;
    bool has_room = queue->len == 0 || queue->len + line->len <= QUEUE_MAX_BYTES;

    if (has_room && !listening->missed && !line->failed && buffer_reserve(queue, line->len))
        buffer_put(queue, line->data, line->len);
    else
        listening->missed++;
}

static void hand_out(void *unused, const struct log_news *news)
{
    AUTO_BUFFER struct buffer line = {0};
    struct listening *listening;

    (void)unused;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(listening, &listeners, others)
    {
        if (!wants(listening, news))
            continue;
        if (!*listening->log) {
            if (line.len == 0)
                log_news_put(&line, news);
            enqueue(listening, &line);
        }
        wake(listening);
    }
    pthread_mutex_unlock(&lock);
}

static void *read_logs(void *unused)
{
    struct listening *listening;
    struct error err;

    for (;;) {
        if (log_feed_read(&feed, hand_out, NULL, &err) == 0)
            continue;
        pthread_mutex_lock(&lock);
        if (is_closing)
            break;
        pthread_mutex_unlock(&lock);
        telemetry_trouble(NULL, err.text);
        sleep(REOPEN_AFTER_S);
        pthread_mutex_lock(&lock);
        if (!is_closing)
            log_feed_open(&feed, &err); /* or else the next read fails, and this is tried again */
        pthread_mutex_unlock(&lock);
    }
    is_closed = true;
    LIST_FOREACH(listening, &listeners, others)
    wake(listening);
    pthread_mutex_unlock(&lock);
    return unused;
}

static bool has_listeners(void)
{
    pthread_mutex_lock(&lock);
    bool has = !LIST_EMPTY(&listeners);
    pthread_mutex_unlock(&lock);
    return has;
}

void events_close(void)
{
    uint64_t deadline_ms = clock_ms() + CLOSING_MS;

    pthread_mutex_lock(&lock);
    is_closing = true;
    log_feed_finish(&feed);
    pthread_mutex_unlock(&lock);
    while (has_listeners() && clock_ms() < deadline_ms)
        usleep(2000);
}

/* The caller has the lock. */
static int admit(struct listening *newcomer, struct error *err)
{
    struct listening *listening;
    unsigned streams = 0;

    LIST_FOREACH(listening, &listeners, others)
    streams += !*listening->log && str_equal(listening->owner, newcomer->owner);
    if (!*newcomer->log && streams >= STREAMS_PER_OWNER)
        return err_set(err, -EMFILE, "an owner may have %d streams of events open; close one",
                       STREAMS_PER_OWNER);
    if (is_closing)
        return err_set(err, -ECOMM, "the server is stopping; try again");
    int r = has_thread ? 0 : log_feed_open(&feed, err);
    if (r < 0)
        return r;
    has_thread = has_thread || thread_start(read_logs, NULL);
    if (!has_thread)
        return err_set(err, -EAGAIN, "cannot start a thread; try again");
    LIST_INSERT_HEAD(&listeners, newcomer, others);
    return 0;
}

static int join(const struct listening *wishes, struct listening **ret, struct error *err)
{
    AUTO_CLOSE int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct listening *listening = wake_fd < 0 ? NULL : malloc(sizeof(*listening));

    if (!listening)
        return err_sys(err, "listen for events");
    *listening = *wishes;
    listening->wake_fd = wake_fd;
    listening->heartbeat_ms = clock_ms() + NODE_HEARTBEAT_MS;
    pthread_mutex_lock(&lock);
    int r = admit(listening, err);
    pthread_mutex_unlock(&lock);
    if (r < 0) {
        free(listening);
        return r;
    }
    take_fd(&wake_fd);
    *ret = listening;
    return 0;
}

int events_listen_to_log(const char *log, struct listening **ret, struct error *err)
{
    struct listening wishes = {0};

    SET_TEXT(wishes.log, log);
    return join(&wishes, ret, err);
}

void events_leave(struct listening **listening)
{
    if (!*listening)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(*listening, others);
    pthread_mutex_unlock(&lock);
    close((*listening)->wake_fd);
    buffer_done(&(*listening)->queue);
    free(*listening);
    *listening = NULL;
}

void events_begin_stream(struct client *client)
{
    client->link.timeout_ms = NODE_STREAM_STALLED_MS;
    http_link_begin(&client->link, 200, "application/x-ndjson", -1, NODE_STREAM_HEADERS);
}

bool events_await(struct listening *listening, struct client *client, int most_ms)
{
    struct pollfd fds[] = {{listening->wake_fd, POLLIN, 0}, {client->link.fd, POLLRDHUP, 0}};
    eventfd_t count;

    if (!is_closed)
        poll(fds, ARRAY_LEN(fds), MIN(most_ms, poll_timeout(listening->heartbeat_ms)));
    pthread_mutex_lock(&lock);
    eventfd_read(listening->wake_fd, &count);
    listening->is_woken = false;
    pthread_mutex_unlock(&lock);
    if (clock_ms() >= listening->heartbeat_ms) {
        listening->heartbeat_ms = clock_ms() + NODE_HEARTBEAT_MS;
        http_link_write(&client->link, "\n", 1);
    }
    client->link.failed |= fds[1].revents != 0;
    return !client->link.failed && !is_closed;
}

static void send_queue(struct listening *listening, struct client *client)
{
    pthread_mutex_lock(&lock);
    AUTO_BUFFER struct buffer lines = listening->queue;
    uint64_t missed = listening->missed;
    listening->queue = (struct buffer){0};
    listening->missed = 0;
    pthread_mutex_unlock(&lock);

    lines.failed = false; /* enqueue() has counted what did not fit */
    if (missed > 0)
        buffer_printf(&lines, "{\"event\":\"missed\",\"time\":\"%s\",\"count\":%" PRIu64 "}\n",
                      clock_format(clock_date_ms()).text, missed);
    if (lines.len > 0)
        http_link_write(&client->link, lines.data, lines.len);
}

int events_stream(struct client *client, struct error *err)
{
    AUTO_FREE char *sandbox = query_text(client, "sandbox");
    AUTO_LISTENING listening = NULL;
    struct listening wishes = {0};

    if (sandbox && !log_is_sandbox_id(sandbox))
        return err_set(err, -EINVAL, "sandbox must be a sandbox's id");
    SET_TEXT(wishes.owner, client_scope(client) ?: "");
    SET_TEXT(wishes.sandbox, sandbox ?: "");
    int r = join(&wishes, &listening, err);
    if (r < 0)
        return r;
    events_begin_stream(client);
    for (bool goes_on = http_link_write(&client->link, "\n", 1); goes_on;) {
        goes_on = events_await(listening, client, NODE_HEARTBEAT_MS);
        send_queue(listening, client);
    }
    http_link_end(&client->link);
    return 0;
}
