#include "run/patch_files.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "client/draft.h"

#define NUMBERS_MAX 100000

int patch_files_open(struct patch_files *files, const char *path, struct error *err)
{
    char folder[PATH_MAX];

    files->path = path;
    if (path_format(folder, "%.*s.", (int)(basename(path) - path), path) == 0)
        files->dir_fd = open_dir_at(AT_FDCWD, folder);
    if (files->dir_fd < 0 || access(folder, W_OK) < 0)
        return err_sys(err, "cannot write beside '%s'", path);
    if (lstat(path, &files->model) < 0 && (errno != ENOENT || !*path))
        return err_sys(err, "cannot write '%s'", path);
    if (files->model.st_mode && !S_ISREG(files->model.st_mode))
        return err_set(err, -EINVAL,
                       "'%s' is replaced as the work goes, so it must be a regular file, and not a "
                       "link, folder or device",
                       path);
    return 0;
}

void patch_files_done(struct patch_files *files)
{
    close_fd(&files->dir_fd);
    free(files->files);
    files->files = NULL;
}

bool patch_name_is_valid(const char *name)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-");

    return len > 0 && len <= PATCH_NAME_MAX && !name[len];
}

static const char *extension_of(const char *path)
{
    const char *name = basename(path), *dot = strrchr(name, '.');

    return dot && dot != name ? dot : name + strlen(name);
}

int patch_files_path(char ret[PATH_MAX], const char *path, const char *sandbox)
{
    const char *extension = extension_of(path);

    return path_format(ret, "%.*s%s%s%s", (int)(extension - path), path, *sandbox ? "@" : "",
                       sandbox, extension);
}

int patch_files_ask(const struct deputy *deputy, const struct patch_order *order, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer bytes = {0};

    buffer_put_u32(&bytes, order->action);
    buffer_put_u32(&bytes, order->labels);
    buffer_put_str(&bytes, order->sandbox);
    if (bytes.failed || pipe2(ends, O_CLOEXEC) < 0 || write_all(ends[1], bytes.data, bytes.len) < 0)
        return err_sys(err, "ask the deputy");
    close_fd(&ends[1]);
    return deputy_ask(deputy, DEPUTY_PATCH_FILE, ends[0], err);
}

