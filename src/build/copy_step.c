#include "build/copy_step.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/context.h"
#include "wire/tree.h"

/* An upload is an archive of its own context. */
static int open_context(const struct progress *progress, char context[PATH_MAX], struct error *err)
{
    const struct stage *stage = progress->stage;
    const char *upload = json_get_text(progress->step, "upload", NULL);

    if (!upload)
        return path_format(context, "%s", json_get_text(stage->plan, "context", "")) < 0
                   ? err_sys(err, "find the context")
                   : 0;
    path_format(context, "%s/upload", stage->scratch);
    AUTO_CLOSE int fd = open(upload, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return err_sys(err, "its files have not been uploaded");
    int r = remove_tree(AT_FDCWD, context, err);
    if (r < 0)
        return r;
    r = stage_make_root(context, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, context, fd, (const char *const[]){"tar", NULL}, err);
}

/* Writes what the first `count` of `words` match to the selection's stream, and ends it. */
static int select_sources(const struct progress *progress, const json_t *words, size_t count,
                          struct selection *selection, struct error *err)
{
    char context[PATH_MAX];

    int r = open_context(progress, context, err);
    if (r < 0)
        return r;
    if (count == 0)
        return tree_write_end(selection->stream, err);
    return context_select(context, &progress->ignore, words, count, selection, err);
}

struct copy {
    int fd;
    const char *const *order;
};

static int unpack_copy(struct stage *stage, void *context, struct error *err)
{
    const struct copy *copy = context;

    int r = stage_unpack(stage, stage->rootfs, copy->fd, copy->order, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, stage->rootfs, -1, (const char *const[]){"prepare", NULL}, err);
}

/* All but the last of `words` are sources, and there may be none. */
static int copy(struct progress *progress, const json_t *words, const char *owner, const char *mode,
                struct error *err)
{
    struct stage *stage = progress->stage;
    size_t count = json_array_size(words) - 1;
    const char *target = word_at(words, count);
    char path[PATH_MAX], to[PATH_MAX];

    int r = progress_path(progress, target, to, err);
    if (r < 0)
        return r;
    path_format(path, "%s/copy", stage->scratch);
    AUTO_FCLOSE FILE *stream = fopen(path, "w+e");
    if (!stream)
        return err_sys(err, "create %s", path);
    struct selection selection = {stream, &stage->history, 0, false};
    r = select_sources(progress, words, count, &selection, err);
    if (r < 0)
        return r == -EPIPE ? err_sys(err, "write %s", path) : r;

    const char *name = basename(target);
    bool is_file =
        selection.matches == 1 && !selection.has_folder && *name && !str_equal(name, ".");
    const char *const order[] = {"copy", to, is_file ? "file" : "folder", owner, mode, NULL};
    for (const char *const *word = order; *word; word++)
        digest_add_str(&stage->history, *word);
    r = stage_change(stage, progress->may_reuse, unpack_copy, &(struct copy){fileno(stream), order},
                     err);
    return MIN(r, 0);
}

int copy_step(struct progress *progress, const json_t *words, struct error *err)
{
    const json_t *step = progress->step;
    const char *owner = json_get_text(step, "chown", ""), *mode = json_get_text(step, "chmod", "");

    if (json_object_get(step, "from") || json_object_get(step, "documents") ||
        json_object_get(step, "exclude") || json_object_get(step, "parents") ||
        !str_equal(json_get_text(step, "type", ""), "COPY"))
        return err_set(err, -ENOTSUP, "this form of COPY is not supported");
    if (mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > ALLPERMS)
        return err_set(err, -EINVAL, "write --chmod in octal, like 755");
    if (!*owner)
        owner = progress_is_e2b(progress) ? progress_user(progress) : "0";
    return copy(progress, words, owner, mode, err);
}

int workdir_step(struct progress *progress, const json_t *words, struct error *err)
{
    char path[PATH_MAX];

    int r = progress_path(progress, word_at(words, 0), path, err);
    if (r < 0)
        return r;
    r = copy(progress, words, progress_user(progress), "", err);
    if (r < 0)
        return r;
    json_object_set_new(progress->stage->settings, "workdir", json_string(path));
    return 0;
}
