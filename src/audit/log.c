#include "audit/log.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"

#include <inttypes.h>
#include <sys/file.h>

#define LINE_START "{\"event\":\""

int journal_open(struct journal *journal, int fd, const char *task, const char *sandbox,
                 struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    /* A lock belongs to an open file, and would be shared with a mere copy of the descriptor. */
    path_format(path, "/proc/self/fd/%d", fd);
    *journal = (struct journal){.fd = open(path, O_RDWR | O_CLOEXEC)};
    if (journal->fd < 0 || fstat(journal->fd, &info) < 0)
        return err_sys(err, "open the task's log");
    journal->is_stored = info.st_nlink > 0;
    snprintf(journal->task, sizeof(journal->task), "%s", task);
    snprintf(journal->sandbox, sizeof(journal->sandbox), "%s", sandbox);
    return 0;
}

void journal_close(struct journal *journal)
{
    close_fd(&journal->fd);
}

static json_t *parse(const void *line, size_t len)
{
    return json_loadb(line, len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
}

/* `len` leaves out the line break. */
static void link_line(struct chain *chain, const json_t *entry, const void *line, size_t len)
{
    chain->entries = (uint64_t)json_get_int(entry, "seq") + 1;
    chain->holds = labels_stored(json_object_get(entry, "holds"));
    chain->head = digest_of(line, len);
}

/* Bytes after the last line break are from a writer that died before it could acknowledge them. */
static int read_last_line(struct journal *journal, uint64_t size, struct error *err)
{
    AUTO_BUFFER struct buffer tail = {0};
    const uint8_t *end = NULL, *start = NULL;
    size_t window = 0;

    while (!start && window < size) {
        window = MIN(MAX(4 * window, 4 * KIB), size);
        if (size > JOURNAL_MAX_BYTES || !buffer_reserve(&tail, window) ||
            read_exactly_at(journal->fd, tail.data, window, size - window) < 0)
            return err_set(err, -EIO, "the log of the task %s cannot be read", journal->task);
        end = memrchr(tail.data, '\n', window);
        start = end ? memrchr(tail.data, '\n', (size_t)(end - tail.data)) : NULL;
    }
    start = start ? start + 1 : tail.data;
    json_auto_t *entry = end ? parse(start, (size_t)(end - start)) : NULL;
    if (!json_is_integer(json_object_get(entry, "seq")))
        return err_set(err, -EBADMSG, "the log of the task %s is damaged", journal->task);
    uint64_t whole = size - window + (uint64_t)(end + 1 - tail.data);
    if (whole < size && ftruncate(journal->fd, (off_t)whole) < 0)
        return err_sys(err, "mend the task's log");
    link_line(&journal->chain, entry, start, (size_t)(end - start));
    journal->chain.size = whole;
    return 0;
}

int journal_lock(struct journal *journal, struct error *err)
{
    struct stat info;
    int r = 0;

    if (journal->locks++ > 0)
        return 0;
    if (TEMP_FAILURE_RETRY(flock(journal->fd, LOCK_EX)) < 0 || fstat(journal->fd, &info) < 0)
        r = err_sys(err, "lock the task's log");
    else if (journal->is_stored && info.st_nlink == 0)
        r = err_set(err, -EPERM, "the task %s has been removed", journal->task);
    else if ((uint64_t)info.st_size != journal->chain.size)
        r = read_last_line(journal, (uint64_t)info.st_size, err);
    if (r < 0)
        journal_unlock(journal);
    return r;
}

void journal_unlock(struct journal *journal)
{
    if (--journal->locks == 0)
        flock(journal->fd, LOCK_UN);
}

int journal_refresh(struct journal *journal, struct error *err)
{
    int r = journal_lock(journal, err);

    if (r == 0)
        journal_unlock(journal);
    return r;
}

static int append(struct journal *journal, const char *event, unsigned labels, json_t *fields,
                  struct error *err)
{
    struct chain *chain = &journal->chain;
    json_auto_t *entry =
        json_pack("{s:s, s:I, s:s, s:s, s:s*}", "event", event, "seq", (json_int_t)chain->entries,
                  "time", clock_format(clock_date_ms()).text, "task", journal->task, "sandbox",
                  *journal->sandbox ? journal->sandbox : NULL);
    AUTO_FREE char *line = NULL;

    if (json_object_update(entry, fields) < 0 ||
        json_object_update_new(entry, json_pack("{s:o, s:s}", "holds",
                                                labels_to_json(chain->holds | labels), "previous",
                                                chain->head.text)) < 0 ||
        !(line = json_dumps(entry, JSON_COMPACT | JSON_ENSURE_ASCII)))
        return err_set(err, -ENOMEM, "an entry for the task's log cannot be made");
    size_t len = strlen(line);
    if (chain->size + len >= JOURNAL_MAX_BYTES)
        return err_set(err, -EFBIG, "the task's log has reached its %s; begin another task",
                       format_size(JOURNAL_MAX_BYTES).text);
    line[len] = '\n';
    if (write_all_at(journal->fd, line, len + 1, chain->size) < 0)
        return err_sys(err, "write the task's log");
    link_line(chain, entry, line, len);
    chain->size += len + 1;
    return 0;
}

int journal_add(struct journal *journal, const char *event, unsigned labels, json_t *fields,
                struct error *err)
{
    json_auto_t *owned = fields;

    int r = journal ? journal_lock(journal, err) : 0;
    if (r < 0 || !journal)
        return r;
    r = append(journal, event, labels, owned, err);
    journal_unlock(journal);
    return r;
}

int journal_sync(const struct journal *journal, struct error *err)
{
    return journal->is_stored && fdatasync(journal->fd) < 0
               ? err_sys(err, "write the task's log to disk")
               : 0;
}

int journal_text(struct journal *journal, struct buffer *text, struct error *err)
{
    int r = journal_refresh(journal, err);
    if (r < 0)
        return r;

    size_t size = journal->chain.size;
    if (!buffer_reserve(text, size) || read_exactly_at(journal->fd, text->data, size, 0) < 0)
        return err_sys(err, "read the task's log");
    text->len = size;
    return 0;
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

int journal_find(struct journal *journal, const char *const *events, json_t *entries,
                 struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = journal_text(journal, &text, err);
    for (size_t at = 0, len; r == 0 && at < text.len; at += len + 1) {
        const char *line = (char *)text.data + at, *end = memchr(line, '\n', text.len - at);
        len = end ? (size_t)(end - line) : text.len - at;
        if (is_among(line, len, events) && json_array_append_new(entries, parse(line, len)) < 0)
            r = err_set(err, -EBADMSG, "the log of the task %s is damaged", journal->task);
    }
    return r;
}

int journal_verify(const struct buffer *text, uint64_t most, json_t *entries,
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
        if (entries && json_array_append(entries, entry) < 0)
            return err_set(err, -ENOMEM, "out of memory");
        link_line(&chain, entry, line, (size_t)(end - line));
        chain.size += (uint64_t)(end - line) + 1;
    }
    *ret_chain = chain;
    return 0;
}
