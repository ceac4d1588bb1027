#include "audit/log.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "wire/monitor_link.h"
#include "wire/tunnel.h"

#include <inttypes.h>
#include <sys/file.h>

#define LINE_START "{\"event\":\""
#define KEPT_FOR_THE_END_BYTES (64 * KIB)

static const char *whose(const struct log *log)
{
    return log->is_own ? "sandbox" : "task";
}

static uint64_t most_bytes(const struct log *log)
{
    return log->is_own ? LOG_OWN_MAX_BYTES : LOG_MAX_BYTES;
}

bool log_is_sandbox_id(const char *id)
{
    return strspn(id, "0123456789abcdef") == LOG_SANDBOX_DIGITS && !id[LOG_SANDBOX_DIGITS];
}

void log_adopt(struct log *log, int fd, const char *task, const char *sandbox)
{
    *log = (struct log){fd, .is_stored = true, .is_own = log_is_sandbox_id(task)};
    snprintf(log->task, sizeof(log->task), "%s", task);
    snprintf(log->sandbox, sizeof(log->sandbox), "%s", log->is_own ? task : sandbox);
}

/* A lock belongs to an open file, and would be shared with a mere copy of the descriptor. */
static int reopen(int fd, int flags)
{
    char path[PATH_MAX];

    path_format(path, "/proc/self/fd/%d", fd);
    return open(path, flags | O_CLOEXEC);
}

int log_open(struct log *log, int fd, const char *task, const char *sandbox, struct error *err)
{
    struct stat info;

    /* A monitor's client may ignore the lock. If another writer's line could then land on the start
     * of the client's, the rest of that would pass for a line of its own, such as a grant. */
    log_adopt(log, reopen(fd, O_RDWR | O_APPEND), task, sandbox);
    if (log->fd < 0 || fstat(log->fd, &info) < 0)
        return err_sys(err, "open the %s's log", whose(log));
    log->is_stored = info.st_nlink > 0;
    return 0;
}

void log_close(struct log *log)
{
    close_fd(&log->fd);
}

int log_give_up_writing(struct log *log, struct error *err)
{
    int fd = reopen(log->fd, O_RDONLY);

    if (fd < 0)
        return err_sys(err, "open the %s's log for reading", whose(log));
    close_fd(&log->fd);
    log->fd = fd;
    log->is_read_only = true;
    return 0;
}

