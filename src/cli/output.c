#include "cli/output.h"

#include "base/io.h"
#include "base/text.h"

int output_take(void *context, enum lane lane, const void *data, size_t len, struct error *err)
{
    struct output *output = context;
    struct buffer *kept = &output->kept[lane];
    AUTO_BUFFER struct buffer inert = {0};
    int fd = lane == LANE_OUT ? STDOUT_FILENO : STDERR_FILENO;

    if (output->capture) {
        buffer_put(kept, data, len);
        return kept->failed ? err_set(err, -ENOMEM, "out of memory; lower --max-output") : 0;
    }
    if ((len > 0 || kept->len > 0) && isatty(fd)) {
        buffer_put(kept, data, len);
        size_t whole = kept->len - (len > 0 ? text_unfinished(kept->data, kept->len) : 0);
        text_escape(&inert, kept->data, whole, TEXT_OUTPUT);
        buffer_consume(kept, whole);
        data = inert.data;
        len = inert.len;
    }
    return write_all(fd, data, len) < 0 ? err_sys(err, "write the command's output") : 0;
}

void output_done(struct output *output)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        buffer_done(&output->kept[lane]);
}
