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
    return !session_is_tied(name);
}

void workbench_init(struct workbench *bench, const struct home *home, const struct task *task)
{
    *bench = (struct workbench){.home = home, .task = task, .sandbox = SANDBOX_NONE};
    saved_sweep(home, is_anothers, NULL); /* what one that was killed has left */
}

static struct saved saved_of(const struct keepsake *snapshot)
{
    return (struct saved){snapshot->image.text, snapshot->folder, snapshot->memory};
}

static void discard(const struct workbench *bench, struct keepsake *snapshot)
{
    struct saved saved = saved_of(snapshot);

    saved_delete(bench->home, &saved);
    close_fds(snapshot->holds, ARRAY_LEN(snapshot->holds));
}

static void end_sandbox(struct workbench *bench)
{
    if (*bench->session)
        session_end(bench->home, bench->session);
    sandbox_close(&bench->sandbox);
    *bench->session = '\0';
    bench->denials_told = 0;
}

void workbench_done(struct workbench *bench)
{
    end_sandbox(bench);
    while (bench->snapshot_count > 0)
        discard(bench, &bench->snapshots[--bench->snapshot_count]);
}

static int log_change(const struct workbench *bench, const char *change, const char *snapshot,
                      struct error *err)
{
    return journal_add(bench->task->sandbox.journal, "lifecycle", 0,
                       json_pack("{s:s, s:s*}", "change", change, "snapshot", snapshot), err);
}

/* From a snapshot, or else afresh. It takes the present sandbox's place once it is ready. */
static int start(struct workbench *bench, const struct keepsake *snapshot, struct error *err)
{
    const struct task *task = bench->task;
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    struct sandbox_spec spec = task->sandbox;
    char session[SESSION_NAME_DIGITS + 1];

    spec.session = session;
    spec.is_clone = true;
    spec.labels |= spec.journal->chain.holds;
    if (snapshot) {
        spec.limits = snapshot->limits;
        spec.image = snapshot->image.text;
        spec.saved = snapshot->memory ? snapshot->folder : NULL;
        spec.kit = snapshot->memory ? snapshot->kit.text : NULL;
    }
    int r = session_draw_tied_name(session, err) ?: sandbox_open(&sandbox, bench->home, &spec, err);
    if (r == 0 && !bench->was_admitted)
        r = budget_admit_sandbox(task->mandate, spec.labels, trail_sandbox(&spec, &sandbox), err);
    bench->was_admitted |= r == 0;
    if (r == 0 && !snapshot && task->inputs.count > 0)
        r = transfer_inputs(&sandbox, &task->inputs, spec.journal, err);
    if (r == 0 && snapshot && !snapshot->memory) {
        struct saved saved = saved_of(snapshot);
        r = saved_put_files(bench->home, &saved, session, err);
    }
    if (r < 0)
        return r;
    if (sandbox.has_no_disk && !snapshot)
        say(SANDBOX_NO_DISK);
    end_sandbox(bench);
    memcpy(bench->session, session, sizeof(session));
    bench->sandbox = sandbox;
    sandbox = (struct sandbox)SANDBOX_NONE;
    return 0;
}

int workbench_prepare(struct workbench *bench, struct error *err)
{
    struct journal *journal = bench->task->sandbox.journal;

    int r = journal_refresh(journal, err) ?: *bench->session ? 0 : start(bench, NULL, err);
    return r
               ?: session_label(bench->home, bench->session, journal->chain.holds,
                                &bench->sandbox.labels, err);
}

bool workbench_is_lost(struct workbench *bench, enum ending *ret_ending)
{
    struct error ignored;

    if (!*bench->session ||
        session_label(bench->home, bench->session, 0, &bench->sandbox.labels, &ignored) != -ESRCH)
        return false;
    *ret_ending = ending_find(bench->home, bench->session, &(int64_t){0});
    log_change(bench, "lost", NULL, &ignored);
    end_sandbox(bench);
    return true;
}

