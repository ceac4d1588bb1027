#include "mcp/mcp_session.h"

#include "audit/budget.h"
#include "base/io.h"
#include "base/text.h"
#include "client/log_entries.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "run/transfer.h"
#include "tiers/runtime_copy.h"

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

static struct saved saved_of(const struct mcp_snapshot *snapshot)
{
    return (struct saved){snapshot->image.text, snapshot->folder, snapshot->memory};
}

static void discard(const struct mcp_session *mcp, struct mcp_snapshot *snapshot)
{
    struct saved saved = saved_of(snapshot);

    saved_delete(mcp->home, &saved);
    close_fds(snapshot->locks, ARRAY_LEN(snapshot->locks));
}

static void end_sandbox(struct mcp_session *mcp)
{
    if (*mcp->sandbox.name)
        session_end(mcp->home, mcp->sandbox.name);
    sandbox_close(&mcp->sandbox);
    *mcp->sandbox.name = '\0';
    mcp->denials_told = 0;
}

void mcp_session_done(struct mcp_session *mcp)
{
    end_sandbox(mcp);
    while (mcp->snapshot_count > 0)
        discard(mcp, &mcp->snapshots[--mcp->snapshot_count]);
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

/* From a snapshot, or else afresh. It takes the present sandbox's place once it is ready. */
static int start(struct mcp_session *mcp, const struct mcp_snapshot *snapshot, struct error *err)
{
    const struct run *run = mcp->run;
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    struct sandbox_spec spec = run->sandbox;

    spec.is_clone = true;
    spec.labels |= spec.log->chain.labels;
    if (snapshot) {
        spec.limits = snapshot->limits;
        spec.image = snapshot->image.text;
        spec.saved = snapshot->memory ? snapshot->folder : NULL;
        spec.runtime_copy = snapshot->memory ? snapshot->runtime_copy.text : NULL;
    }
    int r = sandbox_open(&sandbox, mcp->home, &spec, err);
    if (r == 0 && !mcp->was_admitted)
        r = budget_admit_sandbox(run->task, spec.labels, log_entry_sandbox(&spec, &sandbox), err);
    mcp->was_admitted |= r == 0;
    if (r == 0 && !snapshot && run->inputs.count > 0)
        r = transfer_inputs(&sandbox, &run->inputs, spec.log, err);
    if (r == 0 && snapshot && !snapshot->memory) {
        struct saved saved = saved_of(snapshot);
        r = saved_put_files(mcp->home, &saved, sandbox.name, err);
    }
    if (r < 0)
        return r;
    if (sandbox.has_no_disk && !snapshot)
        say(SANDBOX_NO_DISK);
    end_sandbox(mcp);
    mcp->sandbox = sandbox;
    sandbox = (struct sandbox)SANDBOX_NONE;
    return 0;
}

int mcp_session_prepare(struct mcp_session *mcp, struct error *err)
{
    struct log *log = mcp->run->sandbox.log;

    int r = log_refresh(log, err) ?: *mcp->sandbox.name ? 0 : start(mcp, NULL, err);
    return r
               ?: session_label(mcp->home, mcp->sandbox.name, log->chain.labels,
                                &mcp->sandbox.labels, err);
}

bool mcp_session_is_lost(struct mcp_session *mcp, enum ending *ret_ending)
{
    struct error ignored;

    if (!*mcp->sandbox.name ||
        session_label(mcp->home, mcp->sandbox.name, 0, &mcp->sandbox.labels, &ignored) != -ESRCH)
        return false;
    *ret_ending = ending_find(mcp->home, mcp->sandbox.name, &(int64_t){0});
    log_change(mcp, "lost", NULL, &ignored);
    end_sandbox(mcp);
    return true;
}

void mcp_session_tell_denials(struct mcp_session *mcp, struct buffer *text)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_PACKET struct packet packet = {0};
    struct error ignored;

    if (!*mcp->sandbox.name ||
        session_ask(mcp->home, mcp->sandbox.name, SESSION_DENIALS, NULL, &packet, &ignored) < 0)
        return;
    denials_take(&packet.body, &denials);
    for (size_t i = mcp->denials_told; i < MIN(denials.count, mcp->denials_told + DENIALS_TOLD_MAX);
         i++) {
        const struct decision *decision = &denials.items[i].decision;
        buffer_printf(
            text,
            "[The network denied %s: %s. Do not look for another way out. Go on without it, or tell the user%s%s.]\n",
            denials.items[i].target.text, decision->reason,
            *decision->flag ? ", who can restart this server with " : "", decision->flag);
    }
    mcp->denials_told = denials.count;
}

