#include "run/patch.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/walk.h"
#include "client/log_entries.h"
#include "jail/seccomp.h"
#include "run/transfer.h"
#include "template/scratch.h"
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

int patch_check(const struct inputs *inputs, struct error *err)
{
    char git[PATH_MAX];

    if (!find_root(inputs))
        return err_set(
            err, -EINVAL,
            "a patch is of one folder; give exactly one with --in, and any others with --mount");
    return host_program_find("git", "git", git, err);
}

struct sides {
    const char *work;
    const struct input *root;
    int root_fd;
};

static int send_all(int to, int from)
{
    ssize_t n;

    while ((n = sendfile(to, from, NULL, GIB)) > 0)
        continue;
    return (int)n;
}

/* Does nothing if the input has no such file, or `to` has been made already. */
static int copy_original(const struct sides *sides, const char *path, bool to_new,
                         struct error *err)
{
    AUTO_CLOSE int found = open_beneath(sides->root_fd, path, O_PATH | O_NOFOLLOW);
    char to[PATH_MAX], target[PATH_MAX] = {0};
    struct stat info;

    if (found < 0 || fstat(found, &info) < 0 || !(S_ISREG(info.st_mode) || S_ISLNK(info.st_mode)))
        return 0;
    if (path_format(to, "%s/%s/%s/%s", sides->work, to_new ? "new" : "old",
                    to_new ? sides->root->name : "", path) < 0)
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

    AUTO_CLOSE int from = open_beneath(sides->root_fd, path, TREE_OPEN_FLAGS);
    AUTO_CLOSE int fd =
        open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, info.st_mode & S_IXUSR ? 0755 : 0644);
    return from < 0 || fd < 0 || send_all(fd, from) < 0 ? err_sys(err, "copy %s", path) : 0;
}

/* The rules of each folder above `path`, on both sides, unless they are among the changes. */
static int copy_ignore_files(const struct sides *sides, const char *path, struct error *err)
{
    char rules[PATH_MAX], old[PATH_MAX];
    int r = 0;

    for (const char *end = path; r == 0 && end; end = strchr(end, '/'), end += end != NULL) {
        if (path_format(rules, "%.*s" IGNORE_FILE, (int)(end - path), path) == 0 &&
            path_format(old, "%s/old/%s", sides->work, rules) == 0 &&
            faccessat(AT_FDCWD, old, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            r = copy_original(sides, rules, false, err) ?: copy_original(sides, rules, true, err);
    }
    return r;
}

static int lay_out(const struct sides *sides, const struct artifacts *changes, struct error *err)
{
    const char *name = sides->root->name;
    char path[PATH_MAX];
    int r = 0;

    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; r == 0 && i < changes->count; i++) {
            const struct artifact *change = &changes->items[i];
            const char *rest = change->path + strlen(name);
            if (change->withheld || !str_starts(change->path, name) || (*name && *rest++ != '/'))
                continue;
            r = pass == 0 ? copy_original(sides, rest, false, err)
                          : copy_ignore_files(sides, rest, err);
            if (r == 0 && pass == 0 && change->is_executable &&
                (path_format(path, "%s/new/%s", sides->work, change->path) < 0 ||
                 chmod(path, 0755) < 0))
                r = err_sys(err, "keep the mode of %s", change->path);
        }
    }
    return r;
}

static int give_to_jail(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    return fchownat(entry->dir_fd, entry->name, JAIL_FIRST_ID, JAIL_FIRST_ID, AT_SYMLINK_NOFOLLOW) <
                   0
               ? err_sys(err, "give %s to the jail", entry->path)
               : 0;
}

static int compare(const struct sides *sides, int fd, struct error *err)
{
    struct mount_list list = {0};
    int status;

    host_program_mount(&list);
    mount_list_add(&list, JAIL_BIND_WRITE, "work", sides->work);
    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .argv = (const char *const[]){"/usr/bin/env", "sh", "-c", script, "sh", sides->root->name,
                                      NULL},
        .env = (const char *const[]){"PATH=/usr/local/bin:/usr/bin", NULL},
        .more_fds = &fd,
        .more_fd_count = 1,
        .seccomp = &seccomp_container,
    };
    int r = jail_complete(&spec, GIT_TIMEOUT_MS, &status, err);
    return r < 0 ? err_wrap(err, -EIO, "git") : 0;
}

static int deliver(int made, int fd, const struct sandbox *sandbox, struct log *log,
                   struct error *err)
{
    uint8_t chunk[64 * KIB];
    struct digest digest;
    struct stat info;
    ssize_t n = 0;

    digest_init(&digest);
    bool is_file = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    int r = is_file ? labels_xattr_write(fd, sandbox->labels, err) : 0;
    if (r < 0 || (is_file && ftruncate(fd, 0) < 0))
        return r ?: err_sys(err, "write it");
    while ((n = pread(made, chunk, sizeof(chunk), (off_t)digest.size)) > 0 &&
           write_all(fd, chunk, (size_t)n) == 0)
        digest_add(&digest, chunk, (size_t)n);
    if (n != 0)
        return err_sys(err, "write it");
    json_t *fields = log_entry_bytes(&digest);
    json_object_set_new(fields, "labels", labels_to_json(sandbox->labels));
    return log_add(log, "patch", sandbox->labels, fields, err);
}

int patch_collect(struct sandbox *sandbox, struct log *log, const struct inputs *inputs,
                  uint64_t max_files, int fd, struct artifacts *changes, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_SCRATCH(scratch);
    char work[PATH_MAX], path[PATH_MAX];

    const struct input *root = find_root(inputs);
    int r = home_open(&home, err) ?: scratch_create(&home, &scratch, err);
    if (r < 0 || !root)
        return r ?: patch_check(inputs, err);
    AUTO_CLOSE int root_fd = open_dir_at(AT_FDCWD, root->source);
    const struct sides sides = {work, root, root_fd};
    if (root_fd < 0 || path_format(work, "%s/work", scratch.path) < 0 ||
        path_format(path, "%s/old", work) < 0 || make_dirs(path, 0755) < 0 ||
        path_format(path, "%s/new/%s", work, sides.root->name) < 0 || make_dirs(path, 0755) < 0)
        return err_sys(err, "prepare the patch");
    AUTO_CLOSE int new_fd = open_dir_at(scratch.fd, "work/new");
    AUTO_CLOSE int made = openat(scratch.fd, "patch", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    r = transfer_changes(sandbox, max_files, new_fd, changes, err) ?: lay_out(&sides, changes, err)
        ?: walk_tree(scratch.fd, "", give_to_jail, NULL, err) ?: compare(&sides, made, err) ?: deliver(made, fd, sandbox, log, err);
    return r < 0 ? err_wrap(err, r, "make the patch") : 0;
}
