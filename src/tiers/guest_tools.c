#include "tiers/guest_tools.h"

#include "base/io.h"
#include "base/paths.h"
#include "wire/protocol.h"

#include <assert.h>

static const struct {
    const char *helper;
    const char *guest_path;
} tools[GUEST_TOOL_COUNT] = {
    {"cloche-agent", GUEST_AGENT},
    {"cloche-worker.py", GUEST_WORKER},
};

void mount_list_add(struct mount_list *list, enum jail_mount_kind kind, const char *target,
                    const char *source)
{
    assert(list->count < JAIL_MAX_MOUNTS);
    list->mounts[list->count++] = (struct jail_mount){kind, target, source, -1};
}

static void add_to_image(struct mount_list *list, enum jail_mount_kind kind, const char *image,
                         const char *guest_path, const char *source)
{
    char *target = list->tool_targets[list->count];

    snprintf(target, sizeof(list->tool_targets[0]), "%s%s", *image ? image : ".", guest_path);
    mount_list_add(list, kind, target, source);
}

int guest_tools_find(const char *tools_dir, char paths[GUEST_TOOL_COUNT][PATH_MAX],
                     struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < GUEST_TOOL_COUNT; i++) {
        if (!tools_dir || !*tools_dir)
            r = helper_path(tools[i].helper, paths[i], err);
        else if (path_format(paths[i], "%s/%s", tools_dir, tools[i].helper) < 0)
            r = err_sys(err, "find %s", tools[i].helper);
    }
    return r;
}

int guest_tools_mount(struct mount_list *list, struct launch *launch, const char *target,
                      struct error *err)
{
    char place[40];

    int r = guest_tools_find(launch->runtime->tools_dir, list->tool_sources, err);
    if (r < 0)
        return r;
    r = stack_mount(launch->home, launch->stack, err);
    if (r < 0)
        return r;
    mount_list_add(list, JAIL_MOUNT, target, NULL);
    launch->root_fd = list->mounts[list->count - 1].fd = r;
    add_to_image(list, JAIL_EMPTY, target, GUEST_TOOLS, NULL);
    for (size_t i = 0; i < GUEST_TOOL_COUNT; i++)
        add_to_image(list, JAIL_BIND, target, tools[i].guest_path, list->tool_sources[i]);
    if (launch->disk.mount_fd >= 0) {
        add_to_image(list, JAIL_MOUNT, target, GUEST_DISK, NULL);
        list->mounts[list->count - 1].fd = launch->disk.mount_fd;
    } else {
        add_to_image(list, JAIL_EMPTY, target, GUEST_DISK, NULL);
    }
    if (launch->folder_count > 0 || launch->follows_folders)
        add_to_image(list, JAIL_EMPTY, target, GUEST_TOOLS "/" GUEST_NO_FOLDER, NULL);
    for (unsigned i = 0; i < launch->folder_count; i++) {
        snprintf(place, sizeof(place), GUEST_TOOLS "/" GUEST_FOLDERS "/%u", i);
        snprintf(list->folder_sources[i], sizeof(list->folder_sources[i]), "/proc/self/fd/%d",
                 launch->folder_fds[i]);
        add_to_image(list, JAIL_BIND_OWNED, target, place, list->folder_sources[i]);
    }
    return 0;
}

int guest_tools_fingerprint(struct digest *digest, struct error *err)
{
    char path[PATH_MAX];

    for (size_t i = 0; i < GUEST_TOOL_COUNT; i++) {
        int r = helper_path(tools[i].helper, path, err);
        if (r < 0)
            return r;
        if (digest_add_identity(digest, path) < 0)
            return err_sys(err, "examine %s", path);
    }
    return 0;
}
