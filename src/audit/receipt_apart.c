/* Root signs logs that the API has added to, and so leaves their parsing to a confined child. */
#include "audit/receipt.h"
#include "jail/child.h"

static int draft_in_child(void *log, struct buffer *draft, struct error *err)
{
    return receipt_draft(log, draft, err);
}

int receipt_make_apart(const struct home *home, struct log *log, struct buffer *envelope,
                       struct error *err)
{
    const struct child_job job = {"the log's reader",         draft_in_child, log, &log->fd, 1,
                                  &privilege_only_descriptors};
    AUTO_BUFFER struct buffer draft = {0};

    int r = log->is_read_only ? 0 : log_give_up_writing(log, err);
    if (r < 0)
        return r;
    r = child_call(&job, &draft, err);
    if (r < 0)
        return r;
    return receipt_sign(home, &draft, envelope, err);
}
