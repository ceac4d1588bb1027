#include "mcp/mcp_sandbox.h"

#include "audit/budget.h"
#include "audit/sandbox_log.h"
#include "base/io.h"
#include "base/text.h"
#include "client/command_entries.h"
#include "client/log_entries.h"
#include "client/session_link.h"

#define DENIALS_TOLD_MAX 5
#define CAUSE_CLOSED "closed"
#define CAUSE_FAILED "failed to start"
#define CAUSE_DISCONNECTED "disconnected" /* the MCP client has gone, or has sent a signal */

int mcp_sandbox_init(struct mcp_sandbox *box, struct mcp_common *common, struct error *err)
{
    *box = (struct mcp_sandbox){.common = common, .run = *common->run, .sandbox = SANDBOX_NONE};
    box->background.log = &box->log;
    return mcp_log_init(&box->log, common->home, common->run, err);
}

static void end_sandbox(struct mcp_sandbox *box)
{
    background_clear(&box->background);
    sandbox_end(&box->sandbox);
}

/* It is then as if it had never been used. */
static void release(struct mcp_sandbox *box)
{
    struct mcp_common *common = box->common;
    struct error ignored;

    if (box->results)
        results_free(box->results);
    box->results = NULL;
    end_sandbox(box);
    mcp_log_end(&box->log, "closed", CAUSE_CLOSED, &ignored);
    while (box->snapshot_count > 0)
        sandbox_snapshot_discard(common->home, &box->snapshots[--box->snapshot_count].saved);
    pthread_mutex_lock(&common->lock);
    if (!box->was_admitted && str_equal(box->log.log.sandbox, common->first_id))
        common->first_id_is_taken = false;
    pthread_mutex_unlock(&common->lock);
    *box->log.log.sandbox = '\0';
    box->was_admitted = box->has_started = box->failed_to_close = false;
}

void mcp_sandbox_done(struct mcp_sandbox *box)
{
    release(box);
    mcp_log_done(&box->log);
}

static int log_change(struct mcp_sandbox *box, const char *change, const char *snapshot,
                      struct error *err)
{
    json_t *fields = json_pack("{s:s}", "change", change);

    if (snapshot)
        command_entry_set_text(fields, "snapshot", snapshot, strlen(snapshot), box->log.masks);
    return mcp_log_add(&box->log, "lifecycle", 0, fields, err);
}

/* Returns those of all the sandboxes. One may have a label a moment before the log does. */
static unsigned share_labels(struct mcp_sandbox *box, unsigned logged)
{
    struct mcp_common *common = box->common;

    pthread_mutex_lock(&common->lock);
    unsigned labels = common->labels |= box->sandbox.labels | logged;
    pthread_mutex_unlock(&common->lock);
    return labels;
}

static json_t *describe(const struct mcp_sandbox *box, const struct sandbox_spec *spec,
                        const struct sandbox *sandbox)
{
    json_t *fields = log_entry_sandbox(spec, sandbox);

    json_object_set_new(fields, "name", json_string(box->name));
    return fields;
}

static void tell_id(const struct mcp_sandbox *box)
{
    const char *id = box->log.log.sandbox;

    say("the sandbox '%s' has the id %s; 'cloche log %s' shows what it does", box->name, id, id);
}

/* The keeper needs the log from its start. One that follows a lost sandbox has a new id. */
static void begin_own_log(struct mcp_sandbox *box, const struct sandbox_spec *spec)
{
    const struct sandbox planned = {.image = box->common->image, .limits = spec->limits};

    mcp_log_begin_own(&box->log, spec->labels, describe(box, spec, &planned));
    box->lacks_inputs = true;
    if (box->log.is_live)
        tell_id(box);
}

static int begin_remotely(struct mcp_sandbox *box, unsigned labels, struct error *err)
{
    int r = mcp_log_begin_remote(&box->log, box->name, labels, err);
    if (r < 0)
        return r;
    box->lacks_inputs = true;
    tell_id(box);
    return 0;
}

/* After a failure. A server may have given the id up, and keeps a place for one that it has not. */
static void end_unused_id(struct mcp_sandbox *box)
{
    struct error ignored;

    if (box->run.remote && !*box->sandbox.name)
        mcp_log_end(&box->log, "failed", CAUSE_FAILED, &ignored);
}

