#include "mcp/results.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "client/session_link.h"
#include "mcp/results_notes.h"
#include "mcp/results_out.h"
#include "mcp/results_patch.h"

#define REPLY_WAITS_MS 3000
#define POLL_MS 500 /* for what runs in the background */
#define SLOW_POLL_MS 2000
#define SLOW_POLL_AFTER_MS 60000
#define POLL_MAX_MS 10000
#define TRIES 3

struct results {
    const struct run *run;
    struct mcp_log *log;
    char name[PATCH_NAME_MAX + 1]; /* "" for the default one */
    struct results_notes notes;
    bool has_begun, has_thread;
    pthread_t thread;

    /* These are the thread's while it is saving, and otherwise of whoever has paused it. */
    struct sandbox sandbox; /* shares the descriptors of the real one */
    struct results_store store;
    struct results_patch patch;
    struct results_out out;
    uint32_t next_flags;
    bool needs_reminder;
    struct error failure; /* of the latest save; or empty */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_changed;
    bool is_following, is_saving, is_ending;
    bool has_work;
    /* The calls that may have changed something, and how many of them a save has covered. */
    uint64_t calls, calls_saved;
    bool was_told_late;
    uint64_t due_ms, busy_ms;
};

static bool saves(const struct run *run)
{
    return run->out_fd >= 0 || run->patch;
}

struct results *results_new(const struct run *run, struct mcp_log *log, const char *name)
{
    struct results *results = calloc(1, sizeof(*results));

    if (!results)
        return NULL;
    results->run = run;
    results->log = log;
    snprintf(results->name, sizeof(results->name), "%s", str_equal(name, "default") ? "" : name);
    results_notes_init(&results->notes);
    results->store.fd = -1;
    pthread_mutex_init(&results->lock, NULL);
    pthread_cond_init(&results->has_changed, NULL);
    return results;
}

void results_free(struct results *results)
{
    if (!results)
        return;
    pthread_mutex_lock(&results->lock);
    results->is_ending = true;
    pthread_cond_broadcast(&results->has_changed);
    pthread_mutex_unlock(&results->lock);
    if (results->has_thread)
        pthread_join(results->thread, NULL);
    results_out_done(&results->out);
    results_patch_done(&results->patch);
    results_store_done(&results->store);
    results_notes_done(&results->notes);
    denials_done(&results->sandbox.denials);
    free(results);
}

static int list_withheld(const struct results *results, bool only_losses, struct artifacts *list,
                         struct error *err)
{
    const struct results_store *store = &results->store;
    int r = 0;

    for (size_t i = 0; r == 0 && i < store->count; i++) {
        const struct change *change = &store->changes[i];
        const struct withheld *notice = artifacts_notice(change->kind);
        if (notice && (notice->is_loss || !only_losses))
            r = artifacts_add(list, change->path, notice,
                              change->kind == TREE_TOO_MANY ? MAX(change->length, 1) : 1, err);
    }
    for (size_t i = 0; r == 0 && i < results->out.count; i++) {
        const struct delivery *delivery = &results->out.deliveries[i];
        if (delivery->withheld)
            r = artifacts_add(list, delivery->path, delivery->withheld, 1, err);
    }
    return r;
}

static void tell_withheld(struct results *results)
{
    AUTO(artifacts_done) struct artifacts list = {0};
    struct error ignored;

    list_withheld(results, false, &list, &ignored);
    results_notes_withheld(&results->notes, &list);
}

static bool is_lost(const struct results *results)
{
    const struct sandbox *sandbox = &results->sandbox;
    struct error ignored;

    return session_label(sandbox->home, sandbox->name, 0, &(unsigned){0}, &ignored) == -ESRCH;
}

static int fetch_once(struct results *results, struct error *err)
{
    int r =
        results->needs_reminder ? results_store_remind(&results->store, &results->sandbox, err) : 0;
    if (r < 0)
        return r;
    results->needs_reminder = false;
    r = results_store_update(&results->store, &results->sandbox, results->next_flags, err);
    results->next_flags = r < 0 ? results->next_flags | GET_AFRESH : 0;
    return r;
}

/* Returns as results_store_update() does, or -ESRCH if the sandbox has died. One try can fail
 * merely because a command was changing the files. */
static int fetch(struct results *results, struct error *err)
{
    for (unsigned tries = 1;; tries++) {
        int r = fetch_once(results, err);
        if (r >= 0)
            return r;
        usleep(tries * 50000); /* the keeper of a sandbox that has died takes a moment to go */
        if (is_lost(results))
            return err_set(err, -ESRCH, "the sandbox has died");
        if (tries == TRIES || r == -ETIMEDOUT)
            return err_wrap(err, -EIO, "fetch the changes");
    }
}

/* The patch goes first, and neither is held up by the other's failure. */
static int deliver(struct results *results, struct error *err)
{
    const struct run *run = results->run;
    struct error second;

    int r = run->patch ? results_patch_update(&results->patch, err) : 0;
    if (r < 0) {
        results_patch_outdate(&results->patch);
        r = err_wrap(err, r, "make the patch");
    }
    int other = run->out_fd >= 0 ? results_out_update(&results->out, &second) : 0;
    tell_withheld(results);
    if (r == 0 && other < 0)
        return err_set(err, other, "write to %.200s: %.800s", run->out_path, second.text);
    return r;
}

