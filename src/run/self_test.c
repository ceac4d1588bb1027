#include "run/self_test.h"

#include "base/cache.h"
#include "base/clock.h"
#include "client/http_peer.h"
#include "client/sandbox_snapshot.h"
#include "jail/child.h"
#include "run/run.h"
#include "template/store.h"

#include <inttypes.h>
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
    struct run run = RUN_DEFAULT;
    struct call_result result;

    run.sandbox = (struct sandbox_spec){tier, template, LIMITS_DEFAULT, .alone = true};
    run.request =
        (struct run_request){.argv = (const char *[]){"true", NULL}, .env = (const char *[]){NULL}};
    run.on_output = ignore_output;
    int r = run_perform(&run, home, &result, err);
    if (r < 0)
        return r;
    if (result.outcome == OUTCOME_NOT_STARTED && result.value == ENOENT)
        return 0; /* an image need not have it, and the guest has answered */
    if (result.outcome != OUTCOME_EXITED || result.value != 0)
        return err_set(err, -EIO,
                       "'true' failed in the sandbox; run 'cloche template build --force'");
    return 0;
}

struct trial {
    const struct home *home;
    struct sandbox_spec spec;
    struct sandbox sandbox;
    struct sandbox_snapshot snapshot;
    uint64_t checks;
};

static void trial_done(struct trial *trial)
{
    sandbox_end(&trial->sandbox);
    sandbox_snapshot_discard(trial->home, &trial->snapshot);
}

struct question {
    struct http_peer peer;
    struct http_link *link; /* on which the request has been begun */
};

struct clocks {
    uint64_t calls, cpus, took_us;
};

static int read_clocks(void *context, struct buffer *answer, struct error *err)
{
    const struct question *question = context;
    json_auto_t *report = NULL;

    int r = http_peer_finish(&question->peer, question->link, err);
    if (r < 0)
        return r;
    r = http_peer_read_json(&question->peer, question->link, ANSWER_MAX_BYTES, &report, err);
    if (r < 0)
        return r;
    buffer_put_u64(answer, (uint64_t)json_get_int(report, "calls"));
    buffer_put_u64(answer, (uint64_t)json_get_int(report, "cpus"));
    buffer_put_u64(answer, (uint64_t)json_get_int(report, "took_us"));
    return 0;
}

/* A confined child reads the guest's answer. */
static int ask_clocks(struct trial *trial, struct clocks *ret_clocks, struct error *err)
{
    const struct http_request request = {"GET", .target = "/cloche/clocks"};
    AUTO_BUFFER struct buffer answer = {0};
    AUTO_HTTP_LINK(link);
    struct question question = {http_peer_of_session(trial->home, trial->sandbox.name), &link};
    const struct child_job job = {
        .name = "the self-test",
        .work = read_clocks,
        .context = &question,
        .fds = &link.fd,
        .fd_count = 1,
        .confinement = &privilege_only_descriptors,
    };

    question.peer.deadline_ms = clock_ms() + ANSWER_MS;
    int r = http_peer_begin(&question.peer, &request, &link, err);
    if (r < 0)
        return r;
    r = child_call(&job, &answer, err);
    if (r < 0)
        return r;
    struct cursor cursor = cursor_over(answer.data, answer.len);
    ret_clocks->calls = cursor_u64(&cursor);
    ret_clocks->cpus = cursor_u64(&cursor);
    ret_clocks->took_us = cursor_u64(&cursor);
    return 0;
}

/* If the guest has stopped, its keeper says why. */
static int explain_silence(struct sandbox *sandbox, int code, struct error *err)
{
    if (poll(&(struct pollfd){sandbox->control_fd, POLLIN, 0}, 1, REASON_MS) <= 0)
        return err_wrap(err, code, "try its timers");
    int r = sandbox_result(sandbox, &(struct call_result){0}, err);
    return r < 0 ? r : code;
}

static int check_clocks(struct trial *trial, struct error *err)
{
    uint64_t cpus = trial->spec.limits.cpu_milli / 1000;
    uint64_t began_us = clock_us();
    struct clocks clocks = {0};

    int r = ask_clocks(trial, &clocks, err);
    if (r < 0)
        return explain_silence(&trial->sandbox, r, err);
    if (clocks.calls != ++trial->checks)
        return err_set(err, -EIO, "the guest has not kept its memory");
    if (clocks.cpus != cpus)
        return err_set(err, -EIO, "the guest has %" PRIu64 " of its %" PRIu64 " CPUs", clocks.cpus,
                       cpus);
    if (clocks.took_us > (clock_us() - began_us) * FASTEST_PERCENT / 100)
        return err_set(err, -EIO, "the guest's clock runs fast");
    return 0;
}

static int pause_and_resume(struct trial *trial, struct error *err)
{
    int r = sandbox_snapshot_take(&trial->sandbox, true, SNAPSHOT_AND_PARK, &trial->snapshot, err);
    if (r < 0)
        return err_wrap(err, r, "pause");
    sandbox_end(&trial->sandbox);
    r = sandbox_restore(&trial->sandbox, trial->home, &trial->spec, &trial->snapshot, err);
    if (r < 0)
        return err_wrap(err, r, "resume");
    r = check_clocks(trial, err);
    return r < 0 ? err_wrap(err, r, "resume") : 0;
}

static int try_session(const struct home *home, const struct tier *tier, const char *template,
                       struct error *err)
{
    AUTO(trial_done)
    struct trial trial = {
        .home = home,
        .spec = {tier, template, LIMITS_DEFAULT, .cold = true, .alone = true, .is_session = true,
                 .sudo = true},
        .sandbox = SANDBOX_NONE,
        .snapshot = SANDBOX_SNAPSHOT_NONE,
    };

    trial.spec.limits.writable = true;
    trial.spec.limits.cpu_milli = 1000 * (uint64_t)MIN(sysconf(_SC_NPROCESSORS_ONLN), 2);
    int r = sandbox_open(&trial.sandbox, home, &trial.spec, err);
    if (r < 0)
        return r;
    r = check_clocks(&trial, err);
    if (r < 0)
        return r;
    return pause_and_resume(&trial, err);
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
    if (r < 0)
        return r;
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
