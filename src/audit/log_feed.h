/* The new entries of all the logs in a state folder, as they are written.
 *
 *     any writer ── log ── inotify ── the monitor's watcher ── a read-only descriptor ── the feed
 *
 * The watcher (monitor/log_watch.h) only says which log has changed, and parses none. The logs are
 * the queue, so a feed that is read slowly loses nothing and holds up no writer.
 */
#pragma once

#include "audit/log_reader.h"

/* What the watcher sends after its answer. Each begins with str, a task's or a sandbox's id. */
enum log_notice {
    LOG_NOTICE_CHANGED = 1, /* with the log's descriptor */
    LOG_NOTICE_COPIED,      /* u64 the date before which its entries were written on another node */
    LOG_NOTICE_REMOVED,
};

struct log_feed {
    int fd; /* to the watcher */
    int64_t began_date_ms;
    uint64_t began_ms;
    json_t *places; /* by log: how far it has been read, and whose it is */
};

#define LOG_FEED_NONE \
    {                 \
        .fd = -1      \
    }

struct log_news {
    const char *log; /* the id of its task or its sandbox */
    const char *owner;
    struct log_line line;
};

typedef void (*log_news_fn)(void *context, const struct log_news *news);

/* Needs a monitor. After a failure to read, a second call goes on where the feed has stopped. */
int log_feed_open(struct log_feed *feed, struct error *err);
void log_feed_close(struct log_feed *feed);

/* Waits for one log to change, and calls `take` for each new entry. Fails once the watcher has
 * gone.
 */
int log_feed_read(struct log_feed *feed, log_news_fn take, void *context, struct error *err);
/* For another thread: the watcher is to tell of what has been written so far, and then go. */
void log_feed_finish(const struct log_feed *feed);

/* Appends the entry's line, with its owner added. */
void log_news_put(struct buffer *out, const struct log_news *news);
