#include "mcp/mcp_session.h"

#include "audit/budget.h"
#include "base/io.h"
#include "base/text.h"
#include "client/log_entries.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "run/transfer.h"

#define DENIALS_TOLD_MAX 5

static bool is_anothers(const void *unused, const char *name)
{
    (void)unused;
    return !session_is_attached(name);
}

void mcp_session_init(struct mcp_session *mcp, const struct home *home, const struct run *run)
{
    *mcp = (struct mcp_session){.home = home, .run = run, .sandbox = SANDBOX_NONE};
    saved_sweep(home, is_anothers, NULL); /* what one that was killed has left */
}

void mcp_session_done(struct mcp_session *mcp)
{
    sandbox_end(&mcp->sandbox);
    while (mcp->snapshot_count > 0)
        sandbox_snapshot_discard(mcp->home, &mcp->snapshots[--mcp->snapshot_count].saved);
}

int mcp_session_log(const struct mcp_session *mcp, const char *event, json_t *fields,
                    struct error *err)
{
    return log_add(mcp->run->sandbox.log, event, 0, fields, err);
}

static int log_change(const struct mcp_session *mcp, const char *change, const char *snapshot,
                      struct error *err)
{
    return mcp_session_log(mcp, "lifecycle",
                           json_pack("{s:s, s:s*}", "change", change, "snapshot", snapshot), err);
}

/* With all the labels that the task's log had when it was last read. */
static struct sandbox_spec spec_of(const struct mcp_session *mcp)
{
    struct sandbox_spec spec = mcp->run->sandbox;

    spec.is_clone = true;
    spec.labels |= spec.log->chain.labels;
    return spec;
}

static int start(struct mcp_session *mcp, struct error *err)
{
    const struct sandbox_spec spec = spec_of(mcp);
    const struct run *run = mcp->run;
    struct sandbox *sandbox = &mcp->sandbox;

    int r = sandbox_open(sandbox, mcp->home, &spec, err);
    if (r < 0)
        return r;
    mcp->denials_told = 0;
    if (!mcp->was_admitted) {
        r = budget_admit_sandbox(run->task, spec.labels, log_entry_sandbox(&spec, sandbox), err);
        if (r < 0)
            return r;
        mcp->was_admitted = true;
    }
    if (sandbox->has_no_disk)
        say(SANDBOX_NO_DISK);
    if (run->inputs.count == 0)
        return 0;
    return transfer_inputs_by(run->deputy, sandbox, err);
}

int mcp_session_prepare(struct mcp_session *mcp, struct error *err)
{
    struct log *log = mcp->run->sandbox.log;

    int r = log_refresh(log, err);
    if (r < 0)
        return r;
    if (!*mcp->sandbox.name) {
        r = start(mcp, err);
        if (r < 0) {
            sandbox_end(&mcp->sandbox);
            return r;
        }
    }
    return session_label(mcp->home, mcp->sandbox.name, log->chain.labels, &mcp->sandbox.labels,
                         err);
}

bool mcp_session_is_lost(struct mcp_session *mcp, enum ending *ret_ending)
{
    struct error ignored;

    if (!*mcp->sandbox.name ||
        session_label(mcp->home, mcp->sandbox.name, 0, &mcp->sandbox.labels, &ignored) != -ESRCH)
        return false;
    *ret_ending = ending_find(mcp->home, mcp->sandbox.name, &(int64_t){0});
    log_change(mcp, "lost", NULL, &ignored);
    sandbox_end(&mcp->sandbox);
    return true;
}

void mcp_session_tell_denials(struct mcp_session *mcp, struct buffer *text)
{
    const struct denials *denials = &mcp->sandbox.denials;

    if (!*mcp->sandbox.name)
        return;
    sandbox_fetch_denials(&mcp->sandbox);
    size_t end = MIN(denials->count, mcp->denials_told + DENIALS_TOLD_MAX);
    for (size_t i = mcp->denials_told; i < end; i++) {
        const struct decision *decision = &denials->items[i].decision;
        buffer_printf(text,
                      "[The network denied %s: %s. Do not look for another way out. Go on without "
                      "it, or tell the user%s%s.]\n",
                      denials->items[i].target.text, decision->reason,
                      *decision->flag ? ", who can restart this server with " : "", decision->flag);
    }
    mcp->denials_told = denials->count;
}

