/* The functions of template/names.h check a template's name before they make a path of it. */
#include "server/template_requests.h"

#include "base/io.h"
#include "build/job.h"
#include "monitor/saved_requests.h"
#include "server/key_plan.h"
#include "template/tags.h"

#include <sys/stat.h>

int on_template_list(struct monitor_call *call, struct error *err)
{
    json_auto_t *names = json_array();

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = template_list(call->grant->home, names, err);
    if (r < 0)
        return r;
    monitor_put_names(call, names);
    return 0;
}

int on_template_find(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    struct digest_hex id;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = template_resolve(call->grant->home, name, &id, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, id.text);
    return 0;
}

int on_template_date(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    int64_t date_ms = 0;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = template_date(call->grant->home, name, &date_ms, err);
    if (r < 0)
        return r;
    buffer_put_u64(&call->answer, (uint64_t)date_ms);
    return 0;
}

int on_template_image(struct monitor_call *call, struct error *err)
{
    const char *reference = cursor_str(call->body);
    AUTO_IMAGE(image);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = template_open(call->grant->home, reference, &image, err);
    if (r < 0)
        return r;
    buffer_put_u64(&call->answer, image.size_bytes);
    buffer_put_str(&call->answer, image.source);
    buffer_put_str(&call->answer, image.workdir);
    return 0;
}

/* `reader` returns 1 for a table that is not to be sent. */
static int answer_with_table(struct monitor_call *call, __typeof__(template_read) *reader,
                             struct error *err)
{
    const char *name = cursor_str(call->body);
    AUTO_TAG_TABLE(table);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = reader(call->grant->home, name, &table, err);
    if (r != 0)
        return MIN(r, 0);
    json_auto_t *document = tag_table_write(&table);
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT);
    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    buffer_put_str(&call->answer, text);
    return 0;
}

int on_template_read(struct monitor_call *call, struct error *err)
{
    return answer_with_table(call, template_read, err);
}

int on_template_load(struct monitor_call *call, struct error *err)
{
    return answer_with_table(call, template_load, err);
}

static int check_built_by_key(const struct home *home, const char *name, struct error *err)
{
    AUTO_TAG_TABLE(table);

    int r = template_load(home, name, &table, err);
    if (r < 0)
        return r;
    if (!*table.owner)
        return err_set(err, -EPERM, "'%s' is one of the operator's templates", name);
    return 0;
}

static int run_store(const struct monitor_call *call, const char *const *words, struct error *err)
{
    const struct api_bounds *bounds = call->grant->context;

    if (!bounds->store)
        return err_set(err, -EPERM, "this server is not a node of a cluster");
    return store_run(bounds->store, words, err);
}

static int edit_here(const struct home *home, const char *name, const struct tag_edit *edit,
                     struct error *err)
{
    AUTO_CLOSE int lock = store_lock(home, err);

    if (lock < 0)
        return lock;
    return template_edit(home, name, edit, err);
}

/* `action` is what cloche-store calls this kind of edit. */
static int edit_template(struct monitor_call *call, enum tag_edit_kind kind, const char *action,
                         struct error *err)
{
    const struct api_bounds *bounds = call->grant->context;
    const char *reference = cursor_str(call->body);
    const char *tags = kind == TAG_EDIT_REMOVE ? NULL : cursor_str(call->body);
    struct template_reference parts;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = template_parse(reference, &parts, err);
    if (r < 0)
        return r;
    r = check_built_by_key(call->grant->home, parts.name, err);
    if (r < 0)
        return r;
    if (!bounds->store) {
        const struct tag_edit edit = {kind, parts.selector, .tags = tags};
        return edit_here(call->grant->home, parts.name, &edit, err);
    }
    r = run_store(call, (const char *const[]){action, reference, tags, NULL}, err);
    if (r < 0)
        return r;
    return run_store(call, (const char *const[]){"pull", parts.name, NULL}, err);
}

int on_template_tag(struct monitor_call *call, struct error *err)
{
    return edit_template(call, TAG_EDIT_ASSIGN, "tag", err);
}

int on_template_untag(struct monitor_call *call, struct error *err)
{
    return edit_template(call, TAG_EDIT_UNTAG, "untag", err);
}

int on_template_remove(struct monitor_call *call, struct error *err)
{
    return edit_template(call, TAG_EDIT_REMOVE, "rm", err);
}

