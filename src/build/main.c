/* cloche-builder: makes one template from a plan, which build/job.h describes.
 *
 * The plan is its standard input, the log its standard error, and the reason for a failure its
 * standard output. The template gets its name last of all, once a sandbox has started from it.
 */
#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "build/steps.h"
#include "client/sandbox.h"
#include "run/choice.h"
#include "template/snapshot_budget.h"
#include "template/tags.h"

#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>

/* With skopeo, which shares our process group. A sandbox or a jail ends with us by itself. */
static void stop_all(int number)
{
    (void)number;
    kill(0, SIGKILL);
}

static int commit(const struct stage *stage, struct image *image, struct error *err)
{
    json_object_set(stage->settings, "command", json_object_get(stage->plan, "command"));
    json_object_set(stage->settings, "limits", json_object_get(stage->plan, "sandbox_limits"));
    return stage_commit(stage, image, err);
}

static int try_out(const struct home *home, const struct tier *tier, const struct image *image,
                   struct error *err)
{
    const struct sandbox_spec spec = {tier, "", LIMITS_DEFAULT, image->id.text, .alone = true};
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;

    say("starting it on the %s tier", tier->name);
    int r = sandbox_open(&sandbox, home, &spec, err);
    /* It may never be used. Without a warm-up command, another is made in seconds. */
    if (r == 0 && !*image->command)
        snapshot_budget_demote(home, image);
    return r;
}

static int choose(const struct home *home, const json_t *plan, const struct tier **ret_tier,
                  struct error *err)
{
    const char *engine = json_get_text(plan, "engine", NULL);
    struct runtime runtime;
    struct choice choice;

    if (engine)
        return tier_find_engine(engine, ret_tier, err);
    int r = choose_tier(home, json_get_text(plan, "isolation", "auto"), "base", &choice, err);
    if (r < 0)
        return r;
    if (*choice.notice.text && !choice.forced)
        say("%s", choice.notice.text);
    *ret_tier = choice.tier;
    return tier_require(choice.tier, home, &runtime, err);
}

/* A sandbox has started from it already, or it would not have the name. */
static bool is_unchanged(const struct home *home, const json_t *plan, const struct image *image)
{
    struct template_reference parts;
    AUTO_TAG_TABLE(present);
    struct error ignored;

    return !json_is_true(json_object_get(plan, "force")) &&
           template_parse(json_get_text(plan, "name", ""), &parts, &ignored) == 0 &&
           template_read(home, parts.name, &present, &ignored) >= 0 &&
           tag_table_has_image(&present, &image->id);
}

static int make_image(struct stage *stage, const struct home *home, const json_t *plan,
                      struct image *image, struct error *err)
{
    const struct tier *tier = NULL;

    int r = choose(home, plan, &tier, err);
    if (r < 0)
        return r;
    r = stage_begin(stage, home, plan, err);
    if (r < 0)
        return r;
    r = steps_apply(stage, tier, err);
    if (r < 0)
        return r;
    r = commit(stage, image, err);
    if (r < 0)
        return r;
    return is_unchanged(home, plan, image) ? 0 : try_out(home, tier, image, err);
}

static int build(const json_t *plan, struct error *err)
{
    const char *name = json_get_text(plan, "name", "");
    AUTO_HOME struct home home = {.fd = -1};
    uint64_t began = clock_ms();
    AUTO_STAGE(stage);
    AUTO_IMAGE(image);

    /* First, since an overlay takes only folders that were opened in its own namespace. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return err_sys(err, "create a mount namespace");
    process_raise_file_limit(); /* each stage holds each of its layers */
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    r = make_image(&stage, &home, plan, &image, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int lock = store_lock(&home, err);
    if (lock < 0)
        return lock;
    r = template_name_build(&home, name, &image, json_object_get(plan, "build"), err);
    if (r < 0)
        return r;
    say("built '%s': %s in %s", name, format_size(image.size_bytes).text,
        format_duration(clock_ms() - began).text);
    return 0;
}

int main(void)
{
    struct error err;

    json_auto_t *plan =
        getpgrp() == getpid() && !isatty(STDIN_FILENO) ? json_loadfd(STDIN_FILENO, 0, NULL) : NULL;
    if (!plan) {
        fprintf(stderr, "This program is started by 'cloche template'.\n");
        return EXIT_FAILURE;
    }
    umask(022);
    setlocale(LC_CTYPE, "C.UTF-8"); /* so that a pattern's ? stands for one character */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, stop_all);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    int r = build(plan, &err);
    if (r < 0)
        fputs(err.text, stdout);
    return r < 0;
}