int mcp_session_collect(struct mcp_session *mcp, struct run_report *report, struct error *err)
{
    const struct run *run = mcp->run;
    AUTO_BUFFER struct buffer closed = {0};
    struct error ignored;

    if ((run->out_fd < 0 && run->patch_fd < 0) || !*mcp->sandbox.name)
        return 0;
    /* Its processes may still be running, and must not fetch what the artifacts' labels would miss.
     */
    buffer_put_str(&closed, "");
    buffer_put_u32(&closed, true);
    session_ask(mcp->home, mcp->sandbox.name, SESSION_POLICY, &closed, NULL, &ignored);
    int r = session_label(mcp->home, mcp->sandbox.name, 0, &mcp->sandbox.labels, err);
    if (r < 0)
        return r;
    return run_collect(run, &mcp->sandbox, report, err);
}

static struct mcp_snapshot *find(struct mcp_session *mcp, const char *name)
{
    for (size_t i = mcp->snapshot_count; i-- > 0;) {
        if (!name || str_equal(mcp->snapshots[i].name, name))
            return &mcp->snapshots[i];
    }
    return NULL;
}

int mcp_session_snapshot(struct mcp_session *mcp, const char *name, const struct mcp_snapshot **ret,
                         struct error *err)
{
    struct mcp_snapshot *old = find(mcp, name), *end = mcp->snapshots + mcp->snapshot_count;
    bool memory = mcp->run->sandbox.tier->save != NULL;
    struct mcp_snapshot new;

    if (!old && mcp->snapshot_count == SNAPSHOTS_MAX)
        return err_set(
            err, -E2BIG,
            "there are %d snapshots already; give the name of one to replace, such as '%s'",
            SNAPSHOTS_MAX, mcp->snapshots[0].name);
    snprintf(new.name, sizeof(new.name), "%s", name);
    int r = sandbox_snapshot_take(&mcp->sandbox, memory, 0, &new.saved, err);
    if (r < 0)
        return r;
    r = log_change(mcp, "snapshotted", name, err);
    if (r < 0) {
        sandbox_snapshot_discard(mcp->home, &new.saved);
        return r;
    }
    if (old) {
        sandbox_snapshot_discard(mcp->home, &old->saved);
        memmove(old, old + 1, (size_t)(end - old - 1) * sizeof(*old));
        mcp->snapshot_count--;
    }
    mcp->snapshots[mcp->snapshot_count] = new;
    *ret = &mcp->snapshots[mcp->snapshot_count++];
    return 0;
}

static int refuse_unknown_snapshot(const struct mcp_session *mcp, struct error *err)
{
    AUTO_BUFFER struct buffer names = {0};

    for (size_t i = 0; i < mcp->snapshot_count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "the snapshots are: ", mcp->snapshots[i].name);
    return err_set(err, -ENOENT, "there is no such snapshot; %s",
                   names.len ? buffer_text(&names) : "take one first, with the snapshot tool");
}

int mcp_session_roll_back(struct mcp_session *mcp, const char *name,
                          const struct mcp_snapshot **ret, struct error *err)
{
    const struct mcp_snapshot *snapshot = find(mcp, name);

    if (!snapshot)
        return refuse_unknown_snapshot(mcp, err);
    int r = log_refresh(mcp->run->sandbox.log, err);
    if (r < 0)
        return r;
    const struct sandbox_spec spec = spec_of(mcp);
    r = sandbox_roll_back(&mcp->sandbox, mcp->home, &spec, &snapshot->saved, err);
    if (r < 0)
        return r;
    mcp->denials_told = 0;
    *ret = snapshot;
    return log_change(mcp, "rolled_back", snapshot->name, err);
}
