#include "run/patch.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/walk.h"
#include "client/log_entries.h"
#include "jail/seccomp.h"
#include "run/transfer.h"
#include "tiers/host_program.h"
#include "wire/tree.h"

#include <sys/sendfile.h>

#define GIT_TIMEOUT_MS (10 * 60 * 1000)
#define IGNORE_FILE ".gitignore"

/* Files that were there are compared whatever .gitignore says. New ones that it names are left out.
 */
static const char script[] =
    "set -e; export GIT_DIR=/work/git; git init --quiet --bare --template= 2>/dev/null\n"
    "cd /work; git config core.fileMode true\n"
    "printf '* -text -ident -filter -working-tree-encoding !diff\\n' >attributes\n"
    "mkdir git/info; mv attributes git/info\n"
    "cd /work/old; git --work-tree=. add --all --force; old=$(git write-tree)\n"
    "cd \"/work/new/$1\"; git --work-tree=. add --all; new=$(git write-tree)\n"
    "exec git diff-tree --patch --binary --find-renames \"$old\" \"$new\" >&3";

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

static int make_sides(struct patch *patch, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(patch->work, "%s/work", patch->scratch.path) < 0 ||
        path_format(path, "%s/old", patch->work) < 0 || make_dirs(path, 0755) < 0 ||
        path_format(path, "%s/new/%s", patch->work, patch->root->name) < 0 ||
        make_dirs(path, 0755) < 0)
        return err_sys(err, "create a folder in %s", patch->scratch.path);
    patch->made_fd = openat(patch->scratch.fd, "patch", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return patch->made_fd < 0 ? err_sys(err, "create a file in %s", patch->scratch.path) : 0;
}

int patch_begin(struct patch *patch, const struct home *home, const struct inputs *inputs,
                struct error *err)
{
    char git[PATH_MAX];

    *patch = (struct patch)PATCH_NONE;
    patch->root = find_root(inputs);
    if (!patch->root)
        return err_set(err, -EINVAL,
                       "a patch is of one folder; give exactly one with --in, and any others with "
                       "--mount");
    int r = host_program_find("git", "git", git, err);
    if (r < 0)
        return r;
    patch->root_fd = open_dir_at(AT_FDCWD, patch->root->source);
    if (patch->root_fd < 0)
        return err_sys(err, "open %s", patch->root->source);
    r = scratch_create(home, &patch->scratch, err);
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

static int send_all(int to, int from)
{
    ssize_t n;

    while ((n = sendfile(to, from, NULL, GIB)) > 0)
        continue;
    return (int)n;
}

/* Does nothing if the input has no such file, or `to` has been made already. */
static int copy_original(const struct patch *patch, const char *path, bool to_new,
                         struct error *err)
{
    AUTO_CLOSE int found = open_beneath(patch->root_fd, path, O_PATH | O_NOFOLLOW);
    char to[PATH_MAX], target[PATH_MAX] = {0};
    struct stat info;

