#include "run/patch.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/walk.h"
#include "client/log_entries.h"
#include "policy/holdback.h"
#include "run/transfer.h"
#include "wire/tree.h"

static const struct input *find_root(const struct inputs *inputs)
{
    const struct input *found = NULL;

    for (const struct input *input = inputs->items; input && input < inputs->items + inputs->count;
         input++) {
        if (input->is_dir && found)
            return NULL;
        found = input->is_dir ? input : found;
    }
    return found;
}

int patch_clear(const struct patch *patch, struct error *err)
{
    static const char *const folders[] = {"old", "new", "git"};
    AUTO_CLOSE int work = open_dir_at(AT_FDCWD, patch->work);
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        int r = remove_tree(work, folders[i], err);
        if (r < 0)
            return r;
    }
    if (mkdirat(work, "old", 0755) < 0 ||
        path_format(path, "%s/new/%s", patch->work, patch->root->name) < 0 ||
        make_dirs(path, 0755) < 0 || ftruncate(patch->made_fd, 0) < 0 ||
        lseek(patch->made_fd, 0, SEEK_SET) < 0)
        return err_sys(err, "create a folder in %s", patch->scratch.path);
    return 0;
}

static int make_sides(struct patch *patch, struct error *err)
{
    if (path_format(patch->work, "%s/work", patch->scratch.path) < 0 ||
        make_dirs(patch->work, 0755) < 0)
        return err_sys(err, "create a folder in %s", patch->scratch.path);
    patch->made_fd = openat(patch->scratch.fd, "patch", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (patch->made_fd < 0)
        return err_sys(err, "create a file in %s", patch->scratch.path);
    return patch_clear(patch, err);
}

int patch_begin(struct patch *patch, const struct home *home, const struct inputs *inputs,
                struct error *err)
{
    *patch = (struct patch)PATCH_NONE;
    patch->root = find_root(inputs);
    if (!patch->root)
        return err_set(err, -EINVAL,
                       "a patch is of one folder; give exactly one with --in, and any others with "
                       "--mount");
    patch->root_fd = open_dir_at(AT_FDCWD, patch->root->source);
    if (patch->root_fd < 0)
        return err_sys(err, "open %s", patch->root->source);
    int r = scratch_create(home, &patch->scratch, err);
    if (r < 0)
        return r;
    return make_sides(patch, err);
}

void patch_done(struct patch *patch)
{
    close_fd(&patch->root_fd);
    close_fd(&patch->made_fd);
    scratch_done(&patch->scratch);
}

const char *patch_path_within(const struct patch *patch, const char *path)
{
    const char *name = patch->root->name;

    if (!str_starts(path, name))
        return NULL;
    const char *rest = path + strlen(name);
    return *name && *rest++ != '/' ? NULL : rest;
}

/* A `..` counts only at the start, since after a name it could undo another link. */
bool patch_takes_link(const struct patch *patch, const char *path, const char *target)
{
    const char *rest = patch_path_within(patch, path);
    bool has_name = false;

    if (!rest || !*target || *target == '/' || strlen(target) >= PATH_MAX ||
        holdback_prefix(path) > 0 || holdback_prefix(target) > 0)
        return false;
    for (size_t len; *target; target += len + (target[len] == '/')) {
        len = strcspn(target, "/");
        if (len == 2 && str_starts(target, "..")) {
            rest = strchr(rest, '/');
            if (has_name || !rest)
                return false;
            rest++;
        } else {
            has_name |= len > 1 || (len == 1 && *target != '.');
        }
    }
    return true;
}

int patch_place(const struct patch *patch, enum patch_side side, const struct tree_record *record,
                int *ret_fd, struct error *err)
{
    AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
    AUTO_CLOSE int work = open_dir_at(AT_FDCWD, patch->work);
    AUTO_CLOSE int side_fd = open_beneath(work, side == PATCH_NEW ? "new" : "old", O_PATH);
    const char *path = side == PATCH_NEW ? record->path : patch_path_within(patch, record->path);

    int r = artifacts_open_place(&place, side_fd, path, &(uint64_t){UINT64_MAX}, err);
    if (r < 0)
        return err_wrap(err, r, "%s", path);
    if (place.withheld)
        return err_set(err, -EEXIST, "%s clashes with another of the changes", path);
    if (record->kind == TREE_LINK)
        r = symlinkat(record->target, place.dir_fd, place.name);
    else
        r = *ret_fd = openat(place.dir_fd, place.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             record->mode & S_IXUSR ? 0755 : 0644);
    return r < 0 ? err_sys(err, "copy %s", path) : 0;
}

/* Does nothing if the input has no such file. */
static int copy_original(const struct patch *patch, const char *path, struct error *err)
{
    const char *rest = patch_path_within(patch, path);
    AUTO_CLOSE int found = open_beneath(patch->root_fd, rest, O_PATH | O_NOFOLLOW);
    char target[PATH_MAX] = {0};
    AUTO_CLOSE int fd = -1;
    struct stat info;

    if (found < 0 || fstat(found, &info) < 0 || !(S_ISREG(info.st_mode) || S_ISLNK(info.st_mode)))
        return 0;
    bool is_link = S_ISLNK(info.st_mode);
    if (is_link && readlinkat(found, "", target, sizeof(target) - 1) < 0)
        return err_sys(err, "copy %s", rest);
    struct tree_record record = tree_record_for(is_link ? TREE_LINK : TREE_FILE, path, &info);
    record.target = target;
    int r = patch_place(patch, PATCH_OLD, &record, &fd, err);
    if (r < 0 || is_link)
        return r;
    AUTO_CLOSE int from = open_beneath(patch->root_fd, rest, TREE_OPEN_FLAGS);
    return from < 0 || copy_part(fd, from, 0, record.length) < 0 ? err_sys(err, "copy %s", rest)
                                                                 : 0;
}

static int place_link(const struct patch *patch, struct artifact *change, struct error *err)
{
    const struct tree_record record = {TREE_LINK, .path = change->path, .target = change->target};

    if (!patch_takes_link(patch, change->path, change->target))
        return 0;
    change->withheld = NULL;
    return patch_place(patch, PATCH_NEW, &record, NULL, err);
}

/* Every file has been written by now, so no link can take the place of one or of its folder. */
static int place_change(const struct patch *patch, int new_fd, struct artifact *change,
                        struct error *err)
{
    int r = change->target ? place_link(patch, change, err) : 0;
    if (r < 0)
        return r;
    if (change->withheld || !patch_path_within(patch, change->path))
        return 0;
    if (change->is_executable && fchmodat(new_fd, change->path, 0755, 0) < 0)
        return err_sys(err, "keep the mode of %s", change->path);
    return copy_original(patch, change->path, err);
}

int patch_receive(const struct patch *patch, struct sandbox *sandbox, uint64_t max_files,
                  struct artifacts *changes, struct error *err)
{
    AUTO_CLOSE int work = open_dir_at(AT_FDCWD, patch->work);
    AUTO_CLOSE int new_fd = work < 0 ? -1 : open_dir_at(work, "new");

    if (new_fd < 0)
        return err_sys(err, "open %s/new", patch->work);
    int r = transfer_changes(sandbox, patch->root->name, max_files, new_fd, changes, err);
    for (size_t i = 0; r == 0 && i < changes->count; i++)
        r = place_change(patch, new_fd, &changes->items[i], err);
    return r;
}

int patch_deliver(const struct patch *patch, int fd, unsigned labels, struct log *log,
                  struct error *err)
{
    uint8_t chunk[64 * KIB];
    struct digest digest;
    struct stat info;
    ssize_t n = 0;

    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode)) {
        int r = labels_xattr_write(fd, labels, err);
        if (r < 0)
            return r;
        if (ftruncate(fd, 0) < 0)
            return err_sys(err, "write it");
    }
    digest_init(&digest);
    while ((n = pread(patch->made_fd, chunk, sizeof(chunk), (off_t)digest.size)) > 0 &&
           write_all(fd, chunk, (size_t)n) == 0)
        digest_add(&digest, chunk, (size_t)n);
    if (n != 0)
        return err_sys(err, "write it");
    json_t *fields = log_entry_bytes(&digest);
    json_object_set_new(fields, "labels", labels_to_json(labels));
    return log_add(log, "patch", labels, fields, err);
}
