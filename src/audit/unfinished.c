#include "audit/unfinished.h"

#include "base/io.h"

#define UNFINISHED_MAX 4096
#define EVENT(name) "{\"event\":\"" name "\""
#define SANDBOX_KEY "\"sandbox\":\""

struct unfinished {
    json_t *commands;  /* lines, by their numbers */
    json_t *sandboxes; /* an object, used as a set of ids */
};

static void unfinished_done(struct unfinished *found)
{
    json_decref(found->commands);
    json_decref(found->sandboxes);
}

/* Returns what follows the first `key`, or "". A quote inside a string is escaped, so nobody's text
 * can pass for a key. */
static const char *after(const char *line, const char *key)
{
    const char *found = strstr(line, key);

    return found ? found + strlen(key) : "";
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* The commands of a `cloche run`, and those of an earlier release, have no handle. */
static void take_line(struct unfinished *found, const char *line, const char *id)
{
    size_t id_len = strcspn(id, "\"");

    if (str_starts(line, EVENT("result"))) {
        const char *seq = after(line, "\"command\":");
        json_object_deln(found->commands, seq, count_digits(seq));
    } else if (str_starts(line, EVENT("command")) && *after(line, "\"handle\":") &&
               json_object_size(found->commands) < UNFINISHED_MAX) {
        const char *seq = after(line, "\"seq\":");
        json_object_setn_new(found->commands, seq, count_digits(seq), json_string_nocheck(line));
    } else if (str_starts(line, EVENT("lifecycle")) && *after(line, "\"cause\":")) {
        json_object_deln(found->sandboxes, id, id_len);
    } else if (str_starts(line, EVENT("lifecycle")) || str_starts(line, EVENT("sandbox"))) {
        json_object_setn_new(found->sandboxes, id, id_len, json_true());
    }
}

static int read_log(const struct log *log, const char *prefix, struct unfinished *found,
                    struct error *err)
{
    AUTO_CLOSE int fd = fcntl(log->fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FCLOSE FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
    AUTO_FREE char *line = NULL;
    size_t room = 0;

    *found = (struct unfinished){json_object(), json_object()};
    if (!stream)
        return err_sys(err, "read the log");
    take_fd(&fd);
    rewind(stream);
    while (getline(&line, &room, stream) > 0) {
        const char *id = after(line, SANDBOX_KEY);
        if (*id && str_starts(id, prefix))
            take_line(found, line, id);
    }
    return 0;
}

int unfinished_find_commands(const struct log *log, const char *prefix, json_t *lines,
                             struct error *err)
{
    AUTO(unfinished_done) struct unfinished found = {0};
    const char *seq;
    json_t *line;

    int r = read_log(log, prefix, &found, err);
    json_object_foreach (found.commands, seq, line)
        json_array_append(lines, line);
    return r;
}

/* Releases `fields`. */
static int add_for(struct log *log, const char *id, const char *event, json_t *fields,
                   struct error *err)
{
    snprintf(log->sandbox, sizeof(log->sandbox), "%.*s", (int)strcspn(id, "\""), id);
    return log_add(log, event, 0, fields, err);
}

int unfinished_end_all(struct log *log, const char *prefix, const char *cause, struct error *err)
{
    AUTO(unfinished_done) struct unfinished found = {0};
    const char *key;
    json_t *value;

    int r = read_log(log, prefix, &found, err);
    if (r < 0)
        return r;
    json_object_foreach (found.commands, key, value) {
        json_t *fields = json_pack("{s:n, s:s, s:I}", "exit_code", "ended_by", "end", "command",
                                   (json_int_t)strtoll(key, NULL, 10));
        r = add_for(log, after(json_string_value(value), SANDBOX_KEY), "result", fields, err);
        if (r < 0)
            return r;
    }
    json_object_foreach (found.sandboxes, key, value) {
        r = add_for(log, key, "lifecycle",
                    json_pack("{s:s, s:s}", "change", "lost", "cause", cause), err);
        if (r < 0)
            return r;
    }
    return 0;
}
