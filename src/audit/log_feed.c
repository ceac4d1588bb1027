#include "audit/log_feed.h"

#include "base/clock.h"
#include "wire/monitor_link.h"

#include <sys/socket.h>

/* Allows for a clock that has been set back since. */
static int64_t start_date_ms(const struct log_feed *feed)
{
    return MIN(feed->began_date_ms, clock_date_ms() - (int64_t)(clock_ms() - feed->began_ms));
}

int log_feed_open(struct log_feed *feed, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    close_fd(&feed->fd);
    if (!feed->places)
        *feed = (struct log_feed){-1, clock_date_ms(), clock_ms(), json_object()};
    buffer_put_u64(&body, (uint64_t)start_date_ms(feed));
    AUTO_CLOSE int fd = monitor_begin(MONITOR_LOG_WATCH, &body, -1, err);
    if (fd < 0)
        return fd;
    int r = monitor_await(fd, NULL, err);
    if (r < 0)
        return r;
    feed->fd = take_fd(&fd);
    return 0;
}

void log_feed_close(struct log_feed *feed)
{
    close_fd(&feed->fd);
    json_decref(feed->places);
    feed->places = NULL;
}

void log_feed_finish(const struct log_feed *feed)
{
    shutdown(feed->fd, SHUT_WR);
}

/* Until a log has had news, its place has "since", the date from which entries are news. */
static json_t *new_place(struct log_feed *feed, const char *log, int64_t since_ms)
{
    json_t *place = json_pack("{s:i, s:s}", "offset", 0, "since", clock_format(since_ms).text);

    return json_object_set_new(feed->places, log, place) < 0 ? NULL : place;
}

static void read_news(json_t *place, const char *log, int fd, log_news_fn take, void *context)
{
    AUTO_LOG_READER reader = {fd, .offset = (uint64_t)json_get_int(place, "offset")};
    struct log_news news = {.log = log};
    struct error ignored; /* a damaged log must not end the others' news */

    while (log_reader_next(&reader, &news.line, &ignored) > 0) {
        if (reader.offset == news.line.len) {
            json_auto_t *first = log_line_parse(&news.line);
            json_object_set(place, "owner", json_object_get(first, "owner"));
        }
        /* The dates all have one form, so their text sorts as they do. */
        if (strcmp(news.line.time, json_get_text(place, "since", "")) < 0)
            continue;
        json_object_del(place, "since");
        news.owner = json_get_text(place, "owner", "");
        take(context, &news);
    }
    json_object_set_new(place, "offset", json_integer((json_int_t)reader.offset));
}

int log_feed_read(struct log_feed *feed, log_news_fn take, void *context, struct error *err)
{
    AUTO_PACKET struct packet notice = {0};

    if (packet_receive(feed->fd, &notice) < 0)
        return err_sys(err, "hear from the watcher of the logs");
    const char *log = cursor_str(&notice.body);
    if (notice.type == LOG_NOTICE_REMOVED) {
        json_object_del(feed->places, log);
    } else if (notice.type == LOG_NOTICE_COPIED) {
        int64_t copied_ms = (int64_t)cursor_u64(&notice.body);
        new_place(feed, log, MAX(copied_ms, start_date_ms(feed)));
    } else if (notice.fd_count == 1) {
        json_t *place = json_object_get(feed->places, log);
        place = place ?: new_place(feed, log, start_date_ms(feed));
        if (!place)
            return err_set(err, -ENOMEM, "out of memory");
        read_news(place, log, notice.fds[0], take, context);
    }
    return 0;
}

static bool may_have_owner(const struct log_line *line)
{
    return memmem(line->text, line->len, "\"owner\":", strlen("\"owner\":")) != NULL;
}

void log_news_put(struct buffer *out, const struct log_news *news)
{
    const struct log_line *line = &news->line;
    bool is_parsed = may_have_owner(line) || line->len < strlen("{}\n");
    json_auto_t *members = (is_parsed ? log_line_parse(line) : NULL) ?: json_object();

    json_object_set_new(members, "owner", json_string(news->owner));
    AUTO_FREE char *text = json_dumps(members, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!text) {
        out->failed = true;
    } else if (is_parsed) {
        buffer_printf(out, "%s\n", text);
    } else { /* the two objects are joined */
        buffer_put(out, line->text, line->len - strlen("}\n"));
        buffer_printf(out, ",%s\n", text + 1);
    }
}
