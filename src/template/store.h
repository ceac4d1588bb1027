/* Templates on disk. docs/architecture.md describes the layout.
 *
 * A template is a name that points to an image. An image never changes, and is named by the digest
 * of its contents. Whoever uses one holds a shared lock on its folder, which keeps it from removal.
 */
#pragma once

#include "template/names.h"
#include "template/stack.h"

#define IMAGE_FORMAT_VERSION 1  /* it has a rootfs/ of its own */
#define IMAGE_LAYERED_VERSION 2 /* its manifest lists "layers" */
#define IMAGE_HAS_TOP "has_top" /* in such a manifest: a rootfs/ of its own lies on them */
#define IMAGE_MANIFEST "manifest.json"
/* {"version", "env"}: variables for the warm-up command alone. Most images have no such file. */
#define IMAGE_WARM_UP_ENV "warm-up-env.json"
#define IMAGE_WARM_UP_ENV_VERSION 1
#define IMAGE_SAVED "saved" /* the folder of its paused sessions and their snapshots */
#define IMAGE_MAX_ENV 256
#define STEP_CACHE "steps" /* in the state folder: what builds have fetched and made */
#define STEP_KEEPS \
    "../" /* a link there that begins so, and goes on as a layer's name, keeps that */

struct image {
    struct digest_hex id;
    int fd;
    char path[PATH_MAX];
    json_t *manifest;
    /* These point into the manifest. */
    const char *env[IMAGE_MAX_ENV + 1];
    const char *warm_up; /* a Python script inside the image, or "" */
    const char *recipe;  /* the digest of what it was built from */
    /* These are empty unless a user's image or Dockerfile, its `source`, has set them. */
    const char *source, *command, *user, *workdir;
    const char *owner; /* of the key that built it, if that is how it was built */
    uint64_t size_bytes;
    struct stack stack;
};

#define AUTO_IMAGE(name) AUTO(image_close) struct image name = {.fd = -1}

int template_open(const struct home *home, const char *name, struct image *image,
                  struct error *err);
/* By its id, whether or not a template still names it. */
int image_open(const struct home *home, const char *id, struct image *image, struct error *err);
void image_close(struct image *image);
int image_load_manifest(int image_fd, json_t **ret, struct error *err);
bool image_has_warm_up_env(int image_fd);
/* `ret_list` gets an array of NAME=VALUE, or NULL. */
int image_load_warm_up_env(const struct image *image, json_t **ret_list, struct error *err);

/* Opens the image `id`. If there is no sound one yet, the folder at `path` becomes it. Takes the
 * lock. */
int store_adopt(const struct home *home, const char *path, const struct digest_hex *id,
                struct image *image, struct error *err);

/* Waits for other writers. The functions below need the returned descriptor to be open. */
int store_lock(const struct home *home, struct error *err);
/* Moves the folder `from` to its id. If a damaged one is there, they change places. */
int store_install(int images_fd, const char *from, const struct digest_hex *id, struct error *err);
/* Removes what interrupted builds left; the images that have no name, user or saved session; and
 * the layers that no image, build or cached step has. It reads every name and every manifest. */
int store_collect(const struct home *home, struct error *err);
int store_empty_cache(const struct home *home, struct error *err);
