#include "mcp/mcp_session.h"

#include "audit/recorder.h"
#include "base/process.h"
#include "base/text.h"
#include "client/remote_sandbox.h"
#include "client/saved.h"
#include "template/store.h"

#include <ctype.h>

static bool is_anothers(const void *unused, const char *name)
{
    (void)unused;
    return !session_is_attached(name);
}

/* A template that cannot be opened is reported when a sandbox starts. */
static void look_at_template(struct mcp_common *common)
{
    struct error ignored;
    AUTO_IMAGE(image);

    if (common->run->remote) {
        snprintf(common->workdir, sizeof(common->workdir), "%s", common->run->remote->workdir);
        return;
    }
    if (template_open(common->home, common->run->sandbox.template, &image, &ignored) < 0)
        return;
    snprintf(common->workdir, sizeof(common->workdir), "%s", image.workdir);
    common->image = image.id;
}

int mcp_session_init(struct mcp_session *mcp, const struct home *home, const struct run *run,
                     struct error *err)
{
    mcp->common = (struct mcp_common){home, run, .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(mcp->common.first_id, run->task->log.sandbox, sizeof(mcp->common.first_id));
    look_at_template(&mcp->common);
    saved_sweep(home, is_anothers, NULL); /* what one that was killed has left */
    process_raise_file_limit();           /* each snapshot and background command holds a few */

    for (mcp->box_count = 0; mcp->box_count < SANDBOXES_MAX;) {
        int r = mcp_sandbox_init(&mcp->boxes[mcp->box_count++], &mcp->common, err);
        if (r < 0)
            return r;
    }
    snprintf(mcp->boxes[0].name, sizeof(mcp->boxes[0].name), SANDBOX_DEFAULT);
    return 0;
}

void mcp_session_done(struct mcp_session *mcp)
{
    while (mcp->box_count > 0)
        mcp_sandbox_done(&mcp->boxes[--mcp->box_count]);
    recorder_flush(NULL);
}

/* It becomes part of the names of the host's files, where letter case may not count. */
static bool take_name(const json_t *given, char name[SANDBOX_NAME_MAX + 1])
{
    size_t len = json_string_length(given);

    if (len == 0) {
        snprintf(name, SANDBOX_NAME_MAX + 1, SANDBOX_DEFAULT);
        return !given || json_is_null(given) || json_is_string(given);
    }
    if (len > SANDBOX_NAME_MAX)
        return false;
    for (size_t i = 0; i <= len; i++)
        name[i] = (char)tolower((uint8_t)json_string_value(given)[i]);
    return strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-") == len;
}

static int refuse_another(const struct mcp_session *mcp, struct error *err)
{
    AUTO_BUFFER struct buffer names = {0};

    for (size_t i = 0; i < SANDBOXES_MAX; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", mcp->boxes[i].name);
    return err_set(err, -E2BIG,
                   "there can be %d sandboxes, and these are open: %s. Use one of yours, or free "
                   "it with close_sandbox; ask the user before you close another chat's",
                   SANDBOXES_MAX, buffer_text(&names) ?: "");
}

int mcp_session_find(struct mcp_session *mcp, const json_t *name, struct mcp_sandbox **ret,
                     struct error *err)
{
    struct mcp_sandbox *unused = NULL;
    char wanted[SANDBOX_NAME_MAX + 1];

    if (!take_name(name, wanted))
        return err_set(err, -EINVAL,
                       "a sandbox's name has up to %d letters, digits, hyphens and underscores",
                       SANDBOX_NAME_MAX);
    for (struct mcp_sandbox *box = mcp->boxes; box < mcp->boxes + SANDBOXES_MAX; box++) {
        if (str_equal(box->name, wanted)) {
            *ret = box;
            return 0;
        }
        if (!unused && !*box->name)
            unused = box;
    }
    if (!unused)
        return refuse_another(mcp, err);
    snprintf(unused->name, sizeof(unused->name), "%s", wanted);
    *ret = unused;
    return 0;
}

void mcp_session_let_go(struct mcp_session *mcp, struct mcp_sandbox *box)
{
    if (box != mcp->boxes && !box->results)
        *box->name = '\0';
}

int mcp_session_collect(struct mcp_session *mcp, struct run_report *report, struct error *err)
{
    int first = 0;

    for (struct mcp_sandbox *box = mcp->boxes; box < mcp->boxes + SANDBOXES_MAX; box++) {
        struct error failure;
        int r = mcp_sandbox_finish(box, report, &failure);
        if (r < 0 && box != mcp->boxes)
            err_record_wrap(&failure, r, "the sandbox '%s'", box->name);
        if (r < 0 && first < 0)
            say("%s", failure.text);
        else if (r < 0)
            first = err_set(err, r, "%s", failure.text);
    }
    return first;
}
