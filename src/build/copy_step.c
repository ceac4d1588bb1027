#include "build/copy_step.h"

#include "base/mode.h"
#include "base/text.h"
#include "build/dockerfile_words.h"
#include "build/remote.h"
#include "build/step_input.h"
#include "wire/unpack.h"

struct copy {
    struct progress *progress;
    char to[PATH_MAX];
    const char *owner, *mode;
    unsigned rules; /* enum copy_rules. COPY_ONE_FILE stays only if there turns out to be one */
    const struct step_input *input; /* that is being copied */
    bool was_cached;                /* all of it, so far */
};

static bool has_flag(const struct progress *progress, const char *name)
{
    return json_is_true(json_object_get(progress->step, name));
}

static int unpack_and_prepare(struct stage *stage, int fd, const char *const *words,
                              struct error *err)
{
    int r = stage_unpack(stage, stage->rootfs, fd, words, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, stage->rootfs, -1, (const char *const[]){"prepare", NULL}, err);
}

static int unpack_copy(struct stage *stage, void *context, struct error *err)
{
    const struct copy *copy = context;
    const struct summary *found = &copy->input->summary;
    const bool is_one_file = found->matches == 1 && !found->has_folder;
    char rules[16];

    if (found->matches == 0) {
        say("nothing in %s matches, so nothing is copied", copy->input->selection.place);
        return 0;
    }
    snprintf(rules, sizeof(rules), "%u", is_one_file ? copy->rules : copy->rules & ~COPY_ONE_FILE);
    const char *const words[] = {"copy", copy->to, rules, copy->owner, copy->mode, NULL};
    return unpack_and_prepare(stage, copy->input->stream_fd, words, err);
}

static int copy_from(struct copy *copy, struct step_input *input, struct error *err)
{
    struct progress *progress = copy->progress;
    json_auto_t *facts =
        json_pack("[s, s, i, s, s]", "copy", copy->to, copy->rules, copy->owner, copy->mode);

    int r = digest_add_json(&progress->stage->history, facts, err);
    if (r < 0)
        return r;
    input->selection.excludes = json_object_get(progress->step, "exclude");
    copy->input = input;
    r = step_input_change_stage(progress, input, 1, unpack_copy, copy, err);
    copy->was_cached &= r > 0;
    return MIN(r, 0);
}

static bool is_add(const struct progress *progress)
{
    return str_equal(json_get_text(progress->step, "type", ""), "ADD");
}

/* Takes the sources out of the list. */
static int copy_local(struct copy *copy, json_t *sources, struct error *err)
{
    struct progress *progress = copy->progress;
    AUTO_STEP_INPUT(input);

    if (json_array_size(sources) == 0)
        return 0;
    if (json_object_get(progress->step, "checksum"))
        return err_set(err, -EINVAL, "--checksum is for a URL, and '%s' is none",
                       json_text_at(sources, 0));
    int r = step_input_find(&input, progress, json_get_text(progress->step, "from", NULL), err);
    if (r < 0)
        return r;
    input.selection.sources = sources;
    if (has_flag(progress, "parents"))
        input.selection.rules |= SELECT_PARENTS;
    if (is_add(progress) && !json_is_false(json_object_get(progress->step, "unpack")))
        input.selection.rules |= SELECT_ARCHIVES;
    r = copy_from(copy, &input, err);
    json_array_clear(sources);
    return r;
}

static int copy_remote(struct copy *copy, const char *url, struct error *err)
{
    AUTO(remote_done) struct remote remote = {0};
    AUTO_STEP_INPUT(input);

    int r = remote_find(&remote, &input, copy->progress, url, err);
    if (r < 0)
        return r;
    return copy_from(copy, &input, err);
}

static int copy_documents(struct copy *copy, json_t *documents, struct error *err)
{
    json_auto_t *everything = json_pack("[s]", "*");
    AUTO_STEP_INPUT(input);

    if (json_array_size(documents) == 0)
        return 0;
    step_input_of_documents(&input, copy->progress, documents);
    input.selection.sources = everything;
    return copy_from(copy, &input, err);
}

/* In their order, since a later file replaces an earlier one of its name. */
static int copy_sources(struct copy *copy, const json_t *words, size_t count, struct error *err)
{
    json_auto_t *local = json_array();

    for (size_t i = 0; i < count; i++) {
        if (!is_add(copy->progress) || !dockerfile_is_address(json_text_at(words, i))) {
            json_array_append(local, json_array_get(words, i));
            continue;
        }
        int r = copy_local(copy, local, err);
        if (r < 0)
            return r;
        r = copy_remote(copy, json_text_at(words, i), err);
        if (r < 0)
            return r;
    }
    return copy_local(copy, local, err);
}

static bool names_folder(const char *destination)
{
    const char *name = basename(destination);

    return !*name || str_equal(name, ".") || str_equal(name, "..");
}

int copy_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *documents = json_object_get(progress->step, "documents");
    const size_t count = json_array_size(words) - 1;
    struct copy copy = {progress, .owner = json_get_text(progress->step, "chown", ""),
                        .mode = json_get_text(progress->step, "chmod", ""), .was_cached = true};

    if (*copy.mode && !mode_change(copy.mode, &(mode_t){0}))
        return err_set(err, -EINVAL, "write --chmod in octal, like 755, or like u=rwX,go=rX");
    int r = progress_path(progress, json_text_at(words, count), copy.to, err);
    if (r < 0)
        return r;
    if (count + json_array_size(documents) == 1 && !names_folder(json_text_at(words, count)))
        copy.rules |= COPY_ONE_FILE;
    if (has_flag(progress, "link") && !*copy.mode) /* Docker ignores it beside --chmod */
        copy.rules |= COPY_NO_LINKS;
    if (progress_is_e2b(progress)) {
        copy.rules |= COPY_SPARES_FOLDERS;
        copy.owner = *copy.owner ? copy.owner : progress_user(progress);
    }

    r = copy_sources(&copy, words, count, err);
    if (r < 0)
        return r;
    r = copy_documents(&copy, documents, err);
    if (r == 0 && copy.was_cached)
        say("from the cache");
    return r;
}

static int unpack_folder(struct stage *stage, void *words, struct error *err)
{
    return unpack_and_prepare(stage, -1, words, err);
}

static int make_folder(struct progress *progress, const char *path, const char *owner,
                       struct error *err)
{
    const char *words[] = {"folder", path, owner, NULL};

    for (const char **word = words; *word; word++)
        digest_add_str(&progress->stage->history, *word);
    int r = stage_change(progress->stage, progress->may_reuse, unpack_folder, words, err);
    return MIN(r, 0);
}

int workdir_step(struct progress *progress, const json_t *words, struct error *err)
{
    char path[PATH_MAX];

    int r = progress_path(progress, json_text_at(words, 0), path, err);
    if (r < 0)
        return r;
    r = make_folder(progress, path, progress_user(progress), err);
    if (r < 0)
        return r;
    json_object_set_new(progress->stage->settings, "workdir", json_string(path));
    return 0;
}
