#include "mcp/results.h"

#include "client/session_link.h"
#include "run/transfer.h"

struct results {
    const struct run *run;
};

struct results *results_new(const struct run *run, const char *name)
{
    struct results *results = calloc(1, sizeof(*results));

    (void)name;
    if (results)
        results->run = run;
    return results;
}

void results_free(struct results *results)
{
    free(results);
}

int results_start(struct results *results, struct sandbox *sandbox, bool keeps_work,
                  struct error *err)
{
    (void)keeps_work;
    if (results->run->inputs.count == 0)
        return 0;
    return transfer_inputs_by(results->run->deputy, sandbox, err);
}

void results_pause(struct results *results)
{
    (void)results;
}

void results_resume(struct results *results, struct sandbox *sandbox, enum results_return how)
{
    (void)results, (void)sandbox, (void)how;
}

void results_after_call(struct results *results, bool may_have_changed, struct buffer *notes)
{
    (void)results, (void)may_have_changed, (void)notes;
}

bool results_has_work(struct results *results)
{
    (void)results;
    return false;
}

int results_export(struct results *results, struct sandbox *sandbox, const char *name,
                   struct http_link *link, struct buffer *notes, struct error *err)
{
    (void)results, (void)sandbox, (void)name, (void)link, (void)notes;
    return err_set(err, -ENOSYS, "files go to the user only at the end");
}

int results_finish(struct results *results, struct sandbox *sandbox, struct run_report *report,
                   struct error *err)
{
    const struct run *run = results->run;
    AUTO_BUFFER struct buffer closed = {0};
    struct error ignored;

    if ((run->out_fd < 0 && !run->patch) || !*sandbox->name)
        return 0;
    /* Its processes may still be running, and must not fetch what the artifacts' labels would miss.
     */
    buffer_put_str(&closed, "");
    buffer_put_u32(&closed, true);
    session_ask(sandbox->home, sandbox->name, SESSION_POLICY, &closed, NULL, &ignored);
    int r = session_label(sandbox->home, sandbox->name, 0, &sandbox->labels, err);
    if (r < 0)
        return r;
    return run_collect(run, sandbox, report, err);
}

void results_describe(const struct run *run, struct buffer *text)
{
    if (run->out_fd >= 0)
        buffer_printf(text, " Files that you make there go to the user at the end.");
}
