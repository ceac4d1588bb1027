#include "keeper/machine_folders.h"

#include "client/folders.h"

/* Restored memory has its copies already, and their labels were saved with it. */
static size_t count_needed(const struct sandbox_spec *spec)
{
    return spec->copies_folders && spec->saved ? 0 : spec->folder_count;
}

int machine_folders_open(struct order *order, const struct sandbox_spec *spec, struct error *err)
{
    order->folder_count = spec->folder_count;
    order->copies_folders = spec->copies_folders;
    order->follows_folders = spec->is_session && spec->folder_count > 0 && !spec->copies_folders;
    memcpy(order->folders, spec->folders, sizeof(spec->folders));
    for (size_t i = 0; i < count_needed(spec); i++) {
        int fd = folder_open(&spec->folders[i], err);
        if (fd < 0)
            return fd;
        order->folder_fds[i] = fd;
    }
    return 0;
}

int machine_folders_label(const struct order *order, const struct sandbox_spec *spec,
                          struct log *log, unsigned *labels, struct error *err)
{
    for (size_t i = 0; i < count_needed(spec); i++) {
        /* With marks even if it has no network, since it may be given one. */
        int r = folder_label(&spec->folders[i], order->folder_fds[i], true, log, labels, err);
        if (r < 0)
            return err_wrap(err, r, "--mount %s", spec->folders[i].host);
    }
    return 0;
}