int on_upload_create(struct monitor_call *call, struct error *err)
{
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int cache = home_open_dir(call->grant->home, STEP_CACHE, err);
    if (cache < 0)
        return cache;
    call->answer_fd = openat(cache, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return call->answer_fd < 0 ? err_sys(err, "keep the upload") : 0;
}

static int take_upload(struct monitor_call *call, char path[PATH_MAX], struct error *err)
{
    key_plan_upload_path(call->grant->home, monitor_take_digest(call), path);
    return monitor_check_end(call, err);
}

int on_upload_keep(struct monitor_call *call, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    int r = take_upload(call, path, err);
    if (r < 0)
        return r;
    /* The kernel names a file that has no name only if it was made for that. */
    if (fstat(call->attached_fd, &info) < 0 || !S_ISREG(info.st_mode) || info.st_nlink > 0)
        return err_set(err, -EPERM, "the monitor keeps only an upload that it has created");
    AUTO_CLOSE int cache = home_open_dir(call->grant->home, STEP_CACHE, err);
    if (cache < 0)
        return cache;
    if (unlink(path) < 0 && errno != ENOENT)
        return err_sys(err, "replace the upload");
    if (publish_once(call->attached_fd, cache, basename(path)) < 0)
        return err_sys(err, "keep the upload");
    return 0;
}

int on_upload_exists(struct monitor_call *call, struct error *err)
{
    char path[PATH_MAX];

    int r = take_upload(call, path, err);
    if (r < 0)
        return r;
    buffer_put_u32(&call->answer, access(path, F_OK) == 0);
    return 0;
}

int on_upload_remove(struct monitor_call *call, struct error *err)
{
    char path[PATH_MAX];

    int r = take_upload(call, path, err);
    if (r < 0)
        return r;
    if (unlink(path) < 0 && errno != ENOENT)
        return err_sys(err, "remove the upload");
    return 0;
}

/* On a node a build gets its tags from the store, so they never mean what other nodes cannot get.
 */
static int send_build(struct monitor_call *call, const json_t *plan, const char *tags,
                      struct error *err)
{
    const char *name = json_get_text(plan, "name", "");
    const char *id = json_get_text(json_object_get(plan, "build"), "id", "");
    const struct tag_edit removal = {TAG_EDIT_REMOVE, .selector = id};
    struct error ignored;

    int r = run_store(call, (const char *const[]){"add", name, id, tags, NULL}, err);
    if (r < 0) {
        edit_here(call->grant->home, name, &removal, &ignored);
        return r;
    }
    return run_store(call, (const char *const[]){"pull", name, NULL}, err);
}

int on_build(struct monitor_call *call, struct error *err)
{
    const struct api_bounds *bounds = call->grant->context;
    json_auto_t *plan = NULL;
    struct build_job job;
    struct stat log;

    if (fstat(call->attached_fd, &log) < 0 || !S_ISFIFO(log.st_mode))
        return err_set(err, -EPERM, "a build's log must be a pipe");
    int r = key_plan_make(call->grant->home, bounds, call->body, &plan, err);
    if (r < 0)
        return r;
    json_t *build = json_object_get(plan, "build");
    json_auto_t *tags = json_incref(json_object_get(build, "tags"));
    if (bounds->store &&
        json_object_update_new(build, json_pack("{s:s, s:b}", "tags", "", "unsent", true)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    r = build_start(&job, call->grant->home, plan, call->attached_fd, err);
    if (r < 0)
        return r;
    r = build_finish(&job, err);
    if (r < 0 || !bounds->store)
        return r;
    return send_build(call, plan, json_string_value(tags), err);
}

int on_store_pull(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return run_store(call, (const char *const[]){"pull", *name ? name : NULL, NULL}, err);
}

/* cloche-store checks the runtime copy's name itself. */
static int transfer(struct monitor_call *call, bool fetches, struct error *err)
{
    const struct saved saved = monitor_take_saved(call);
    const char *kind = cursor_u32(call->body) ? "memory" : "files";
    const char *runtime_copy = cursor_str(call->body);
    const char *archive = fetches ? monitor_take_own_name(call) : NULL;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    const char *const words[] = {
        fetches ? "fetch" : "send", saved.image, saved.folder, kind, runtime_copy, archive, NULL};
    return run_store(call, words, err);
}

int on_store_send(struct monitor_call *call, struct error *err)
{
    return transfer(call, false, err);
}

int on_store_fetch(struct monitor_call *call, struct error *err)
{
    return transfer(call, true, err);
}
