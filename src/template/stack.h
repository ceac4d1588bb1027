/* An image's files: layers, which images share, one upon another.
 *
 * A layer is a folder in the state folder, with a manifest and a rootfs/. It never changes, and its
 * digest covers the layers beneath it. It hides a name of theirs with a whiteout, the character
 * device 0:0. It has none of overlayfs's attributes, so it means the same to root, to an ordinary
 * user, in an archive and in a virtual machine. An image of version 1 can be the lowest layer.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/paths.h"
#include "wire/vm_layers.h"

#define STACK_MAX VM_LAYERS_MAX
#define STACK_FOLDER "layers" /* in the state folder */
#define STACK_FILES "rootfs"  /* in a layer */

/* "layers/DIGEST" or "images/DIGEST": its place in the state folder, and in a cluster's store. */
struct layer_name {
    char text[sizeof(STACK_FOLDER "/") + 2 * SHA256_DIGEST_SIZE];
};

struct stack {
    size_t count;
    struct layer_name layers[STACK_MAX]; /* the lowest first */
};

/* From a layer's manifest. */
struct layer_facts {
    uint64_t bytes, entries;
    size_t depth; /* how many lie beneath it */
};

static inline bool stack_is_whiteout(const struct stat *info)
{
    return S_ISCHR(info->st_mode) && info->st_rdev == 0;
}

bool stack_name_from_text(const char *text, struct layer_name *ret);
/* False unless it is an array of from 1 to STACK_MAX names. */
bool stack_from_json(const json_t *names, struct stack *ret);
json_t *stack_to_json(const struct stack *stack);

/* Returns a descriptor that keeps the layer from a collection. */
int stack_hold_layer(const struct home *home, const struct layer_name *name,
                     struct layer_facts *ret_facts, struct error *err);
/* For a sandbox. A recipe that is built again may put an equal image in place of the lowest layer,
 * and no manifest then leads to the one that is mounted. Returns a descriptor that keeps that one,
 * without standing in the way of removing its name; or -1. */
int stack_hold_base(const struct home *home, const struct stack *stack);
bool stack_is_held_as_base(int folder_fd);
int stack_describe_layer(int folder_fd, const struct layer_facts *facts, struct error *err);
/* Holds the layer `name`. If there is no sound one yet, the folder at `path` becomes it. */
int stack_adopt_layer(const struct home *home, const char *path, const struct layer_name *name,
                      struct layer_facts *ret_facts, struct error *err);

/* These return a mount that is attached nowhere, and the caller must have one thread. */
int stack_mount(const struct home *home, const struct stack *stack, struct error *err);
/* Changes go to `upper_fd`, and are not synced. `work_fd` is an empty folder beside that. */
int stack_mount_writable(const struct home *home, const struct stack *stack, int upper_fd,
                         int work_fd, struct error *err);
