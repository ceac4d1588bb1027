/* What Cloche adds to every image: the agent and its companions, in GUEST_TOOLS. */
#pragma once

#include "tiers/engine.h"

#include <limits.h>

#define GUEST_TOOL_COUNT 2

/* A jail's mounts, with room for the paths that guest_tools_mount() adds. */
struct mount_list {
    struct jail_mount mounts[JAIL_MAX_MOUNTS];
    size_t count;
    char tool_sources[GUEST_TOOL_COUNT][PATH_MAX];
    char folder_sources[FOLDERS_MAX][32];
    char tool_targets[JAIL_MAX_MOUNTS][64];
};

void mount_list_add(struct mount_list *list, enum jail_mount_kind kind, const char *target,
                    const char *source);

/* In `tools_dir`, or if that is NULL or empty, beside the running program. */
int guest_tools_find(const char *tools_dir, char paths[GUEST_TOOL_COUNT][PATH_MAX],
                     struct error *err);

/* Adds the image at `target`, with the tools, the disk and the host's folders inside it. */
int guest_tools_mount(struct mount_list *list, struct launch *launch, const char *target,
                      struct error *err);

int guest_tools_fingerprint(struct digest *digest, struct error *err);
