#include "run/host_mounts.h"

#include "base/io.h"
#include "client/folders.h"
#include "client/remote_server.h"
#include "run/transfer.h"
#include "wire/tree.h"

static int check_target(const struct sandbox_spec *spec, const char *target, struct error *err)
{
    static const char *const reserved[] = {"/dev", "/proc", "/sys", GUEST_TOOLS};

    if (*target != '/' || !tree_path_is_safe(target + 1))
        return err_set(err, -EINVAL,
                       "the place in the sandbox must be a whole, plain path, like /data");
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++) {
        if (path_is_within(target, reserved[i]) || path_is_within(GUEST_HOME, target))
            return err_set(err, -EINVAL,
                           "the sandbox needs %s for itself; choose a place like /data", target);
    }
    for (size_t i = 0; i < spec->folder_count; i++) {
        const char *other = spec->folders[i].guest;
        if (path_is_within(target, other) || path_is_within(other, target))
            return err_set(err, -EINVAL, "%s and %s overlap; give each a place of its own", other,
                           target);
    }
    return 0;
}

int host_mounts_add(struct sandbox_spec *spec, const char *text, struct error *err)
{
    char host[PATH_MAX], source[PATH_MAX];
    struct stat info;

    if (remote_is_on())
        return err_set(err, -ENOTSUP,
                       "a server on another host cannot show a folder of this one; copy it in with "
                       "--in or 'cloche cp', or put it in a template");
    if (spec->folder_count == FOLDERS_MAX)
        return err_set(err, -E2BIG, "a sandbox has at most %d; mount their parent", FOLDERS_MAX);
    if (path_format(host, "%s", text) < 0)
        return err_sys(err, "read it");
    char *target = strrchr(host, ':');
    if (target && str_equal(target, ":ro")) { /* as Docker's users write it */
        *target = '\0';
        target = strrchr(host, ':');
    }
    if (!target || str_equal(target, ":rw"))
        return err_set(err, -EINVAL, "write HOST:GUEST, like data:/data; it is always read-only");
    *target++ = '\0';
    for (size_t len = strlen(target); len > 1 && target[len - 1] == '/'; len--)
        target[len - 1] = '\0';

    int r = check_target(spec, target, err);
    if (r < 0)
        return r;
    if (!realpath(host, source) || stat(source, &info) < 0)
        return err_sys(err, "cannot find '%s' (check its path)", host);
    if (!S_ISDIR(info.st_mode))
        return err_set(err, -ENOTDIR, "'%s' is not a folder; pass a file with --in", host);
    struct folder *folder = &spec->folders[spec->folder_count++];
    *folder = (struct folder){strdup(source), strdup(target), .labels = LABEL_UNTRUSTED};
    return folder->host && folder->guest ? 0 : err_set(err, -ENOMEM, "out of memory");
}

void host_mounts_done(struct sandbox_spec *spec)
{
    for (; spec->folder_count > 0; spec->folder_count--) {
        free((char *)spec->folders[spec->folder_count - 1].host);
        free((char *)spec->folders[spec->folder_count - 1].guest);
    }
}

void host_mounts_label(struct sandbox_spec *spec, const struct inputs *inputs)
{
    for (struct folder *folder = spec->folders; folder < spec->folders + spec->folder_count;
         folder++) {
        folder->labels = inputs_labels_of(inputs, folder->host);
        for (size_t i = 0; i < inputs->label_count; i++) {
            if (inputs->labels[i].private && path_is_within(inputs->labels[i].source, folder->host))
                folder->labels |= LABEL_PRIVATE;
        }
    }
}

int host_mounts_examine(struct sandbox_spec *spec, const struct home *home, struct error *err)
{
    char state[PATH_MAX];
    struct stat info;

    if (spec->folder_count > 0 && !realpath(home->path, state))
        return err_sys(err, "find %s", home->path);
    for (size_t i = 0; i < spec->folder_count; i++) {
        struct folder *folder = &spec->folders[i];
        if (path_is_within(state, folder->host))
            return err_set(err, -EPERM,
                           "--mount: %s holds Cloche's own keys, in %s; mount a narrower folder, "
                           "or set CLOCHE_HOME to one outside it",
                           folder->host, state);
        if (lstat(folder->host, &info) < 0)
            return err_sys(err, "--mount %s", folder->host);
        folder->owner = info.st_uid;
    }
    return 0;
}

bool host_mounts_choose_copies(struct sandbox_spec *spec, struct error *notice)
{
    for (size_t i = 0; i < spec->folder_count; i++) {
        const char *path = spec->folders[i].host;
        if (spec->tier && !spec->tier->shares_folders)
            err_record_set(notice, 0, MOUNTS_NOT_SHARED_BY, spec->tier->name);
        else if (!mounts_can_bind_alone(path))
            err_record_set(
                notice, 0,
                "only root can share %s without what is mounted beneath it" MOUNTS_COPIED, path);
        else
            continue;
        spec->copies_folders = true;
        return true;
    }
    return false;
}

/* By descriptor, so that no change to the folder's path can redirect the copy. */
static int copy_in(struct sandbox *sandbox, const struct folder *folder, size_t index, int fd,
                   struct error *err)
{
    char source[PATH_MAX];

    path_format(source, "/proc/self/fd/%d", fd);
    const struct inputs copy = {
        .items = &(struct input){source, "", true},
        .count = 1,
        .labels = &(struct input_label){source, .trusted = !(folder->labels & LABEL_UNTRUSTED)},
        .label_count = 1,
        .script_fd = -1,
        .folder = (uint32_t)index + 1,
    };
    return transfer_inputs(sandbox, &copy, NULL, err);
}

static int provide(struct sandbox *sandbox, const struct sandbox_spec *spec, size_t index,
                   bool needs_labels, struct error *err)
{
    const struct folder *folder = &spec->folders[index];

    AUTO_CLOSE int fd = folder_open(folder, err);
    if (fd < 0)
        return fd;
    if (!spec->is_session) {
        int r = folder_label(folder, fd, needs_labels, spec->log, &sandbox->labels, err);
        if (r < 0)
            return r;
    }
    return spec->copies_folders ? copy_in(sandbox, folder, index, fd, err) : 0;
}

int host_mounts_provide(struct sandbox *sandbox, const struct sandbox_spec *spec, bool needs_labels,
                        struct error *err)
{
    /* Restored memory has its copies already. */
    for (size_t i = 0; !spec->saved && i < spec->folder_count; i++) {
        int r = provide(sandbox, spec, i, needs_labels, err);
        if (r < 0)
            return err_wrap(err, r, "--mount %s", spec->folders[i].host);
    }
    return 0;
}
