/* Each of an image's layers is a step of its own. The history has only the owner and the layers'
 * digests, so images that begin alike find those layers in the cache. */
#include "build/pull.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/fetched.h"
#include "build/image_config.h"
#include "build/known_blobs.h"
#include "build/local_image.h"
#include "build/skopeo.h"

struct pull {
    struct stage *stage;
    struct reference reference;
    struct fetched fetched;
    char download[PATH_MAX];
    int known_fd;
    bool is_forced;
    uint32_t next; /* the first of its layers that the stage lacks */
};

static void pull_done(struct pull *pull)
{
    fetched_done(&pull->fetched);
    close_fd(&pull->known_fd);
}

static int take_settings(const struct pull *pull, struct error *err)
{
    AUTO_CLOSE int fd = fetched_open_blob(&pull->fetched, pull->fetched.config, err);

    return fd < 0 ? fd : image_config_read(fd, pull->stage->settings, err);
}

/* Begins the stage anew, with as many of the layers as the cache has. */
static int reuse_layers(struct pull *pull, struct error *err)
{
    struct stage *stage = pull->stage;

    pull->next = 0;
    int r = stage_start_over(stage, err);
    if (r < 0 || pull->is_forced)
        return r;
    for (; pull->next < pull->fetched.layer_count; pull->next++) {
        const struct digest before = stage->history;
        digest_add_str(&stage->history, pull->fetched.layers[pull->next]);
        r = stage_reuse(stage, err);
        if (r <= 0) {
            stage->history = before;
            return r;
        }
    }
    return 0;
}

static int unpack_next(struct stage *stage, void *context, struct error *err)
{
    const struct pull *pull = context;
    const char *name = pull->fetched.layers[pull->next];

    AUTO_CLOSE int fd = fetched_open_blob(&pull->fetched, name, err);
    if (fd < 0)
        return fd;
    known_blobs_add(pull->known_fd, pull->fetched.fd, name);
    return stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"tar", NULL}, err);
}

static int unpack_rest(struct pull *pull, struct error *err)
{
    const uint32_t count = pull->fetched.layer_count;

    if (pull->next > 0)
        say("layers that are here already: %u of %u", pull->next, count);
    for (; pull->next < count; pull->next++) {
        say("unpacking layer %u of %u", pull->next + 1, count);
        digest_add_str(&pull->stage->history, pull->fetched.layers[pull->next]);
        int r = stage_change(pull->stage, !pull->is_forced, unpack_next, pull, err);
        if (r < 0)
            return err_wrap(err, r, "layer %u", pull->next + 1);
    }
    return 0;
}

static int fetch(struct pull *pull, bool as_layout, struct error *err)
{
    fetched_done(&pull->fetched);
    int r = *pull->reference.path
                ? local_image_fetch(pull->stage, &pull->reference, pull->download, err)
                : skopeo_fetch(pull->stage, &pull->reference, pull->download, as_layout, err);
    if (r < 0)
        return r;
    r = (as_layout ? fetched_open_layout : fetched_open)(&pull->fetched, pull->download, err);
    if (r < 0)
        return r;
    return reuse_layers(pull, err);
}

/* A known blob is needed after all if it lies on other layers here, or if its layer has been
 * collected. Returns whether any that the stage lacks has not come. */
static bool lacks_blobs(const struct pull *pull)
{
    const struct fetched *fetched = &pull->fetched;
    bool lacks = false;

    for (uint32_t i = pull->next; i < fetched->layer_count; i++)
        lacks |= known_blobs_retract(fetched->fd, fetched->layers[i]) ||
                 faccessat(fetched->fd, fetched->layers[i], F_OK, AT_SYMLINK_NOFOLLOW) < 0;
    return lacks;
}

/* Returns 1 if that has worked, and 0 if the whole image must be fetched. */
static int fetch_new_blobs(struct pull *pull, struct error *err)
{
    char blobs[PATH_MAX];

    if (pull->is_forced || *pull->reference.path)
        return 0;
    if (path_format(blobs, "%s/" FETCHED_BLOBS, pull->download) < 0)
        return err_sys(err, "name a folder for the image");
    int r = known_blobs_pretend(pull->known_fd, blobs, err);
    if (r <= 0)
        return r;

    for (int tries = 2; tries > 0 && (r = fetch(pull, true, err)) == 0; tries--) {
        if (!lacks_blobs(pull))
            return 1;
    }
    /* A layout cannot hold every image, and a tag may move between two fetches. */
    return r == -EFBIG ? r : remove_tree(AT_FDCWD, pull->download, err);
}

/* Returns 1 if the cache has the image's description at `path`, and all of its layers. */
static int take_kept(struct pull *pull, const char *path, struct error *err)
{
    if (pull->is_forced || fetched_open(&pull->fetched, path, err) < 0)
        return 0;
    int r = reuse_layers(pull, err);
    if (r < 0 || pull->next < pull->fetched.layer_count)
        return r;
    r = take_settings(pull, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r; /* `gc` has just taken it */
    say("using the copy fetched earlier; --force fetches it again");
    return 1;
}

/* `kept` is where its description is to stay, or NULL. */
static int fetch_and_unpack(struct pull *pull, const char *kept, struct error *err)
{
    char folder[PATH_MAX];

    int r = fetch_new_blobs(pull, err);
    if (path_format(folder, "%s%s", pull->download, r > 0 ? "/" FETCHED_BLOBS : "") < 0)
        return err_sys(err, "name a folder for the image");
    if (r == 0)
        r = fetch(pull, false, err);
    if (r < 0)
        return r;
    r = take_settings(pull, err);
    if (r < 0)
        return r;
    r = unpack_rest(pull, err);
    if (r < 0)
        return r;
    r = fetched_remove_layers(&pull->fetched, err);
    if (r == 0 && kept && rename(folder, kept) < 0)
        renameat2(AT_FDCWD, folder, AT_FDCWD, kept, RENAME_EXCHANGE);
    return r;
}

int pull_image(struct stage *stage, const char *source, bool may_reuse, struct error *err)
{
    AUTO(pull_done)
    struct pull pull = {
        .stage = stage,
        .fetched.fd = -1,
        .known_fd = known_blobs_open(stage, err),
        .is_forced = json_is_true(json_object_get(stage->plan, "force")),
    };
    char kept[PATH_MAX];

    if (pull.known_fd < 0)
        return pull.known_fd;
    stage->is_import = !may_reuse;
    int r = reference_parse(source, &pull.reference, err);
    if (r < 0)
        return r;
    reference_drop_spare_tag(&pull.reference);
    if (path_format(pull.download, "%s/download", stage->path) < 0)
        return err_sys(err, "name a folder for the image");
    if (!may_reuse || *pull.reference.path)
        return fetch_and_unpack(&pull, NULL, err);

    digest_add_str(&stage->history, source); /* until reuse_layers() begins it anew */
    r = stage_cache_path(stage, "image", stage->history, kept, err);
    if (r < 0)
        return r;
    r = take_kept(&pull, kept, err);
    return r == 0 ? fetch_and_unpack(&pull, kept, err) : MIN(r, 0);
}
