#include "sandbox/inputs.h"

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "wire/tree.h"

#include <libgen.h>
#include <sys/mman.h>

#define PIPED_SCRIPT_NAME "stdin.py"

void inputs_done(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        free(inputs->items[i].source);
        free(inputs->items[i].name);
    }
    free(inputs->items);
    close_fd(&inputs->script_fd);
    *inputs = (struct inputs)INPUTS_NONE;
}

static int append(struct inputs *inputs, const char *source, const char *name, bool is_dir,
                  struct error *err)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *other = &inputs->items[i];
        if (str_equal(other->name, name) && str_equal(other->source, source))
            return 0;
        if (str_equal(other->name, name) && *name)
            return err_set(err, -EEXIST, "the inputs %s and %s have the same name; rename one",
                           other->source, source);
    }
    if (inputs->count == INPUTS_MAX)
        return err_set(err, -E2BIG, "there are more than %d inputs; pass their folder", INPUTS_MAX);

    struct input *items = reallocarray(inputs->items, inputs->count + 1, sizeof(*items));
    if (!items)
        return err_set(err, -ENOMEM, "out of memory");
    inputs->items = items;
    struct input *item = &items[inputs->count++];
    *item = (struct input){strdup(source), strdup(name), is_dir};
    return item->source && item->name ? 0 : err_set(err, -ENOMEM, "out of memory");
}

int inputs_add(struct inputs *inputs, const char *path, struct error *err)
{
    char source[PATH_MAX], scratch[PATH_MAX];
    struct stat info;

    if (stat(path, &info) < 0)
        return err_sys(err, "cannot read the input '%s' (check its path)", path);
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return err_set(err, -EINVAL,
                       "the input '%s' is not a file or folder; pipe it to standard input instead",
                       path);
    if (!realpath(path, source) || access(source, R_OK) < 0 || path_format(scratch, "%s", path) < 0)
        return err_sys(err, "cannot read the input '%s'", path);

    const char *name = basename(scratch);
    bool nameless = str_equal(name, ".") || str_equal(name, "..") || str_equal(name, "/");
    return append(inputs, source, nameless ? "" : name, S_ISDIR(info.st_mode), err);
}

static int add_piped_script(struct inputs *inputs, const char *path, struct error *err)
{
    AUTO_CLOSE int from =
        str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    char source[PATH_MAX];

    if (from < 0 || read_all(from, &text, SCRIPT_MAX_BYTES) < 0)
        return err_sys(err, "read a script of at most %s from '%s'",
                       format_size(SCRIPT_MAX_BYTES).text, path);
    inputs->script_fd = memfd_create("script", MFD_CLOEXEC);
    if (inputs->script_fd < 0 || fchmod(inputs->script_fd, 0644) < 0 ||
        write_all(inputs->script_fd, text.data, text.len) < 0)
        return err_sys(err, "keep the script");
    path_format(source, "/proc/self/fd/%d", inputs->script_fd);
    return append(inputs, source, PIPED_SCRIPT_NAME, false, err);
}

static bool place_among(const struct inputs *inputs, const char *source, char guest_path[PATH_MAX])
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *input = &inputs->items[i];
        if (!str_starts(source, input->source))
            continue;
        const char *rest = source + strlen(input->source);
        if (*rest == (input->is_dir ? '/' : '\0'))
            return path_format(guest_path, "%s%s", input->name, *input->name ? rest : rest + 1) ==
                   0;
    }
    return false;
}

int inputs_add_script(struct inputs *inputs, const char *path, char guest_path[PATH_MAX],
                      struct error *err)
{
    char source[PATH_MAX];
    struct stat info = {0};

    if (!str_equal(path, "-") && stat(path, &info) < 0)
        return err_sys(err, "cannot read the script '%s' (--code takes a file, or -)", path);
    if (S_ISDIR(info.st_mode))
        return err_set(err, -EISDIR, "the script '%s' is a folder; name a file in it", path);

    if (!S_ISREG(info.st_mode) || !realpath(path, source)) {
        path_format(guest_path, PIPED_SCRIPT_NAME);
        return add_piped_script(inputs, path, err);
    }
    if (place_among(inputs, source, guest_path))
        return 0;
    int r = inputs_add(inputs, path, err);
    if (r == 0)
        place_among(inputs, source, guest_path);
    return r;
}

static int send_entry(void *stream, const struct walk_entry *entry, struct error *err)
{
    struct tree_record record = tree_record_for(TREE_DIR, entry->path, &entry->info);
    char target[PATH_MAX] = {0};

    switch (entry->info.st_mode & S_IFMT) {
    case S_IFREG:
        return tree_write_file(stream, entry->path, entry->dir_fd, entry->name, O_NOFOLLOW, err);
    case S_IFDIR:
        return tree_write(stream, &record, err);
    case S_IFLNK:
        if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
            return err_sys(err, "read the link %s", entry->path);
        record.kind = TREE_LINK;
        record.target = target;
        return tree_write(stream, &record, err);
    default:
        say("left out the input %s: it is not a file, folder or link", entry->path);
        return 0;
    }
}

static int send_folder(const struct input *input, FILE *stream, struct error *err)
{
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, input->source);
    struct stat info;

    if (dir < 0 || fstat(dir, &info) < 0)
        return err_sys(err, "open %s", input->source);
    struct tree_record record = tree_record_for(TREE_DIR, input->name, &info);
    int r = *input->name ? tree_write(stream, &record, err) : 0;
    return r < 0 ? r : walk_tree(dir, input->name, send_entry, stream, err);
}

int inputs_send(const struct inputs *inputs, FILE *stream, struct error *err)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *input = &inputs->items[i];
        int r = input->is_dir
                    ? send_folder(input, stream, err)
                    : tree_write_file(stream, input->name, AT_FDCWD, input->source, 0, err);
        if (r < 0)
            return r;
    }
    return tree_write_end(stream, err);
}
