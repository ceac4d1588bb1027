#include "sandbox/choice.h"

#include "base/cache.h"
#include "sandbox/task.h"
#include "template/store.h"

#include <sys/utsname.h>

#define SELF_TEST_TOPIC "self-test-v1"

static int ignore_output(void *context, enum lane lane, const void *data, size_t len,
                         struct error *err)
{
    (void)context, (void)lane, (void)data, (void)len, (void)err;
    return 0;
}

int try_tier(const struct home *home, const struct tier *tier, const char *template,
             struct error *err)
{
    AUTO(task_report_done) struct task_report report = {0};
    struct sandbox sandbox = SANDBOX_NONE;
    struct task task = TASK_DEFAULT;

    task.sandbox = (struct sandbox_spec){tier, template, LIMITS_DEFAULT, .alone = true};
    task.request = (struct task_request){.argv = (const char *[]){"true", NULL},
                                         .env = (const char *[]){NULL}};
    task.on_output = ignore_output;
    int r = task_run(&task, home, &sandbox, &report, err);
    if (r == 0 && report.result.outcome == OUTCOME_NOT_STARTED && report.result.value == ENOENT)
        return 0; /* an image need not have it, and the guest has answered */
    if (r == 0 && (report.result.outcome != OUTCOME_EXITED || report.result.value != 0))
        return err_set(err, -EIO,
                       "'true' failed in the sandbox; run 'cloche template build --force'");
    return r;
}

/* Boot, snapshot, restore and run, once for each image on each host. */
static int self_test(const struct home *home, const struct tier *tier,
                     const struct runtime *runtime, const char *template, struct error *err)
{
    struct digest_hex image, key;
    struct digest digest;
    struct utsname host = {0};

    int r = template_resolve(home, template, &image, err);
    if (r == 0)
        r = tier_snapshot_key(tier, runtime, &(struct shape){0}, &key, err);
    if (r < 0)
        return r;
    uname(&host);
    digest_init(&digest);
    digest_add_str(&digest, key.text);
    digest_add_str(&digest, image.text);
    digest_add_str(&digest, host.release);
    digest_add_str(&digest, host.version);
    key = digest_finish(&digest);

    if (!cache_recall(home, SELF_TEST_TOPIC, &key, &r, err)) {
        r = try_tier(home, tier, template, err);
        cache_remember(home, SELF_TEST_TOPIC, &key, r, err);
    }
    return r;
}

static const struct tier *const *next_candidate(const struct tier *const *from, const char *name)
{
    while (*from &&
           !(str_equal(name, "auto") ? (*from)->automatic : str_equal(name, (*from)->name)))
        from++;
    return from;
}

int choose_tier(const struct home *home, const char *name, const char *template,
                struct choice *choice, struct error *err)
{
    struct error why = {"CLOCHE_MICROVM_ENGINE asks for it"};
    struct runtime runtime;

    *choice = (struct choice){0};
    int r = tier_check_name(name, err);
    if (r == 0)
        r = tier_forced_engine(name, &choice->tier, err);
    if (r < 0)
        return r;
    choice->forced = choice->tier != NULL;

    /* The last candidate is taken untried. If it does not work either, starting it says why. */
    for (const struct tier *const *tier = next_candidate(tiers, name), *const *next; !choice->tier;
         tier = next) {
        next = next_candidate(tier + 1, name);
        int probed = *next ? tier_probe(*tier, home, &runtime, &why) : 0;
        bool is_tested =
            probed == 0 && *next && str_equal(name, "auto") && (*tier)->needs_self_test;
        r = is_tested ? self_test(home, *tier, &runtime, template, &why) : probed;
        if (is_shortage(-r)) { /* which is no reason for a weaker tier */
            *err = why;
            return r;
        }
        if (probed < 0)
            continue;
        if (r < 0)
            err_record_set(
                &choice->notice, 0,
                "using %s, because %s failed its self-test ('cloche doctor' repeats it): %s",
                (*next)->name, (*tier)->name, why.text);
        else
            choice->tier = *tier;
    }
    if (choice->tier->caveat)
        err_record_set(&choice->notice, 0, "%s (%s)", choice->tier->caveat, why.text);
    return 0;
}