    if (found < 0 || fstat(found, &info) < 0 || !(S_ISREG(info.st_mode) || S_ISLNK(info.st_mode)))
        return 0;
    if (path_format(to, "%s/%s/%s/%s", patch->work, to_new ? "new" : "old",
                    to_new ? patch->root->name : "", path) < 0)
        return err_sys(err, "copy %s", path);
    if (faccessat(AT_FDCWD, to, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    AUTO_FREE char *folder = strndup(to, (size_t)(strrchr(to, '/') - to));
    if (!folder || make_dirs(folder, 0755) < 0 || faccessat(AT_FDCWD, to, F_OK, 0) == 0 ||
        errno == ENOTDIR)
        return to_new ? 0 : err_sys(err, "copy %s", path); /* a file has taken its folder's place */
    if (S_ISLNK(info.st_mode))
        return readlinkat(found, "", target, sizeof(target) - 1) < 0 || symlink(target, to) < 0
                   ? err_sys(err, "copy %s", path)
                   : 0;

    AUTO_CLOSE int from = open_beneath(patch->root_fd, path, TREE_OPEN_FLAGS);
    AUTO_CLOSE int fd =
        open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, info.st_mode & S_IXUSR ? 0755 : 0644);
    return from < 0 || fd < 0 || send_all(fd, from) < 0 ? err_sys(err, "copy %s", path) : 0;
}

/* The rules of each folder above `path`, on both sides, unless they are among the changes. */
static int copy_ignore_files(const struct patch *patch, const char *path, struct error *err)
{
    char rules[PATH_MAX], old[PATH_MAX];

    for (const char *end = path; end; end = strchr(end, '/'), end += end != NULL) {
        if (path_format(rules, "%.*s" IGNORE_FILE, (int)(end - path), path) < 0 ||
            path_format(old, "%s/old/%s", patch->work, rules) < 0 ||
            faccessat(AT_FDCWD, old, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        int r = copy_original(patch, rules, false, err);
        if (r < 0)
            return r;
        r = copy_original(patch, rules, true, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* The change's path within the folder that was given, or NULL if the patch leaves it out. */
static const char *path_in_root(const struct patch *patch, const struct artifact *change)
{
    const char *name = patch->root->name;

    if (change->withheld || !str_starts(change->path, name))
        return NULL;
    const char *rest = change->path + strlen(name);
    return *name && *rest++ != '/' ? NULL : rest;
}

static int place_change(const struct patch *patch, const struct artifact *change, const char *rest,
                        struct error *err)
{
    char path[PATH_MAX];

    if (change->is_executable && (path_format(path, "%s/new/%s", patch->work, change->path) < 0 ||
                                  fchmodat(AT_FDCWD, path, 0755, 0) < 0))
        return err_sys(err, "keep the mode of %s", change->path);
    return copy_original(patch, rest, false, err);
}

int patch_receive(const struct patch *patch, struct sandbox *sandbox, uint64_t max_files,
                  struct artifacts *changes, struct error *err)
{
    AUTO_CLOSE int work = open_dir_at(AT_FDCWD, patch->work);
    AUTO_CLOSE int new_fd = work < 0 ? -1 : open_dir_at(work, "new");

    if (new_fd < 0)
        return err_sys(err, "open %s/new", patch->work);
    int r = transfer_changes(sandbox, max_files, new_fd, changes, err);
    for (size_t i = 0; r == 0 && i < changes->count; i++) {
        const char *rest = path_in_root(patch, &changes->items[i]);
        r = rest ? place_change(patch, &changes->items[i], rest, err) : 0;
    }
    for (size_t i = 0; r == 0 && i < changes->count; i++) {
        const char *rest = path_in_root(patch, &changes->items[i]);
        r = rest ? copy_ignore_files(patch, rest, err) : 0;
    }
    return r;
}

/* A confined process wrote the tree, and may still be changing it. No link is followed. */
static int give_to_jail(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    if (fchownat(entry->dir_fd, entry->name, JAIL_FIRST_ID, JAIL_FIRST_ID, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "give %s to the jail", entry->path);
    return 0;
}

int patch_compare(const struct patch *patch, struct error *err)
{
    struct mount_list list = {0};
    int status;

    int r = walk_tree(patch->scratch.fd, "", give_to_jail, NULL, err);
    if (r < 0)
        return r;
    host_program_mount(&list);
    mount_list_add(&list, JAIL_BIND_WRITE, "work", patch->work);
    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .argv = (const char *const[]){"/usr/bin/env", "sh", "-c", script, "sh", patch->root->name,
                                      NULL},
        .env = (const char *const[]){"PATH=/usr/local/bin:/usr/bin", NULL},
        .more_fds = &patch->made_fd,
        .more_fd_count = 1,
        .seccomp = &seccomp_container,
    };
    r = jail_complete(&spec, GIT_TIMEOUT_MS, &status, err);
    return r < 0 ? err_wrap(err, -EIO, "git") : 0;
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
