#include "build/oci_index.h"

#include "base/io.h"
#include "base/json.h"
#include "build/platform.h"
#include "jail/child.h"

#define INDEX_MAX_BYTES (4 * MIB)
#define LISTED_MAX_BYTES 300
#define NAME "org.opencontainers.image.ref.name"
#define FULL_NAME "io.containerd.image.name" /* where there is one, NAME is only the tag */

struct request {
    int fd;
    const char *wanted;
};

static const char *annotation(const json_t *image, const char *key)
{
    return json_get_text(json_object_get(image, "annotations"), key, "");
}

static const char *platform_part(const json_t *image, const char *key)
{
    return json_get_text(json_object_get(image, "platform"), key, "");
}

static const char *digest_in(const json_t *image)
{
    return json_get_text(image, "digest", "");
}

static bool is_wanted(const json_t *image, const char *wanted)
{
    const char *at = strrchr(wanted, '@');

    if (!*wanted || str_equal(wanted, annotation(image, NAME)) ||
        str_equal(wanted, annotation(image, FULL_NAME)))
        return true;
    return at && str_equal(at + 1, digest_in(image));
}

/* 0 if it cannot run here, as an attestation cannot. One with no variant asks least of the host. */
static int fitness(const json_t *image)
{
    if (json_object_get(image, "platform") &&
        !(str_equal(platform_part(image, "os"), "linux") &&
          str_equal(platform_part(image, "architecture"), platform_processor())))
        return 0;
    const char *variant = platform_part(image, "variant");
    return !*variant || str_equal(variant, "v1") || str_equal(variant, "v8") ? 2 : 1;
}

static int refuse(const json_t *images, const char *reason, struct error *err)
{
    AUTO_BUFFER struct buffer list = {0};

    for (size_t i = 0; i < json_array_size(images) && list.len < LISTED_MAX_BYTES; i++) {
        const json_t *image = json_array_get(images, i);
        const char *name = annotation(image, *annotation(image, FULL_NAME) ? FULL_NAME : NAME);
        buffer_printf(&list, "%s%s%.80s", i ? ", " : "", *name ? "" : "@",
                      *name ? name : digest_in(image));
        if (json_object_get(image, "platform"))
            buffer_printf(&list, " (%.20s/%.20s)", platform_part(image, "os"),
                          platform_part(image, "architecture"));
    }
    return err_set(err, -ENOENT, "%s; it has %s", reason, list.len ? buffer_text(&list) : "none");
}

static int choose(const json_t *images, const char *wanted, json_t **ret, struct error *err)
{
    bool is_named = false, is_tied = false;
    int best = 0;

    for (size_t i = 0; i < json_array_size(images); i++) {
        json_t *image = json_array_get(images, i);
        if (!is_wanted(image, wanted))
            continue;
        is_named = true;
        const int fit = fitness(image);
        if (fit > best) {
            best = fit;
            is_tied = false;
            *ret = image;
        } else if (fit == best && fit > 0 && !str_equal(digest_in(image), digest_in(*ret))) {
            is_tied = true;
        }
    }
    if (!is_named)
        return refuse(images, "the layout has no such image", err);
    if (best == 0)
        return refuse(images, "the layout has no image for this host's processor", err);
    return is_tied ? refuse(images, "name one of the layout's images, as in oci:PATH:NAME", err)
                   : 0;
}

static int narrow(void *context, struct buffer *answer, struct error *err)
{
    const struct request *request = context;
    AUTO_BUFFER struct buffer text = {0};
    json_t *image = NULL;

    if (read_all(request->fd, &text, INDEX_MAX_BYTES) < 0)
        return err_sys(err, "read its index.json");
    json_auto_t *index = json_loadb((char *)text.data, text.len, 0, NULL);
    if (!json_is_object(index))
        return err_set(err, -EBADMSG, "its index.json is not a JSON object");
    int r = choose(json_object_get(index, "manifests"), request->wanted, &image, err);
    if (r < 0)
        return r;

    json_auto_t *narrowed = json_pack("{s:i, s:[O]}", "schemaVersion", 2, "manifests", image);
    AUTO_FREE char *dumped = json_dumps(narrowed, JSON_COMPACT);
    if (!dumped)
        return err_set(err, -ENOMEM, "out of memory");
    buffer_put(answer, dumped, strlen(dumped));
    return 0;
}

int oci_index_narrow(int fd, const char *wanted, struct buffer *answer, struct error *err)
{
    struct request request = {fd, wanted};
    const struct child_job job = {
        "the image's parser", narrow,        &request,
        .fds = &fd,           .fd_count = 1, .confinement = &privilege_only_descriptors,
    };

    return child_call(&job, answer, err);
}