void workbench_tell_denials(struct workbench *bench, struct buffer *text)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_PACKET struct packet packet = {0};
    struct error ignored;

    if (!*bench->session ||
        session_ask(bench->home, bench->session, SESSION_DENIALS, NULL, &packet, &ignored) < 0)
        return;
    denials_take(&packet.body, &denials);
    for (size_t i = bench->denials_told;
         i < MIN(denials.count, bench->denials_told + DENIALS_TOLD_MAX); i++) {
        const struct decision *decision = &denials.items[i].decision;
        buffer_printf(
            text,
            "[The network denied %s: %s. Do not look for another way out. Go on without it, or tell the user%s%s.]\n",
            denials.items[i].target.text, decision->reason,
            *decision->flag ? ", who can restart this server with " : "", decision->flag);
    }
    bench->denials_told = denials.count;
}

int workbench_collect(struct workbench *bench, struct task_report *report, struct error *err)
{
    const struct task *task = bench->task;
    struct error ignored;

    if ((task->out_fd < 0 && task->patch_fd < 0) || !*bench->session)
        return 0;
    /* Its processes may still be running, and must not fetch what the artifacts' labels would miss.
     */
    AUTO_BUFFER struct buffer closed = {0};
    buffer_put_str(&closed, "");
    buffer_put_u32(&closed, true);
    session_ask(bench->home, bench->session, SESSION_POLICY, &closed, NULL, &ignored);
    return session_label(bench->home, bench->session, 0, &bench->sandbox.labels, err)
               ?: task_collect(task, &bench->sandbox, report, err);
}

static struct keepsake *find(struct workbench *bench, const char *name)
{
    for (size_t i = bench->snapshot_count; i-- > 0;) {
        if (!name || str_equal(bench->snapshots[i].name, name))
            return &bench->snapshots[i];
    }
    return NULL;
}

static int save(const struct workbench *bench, struct keepsake *snapshot, struct error *err)
{
    struct saved saved = saved_of(snapshot);

    snapshot->holds[0] = saved_hold(bench->home, &saved, err);
    if (snapshot->holds[0] < 0)
        return snapshot->holds[0];
    int r =
        saved_write(bench->home, &saved, bench->session, snapshot->limits.disk_bytes, false, err);
    if (r < 0 || !snapshot->memory)
        return r;
    snapshot->holds[1] = kit_hold(bench->home, snapshot->kit.text);
    return session_ask(bench->home, bench->session, SESSION_RESUME, NULL, NULL, err);
}

int workbench_snapshot(struct workbench *bench, const char *name, const struct keepsake **ret,
                       struct error *err)
{
    struct keepsake *old = find(bench, name), *end = bench->snapshots + bench->snapshot_count;
    struct keepsake new = {.image = bench->sandbox.image,
                           .kit = bench->sandbox.kit,
                           .limits = bench->sandbox.limits,
                           .memory = bench->task->sandbox.tier->save != NULL,
                           .holds = {-1, -1}};

    if (!old && bench->snapshot_count == SNAPSHOTS_MAX)
        return err_set(
            err, -E2BIG,
            "there are %d snapshots already; give the name of one to replace, such as '%s'",
            SNAPSHOTS_MAX, bench->snapshots[0].name);
    snprintf(new.name, sizeof(new.name), "%s", name);
    int r = session_draw_tied_name(new.folder, err) ?: save(bench, &new, err);
    if (r < 0 || (r = log_change(bench, "snapshotted", name, err)) < 0) {
        discard(bench, &new);
        return r;
    }
    if (old) {
        discard(bench, old);
        memmove(old, old + 1, (size_t)(end - old - 1) * sizeof(*old));
        bench->snapshot_count--;
    }
    bench->snapshots[bench->snapshot_count] = new;
    *ret = &bench->snapshots[bench->snapshot_count++];
    return 0;
}

int workbench_roll_back(struct workbench *bench, const char *name, const struct keepsake **ret,
                        struct error *err)
{
    AUTO_BUFFER struct buffer names = {0};

    *ret = find(bench, name);
    if (*ret)
        return journal_refresh(bench->task->sandbox.journal, err) ?: start(bench, *ret, err) ?: log_change(bench, "rolled_back", (*ret)->name, err);
    for (size_t i = 0; i < bench->snapshot_count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "the snapshots are: ", bench->snapshots[i].name);
    return err_set(err, -ENOENT, "there is no such snapshot; %s",
                   names.len ? buffer_text(&names) : "take one first, with the snapshot tool");
}
