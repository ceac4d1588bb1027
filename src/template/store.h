/* Templates on disk. docs/architecture.md describes the layout.
 *
 * A template is a name that points to an image. An image never changes, and is named by the digest
 * of its contents. Whoever uses one holds a shared lock on its folder, which keeps it from removal.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/paths.h"

#define IMAGE_FORMAT_VERSION 1
#define IMAGE_MANIFEST "manifest.json"
/* {"version", "env"}: variables for the warm-up command alone. Most images have no such file. */
#define IMAGE_WARM_UP_ENV "warm-up-env.json"
#define IMAGE_WARM_UP_ENV_VERSION 1
#define IMAGE_SAVED "saved" /* the folder of its paused sessions and their snapshots */
#define IMAGE_MAX_ENV 256
#define STEP_CACHE "steps" /* in the state folder: what builds have fetched and made */
#define TEMPLATE_NAME_MAX 63

struct image {
    struct digest_hex id;
    int fd; /* -1 if it was opened through a monitor, which gives only its id and its manifest */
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
};

#define AUTO_IMAGE(name) AUTO(image_close) struct image name = {.fd = -1}

/* Whether only a recipe may make it. Built or not, the name never means a registry's image. */
bool template_is_our_own(const char *name);
int template_check_name(const char *name, struct error *err);
/* Returns -ENOENT, and names the fix, if there is no such template. */
int template_resolve(const struct home *home, const char *name, struct digest_hex *ret_id,
                     struct error *err);
/* When the name was last given to an image. -ENOENT if there is no such template. */
int template_date(const struct home *home, const char *name, int64_t *ret_ms, struct error *err);
int template_open(const struct home *home, const char *name, struct image *image,
                  struct error *err);
/* By its id, whether or not a template still names it. */
int image_open(const struct home *home, const char *id, struct image *image, struct error *err);
void image_close(struct image *image);
bool image_has_warm_up_env(int image_fd);
/* `ret_list` gets an array of NAME=VALUE, or NULL. */
int image_load_warm_up_env(const struct image *image, json_t **ret_list, struct error *err);

/* Appends the name of each template to the array `names`. */
int template_list(const struct home *home, json_t *names, struct error *err);

/* Opens the image `id`. If there is no sound one yet, the folder at `path` becomes it. Takes the
 * lock. */
int store_adopt(const struct home *home, const char *path, const struct digest_hex *id,
                struct image *image, struct error *err);

/* Waits for other writers. The functions below need the returned descriptor to be open. */
int store_lock(const struct home *home, struct error *err);
/* Moves the folder `from` to its id. If a damaged one is there, they change places. */
int store_install(int images_fd, const char *from, const struct digest_hex *id, struct error *err);
/* Points `name` at an image, in one step. */
int template_publish(const struct home *home, const char *name, const struct digest_hex *id,
                     struct error *err);
/* Refuses a template that a sandbox is using. */
int template_remove(const struct home *home, const char *name, struct error *err);
/* Removes what interrupted builds left, and the images that have no name, user or saved session. */
int store_collect(const struct home *home, struct error *err);
int store_empty_cache(const struct home *home, struct error *err);