static int make_spec(struct mcp_sandbox *box, struct sandbox_spec *ret_spec, struct error *err)
{
    unsigned logged = 0;

    int r = mcp_log_read_labels(&box->log, &logged, err);
    if (r < 0)
        return r;
    *ret_spec = box->run.sandbox;
    ret_spec->is_clone = true;
    ret_spec->labels |= share_labels(box, logged);
    if (box->run.remote) {
        ret_spec->log = &box->log.log;
        return box->log.is_live ? 0 : begin_remotely(box, ret_spec->labels, err);
    }
    if (box->log.is_own && !box->log.is_live)
        begin_own_log(box, ret_spec);
    ret_spec->log = box->log.log.fd >= 0 ? &box->log.log : NULL;
    return 0;
}

/* For its first start. */
static int set_up(struct mcp_sandbox *box, struct error *err)
{
    struct mcp_common *common = box->common;

    box->results = results_new(&box->run, &box->log, box->name);
    if (!box->results)
        return err_set(err, -ENOMEM, "out of memory");
    if (box->log.is_own)
        return 0;
    pthread_mutex_lock(&common->lock);
    bool is_first = !common->first_id_is_taken;
    common->first_id_is_taken = true;
    pthread_mutex_unlock(&common->lock);

    memcpy(box->log.log.sandbox, common->first_id, sizeof(box->log.log.sandbox));
    return is_first ? 0 : sandbox_log_draw_id(box->log.log.sandbox, err);
}

static int admit_to_task(struct mcp_sandbox *box, const struct sandbox_spec *spec,
                         struct error *err)
{
    struct mcp_common *common = box->common;
    struct log *log = &box->run.task->log;
    const char *id = box->log.log.sandbox;
    json_t *fields = describe(box, spec, &box->sandbox);
    struct error ignored; /* it can still be found in its task */

    json_object_set_new(fields, "kind", json_string("mcp"));
    if (box->run.inputs.count > 0 && !str_equal(id, common->first_id))
        json_object_set_new(fields, "inputs_of", json_string(common->first_id));
    pthread_mutex_lock(&common->lock);
    memcpy(log->sandbox, id, sizeof(log->sandbox));
    int r = budget_admit_sandbox(box->run.task, spec->labels, fields, err);
    memcpy(log->sandbox, common->first_id, sizeof(log->sandbox));
    pthread_mutex_unlock(&common->lock);
    if (r < 0)
        return r;
    box->log.is_live = true;
    if (sandbox_log_link(common->home, id, log->task, &ignored) == 0)
        tell_id(box);
    return 0;
}

/* In a task, the sandbox that follows a lost one has the same id. */
static int log_start(struct mcp_sandbox *box, const struct sandbox_spec *spec, struct error *err)
{
    bool is_again = box->was_admitted && !box->log.is_live;

    int r = box->was_admitted || box->log.is_own ? 0 : admit_to_task(box, spec, err);
    if (r < 0)
        return r;
    box->was_admitted = true;
    if (box->run.remote) /* the server has logged it */
        return 0;
    if (box->log.is_own)
        return box->lacks_inputs ? log_change(box, "created", NULL, err) : 0;
    box->log.is_live = true;
    return is_again ? log_change(box, "created", NULL, err) : 0;
}

static void log_inputs(struct mcp_sandbox *box)
{
    pthread_mutex_lock(&box->common->lock);
    /* A task lists them once. */
    if (!mcp_log_is_in_task(&box->log) || !box->common->first_id_is_taken)
        mcp_log_copy_inputs(&box->log, &box->run.task->log);
    box->common->first_id_is_taken |= mcp_log_is_in_task(&box->log);
    pthread_mutex_unlock(&box->common->lock);
    box->lacks_inputs = false;
}

static int open_and_fill(struct mcp_sandbox *box, bool keeps_work, struct error *err)
{
    struct sandbox_spec spec;

    int r = box->results ? 0 : set_up(box, err);
    if (r < 0)
        return r;
    r = make_spec(box, &spec, err);
    if (r < 0)
        return r;
    r = sandbox_open(&box->sandbox, box->common->home, &spec, err);
    if (r < 0)
        return r;
    session_mask(box->common->home, box->sandbox.name, box->log.masks);
    r = log_start(box, &spec, err);
    if (r < 0)
        return r;
    if (box->sandbox.has_no_disk)
        say(SANDBOX_NO_DISK);
    r = results_start(box->results, &box->sandbox, keeps_work, err);
    if (r == 0 && box->lacks_inputs)
        log_inputs(box);
    return r;
}

static void log_failure(struct mcp_sandbox *box, const struct error *failure)
{
    struct error ignored;

    if (box->log.is_own)
        mcp_log_add(&box->log, "failure", 0, json_pack("{s:o}", "error", json_text(failure->text)),
                    &ignored);
    if (!box->was_admitted)
        mcp_log_end(&box->log, "failed", CAUSE_FAILED, &ignored);
}

