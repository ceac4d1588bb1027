#include "guest/step_mounts.h"

#include "base/io.h"
#include "base/json.h"
#include "base/walk.h"

#include <sys/mount.h>

static int note_path(struct buffer *paths, const char *path, struct error *err)
{
    char real[PATH_MAX];

    if (!realpath(path, real))
        return err_sys(err, "find %s", path);
    buffer_put(paths, real, strlen(real) + 1);
    return paths->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static int make_folders_above(struct guest *guest, const char *target, struct error *err)
{
    char path[PATH_MAX];

    for (const char *slash = target; (slash = strchr(slash + 1, '/'));) {
        path_format(path, "%.*s", (int)(slash - target), target);
        int r = mkdir(path, 0755) == 0 ? note_path(&guest->step_folders, path, err) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

static int make_mount_point(struct guest *guest, const char *target, bool is_folder,
                            struct error *err)
{
    struct stat info;

    int r = make_folders_above(guest, target, err);
    if (r < 0)
        return r;
    if (stat(target, &info) < 0)
        r = is_folder ? mkdir(target, 0755) : create_file_at(AT_FDCWD, target, 0644, NULL, 0);
    else if (S_ISDIR(info.st_mode) != is_folder)
        return err_set(err, -EINVAL, "the image has a %s there, and the mount is a %s",
                       is_folder ? "file" : "folder", is_folder ? "folder" : "file");
    if (r < 0)
        return err_sys(err, "create it");
    return note_path(&guest->step_mount_points, target, err);
}

static int mount_one(struct guest *guest, const json_t *wanted, struct error *err)
{
    const char *source = json_get_text(wanted, "source", NULL);
    const char *target = json_get_text(wanted, "target", "");
    struct stat info = {.st_mode = S_IFDIR};
    char options[64] = "mode=1777";

    if (source && stat(source, &info) < 0)
        return err_sys(err, "find %s", source);
    int r = make_mount_point(guest, target, S_ISDIR(info.st_mode), err);
    if (r < 0)
        return r;
    if (json_get_int(wanted, "size") > 0)
        snprintf(options, sizeof(options), "mode=1777,size=%lld", json_get_int(wanted, "size"));
    r = source ? mount(source, target, NULL, MS_BIND, NULL)
               : mount("tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, options);
    return r < 0 ? err_sys(err, "mount it") : 0;
}

int step_mounts_mount(struct guest *guest, const char *list, struct error *err)
{
    json_auto_t *mounts = *list ? json_loads(list, 0, NULL) : NULL;
    json_t *each;
    size_t i;

    if (*list && !json_is_array(mounts))
        return err_set(err, -EPROTO, "the step's mounts are malformed");
    json_array_foreach (mounts, i, each) {
        int r = mount_one(guest, each, err);
        if (r < 0)
            return err_wrap(err, r, "--mount on %s", json_get_text(each, "target", ""));
    }
    /* Only now, since one mount may need its mount point made inside another. */
    json_array_foreach (mounts, i, each) {
        const char *target = json_get_text(each, "target", "");
        if (json_is_true(json_object_get(each, "readonly")) &&
            mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NODEV, NULL) < 0)
            return err_sys(err, "make the mount on %s read-only", target);
    }
    return 0;
}

static bool matches_any(const struct buffer *paths, const char *path,
                        bool (*matches)(const char *path, const char *listed))
{
    for (size_t at = 0; at < paths->len; at += strlen((char *)paths->data + at) + 1) {
        if (matches(path, (char *)paths->data + at))
            return true;
    }
    return false;
}

struct inspection {
    const struct guest *guest;
    const char *folder;
};

static int require_hidden(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct inspection *inspection = context;
    char path[PATH_MAX];

    (void)err;
    path_format(path, "%s/%s", inspection->folder, entry->name);
    return step_mounts_hide(inspection->guest, path) ? 0 : -ENOTEMPTY;
}

bool step_mounts_hide(const struct guest *guest, const char *path)
{
    struct error ignored;

    if (guest->step_mount_points.len == 0)
        return false;
    if (str_equal(path, GUEST_STEP_FILES) ||
        matches_any(&guest->step_mount_points, path, path_is_within))
        return true;
    if (!matches_any(&guest->step_folders, path, str_equal))
        return false;
    /* A folder that was made for a mount point stays if the step has put something in it. */
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, path);
    return fd >= 0 &&
           walk_dir(fd, require_hidden, &(struct inspection){guest, path}, &ignored) == 0;
}
