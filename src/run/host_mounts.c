#include "run/host_mounts.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/walk.h"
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

    if (spec->folder_count == FOLDERS_MAX)
        return err_set(err, -E2BIG, "a run has at most %d; mount their parent", FOLDERS_MAX);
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
    *folder = (struct folder){strdup(source), strdup(target)};
    return folder->host && folder->guest ? 0 : err_set(err, -ENOMEM, "out of memory");
}

void host_mounts_done(struct sandbox_spec *spec)
{
    for (; spec->folder_count > 0; spec->folder_count--) {
        free((char *)spec->folders[spec->folder_count - 1].host);
        free((char *)spec->folders[spec->folder_count - 1].guest);
    }
}

static int add_mark(void *labels, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = S_ISREG(entry->info.st_mode)
                            ? openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW)
                            : -1;

    (void)err;
    *(unsigned *)labels |= fd < 0 ? 0 : labels_xattr_read(fd);
    return 0;
}

static int find_labels(const struct inputs *inputs, const char *source, bool with_marks,
                       unsigned *ret_labels, struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, source);

    *ret_labels = inputs_labels_of(inputs, source);
    for (size_t i = 0; i < inputs->label_count; i++)
        *ret_labels |= inputs->labels[i].private && path_is_within(inputs->labels[i].source, source)
                           ? LABEL_PRIVATE
                           : 0;
    return with_marks ? walk_tree(fd, "", add_mark, ret_labels, err) : 0;
}

static int provide(struct sandbox *sandbox, const struct sandbox_spec *spec, size_t index,
                   const struct inputs *inputs, bool needs_labels, struct error *err)
{
    const struct folder *folder = &spec->folders[index];
    unsigned labels = 0;

    int r = find_labels(inputs, folder->host, needs_labels, &labels, err);
    if (r < 0)
        return r;
    sandbox->labels |= labels;
    json_t *fields = json_pack("{s:o, s:o, s:o}", "path", json_text(folder->guest), "source",
                               json_text(folder->host), "labels", labels_to_json(labels));
    r = log_add(spec->log, "mount", labels, fields, err);
    if (r < 0 || !spec->copies_folders)
        return r;
    const struct inputs copy = {
        .items = &(struct input){(char *)folder->host, "", true},
        .count = 1,
        .labels = inputs->labels,
        .label_count = inputs->label_count,
        .script_fd = -1,
        .folder = (uint32_t)index + 1,
    };
    return transfer_inputs(sandbox, &copy, NULL, err);
}

int host_mounts_provide(struct sandbox *sandbox, const struct sandbox_spec *spec,
                        const struct inputs *inputs, bool needs_labels, struct error *err)
{
    for (size_t i = 0; i < spec->folder_count; i++) {
        int r = provide(sandbox, spec, i, inputs, needs_labels, err);
        if (r < 0)
            return err_wrap(err, r, "--mount %s", spec->folders[i].host);
    }
    return 0;
}