static int start(struct mcp_sandbox *box, bool keeps_work, struct error *err)
{
    int r = open_and_fill(box, keeps_work, err);
    if (r < 0) {
        sandbox_end(&box->sandbox);
        log_failure(box, err);
        if (!box->was_admitted)
            release(box);
        return r;
    }
    box->has_started = true;
    box->denials_told = 0;
    return 0;
}

static int raise_labels(struct mcp_sandbox *box, struct error *err)
{
    unsigned logged = 0;

    int r = mcp_log_read_labels(&box->log, &logged, err);
    if (r < 0)
        return r;
    return session_label(box->common->home, box->sandbox.name, share_labels(box, logged),
                         &box->sandbox.labels, err);
}

int mcp_sandbox_prepare(struct mcp_sandbox *box, struct error *err)
{
    int r = *box->sandbox.name ? 0 : start(box, box->has_started, err);
    if (r < 0) {
        end_unused_id(box);
        return r;
    }
    return raise_labels(box, err);
}

bool mcp_sandbox_is_lost(struct mcp_sandbox *box, enum ending *ret_ending)
{
    const struct home *home = box->common->home;
    struct error ignored;

    if (!*box->sandbox.name)
        return false;
    int r = session_label(home, box->sandbox.name, 0, &box->sandbox.labels, &ignored);
    share_labels(box, 0);
    if (r != -ESRCH)
        return false;
    *ret_ending = ending_find(home, box->sandbox.name, &(int64_t){0});
    return true;
}

void mcp_sandbox_bury(struct mcp_sandbox *box, enum ending ending)
{
    struct error ignored;

    results_pause(box->results);
    end_sandbox(box);
    mcp_log_end(&box->log, "lost", ending_name(ending), &ignored);
}

void mcp_sandbox_tell_denials(struct mcp_sandbox *box, struct buffer *text)
{
    const struct denials *denials = &box->sandbox.denials;

    if (!*box->sandbox.name)
        return;
    sandbox_fetch_denials(&box->sandbox);
    size_t end = MIN(denials->count, box->denials_told + DENIALS_TOLD_MAX);
    for (size_t i = box->denials_told; i < end; i++) {
        const struct decision *decision = &denials->items[i].decision;
        buffer_printf(text,
                      "[The network denied %s: %s. Do not look for another way out. Go on without "
                      "it, or tell the user%s%s.]\n",
                      denials->items[i].target.text, decision->reason,
                      *decision->flag ? ", who can restart this server with " : "", decision->flag);
    }
    box->denials_told = denials->count;
}

static struct mcp_snapshot *find(struct mcp_sandbox *box, const char *name)
{
    for (size_t i = box->snapshot_count; i-- > 0;) {
        if (!name || str_equal(box->snapshots[i].name, name))
            return &box->snapshots[i];
    }
    return NULL;
}

bool mcp_sandbox_has_snapshot(struct mcp_sandbox *box, const char *name)
{
    return find(box, name) != NULL;
}

int mcp_sandbox_snapshot(struct mcp_sandbox *box, const char *name, const struct mcp_snapshot **ret,
                         struct error *err)
{
    struct mcp_snapshot *old = find(box, name), *end = box->snapshots + box->snapshot_count;
    bool memory = box->run.sandbox.tier->save != NULL;
    struct mcp_snapshot new;

    if (!old && box->snapshot_count == SNAPSHOTS_MAX)
        return err_set(
            err, -E2BIG,
            "there are %d snapshots already; give the name of one to replace, such as '%s'",
            SNAPSHOTS_MAX, box->snapshots[0].name);
    snprintf(new.name, sizeof(new.name), "%s", name);
    background_mark(&box->background, &new.running);
    results_pause(box->results);
    int r = sandbox_snapshot_take(&box->sandbox, memory, 0, &new.saved, err);
    results_resume(box->results, &box->sandbox, RESULTS_SAME_SANDBOX);
    if (r < 0)
        return r;
    r = log_change(box, "snapshotted", name, err);
    if (r < 0) {
        sandbox_snapshot_discard(box->common->home, &new.saved);
        return r;
    }
    if (old) {
        sandbox_snapshot_discard(box->common->home, &old->saved);
        memmove(old, old + 1, (size_t)(end - old - 1) * sizeof(*old));
        box->snapshot_count--;
    }
    box->snapshots[box->snapshot_count] = new;
    *ret = &box->snapshots[box->snapshot_count++];
    return 0;
}

