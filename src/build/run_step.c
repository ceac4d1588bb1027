#include "build/run_step.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "client/envd_link.h"
#include "client/sandbox.h"
#include "client/saved.h"
#include "client/session_link.h"
#include "template/store.h"

#define OUTPUT_MAX_BYTES (16 * MIB)
#define DENIALS_TOLD_MAX 10

struct output {
    struct buffer unfinished; /* the start of a character */
    uint64_t bytes;
};

static void show(void *context, const void *data, size_t len)
{
    AUTO_BUFFER struct buffer inert = {0};
    struct output *output = context;

    if (output->bytes > OUTPUT_MAX_BYTES)
        return;
    buffer_put(&output->unfinished, data, len);
    size_t whole =
        output->unfinished.len - text_unfinished(output->unfinished.data, output->unfinished.len);
    text_escape(&inert, output->unfinished.data, whole, TEXT_OUTPUT);
    buffer_consume(&output->unfinished, whole);
    write_all(STDERR_FILENO, inert.data, inert.len);
    if ((output->bytes += len) > OUTPUT_MAX_BYTES)
        say("the rest of this step's output is left out");
}

static void tell_denials(const struct home *home, const char *session)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_PACKET struct packet packet = {0};
    struct error ignored;

    if (session_ask(home, session, SESSION_DENIALS, NULL, &packet, &ignored) == 0)
        denials_take(&packet.body, &denials);
    for (size_t i = 0; i < MIN(denials.count, DENIALS_TOLD_MAX); i++)
        denials_say(&denials.items[i]);
}

static int execute(const struct stage *stage, const char *session, const json_t *order,
                   struct error *err)
{
    const char *user = json_get_text(order, "user", "");
    uint64_t timeout_ms = (uint64_t)json_get_int(stage->plan, "timeout_ms");
    json_t *args = json_copy(json_object_get(order, "argv")),
           *program = json_incref(json_array_get(args, 0));
    AUTO_BUFFER struct buffer target = {0};
    AUTO_BUFFER struct buffer body = {0};
    json_auto_t *end = NULL;
    struct output output = {0};
    AUTO_GUEST(link);

    json_array_remove(args, 0);
    frame_put(&body, 0,
              json_pack("{s:{s:o, s:o, s:O, s:O}, s:b}", "process", "cmd", program, "args", args,
                        "envs", json_object_get(order, "env"), "cwd", json_object_get(order, "cwd"),
                        "stdin", false));
    buffer_printf(&target, "/process.Process/Start?username=");
    percent_put(&target, user, strlen(user), "");
    int r = guest_ask(&link, stage->home, session,
                      &(struct guest_request){SERVICE_ENVD, "POST", buffer_text(&target) ?: "",
                                              "Content-Type: " FRAME_TYPE "\r\n"},
                      err);
    if (r < 0)
        return r;
    http_link_write(&link, body.data, body.len);
    link.timeout_ms = -1;
    link.deadline_ms = clock_ms() + timeout_ms;
    r = guest_await_answer(&link, err) ?: guest_follow(&link, show, &output, &end, err);
    buffer_done(&output.unfinished);
    tell_denials(stage->home, session);
    if (r < 0 && clock_ms() >= link.deadline_ms)
        return err_set(err, -ETIMEDOUT, "it was stopped at its --timeout of %s",
                       format_duration(timeout_ms).text);
    if (r == -EPIPE)
        return err_set(err, r, "its sandbox %s",
                       ending_explain(ending_find(stage->home, session, &(int64_t){0})));
    if (r == 0 && json_get_int(end, "exitCode") != 0)
        return err_set(err, -EIO, "it ended with %.160s", json_get_text(end, "error", "an error"));
    return r;
}

static int remove_if_derived(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    return str_equal(entry->name, "rootfs") ? 0 : remove_tree(entry->dir_fd, entry->name, err);
}

/* Without what only the finished template is to have. */
static int describe_image(const struct stage *stage, int folder, struct error *err)
{
    json_auto_t *manifest = NULL;

    int r = stage_manifest(stage, &manifest, err);
    json_object_update_new(manifest, json_pack("{s:s, s:s, s:s, s:s}", "warm_up", "", "command", "",
                                               "user", "", "workdir", ""));
    return r ?: json_save(folder, IMAGE_MANIFEST, manifest, err);
}

/* Writes the step's changes to `fd`. */
static int make_layer(const struct stage *stage, const struct tier *tier, const json_t *order,
                      int fd, struct error *err)
{
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, stage->path);
    const struct sandbox_spec spec = {
        tier,
        "",
        limits_from_json(json_object_get(stage->plan, "limits"), true),
        stage->id,
        .policy = json_get_text(stage->plan, "policy", ""),
        .is_session = true,
        .sudo = true,
        .cold = true};
    struct error ignored;

    int r = describe_image(stage, folder, err) ?: sandbox_open(&sandbox, stage->home, &spec, err);
    if (r < 0)
        return r;
    if (sandbox.has_no_disk)
        say(SANDBOX_NO_DISK);
    r = execute(stage, sandbox.name, order, err)
            ?: saved_copy_files(stage->home, sandbox.name, spec.limits.disk_bytes, fd, err);
    /* A disk that has been made of the files is about to be out of date. */
    session_end(stage->home, sandbox.name);
    return walk_dir(folder, remove_if_derived, NULL, r < 0 ? &ignored : err) ?: r;
}

int run_step(struct stage *stage, const struct tier *tier, const json_t *order, bool may_reuse,
             struct error *err)
{
    json_auto_t *facts = json_pack("[O, O]", order, json_object_get(stage->settings, "env"));
    AUTO_FREE char *text = json_dumps(facts, JSON_SORT_KEYS);
    char kept[PATH_MAX], fresh[PATH_MAX];

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    digest_add_str(&stage->history, text);
    path_format(fresh, "%s/layer", stage->scratch);
    int r = stage_cache_path(stage, "layer", kept, err);
    AUTO_CLOSE int fd = r == 0 && may_reuse ? open(kept, O_RDONLY | O_CLOEXEC) : -1;
    bool is_fresh = fd < 0;

    if (!is_fresh)
        say("from the cache");
    else if (r == 0 && (fd = open(fresh, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) < 0)
        r = err_sys(err, "create %s", fresh);
    else if (r == 0)
        r = make_layer(stage, tier, order, fd, err);
    r = r ?: stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"layer", NULL}, err)
          ?: stage_unpack(stage, stage->rootfs, -1, (const char *const[]){"prepare", NULL}, err);
    /* The same command may do something else another time, and later steps fit only this outcome.
     */
    if (r == 0 && (digest_add_contents(&stage->history, AT_FDCWD, is_fresh ? fresh : kept) < 0 ||
                   (is_fresh && (fsync(fd) < 0 || rename(fresh, kept) < 0))))
        return err_sys(err, "keep the step's files");
    return r;
}
