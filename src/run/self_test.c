#include "run/self_test.h"

#include "base/cache.h"
#include "base/clock.h"
#include "client/envd_link.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "run/run.h"
#include "template/store.h"

#include <poll.h>
#include <sys/utsname.h>

#define TOPIC "self-test-v2"
#define ANSWER_MS 60000
#define REASON_MS 1000
#define ANSWER_MAX_BYTES 256
#define FASTEST_PERCENT 101 /* of the host's time, that the guest's clock may count */

static int ignore_output(void *context, enum lane lane, const void *data, size_t len,
                         struct error *err)
{
    (void)context, (void)lane, (void)data, (void)len, (void)err;
    return 0;
}

int self_test_run(const struct home *home, const struct tier *tier, const char *template,
                  struct error *err)
{
    AUTO(run_report_done) struct run_report report = {0};
    struct sandbox sandbox = SANDBOX_NONE;
    struct run run = RUN_DEFAULT;

    run.sandbox = (struct sandbox_spec){tier, template, LIMITS_DEFAULT, .alone = true};
    run.request =
        (struct run_request){.argv = (const char *[]){"true", NULL}, .env = (const char *[]){NULL}};
    run.on_output = ignore_output;
    int r = run_perform(&run, home, &sandbox, &report, err);
    if (r == 0 && report.result.outcome == OUTCOME_NOT_STARTED && report.result.value == ENOENT)
        return 0; /* an image need not have it, and the guest has answered */
    if (r == 0 && (report.result.outcome != OUTCOME_EXITED || report.result.value != 0))
        return err_set(err, -EIO,
                       "'true' failed in the sandbox; run 'cloche template build --force'");
    return r;
}

struct trial {
    const struct home *home;
    struct sandbox_spec spec;
    struct sandbox sandbox;
    struct digest_hex image, runtime_copy;
    char folder[SESSION_NAME_DIGITS + 1];
    int checks;
};

static void stop(struct trial *trial)
{
    if (*trial->sandbox.name)
        session_end(trial->home, trial->sandbox.name);
    sandbox_close(&trial->sandbox);
    *trial->sandbox.name = '\0';
}

static void trial_done(struct trial *trial)
{
    stop(trial);
    saved_delete(trial->home, &(struct saved){trial->image.text, trial->folder, true});
}

static int check_clocks(struct trial *trial, struct error *err)
{
    const struct guest_request request = {SERVICE_ENVD, "GET", "/cloche/clocks", NULL};
    json_int_t cpus = (json_int_t)trial->spec.limits.cpu_milli / 1000;
    AUTO_BUFFER struct buffer text = {0};
    uint64_t began_us = clock_us();
    AUTO_GUEST(link);

    int r = guest_ask(&link, trial->home, trial->sandbox.name, &request, err);
    link.deadline_ms = clock_ms() + ANSWER_MS;
    if (r == 0)
        r = guest_await_answer(&link, err);
    /* If the guest has stopped, its keeper says why. */
    if (r < 0 && poll(&(struct pollfd){trial->sandbox.control_fd, POLLIN, 0}, 1, REASON_MS) > 0)
        return sandbox_result(&trial->sandbox, &(struct call_result){0}, err) ?: r;
    if (r < 0)
        return err_wrap(err, r, "try its timers");
    http_link_read_all(&link, &text, ANSWER_MAX_BYTES);
    json_auto_t *report = json_loadb((char *)text.data, text.len, 0, NULL);
    if (json_get_int(report, "calls") != ++trial->checks)
        return err_set(err, -EIO, "the guest has not kept its memory");
    if (json_get_int(report, "cpus") != cpus)
        return err_set(err, -EIO, "the guest has %lld of its %lld CPUs",
                       json_get_int(report, "cpus"), cpus);
    if ((uint64_t)json_get_int(report, "took_us") > (clock_us() - began_us) * FASTEST_PERCENT / 100)
        return err_set(err, -EIO, "the guest's clock runs fast");
    return 0;
}

static int start_and_check(struct trial *trial, struct error *err)
{
    int r = sandbox_open(&trial->sandbox, trial->home, &trial->spec, err);
    return r < 0 ? r : check_clocks(trial, err);
}

static int pause_and_resume(struct trial *trial, struct error *err)
{
    const struct saved saved = {trial->image.text, trial->folder, true};

    trial->image = trial->sandbox.image;
    trial->runtime_copy = trial->sandbox.runtime_copy;
    int r = session_draw_attached_name(trial->folder, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int hold = saved_hold(trial->home, &saved, err);
    if (hold < 0)
        return hold;
    r = saved_write(trial->home, &saved, trial->sandbox.name, trial->spec.limits.disk_bytes, false,
                    err);
    if (r < 0)
        return err_wrap(err, r, "pause");
    stop(trial);
    trial->spec.image = trial->image.text;
    trial->spec.runtime_copy = trial->runtime_copy.text;
    trial->spec.saved = trial->folder;
    r = start_and_check(trial, err);
    return r < 0 ? err_wrap(err, r, "resume") : 0;
}

static int try_session(const struct home *home, const struct tier *tier, const char *template,
                       struct error *err)
{
    AUTO(trial_done)
    struct trial trial = {home,
                          {tier, template, LIMITS_DEFAULT, .cold = true, .alone = true,
                           .is_session = true, .sudo = true},
                          .sandbox = SANDBOX_NONE};

    trial.spec.limits.writable = true;
    trial.spec.limits.cpu_milli = 1000 * (uint64_t)MIN(sysconf(_SC_NPROCESSORS_ONLN), 2);
    int r = start_and_check(&trial, err);
    return r < 0 ? r : pause_and_resume(&trial, err);
}

/* `image` is "" for what holds of the whole host. */
static struct digest_hex key_of(const struct digest_hex *runtime, const char *image)
{
    struct utsname host = {0};
    struct digest digest;

    uname(&host);
    digest_init(&digest);
    digest_add_str(&digest, runtime->text);
    digest_add_str(&digest, image);
    digest_add_str(&digest, host.release);
    digest_add_str(&digest, host.version);
    return digest_finish(&digest);
}

int self_test(const struct home *home, const struct tier *tier, const struct runtime *runtime,
              const char *template, struct error *err)
{
    struct digest_hex image, of_runtime;

    int r = template_resolve(home, template, &image, err);
    if (r == 0)
        r = tier_snapshot_key(tier, runtime, &(struct shape){0}, &of_runtime, err);
    if (r < 0)
        return r;
    const struct digest_hex for_image = key_of(&of_runtime, image.text),
                            for_host = key_of(&of_runtime, "");
    if (cache_recall(home, TOPIC, &for_image, &r, err))
        return r;

    r = self_test_run(home, tier, template, err);
    if (r == 0 && !cache_recall(home, TOPIC, &for_host, &r, err)) {
        r = try_session(home, tier, template, err);
        if (r == 0) /* a failure may be this image's alone */
            cache_remember(home, TOPIC, &for_host, r, err);
    }
    cache_remember(home, TOPIC, &for_image, r, err);
    return r;
}