static json_t *parse(const void *line, size_t len)
{
    return json_loadb(line, len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
}

/* `len` leaves out the line break. */
static void link_line(struct chain *chain, const json_t *entry, const void *line, size_t len)
{
    chain->entries = (uint64_t)json_get_int(entry, "seq") + 1;
    chain->labels = labels_stored(json_object_get(entry, "holds"));
    chain->head = digest_of(line, len);
}

static bool link_parsed_line(struct chain *chain, const uint8_t *line, size_t len)
{
    json_auto_t *entry = parse(line, len);

    if (!json_is_integer(json_object_get(entry, "seq")))
        return false;
    link_line(chain, entry, line, len);
    return true;
}

/* Every keeper, which is root, reads the last line of an own log, and the API may have written
 * that. So it is not parsed: the number is at its start, and the labels are at its end. */
static bool link_unparsed_line(struct chain *chain, const uint8_t *line, size_t len)
{
    char start[64], end[128];
    size_t end_len = MIN(len, sizeof(end) - 1);

    snprintf(start, sizeof(start), "%.*s", (int)MIN(len, sizeof(start)), line);
    snprintf(end, sizeof(end), "%.*s", (int)end_len, line + len - end_len);
    const char *seq = strstr(start, "\"seq\":"), *holds = strstr(end, "\"holds\":[");
    if (!seq || !holds)
        return false;
    chain->entries = strtoull(seq + strlen("\"seq\":"), NULL, 10) + 1;
    chain->labels = (strstr(holds, "\"untrusted\"") ? LABEL_UNTRUSTED : 0) |
                    (strstr(holds, "\"private\"") ? LABEL_PRIVATE : 0);
    chain->head = digest_of(line, len);
    return true;
}

/* Bytes after the last line break are from a writer that died before it could acknowledge them. */
static int read_last_line(struct log *log, uint64_t size, struct error *err)
{
    AUTO_BUFFER struct buffer tail = {0};
    const uint8_t *end = NULL, *start = NULL;
    size_t window = 0;

    while (!start && window < size) {
        window = MIN(MAX(4 * window, 4 * KIB), size);
        if (size > most_bytes(log) || !buffer_reserve(&tail, window) ||
            read_exactly_at(log->fd, tail.data, window, size - window) < 0)
            return err_set(err, -EIO, "the log of the %s %s cannot be read", whose(log), log->task);
        end = memrchr(tail.data, '\n', window);
        start = end ? memrchr(tail.data, '\n', (size_t)(end - tail.data)) : NULL;
    }
    start = start ? start + 1 : tail.data;
    __auto_type link_last = log->is_own ? link_unparsed_line : link_parsed_line;
    if (!end || !link_last(&log->chain, start, (size_t)(end - start)))
        return err_set(err, -EBADMSG, "the log of the %s %s is damaged", whose(log), log->task);
    uint64_t whole = size - window + (uint64_t)(end + 1 - tail.data);
    if (whole < size && !log->is_read_only && ftruncate(log->fd, (off_t)whole) < 0)
        return err_sys(err, "mend the %s's log", whose(log));
    log->chain.size = whole;
    return 0;
}

int log_lock(struct log *log, struct error *err)
{
    struct stat info;
    int r = 0;

    if (log->locks++ > 0)
        return 0;
    if (TEMP_FAILURE_RETRY(flock(log->fd, LOCK_EX)) < 0 || fstat(log->fd, &info) < 0)
        r = err_sys(err, "lock the %s's log", whose(log));
    else if (log->is_stored && info.st_nlink == 0)
        r = err_set(err, -EPERM, "the %s %s has been removed", whose(log), log->task);
    else if ((uint64_t)info.st_size != log->chain.size)
        r = read_last_line(log, (uint64_t)info.st_size, err);
    if (r < 0)
        log_unlock(log);
    return r;
}

void log_unlock(struct log *log)
{
    if (--log->locks == 0)
        flock(log->fd, LOCK_UN);
}

int log_refresh(struct log *log, struct error *err)
{
    int r = log_lock(log, err);

    if (r == 0)
        log_unlock(log);
    return r;
}

/* In one call, so that no other line can come between its parts. */
static int write_whole(const struct log *log, const char *line, size_t len, struct error *err)
{
    ssize_t written = TEMP_FAILURE_RETRY(write(log->fd, line, len));

    if (written < 0)
        return err_sys(err, "write the %s's log", whose(log));
    if ((size_t)written == len)
        return 0;
    if (ftruncate(log->fd, lseek(log->fd, 0, SEEK_CUR) - written) < 0)
        return err_sys(err, "mend the %s's log", whose(log));
    return err_set(err, -ENOSPC, "write the %s's log: %s", whose(log), strerror(ENOSPC));
}

static int write_line(const struct log *log, const char *line, size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    if (!log->is_read_only)
        return write_whole(log, line, len, err);
    buffer_put_str(&body, log->task);
    buffer_put_u64(&body, log->chain.size);
    buffer_put(&body, line, len);
    return monitor_ask(MONITOR_LOG_APPEND, &body, NULL, err);
}

/* The next entry, with its line break. */
static int make_line(const struct log *log, const char *event, unsigned labels, json_t *fields,
                     struct buffer *line, struct error *err)
{
    const struct chain *chain = &log->chain;
    json_auto_t *entry =
        json_pack("{s:s, s:I, s:s, s:s*, s:s*}", "event", event, "seq", (json_int_t)chain->entries,
                  "time", clock_format(clock_date_ms()).text, "task",
                  log->is_own ? NULL : log->task, "sandbox", *log->sandbox ? log->sandbox : NULL);
    AUTO_FREE char *text = NULL;

    if (json_object_update(entry, fields) < 0 ||
        json_object_update_new(entry, json_pack("{s:o, s:s}", "holds",
                                                labels_to_json(chain->labels | labels), "previous",
                                                chain->head.text)) < 0 ||
        !(text = json_dumps(entry, JSON_COMPACT | JSON_ENSURE_ASCII)))
        return err_set(err, -ENOMEM, "an entry for the %s's log cannot be made", whose(log));
    buffer_put(line, text, strlen(text));
    buffer_put(line, "\n", 1);
    return line->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int log_make_first_line(const char *id, unsigned labels, json_t *fields, struct buffer *line,
                        struct error *err)
{
    json_auto_t *owned = fields;
    struct log log;

    log_adopt(&log, -1, id, id);
    return make_line(&log, "sandbox", labels, owned, line, err);
}

static int append(struct log *log, const char *event, unsigned labels, json_t *fields,
                  struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    struct chain *chain = &log->chain;
    uint64_t kept = log->is_own && !str_equal(event, "lifecycle") ? KEPT_FOR_THE_END_BYTES : 0;

    int r = make_line(log, event, labels, fields, &line, err);
    if (r < 0)
        return r;
    if (chain->size + line.len + kept > most_bytes(log))
        return err_set(err, -EFBIG, "the %s's log has reached its %s; begin another %s", whose(log),
                       format_size(most_bytes(log)).text, whose(log));
    r = write_line(log, (char *)line.data, line.len, err);
    if (r < 0)
        return r;
    chain->entries++;
    chain->labels |= labels & LABELS_ALL;
    chain->head = digest_of(line.data, line.len - 1);
    chain->size += line.len;
    return 0;
}

/* To wait for each would cost a round trip for every file. A task's log must have a command before
 * it runs, and the server then tells of any earlier entry that it could not write. */
static int report(struct log *log, const char *event, unsigned labels, const json_t *fields,
                  struct error *err)
{
    AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT);
    AUTO_BUFFER struct buffer body = {0};

    if (!text)
        return err_set(err, -ENOMEM, "an entry for the %s's log cannot be made", whose(log));
    buffer_put_str(&body, log->sandbox);
    buffer_put_u64(&body, log->chain.entries++);
    buffer_put_str(&body, event);
    buffer_put_u32(&body, labels);
    buffer_put_str(&body, text);
    if (body.len > TUNNEL_PACKET_MAX_BYTES)
        return log->is_own ? 0 : err_set(err, -EFBIG, "an entry for the task's log is too large");
    if (!log->is_own && str_equal(event, "command"))
        return monitor_ask(MONITOR_REMOTE_ENTRY, &body, NULL, err);
    return monitor_tell(MONITOR_REMOTE_ENTRY, &body, err);
}

int log_add(struct log *log, const char *event, unsigned labels, json_t *fields, struct error *err)
{
    json_auto_t *owned = fields;

    if (log && log->is_remote)
        return report(log, event, labels, owned, err);
    int r = log ? log_lock(log, err) : 0;
    if (r < 0 || !log)
        return r;
    r = append(log, event, labels, owned, err);
    log_unlock(log);
    return r;
}

int log_sync(const struct log *log, struct error *err)
{
    return log->is_stored && fdatasync(log->fd) < 0
               ? err_sys(err, "write the %s's log to disk", whose(log))
               : 0;
}

static int read_from(struct log *log, uint64_t offset, struct buffer *text, struct error *err)
{
    int r = log_refresh(log, err);
    if (r < 0)
        return r;

    size_t size = log->chain.size - MIN(offset, log->chain.size);
    if (size > 0 &&
        (!buffer_reserve(text, size) || read_exactly_at(log->fd, text->data, size, offset) < 0))
        return err_sys(err, "read the %s's log", whose(log));
    text->len = size;
    return 0;
}

int log_text(struct log *log, struct buffer *text, struct error *err)
{
    return read_from(log, 0, text, err);
}

static bool is_among(const char *line, size_t len, const char *const *events)
{
    for (; *events; events++) {
        size_t end = strlen(LINE_START) + strlen(*events);
        if (len > end && line[end] == '"' &&
            memcmp(line + strlen(LINE_START), *events, strlen(*events)) == 0)
            return true;
    }
    return false;
}

/* Readers find an entry by the start of its line, so that is all that needs a look. */
static bool is_foreign_line(const char *line, size_t len)
{
    size_t start = strlen(LINE_START), end = start;

    if (len <= start || memcmp(line, LINE_START, start) != 0 ||
        memchr(line, '\n', len) != line + len - 1)
        return false;
    while (line[end] >= 'a' && line[end] <= 'z')
        end++;
    return line[end] == '"' && !is_among(line, len, (const char *const[]){"task", NULL});
}

/* Whether the last line break is just before `end`. */
static bool ends_at(const struct log *log, uint64_t end, uint64_t size)
{
    AUTO_BUFFER struct buffer tail = {0};

    if (end == 0 || end > size || size > most_bytes(log))
        return false;
    size_t len = size - end + 1;
    if (!buffer_reserve(&tail, len) || read_exactly_at(log->fd, tail.data, len, end - 1) < 0)
        return false;
    return memrchr(tail.data, '\n', len) == tail.data;
}

int log_append_foreign(const struct log *log, uint64_t end, const char *line, size_t len,
                       struct error *err)
{
    struct stat info;

    if (fstat(log->fd, &info) < 0)
        return err_sys(err, "look at the %s's log", whose(log));
    uint64_t size = (uint64_t)info.st_size;
    if (!is_foreign_line(line, len) || !ends_at(log, end, size) || end + len > most_bytes(log))
        return err_set(err, -EPERM, "the monitor does not add that to the %s's log", whose(log));
    if (end < size && ftruncate(log->fd, (off_t)end) < 0)
        return err_sys(err, "mend the %s's log", whose(log));
    return write_whole(log, line, len, err);
}

int log_find(struct log *log, const char *const *events, json_t *entries, struct error *err)
{
    return log_find_from(log, &(uint64_t){0}, events, entries, err);
}

int log_find_from(struct log *log, uint64_t *offset, const char *const *events, json_t *entries,
                  struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = read_from(log, *offset, &text, err);
    for (size_t at = 0, len; r == 0 && at < text.len; at += len + 1) {
        const char *line = (char *)text.data + at, *end = memchr(line, '\n', text.len - at);
        len = end ? (size_t)(end - line) : text.len - at;
        if (is_among(line, len, events) && json_array_append_new(entries, parse(line, len)) < 0)
            r = err_set(err, -EBADMSG, "the log of the %s %s is damaged", whose(log), log->task);
    }
    *offset += r == 0 ? text.len : 0;
    return r;
}

int log_walk(const struct buffer *text, uint64_t most, log_visit_fn visit, void *context,
             struct chain *ret_chain, struct error *err)
{
    struct chain chain = {0};

    while (chain.size < text->len && chain.entries < most) {
        const uint8_t *line = text->data + chain.size,
                      *end = memchr(line, '\n', text->len - chain.size);
        json_auto_t *entry = end ? parse(line, (size_t)(end - line)) : NULL;
        if ((uint64_t)json_get_int(entry, "seq") != chain.entries ||
            !str_equal(json_get_text(entry, "previous", "?"), chain.head.text))
            return err_set(err, -EBADMSG,
                           "the log has been changed at or just before its line %" PRIu64,
                           chain.entries + 1);
        int r = visit(context, entry, err);
        if (r < 0)
            return r;
        link_line(&chain, entry, line, (size_t)(end - line));
        chain.size += (uint64_t)(end - line) + 1;
    }
    *ret_chain = chain;
    return 0;
}

static int collect(void *entries, json_t *entry, struct error *err)
{
    if (entries && json_array_append(entries, entry) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int log_verify(const struct buffer *text, uint64_t most, json_t *entries, struct chain *ret_chain,
               struct error *err)
{
    return log_walk(text, most, collect, entries, ret_chain, err);
}
