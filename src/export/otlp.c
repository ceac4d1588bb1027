/* Posts every event to an OpenTelemetry collector, in order and in batches. What does not fit in
 * the queue is counted, and the count is posted in its place. */
#include "base/encoding.h"
#include "export/exporter.h"
#include "export/otlp_records.h"
#include "export/receiver.h"

#include <limits.h>

#define HEADERS_VARIABLE "OTEL_EXPORTER_OTLP_HEADERS"
#define QUEUE_MAX_BYTES (32 * MIB)
#define BATCH_BYTES (256 * KIB) /* a request has up to five times that */
#define GATHER_US 200000

static struct receiver receiver;
static char host[HOST_NAME_MAX + 1];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    struct buffer lines;
    uint64_t dropped;
    bool is_sending;
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {0}, 0, false};

static char *trim(char *text)
{
    static const char spaces[] = " \t\r\n";
    char *start = text + strspn(text, spaces), *end = start + strlen(start);

    while (end > start && strchr(spaces, end[-1]))
        *--end = '\0';
    return start;
}

/* OpenTelemetry's own form: NAME=VALUE,NAME=VALUE, with the values percent-encoded. */
static int add_headers(const char *list, struct error *err)
{
    AUTO_FREE char *copy = strdup(list);

    if (!copy)
        return err_set(err, -ENOMEM, "out of memory");
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        AUTO_BUFFER struct buffer value = {0};
        const char *name = trim(strsep(&item, "=")), *given = item ? trim(item) : NULL;
        if (!*name && !given)
            continue;
        percent_take(&value, given ?: "", strlen(given ?: ""), false);
        if (!given || !buffer_text(&value) ||
            !http_set(&receiver.request, name, (char *)value.data))
            return err_set(err, -EINVAL,
                           HEADERS_VARIABLE ": write NAME=VALUE, with commas between headers");
    }
    return 0;
}

static int init(const char *url, struct error *err)
{
    if (gethostname(host, sizeof(host)) < 0)
        return err_sys(err, "read the host's name");
    int r = receiver_init(&receiver, exporter_otlp.option, url, "/v1/logs", err);
    if (r < 0)
        return r;
    return add_headers(getenv(HEADERS_VARIABLE) ?: "", err);
}

static void take(const char *line, size_t len)
{
    pthread_mutex_lock(&queue.lock);
    if (queue.lines.len + len < QUEUE_MAX_BYTES && buffer_reserve(&queue.lines, len + 1)) {
        buffer_put(&queue.lines, line, len);
        buffer_put(&queue.lines, "\n", 1);
    } else {
        queue.dropped++;
    }
    pthread_cond_signal(&queue.has_news);
    pthread_mutex_unlock(&queue.lock);
}

/* Returns whether there is less than a batch. */
static bool await_events(void)
{
    pthread_mutex_lock(&queue.lock);
    queue.is_sending = false;
    while (queue.lines.len == 0 && queue.dropped == 0)
        pthread_cond_wait(&queue.has_news, &queue.lock);
    queue.is_sending = true;
    bool are_few = queue.lines.len < BATCH_BYTES;
    pthread_mutex_unlock(&queue.lock);
    return are_few;
}

/* Returns how many events have been dropped since the last call. */
static uint64_t take_batch(struct buffer *batch)
{
    struct buffer *lines = &queue.lines;

    pthread_mutex_lock(&queue.lock);
    size_t len = lines->len;
    if (len > BATCH_BYTES)
        len = (size_t)((uint8_t *)rawmemchr(lines->data + BATCH_BYTES, '\n') + 1 - lines->data);
    buffer_put(batch, lines->data, len);
    buffer_consume(lines, len);
    if (lines->len == 0)
        buffer_done(lines);
    uint64_t dropped = queue.dropped;
    queue.dropped = 0;
    pthread_mutex_unlock(&queue.lock);
    return dropped;
}

static uint64_t count_lines(const struct buffer *lines)
{
    uint64_t count = 0;

    for (size_t i = 0; i < lines->len; i++)
        count += lines->data[i] == '\n';
    return count;
}

static bool post(const struct buffer *request)
{
    enum delivery delivery = DELIVERY_REFUSED;

    while (!request->failed && (delivery = receiver_post(&receiver, request)) == DELIVERY_LATER)
        sleep(receiver.wait_s);
    return delivery == DELIVERY_DONE;
}

static void *deliver(void *unused)
{
    /* Those of a batch that was refused are reported with the next batch. */
    for (uint64_t lost = 0;;) {
        AUTO_BUFFER struct buffer batch = {0};
        AUTO_BUFFER struct buffer request = {0};

        if (await_events())
            usleep(GATHER_US);
        lost += take_batch(&batch);
        otlp_put_request(&request, host, &batch, lost);
        lost = post(&request) ? 0 : lost + count_lines(&batch);
    }
    return unused;
}

static bool is_idle(void)
{
    pthread_mutex_lock(&queue.lock);
    bool idle = !queue.is_sending && queue.lines.len == 0 && queue.dropped == 0;
    pthread_mutex_unlock(&queue.lock);
    return idle;
}

const struct exporter exporter_otlp = {"--otlp", init, take, deliver, is_idle};