static void tell_outcome(struct results *results, int code, const struct error *err)
{
    bool was_failing = *results->failure.text;
    char path[PATH_MAX] = "";

    results->failure = code < 0 ? *err : (struct error){""};
    if (code >= 0 && was_failing) {
        say("the work is being saved again");
        results_notes_add(&results->notes,
                          "Saving works again, and the user has all your changes.");
    }
    if (code >= 0 || was_failing)
        return;
    say("cannot save the work: %s", err->text);
    if (results->patch.is_outdated &&
        patch_files_path(path, results->run->patch_path, results->name) == 0)
        say("the patch is out of date, and is named %s" PATCH_STALE_SUFFIX " for as long", path);
    results_notes_add(&results->notes,
                      "Your latest changes could NOT be saved for the user: %s. It is tried again, "
                      "and you will be told once it works. Until then, tell the user.",
                      err->text);
}

/* Returns as fetch() does. */
static int save(struct results *results, bool was_owed, uint64_t *ret_fetch_ms)
{
    uint64_t began_ms = clock_ms();
    struct error err;

    int fetched = fetch(results, &err), r = fetched;
    *ret_fetch_ms = clock_ms() - began_ms;
    if (fetched == -ESRCH && was_owed)
        say("the sandbox died, and what its last call changed may not have been saved");
    if (fetched == -ESRCH)
        return fetched;
    if (fetched < 0 && results->run->patch)
        results_patch_outdate(&results->patch);
    if (fetched > 0 || (fetched == 0 && *results->failure.text))
        r = deliver(results, &err);
    tell_outcome(results, r, &err);
    return fetched;
}

static bool holds_work(const struct results_store *store)
{
    for (size_t i = 0; i < store->count; i++) {
        if (!artifacts_notice(store->changes[i].kind))
            return true;
    }
    return false;
}

/* Called with the lock, which it lets go of meanwhile. */
static void save_and_plan(struct results *results)
{
    const uint64_t calls = results->calls;
    const bool was_owed = calls > results->calls_saved;
    uint64_t fetch_ms = 0;

    results->is_saving = true;
    pthread_mutex_unlock(&results->lock);
    int r = save(results, was_owed, &fetch_ms);
    bool has_work = holds_work(&results->store);
    pthread_mutex_lock(&results->lock);

    uint64_t now = clock_ms();
    results->is_saving = false;
    results->calls_saved = calls;
    results->is_following &= r != -ESRCH;
    results->has_work = has_work;
    bool is_slow = *results->failure.text || now - results->busy_ms > SLOW_POLL_AFTER_MS;
    /* A guest that cannot watch its files looks at them all each time. */
    uint64_t wait_ms = MIN(MAX(is_slow ? SLOW_POLL_MS : POLL_MS, 2 * fetch_ms), POLL_MAX_MS);
    results->due_ms = results->calls > calls ? now : now + wait_ms;
    pthread_cond_broadcast(&results->has_changed);
}

/* Called with the lock. */
static void await_change(struct results *results, uint64_t until_ms)
{
    const struct timespec until = {(time_t)(until_ms / 1000), (long)(until_ms % 1000) * 1000000};

    pthread_cond_clockwait(&results->has_changed, &results->lock, CLOCK_MONOTONIC, &until);
}

static void *follow(void *argument)
{
    struct results *results = argument;

    pthread_mutex_lock(&results->lock);
    while (!results->is_ending) {
        if (!results->is_following)
            pthread_cond_wait(&results->has_changed, &results->lock);
        else if (clock_ms() < results->due_ms)
            await_change(results, results->due_ms);
        else
            save_and_plan(results);
    }
    pthread_mutex_unlock(&results->lock);
    return NULL;
}

static void pause_after_save(struct results *results, uint32_t flags)
{
    pthread_mutex_lock(&results->lock);
    bool was_following = results->is_following;
    results->is_following = false;
    while (results->is_saving)
        pthread_cond_wait(&results->has_changed, &results->lock);
    if (was_following) {
        results->next_flags |= flags;
        save_and_plan(results);
    }
    pthread_mutex_unlock(&results->lock);
}

void results_pause(struct results *results)
{
    pause_after_save(results, 0);
}

void results_resume(struct results *results, struct sandbox *sandbox, enum results_return how)
{
    if (!results->has_thread || !*sandbox->name)
        return;
    if (how != RESULTS_SAME_SANDBOX) {
        denials_done(&results->sandbox.denials);
        results->sandbox = *sandbox;
        results->sandbox.denials = (struct denials){0};
        results->next_flags = GET_AFRESH;
        results->needs_reminder = how == RESULTS_FROM_FILES;
    }
    pthread_mutex_lock(&results->lock);
    results->is_following = true;
    results->due_ms = results->busy_ms = clock_ms();
    pthread_cond_broadcast(&results->has_changed);
    pthread_mutex_unlock(&results->lock);
}

