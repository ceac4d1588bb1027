#include "build/step_input.h"

#include "base/io.h"
#include "base/walk.h"

#define NOTE "files" /* the kind of those entries. Each is "IDENTITIES CONTENTS" */
#define NOTE_MAX_BYTES (2 * sizeof(struct digest_hex))

int unpack_aside(const struct stage *stage, const char *root, int fd, const char *const *words,
                 struct error *err)
{
    AUTO_STAGE(aside);

    int r = stage_begin(&aside, stage->home, stage->plan, err);
    if (r < 0)
        return r;
    return stage_unpack(&aside, root, fd, words, err);
}

int digest_add_json(struct digest *digest, const json_t *value, struct error *err)
{
    AUTO_FREE char *text = json_dumps(value, JSON_SORT_KEYS | JSON_COMPACT);

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    digest_add_str(digest, text);
    return 0;
}

void step_input_init(struct step_input *input, struct progress *progress, const char *place)
{
    const json_t *plan = progress->stage->plan;

    *input = (struct step_input){progress, .stream_fd = -1};
    input->selection = (struct selection){input->folder, place,
                                          .max_bytes = (uint64_t)json_get_int(plan, "max_bytes")};
    digest_init(&input->name);
    digest_add_str(&input->name, json_get_text(plan, "owner", ""));
    digest_add_str(&input->name, place);
}

void step_input_done(struct step_input *input)
{
    struct error ignored; /* it goes with the build's folder */

    close_fd(&input->stream_fd);
    if (input->owns_folder)
        remove_tree(AT_FDCWD, input->folder, &ignored);
}

static int make_own_folder(struct step_input *input, struct error *err)
{
    if (path_format(input->folder, "%s/input", input->progress->stage->path) < 0)
        return err_sys(err, "name a folder");
    input->owns_folder = true;
    return stage_make_root(input->folder, err);
}