static int refuse_unknown_snapshot(const struct mcp_sandbox *box, struct error *err)
{
    AUTO_BUFFER struct buffer names = {0};

    for (size_t i = 0; i < box->snapshot_count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "the snapshots are: ", box->snapshots[i].name);
    return err_set(err, -ENOENT,
                   "there is no such snapshot; the name '" SNAPSHOT_START
                   "' undoes all your work, or else %s",
                   names.len ? buffer_text(&names) : "take one first, with the snapshot tool");
}

static void resume_as_it_was(struct mcp_sandbox *box)
{
    if (*box->sandbox.name)
        results_resume(box->results, &box->sandbox, RESULTS_SAME_SANDBOX);
    end_unused_id(box);
}

int mcp_sandbox_roll_back(struct mcp_sandbox *box, const char *name,
                          const struct mcp_snapshot **ret, struct error *err)
{
    const struct mcp_snapshot *snapshot = find(box, name);
    const struct home *home = box->common->home;
    struct sandbox_spec spec;

    if (!snapshot)
        return refuse_unknown_snapshot(box, err);
    int r = make_spec(box, &spec, err);
    if (r < 0)
        return r;
    results_pause(box->results);
    box->background.is_rolling_back = true;
    r = sandbox_roll_back(&box->sandbox, home, &spec, &snapshot->saved, err);
    if (r < 0) {
        box->background.is_rolling_back = false;
        resume_as_it_was(box);
        return r;
    }
    session_mask(home, box->sandbox.name, box->log.masks);
    bool memory = snapshot->saved.memory;
    results_resume(box->results, &box->sandbox, memory ? RESULTS_FROM_MEMORY : RESULTS_FROM_FILES);
    background_clear(&box->background);
    box->denials_told = 0;
    *ret = snapshot;
    box->log.is_live |= !box->log.is_own; /* it may have been lost */
    box->lacks_inputs = false;
    r = log_change(box, "rolled_back", snapshot->name, err);
    if (r < 0 || !memory)
        return r;
    const struct http_peer peer = http_peer_of_session(home, box->sandbox.name);
    return background_resume(&box->background, &peer, &snapshot->running, err);
}

int mcp_sandbox_start_over(struct mcp_sandbox *box, struct error *err)
{
    if (box->results)
        results_pause(box->results);
    struct sandbox old = box->sandbox;
    box->sandbox = (struct sandbox)SANDBOX_NONE;
    box->sandbox.labels = old.labels;

    int r = start(box, false, err);
    if (r < 0) {
        box->sandbox = old;
        resume_as_it_was(box);
        return r;
    }
    box->background.is_rolling_back = true;
    background_clear(&box->background);
    sandbox_end(&old);
    return log_change(box, "rolled_back", SNAPSHOT_START, err);
}

int mcp_sandbox_finish(struct mcp_sandbox *box, struct run_report *report, struct error *err)
{
    struct error ignored;

    if (box->is_abandoned || !box->results)
        return 0;
    enum ending ending = ENDING_CRASHED;
    if (mcp_sandbox_is_lost(box, &ending))
        mcp_sandbox_bury(box, ending);
    bool is_cut_off =
        *box->sandbox.name && session_set_network(box->common->home, box->sandbox.name, "", true,
                                                  (struct cursor){0}, &ignored) == 0;
    int r = results_finish(box->results, report, err);
    if (!is_cut_off)
        end_sandbox(box);
    background_clear(&box->background);
    mcp_log_end(&box->log, "closed", CAUSE_DISCONNECTED, &ignored);
    return r;
}

int mcp_sandbox_close(struct mcp_sandbox *box, struct buffer *notes, struct error *err)
{
    AUTO(run_report_done) struct run_report report = {0};

    if (!box->results)
        return err_set(err, -ENOENT, "the sandbox '%s' is not open", box->name);
    int r = results_finish(box->results, &report, err);
    if (r < 0 && !box->failed_to_close) {
        box->failed_to_close = true;
        resume_as_it_was(box);
        return err_wrap(err, r,
                        "the sandbox stays open until you call this again, because its work could "
                        "not be saved");
    }
    if (r < 0)
        buffer_printf(notes, "[Its latest work was not saved: %s]\n", err->text);
    results_after_call(box->results, false, notes);
    share_labels(box, 0);
    end_sandbox(box);
    r = mcp_log_end(&box->log, "closed", CAUSE_CLOSED, err);
    release(box);
    return r;
}
