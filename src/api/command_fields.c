#include "api/command_fields.h"

#include "run/order.h"

#define OUTPUT_MAX_BYTES GIB

static int read_bounds(const json_t *object, struct command_bounds *bounds, struct error *err)
{
    int r = fields_read_quantity(object, "timeout", parse_duration, &bounds->timeout_ms, err);
    if (r < 0)
        return r;
    if (bounds->timeout_ms == 0 || bounds->timeout_ms > RUN_MAX_TIMEOUT_MS)
        return err_set(err, -ERANGE, "\"timeout\" is in seconds, and must be from 1 ms to a year");
    r = fields_read_quantity(object, "max_output", parse_size, &bounds->max_output, err);
    if (r < 0)
        return r;
    if (bounds->max_output > OUTPUT_MAX_BYTES)
        return err_set(err, -ERANGE, "\"max_output\" may be at most %s; write the rest to a file",
                       format_size(OUTPUT_MAX_BYTES).text);
    return 0;
}

int command_fields_check(json_t *object, const struct field *fields,
                         struct command_bounds *ret_bounds, struct error *err)
{
    static const struct run usual = RUN_DEFAULT;

    if (json_is_string(json_object_get(object, "command")))
        return err_set(err, -EINVAL,
                       "\"command\" must be a list of words, like [\"ls\", \"-l\"]; for a line of "
                       "shell, write [\"sh\", \"-c\", \"ls -l\"]");
    int r = fields_check(object, fields, "", err);
    if (r < 0)
        return r;
    const json_t *command = json_object_get(object, "command");
    r = fields_check_words(command, "command", err);
    if (r < 0)
        return r;
    if (command && !*json_text_at(command, 0))
        return err_set(err, -EINVAL, "\"command\" must begin with the name of a program");
    if (json_object_get(object, "stdin") && json_object_get(object, "stdin_base64"))
        return err_set(err, -EINVAL, "give only one of \"stdin\" and \"stdin_base64\"");
    *ret_bounds = (struct command_bounds){usual.timeout_ms, usual.max_output};
    return read_bounds(object, ret_bounds, err);
}
