#include "api/run_files.h"

#include "api/fields.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/log_entries.h"
#include "wire/tree.h"

static int read_file(json_t *entry, struct run_file *file, struct error *err)
{
    static const struct field fields[] = {{"path", JSON_STRING},
                                          {"content", JSON_STRING},
                                          {"content_base64", JSON_STRING},
                                          {"executable", JSON_TRUE},
                                          {0}};

    if (!json_is_object(entry))
        return err_set(err, -EINVAL, "write {\"path\": \"a.txt\", \"content\": \"text\"}");
    int r = fields_check(entry, fields, "", err);
    if (r < 0)
        return r;
    const json_t *text = json_object_get(entry, "content"),
                 *bytes = json_object_get(entry, "content_base64");
    if (!text == !bytes)
        return err_set(err, -EINVAL, "give one of \"content\" and \"content_base64\"");
    *file = (struct run_file){json_get_text(entry, "path", ""), long_body_extent(text ?: bytes),
                              .is_executable = json_is_true(json_object_get(entry, "executable"))};
    if (!tree_path_is_safe(file->path))
        return err_set(err, -EINVAL,
                       "\"path\" starts in the working folder, like data/a.csv, and has no empty, "
                       "overlong, '.' or '..' part; '%.200s' will not do",
                       file->path);
    return 0;
}

static int add_script(struct run_files *files, struct long_body *body, struct error *err)
{
    const json_t *code = json_object_get(body->object, "code");
    const struct extent extent = {body->files.size, json_string_length(code)};

    if (!code)
        return 0;
    files->items[files->count++] = (struct run_file){PIPED_SCRIPT_NAME, extent, .is_script = true};
    return spool_add(&body->files, json_string_value(code), extent.size, err);
}

/* A slash comes before every other character, so a folder's contents directly follow its name. */
static int compare_paths(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    int first = *a == '/' ? 1 : 2 * (uint8_t)*a, second = *b == '/' ? 1 : 2 * (uint8_t)*b;
    return first - second;
}

static int by_path(const void *a, const void *b)
{
    return compare_paths(((const struct run_file *)a)->path, ((const struct run_file *)b)->path);
}

static int check_clashes(const struct run_files *files, struct error *err)
{
    for (const struct run_file *file = files->items + 1; file < files->items + files->count;
         file++) {
        if (!path_is_within(file->path, file[-1].path))
            continue;
        if (file->is_script || file[-1].is_script)
            return err_set(err, -EINVAL,
                           "\"code\" becomes " PIPED_SCRIPT_NAME
                           ", so no file can have that name; run that one as \"script\"");
        return err_set(err, -EINVAL, "\"files\" has '%.200s' %s", file[-1].path,
                       str_equal(file->path, file[-1].path) ? "twice"
                                                            : "as a file and as a folder");
    }
    return 0;
}

int run_files_read(struct run_files *files, struct long_body *body, struct error *err)
{
    const json_t *list = json_object_get(body->object, "files");

    if (json_array_size(list) > RUN_FILES_MAX)
        return err_set(err, -EFBIG, "a run takes at most %d files; send them as one archive",
                       RUN_FILES_MAX);
    *files = (struct run_files){calloc(json_array_size(list) + 1, sizeof(*files->items)), 0,
                                &body->files};
    if (!files->items)
        return err_set(err, -ENOMEM, "out of memory");
    for (; files->count < json_array_size(list); files->count++) {
        int r = read_file(json_array_get(list, files->count), &files->items[files->count], err);
        if (r < 0)
            return err_wrap(err, r, "files[%zu]", files->count);
    }
    int r = add_script(files, body, err);
    if (r < 0)
        return r;
    qsort(files->items, files->count, sizeof(*files->items), by_path);
    return check_clashes(files, err);
}

void run_files_done(struct run_files *files)
{
    free(files->items);
    *files = (struct run_files){0};
}

static int find_within(const void *path, const void *file)
{
    const char *other = ((const struct run_file *)file)->path;

    return path_is_within(other, path) ? 0 : compare_paths(path, other);
}

bool run_files_have(const struct run_files *files, const char *path, bool or_beneath)
{
    const struct run_file *found =
        bsearch(path, files->items, files->count, sizeof(*files->items), find_within);

    return *path && found && (or_beneath || str_equal(found->path, path));
}

/* Those of `path` that `previous` did not need. */
static int write_folders(FILE *stream, const char *path, const char *previous, struct error *err)
{
    char folder[PATH_MAX];
    const struct tree_record record = {TREE_DIR, 0755, .path = folder, .target = ""};
    size_t shared = 0;

    while (path[shared] && path[shared] == previous[shared])
        shared++;
    for (const char *slash = path + shared; (slash = strchr(slash, '/')); slash++) {
        path_format(folder, "%.*s", (int)(slash - path), path);
        int r = tree_write(stream, &record, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int write_file(FILE *stream, const struct run_file *file, const struct spool *spool,
                      struct digest *digest, struct error *err)
{
    const struct tree_record record = {
        .kind = TREE_FILE,
        .mode = file->is_executable ? 0755 : 0644,
        .length = file->extent.size,
        .mtime_ns = (uint64_t)clock_date_ms() / 1000 * 1000000000,
        .path = file->path,
        .target = "",
    };

    if (record.length > 0 && lseek(spool->fd, (off_t)file->extent.offset, SEEK_SET) < 0)
        return err_sys(err, "read %s", file->path);
    digest_init(digest);
    return tree_write_contents(stream, &record, spool->fd, digest_tap, digest, err);
}

int run_files_write(const struct run_files *files, const struct inputs *inputs, FILE *stream,
                    unsigned *labels, run_file_fn on_file, void *context, struct error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const struct run_file *file = &files->items[i];
        unsigned own = inputs_labels_of(inputs, file->is_script ? "-" : file->path);
        struct digest digest;

        *labels |= own;
        int r = write_folders(stream, file->path, i > 0 ? file[-1].path : "", err);
        if (r < 0)
            return r;
        r = write_file(stream, file, files->spool, &digest, err);
        if (r < 0)
            return r;
        const struct digest_hex sum = digest_finish(&digest);
        r = on_file(context, own, log_entry_file(file->path, file->extent.size, &sum, own), err);
        if (r < 0)
            return r;
    }
    return tree_write_end(stream, err);
}