int mcp_session_collect(struct mcp_session *mcp, struct run_report *report, struct error *err)
{
    const struct run *run = mcp->run;
    struct error ignored;

    if ((run->out_fd < 0 && run->patch_fd < 0) || !*mcp->sandbox.name)
        return 0;
    /* Its processes may still be running, and must not fetch what the artifacts' labels would miss.
     */
    AUTO_BUFFER struct buffer closed = {0};
    buffer_put_str(&closed, "");
    buffer_put_u32(&closed, true);
    session_ask(mcp->home, mcp->sandbox.name, SESSION_POLICY, &closed, NULL, &ignored);
    return session_label(mcp->home, mcp->sandbox.name, 0, &mcp->sandbox.labels, err)
               ?: run_collect(run, &mcp->sandbox, report, err);
}

static struct mcp_snapshot *find(struct mcp_session *mcp, const char *name)
{
    for (size_t i = mcp->snapshot_count; i-- > 0;) {
        if (!name || str_equal(mcp->snapshots[i].name, name))
            return &mcp->snapshots[i];
    }
    return NULL;
}

static int save(const struct mcp_session *mcp, struct mcp_snapshot *snapshot, struct error *err)
{
    struct saved saved = saved_of(snapshot);

    snapshot->locks[0] = saved_hold(mcp->home, &saved, err);
    if (snapshot->locks[0] < 0)
        return snapshot->locks[0];
    int r =
        saved_write(mcp->home, &saved, mcp->sandbox.name, snapshot->limits.disk_bytes, false, err);
    if (r < 0 || !snapshot->memory)
        return r;
    snapshot->locks[1] = runtime_copy_hold(mcp->home, snapshot->runtime_copy.text);
    return session_ask(mcp->home, mcp->sandbox.name, SESSION_RESUME, NULL, NULL, err);
}

int mcp_session_snapshot(struct mcp_session *mcp, const char *name, const struct mcp_snapshot **ret,
                         struct error *err)
{
    struct mcp_snapshot *old = find(mcp, name), *end = mcp->snapshots + mcp->snapshot_count;
    struct mcp_snapshot new = {.image = mcp->sandbox.image,
                               .runtime_copy = mcp->sandbox.runtime_copy,
                               .limits = mcp->sandbox.limits,
                               .memory = mcp->run->sandbox.tier->save != NULL,
                               .locks = {-1, -1}};

    if (!old && mcp->snapshot_count == SNAPSHOTS_MAX)
        return err_set(
            err, -E2BIG,
            "there are %d snapshots already; give the name of one to replace, such as '%s'",
            SNAPSHOTS_MAX, mcp->snapshots[0].name);
    snprintf(new.name, sizeof(new.name), "%s", name);
    int r = session_draw_attached_name(new.folder, err) ?: save(mcp, &new, err);
    if (r < 0 || (r = log_change(mcp, "snapshotted", name, err)) < 0) {
        discard(mcp, &new);
        return r;
    }
    if (old) {
        discard(mcp, old);
        memmove(old, old + 1, (size_t)(end - old - 1) * sizeof(*old));
        mcp->snapshot_count--;
    }
    mcp->snapshots[mcp->snapshot_count] = new;
    *ret = &mcp->snapshots[mcp->snapshot_count++];
    return 0;
}

int mcp_session_roll_back(struct mcp_session *mcp, const char *name,
                          const struct mcp_snapshot **ret, struct error *err)
{
    AUTO_BUFFER struct buffer names = {0};

    *ret = find(mcp, name);
    if (*ret)
        return log_refresh(mcp->run->sandbox.log, err) ?: start(mcp, *ret, err) ?: log_change(mcp, "rolled_back", (*ret)->name, err);
    for (size_t i = 0; i < mcp->snapshot_count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "the snapshots are: ", mcp->snapshots[i].name);
    return err_set(err, -ENOENT, "there is no such snapshot; %s",
                   names.len ? buffer_text(&names) : "take one first, with the snapshot tool");
}