int patch_files_move_aside(int dir_fd, const char *name, const char *shown, struct error *err)
{
    char aside[PATH_MAX];
    struct stat info;

    if (fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(info.st_mode) ||
        info.st_size == 0)
        return 0;
    for (int number = 1; number < NUMBERS_MAX; number++) {
        if (path_format(aside, "%s.%d", name, number) < 0)
            break;
        if (fstatat(dir_fd, aside, &info, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        if (renameat(dir_fd, name, dir_fd, aside) < 0)
            break;
        say("moved the earlier %s to %s.%d", shown, shown, number);
        return number;
    }
    return err_sys(err, "move the earlier %s aside", shown);
}

static int move_aside(const struct patch_files *files, const char *name, struct error *err)
{
    char shown[PATH_MAX];

    path_format(shown, "%.*s%s", (int)(basename(files->path) - files->path), files->path, name);
    return patch_files_move_aside(files->dir_fd, name, shown, err);
}

static int clear_if_named(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct patch_files *files = context;
    const char *at = strrchr(entry->name, '@');
    char sandbox[PATH_MAX], expected[PATH_MAX];

    if (!at || path_format(sandbox, "%.*s", (int)strcspn(at + 1, "."), at + 1) < 0 ||
        !patch_name_is_valid(sandbox) ||
        patch_files_path(expected, basename(files->path), sandbox) < 0 ||
        !str_equal(expected, entry->name))
        return 0;
    int r = move_aside(files, entry->name, err);
    return MIN(r, 0);
}

int patch_files_clear(struct patch_files *files, struct error *err)
{
    int r = walk_dir(files->dir_fd, clear_if_named, files, err);
    if (r < 0)
        return r;
    return move_aside(files, basename(files->path), err);
}

static struct patch_file *find_file(struct patch_files *files, const char *sandbox)
{
    for (size_t i = 0; i < files->count; i++) {
        if (str_equal(files->files[i].sandbox, sandbox))
            return &files->files[i];
    }
    files->files = files->files ?: calloc(PATCH_FILES_MAX, sizeof(*files->files));
    if (!files->files || files->count == PATCH_FILES_MAX)
        return NULL;
    struct patch_file *file = &files->files[files->count++];
    snprintf(file->sandbox, sizeof(file->sandbox), "%s", sandbox);
    return file;
}

static int write_patch(const struct patch_files *files, struct patch_file *file, const char *name,
                       unsigned labels, int made_fd, struct error *err)
{
    const struct stat *model = &files->model;
    struct stat made = {0}, written;
    AUTO_DRAFT(draft);

    int r = draft_open(&draft, files->dir_fd, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, labels, err);
    if (r < 0)
        return r;
    if (model->st_mode && fchmod(draft.fd, model->st_mode & DEFFILEMODE) == 0 &&
        fchown(draft.fd, model->st_uid, model->st_gid) < 0)
        errno = 0; /* only root can, and the file is as good without */
    if ((made_fd >= 0 && fstat(made_fd, &made) < 0) ||
        copy_part(draft.fd, made_fd, 0, (uint64_t)made.st_size) < 0 ||
        fstat(draft.fd, &written) < 0)
        return err_sys(err, "write");
    r = draft_is_still(files->dir_fd, name, &file->written) ? 0 : move_aside(files, name, err);
    if (r < 0)
        return r;
    r = draft_publish(&draft, name, err);
    if (r == 0)
        file->written = written;
    return r;
}

static int carry_out(struct patch_files *files, const struct patch_order *order, int made_fd,
                     struct error *err)
{
    struct patch_file *file = find_file(files, order->sandbox);
    char name[PATH_MAX], stale[PATH_MAX];

    if (!file)
        return err_set(err, -E2BIG, "there are %d patches already", PATCH_FILES_MAX);
    if (patch_files_path(name, basename(files->path), order->sandbox) < 0 ||
        path_format(stale, "%s" PATCH_STALE_SUFFIX, name) < 0)
        return err_sys(err, "name it");
    if (order->action == PATCH_BEGIN) {
        file->written = (struct stat){0};
        return write_patch(files, file, name, 0, -1, err);
    }
    if (order->action == PATCH_REPLACE) {
        const struct stat earlier = file->written;
        int r = write_patch(files, file, name, order->labels, made_fd, err);
        if (r == 0 && draft_is_still(files->dir_fd, stale, &earlier))
            unlinkat(files->dir_fd, stale, 0);
        return r;
    }
    if (!draft_is_still(files->dir_fd, name, &file->written))
        return 0;
    int r = move_aside(files, stale, err);
    if (r < 0)
        return r;
    return renameat(files->dir_fd, name, files->dir_fd, stale) < 0 ? err_sys(err, "rename") : 0;
}

int patch_files_serve(struct patch_files *files, int pipe_fd, int made_fd, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct patch_order order;
    char shown[PATH_MAX];

    if (read_all(pipe_fd, &bytes, KIB) < 0)
        return err_sys(err, "read the order");
    struct cursor cur = cursor_over(bytes.data, bytes.len);
    uint32_t action = cursor_u32(&cur);
    order.labels = cursor_u32(&cur) & LABELS_ALL;
    const char *sandbox = cursor_str(&cur);
    if (!cursor_finished(&cur) || action > PATCH_OUTDATE ||
        (*sandbox && !patch_name_is_valid(sandbox)))
        return err_set(err, -EINVAL, "the order is malformed");
    order.action = action;
    snprintf(order.sandbox, sizeof(order.sandbox), "%s", sandbox);
    patch_files_path(shown, files->path, sandbox);
    int r = carry_out(files, &order, made_fd, err);
    return r < 0 ? err_wrap(err, r, "%s", shown) : 0;
}