/* Before anything can fail, so that no earlier session's patch or receipt passes for this one's. */
static int clear_the_way(struct results *results, struct error *err)
{
    const struct run *run = results->run;

    int number = run->deputy->pid ? deputy_ask(run->deputy, DEPUTY_BEGIN, -1, err) : 0;
    if (number > 0 && !*results->name)
        results_notes_add(
            &results->notes,
            "This sandbox starts from the user's folder as it is now. The patch of an "
            "earlier session is in it only if the user has applied it. That patch is "
            "now named %s.%d on the user's machine.",
            run->patch_path, number);
    return MIN(number, 0);
}

static int begin_saving(struct results *results, struct error *err)
{
    const struct run *run = results->run;

    results_out_done(&results->out);
    results_store_done(&results->store);
    int r = results_store_open(&results->store, run, err);
    if (r < 0)
        return r;
    results_out_init(&results->out, &results->store, results->log, results->name);
    r = run->patch ? results_patch_begin(&results->patch, &results->store, results->name, err) : 0;
    if (r < 0)
        return err_wrap(err, r, "write the patch");
    errno = pthread_create(&results->thread, NULL, follow, results);
    results->has_thread = errno == 0;
    return results->has_thread ? 0 : err_sys(err, "start a thread");
}

int results_start(struct results *results, struct sandbox *sandbox, bool keeps_work,
                  struct error *err)
{
    const struct run *run = results->run;

    int r = results->has_begun ? 0 : clear_the_way(results, err);
    if (r < 0)
        return r;
    results->has_begun = true;
    r = run->inputs.count > 0 ? baseline_provide(run->baseline, run->deputy, sandbox, err) : 0;
    if (r < 0)
        return r;
    if (!saves(run))
        return 0;
    if (!results->has_thread)
        r = begin_saving(results, err);
    else if (keeps_work)
        r = results_store_put_back(&results->store, sandbox, err);
    if (r < 0)
        return r;
    results_resume(results, sandbox, RESULTS_FROM_MEMORY);
    return 0;
}

/* Called with the lock. */
static bool is_behind(const struct results *results)
{
    return results->is_following && results->calls_saved < results->calls;
}

void results_after_call(struct results *results, bool may_have_changed, struct buffer *notes)
{
    pthread_mutex_lock(&results->lock);
    const uint64_t now = results->busy_ms = clock_ms();
    if (may_have_changed) {
        results->calls++;
        results->due_ms = now;
        pthread_cond_broadcast(&results->has_changed);
        while (is_behind(results) && clock_ms() < now + REPLY_WAITS_MS)
            await_change(results, now + REPLY_WAITS_MS);
    }
    const bool is_late = is_behind(results), was_late = results->was_told_late;
    const bool has_caught_up = was_late && !is_late && results->is_following;
    results->was_told_late = is_late;
    pthread_mutex_unlock(&results->lock);

    if (has_caught_up)
        buffer_printf(notes, "[Saving your changes has caught up.]\n");
    results_notes_take(&results->notes, notes);
    if (is_late)
        buffer_printf(notes, "[Your latest changes are NOT yet saved for the user, because saving "
                             "is taking long. A later reply will say when it has caught up. Keep "
                             "bulky files in /tmp or in a folder that git ignores.]\n");
}

bool results_has_work(struct results *results)
{
    pthread_mutex_lock(&results->lock);
    bool has_work = results->has_work;
    pthread_mutex_unlock(&results->lock);
    return has_work;
}

int results_export(struct results *results, struct sandbox *sandbox, const char *name,
                   struct http_link *link, struct buffer *notes, struct error *err)
{
    if (results->run->out_fd < 0)
        return err_set(err, -ENOTSUP,
                       "there is no folder to export to; ask the user to restart this server with "
                       "--out FOLDER");
    return results_out_export(&results->out, sandbox, name, link, notes, err);
}

/* An own log has had each file as it was delivered. A task's has no room for every version. */
static int log_results(const struct results *results, struct error *err)
{
    int r = mcp_log_is_in_task(results->log) ? results_out_log(&results->out, err) : 0;
    if (r < 0 || !results->run->patch)
        return r;
    return results_patch_log(&results->patch, results->log, err);
}

int results_finish(struct results *results, struct run_report *report, struct error *err)
{
    if (!results->has_thread)
        return 0;
    pause_after_save(results, GET_LAST);
    int r = log_results(results, err);
    if (r < 0)
        return r;
    r = list_withheld(results, true, &report->changes, err);
    if (r < 0 || !*results->failure.text)
        return r;
    return err_set(err, -EIO, "%s", results->failure.text);
}

void results_describe(const struct run *run, struct buffer *text)
{
    if (run->patch)
        buffer_printf(text,
                      " The user's project is " GUEST_HOME "%s%s. Your changes to it are saved for "
                      "the user as you go, as a patch, but for new files that git ignores.",
                      *run->patch->root->name ? "/" : "", run->patch->root->name);
    if (run->out_fd >= 0)
        buffer_printf(text,
                      " Files that you make or change in " GUEST_HOME " go to the user as you "
                      "go, but for those in folders that git ignores.");
}