static int open_upload(struct step_input *input, struct error *err)
{
    AUTO_CLOSE int fd = open(input->subject, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return err_sys(err, "its files have not been uploaded");
    int r = make_own_folder(input, err);
    if (r < 0)
        return r;
    return unpack_aside(input->progress->stage, input->folder, fd,
                        (const char *const[]){"tar", NULL}, err);
}

/* An upload is an archive of its own context. */
static int find_upload(struct step_input *input, struct progress *progress, const char *path,
                       struct error *err)
{
    step_input_init(input, progress, "the uploaded files");
    input->open = open_upload;
    input->subject = (void *)path;
    input->is_fixed = true;
    digest_add_str(&input->name, path);
    if (digest_add_identity(&input->name, path) < 0)
        return err_sys(err, "its files have not been uploaded");
    return 0;
}

static int open_stage(struct step_input *input, struct error *err)
{
    struct stage *stage = input->subject;

    int r = stage_show(stage, err);
    path_format(input->folder, "%s", stage->shown);
    return r;
}

static int find_stage(struct step_input *input, struct progress *progress, const char *from,
                      struct error *err)
{
    struct stage *stage;

    int r = steps_source(progress, from, &stage, err);
    if (r < 0)
        return r;
    step_input_init(input, progress, from);
    input->selection.rules = SELECT_OWNERS;
    input->open = open_stage;
    input->subject = stage;
    input->is_fixed = true;
    struct digest history = stage->history;
    digest_add_str(&input->name, digest_finish(&history).text);
    return 0;
}

int step_input_find(struct step_input *input, struct progress *progress, const char *from,
                    struct error *err)
{
    const char *upload = json_get_text(progress->step, "upload", NULL);

    if (from)
        return find_stage(input, progress, from, err);
    if (upload)
        return find_upload(input, progress, upload, err);
    step_input_init(input, progress, "the build's context");
    input->selection.ignore = &progress->ignore;
    if (path_format(input->folder, "%s", json_get_text(progress->stage->plan, "context", "")) < 0)
        return err_sys(err, "find the context");
    digest_add_str(&input->name, input->folder);
    return 0;
}

static int write_documents(struct step_input *input, struct error *err)
{
    json_t *document;
    size_t i;

    int r = make_own_folder(input, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, input->folder);
    json_array_foreach (input->subject, i, document) {
        const char *name = basename(json_get_text(document, "name", ""));
        const char *text = json_get_text(document, "text", "");
        if (create_file_at(folder, name, 0644, text, strlen(text)) < 0)
            return err_sys(err, "write the here-document %s", name);
    }
    return 0;
}

void step_input_of_documents(struct step_input *input, struct progress *progress, json_t *documents)
{
    json_t *document;
    size_t i;

    step_input_init(input, progress, "the here-documents");
    input->open = write_documents;
    input->subject = documents;
    input->is_fixed = true;
    json_array_foreach (documents, i, document) {
        digest_add_str(&input->name, json_get_text(document, "name", ""));
        digest_add_str(&input->name, json_get_text(document, "text", ""));
    }
}

static int open_once(struct step_input *input, struct error *err)
{
    int r = input->open ? input->open(input, err) : 0;

    input->open = NULL;
    return r;
}

static int find_note(const struct step_input *input, char path[PATH_MAX], struct error *err)
{
    const struct selection *selection = &input->selection;
    json_auto_t *facts =
        json_pack("[i, O, O*]", selection->rules, selection->sources, selection->excludes);
    struct digest key = input->name;

    int r = digest_add_json(&key, facts, err);
    if (r < 0)
        return r;
    return stage_cache_path(input->progress->stage, NOTE, key, path, err);
}

/* How a note on these very files begins. */
static const char *identities_of(const struct step_input *input)
{
    return input->is_fixed ? "fixed" : input->summary.identities.text;
}

static int read_files(struct step_input *input, int fd, struct error *err)
{
    char note[PATH_MAX], fresh[PATH_MAX], text[NOTE_MAX_BYTES];

    if (fd < 0)
        return err_sys(err, "create a file for the step's files");
    int r = open_once(input, err);
    if (r < 0)
        return r;
    r = context_read(&input->selection, fd, &input->summary, err);
    if (r < 0 || !*identities_of(input))
        return r;
    r = find_note(input, note, err);
    if (r < 0)
        return r;
    snprintf(text, sizeof(text), "%s %s", identities_of(input), input->summary.contents.text);
    if (path_format(fresh, "%s/note", input->progress->stage->path) < 0 ||
        create_file_at(AT_FDCWD, fresh, 0600, text, strlen(text)) < 0 || rename(fresh, note) < 0)
        return err_sys(err, "note the step's files in the cache");
    return 0;
}

static int copy_files(struct step_input *input, struct error *err)
{
    if (input->stream_fd >= 0)
        return 0;
    input->stream_fd = open(input->progress->stage->path, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    return read_files(input, input->stream_fd, err);
}

/* Returns 1 if a note has given the digest of the contents. */
static int recall(struct step_input *input, struct error *err)
{
    char note[PATH_MAX], text[NOTE_MAX_BYTES];

    int r = find_note(input, note, err);
    if (r < 0 || read_text_at(AT_FDCWD, note, text, sizeof(text)) < 0)
        return r;
    r = input->is_fixed ? 0 : context_survey(&input->selection, &input->summary, err);
    if (r < 0)
        return r;
    char *contents = text;
    const char *identities = strsep(&contents, " ");
    if (!contents || strlen(contents) != sizeof(struct digest_hex) - 1 || !*identities ||
        !str_equal(identities, identities_of(input)))
        return 0;
    memcpy(input->summary.contents.text, contents, sizeof(struct digest_hex));
    return 1;
}

static int find_digest(struct step_input *input, struct error *err)
{
    int r = input->is_fixed ? 0 : open_once(input, err);
    if (r < 0)
        return r;
    r = recall(input, err);
    if (r != 0)
        return MIN(r, 0);
    if (input->is_fixed) /* it is new, and so the step most likely is */
        return copy_files(input, err);
    AUTO_CLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    return read_files(input, nowhere, err);
}

static int add_to_history(struct step_input *inputs, size_t count,
                          int (*examine)(struct step_input *input, struct error *err),
                          struct error *err)
{
    for (struct step_input *input = inputs; input < inputs + count; input++) {
        int r = examine(input, err);
        if (r < 0)
            return r;
        digest_add_str(&input->progress->stage->history, input->summary.contents.text);
    }
    return 0;
}

int step_input_change_stage(struct progress *progress, struct step_input *inputs, size_t count,
                            stage_change_fn change, void *context, struct error *err)
{
    struct stage *stage = progress->stage;
    const struct digest before = stage->history;
    int r;

    if (progress->may_reuse) {
        r = add_to_history(inputs, count, find_digest, err);
        if (r < 0)
            return r;
        r = stage_reuse(stage, err);
        if (r != 0)
            return r;
        stage->history = before;
    }
    /* By what is in the streams, since a file may have changed in the meantime. */
    r = add_to_history(inputs, count, copy_files, err);
    if (r < 0)
        return r;
    return stage_change(stage, progress->may_reuse, change, context, err);
}
