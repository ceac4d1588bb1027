#include "audit/log_reader.h"

#define READ_BYTES (128 * KIB)
#define HEAD_BYTES 256 /* hold the members that every entry begins with */

/* Copies what follows `opening` up to the byte `end`. Returns where the next member begins. */
static const char *take_member(const char *at, const char *opening, char end, char *value,
                               size_t size)
{
    if (!str_starts(at, opening))
        return at;
    at += strlen(opening);
    const char *stop = strchrnul(at, end);
    size_t len = MIN((size_t)(stop - at), size - 1);

    memcpy(value, at, len);
    value[len] = '\0';
    return stop + (*stop == '"');
}

static void read_head(struct log_line *line)
{
    char head[HEAD_BYTES] = "", seq[24] = "", task[LOG_ID_BYTES];
    const char *at = memcpy(head, line->text, MIN(line->len, sizeof(head) - 1));

    at = take_member(at, "{\"event\":\"", '"', line->event, sizeof(line->event));
    at = take_member(at, ",\"seq\":", ',', seq, sizeof(seq));
    at = take_member(at, ",\"time\":\"", '"', line->time, sizeof(line->time));
    at = take_member(at, ",\"task\":\"", '"', task, sizeof(task));
    take_member(at, ",\"sandbox\":\"", '"', line->sandbox, sizeof(line->sandbox));
    line->seq = strtoull(seq, NULL, 10);
}

/* Returns 1 if it then holds a whole line. An unfinished one is always read afresh, because the
 * next writer replaces what a dead one has left. */
static int refill(struct log_reader *reader, struct error *err)
{
    for (size_t wanted = READ_BYTES;; wanted *= 4) {
        reader->held.len = reader->used = 0;
        uint8_t *room = buffer_reserve(&reader->held, wanted);
        if (!room)
            return err_set(err, -ENOMEM, "out of memory");
        ssize_t got = TEMP_FAILURE_RETRY(pread(reader->fd, room, wanted, (off_t)reader->offset));
        if (got < 0)
            return err_sys(err, "read a log");
        const uint8_t *last = memrchr(room, '\n', (size_t)got);
        reader->held.len = last ? (size_t)(last + 1 - room) : 0;
        if (last || (size_t)got < wanted)
            return last != NULL;
        if (wanted >= LOG_MAX_BYTES)
            return err_set(err, -EBADMSG, "a log is damaged");
    }
}

static int next_line(struct log_reader *reader, struct log_line *line, struct error *err)
{
    int r = reader->used < reader->held.len ? 1 : refill(reader, err);
    if (r <= 0)
        return r;

    const char *start = (char *)reader->held.data + reader->used;
    const char *end = rawmemchr(start, '\n');
    *line = (struct log_line){.text = start, .len = (size_t)(end + 1 - start)};
    read_head(line);
    reader->used += line->len;
    reader->offset += line->len;
    return 1;
}

int log_reader_next(struct log_reader *reader, struct log_line *line, struct error *err)
{
    do {
        int r = next_line(reader, line, err);
        if (r <= 0)
            return r;
    } while (reader->sandbox && !str_equal(line->sandbox, reader->sandbox));

    if (str_equal(line->event, "lifecycle")) {
        json_auto_t *entry = log_line_parse(line);
        reader->has_ended = json_object_get(entry, "cause") != NULL;
    }
    return 1;
}

void log_reader_done(struct log_reader *reader)
{
    buffer_done(&reader->held);
}

json_t *log_line_parse(const struct log_line *line)
{
    return json_loadb(line->text, line->len, JSON_ALLOW_NUL, NULL);
}

json_t *log_read_first(const struct log *log)
{
    AUTO_LOG_READER reader = {.fd = log->fd};
    struct log_line line;
    struct error ignored;

    return log_reader_next(&reader, &line, &ignored) > 0 ? log_line_parse(&line) : NULL;
}
