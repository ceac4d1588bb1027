#include "run/questions.h"

#include "base/text.h"

#define LOOK_EVERY_MS 200

void questions_begin(struct log_reader *reader, const struct log *log)
{
    if (log)
        *reader =
            (struct log_reader){.fd = log->fd, .offset = log->chain.size, .sandbox = log->sandbox};
    else
        *reader = (struct log_reader){.fd = -1};
}

int questions_tell(struct log_reader *reader)
{
    struct error ignored; /* 'cloche approvals' still shows them */
    struct log_line line;

    if (reader->fd < 0)
        return -1;
    while (log_reader_next(reader, &line, &ignored) > 0) {
        json_auto_t *entry = str_equal(line.event, "ask") ? log_line_parse(&line) : NULL;
        const char *target = json_get_text(json_object_get(entry, "action"), "target", NULL);
        if (target)
            say("a connection to %s waits for a person; see 'cloche approvals'", target);
    }
    return LOOK_EVERY_MS;
}
