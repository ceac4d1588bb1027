/* An image's two JSON documents are parsed in confined children, which answer with plain strings.
 */
#include "build/pull.h"

#include "base/io.h"
#include "base/text.h"
#include "build/image_config.h"
#include "build/skopeo.h"
#include "jail/child.h"

#define DOCUMENT_MAX_BYTES (4 * MIB)
#define MAX_LAYERS 256
#define SHA256 "sha256:"

struct document {
    int fd;
    void (*summarize)(const json_t *document, struct buffer *answer);
};

/* str the configuration's digest, and a str for each layer's */
static void summarize_manifest(const json_t *manifest, struct buffer *answer)
{
    const json_t *layers = json_object_get(manifest, "layers");

    buffer_put_str(answer, json_get_text(json_object_get(manifest, "config"), "digest", ""));
    buffer_put_u32(answer, (uint32_t)json_array_size(layers));
    for (size_t i = 0; i < json_array_size(layers); i++)
        buffer_put_str(answer, json_get_text(json_array_get(layers, i), "digest", ""));
}

static int parse_document(void *context, struct buffer *answer, struct error *err)
{
    const struct document *document = context;
    AUTO_BUFFER struct buffer text = {0};

    if (read_all(document->fd, &text, DOCUMENT_MAX_BYTES) < 0)
        return err_sys(err, "read its manifest and configuration");
    json_auto_t *parsed = json_loadb((char *)text.data, text.len, 0, NULL);
    if (!json_is_object(parsed))
        return err_set(err, -EBADMSG, "its manifest or configuration is not JSON");
    document->summarize(parsed, answer);
    return 0;
}

static int read_document(struct document document, struct buffer *summary, struct error *err)
{
    const struct child_job job = {
        "the image's parser", parse_document, &document,
        .fds = &document.fd,  .fd_count = 1,  .confinement = &privilege_only_descriptors,
    };

    return child_call(&job, summary, err);
}

static int open_fetched(int folder, const char *name, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(folder, name, O_RDONLY | O_NONBLOCK);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "open %s", name);
    return S_ISREG(info.st_mode) ? take_fd(&fd) : err_set(err, -EBADMSG, "%s is no file", name);
}

/* `name` is a digest from the manifest. */
static int open_blob(int folder, const char *name, struct error *err)
{
    struct digest digest;

    if (!str_starts(name, SHA256) ||
        name[strlen(SHA256) + strspn(name + strlen(SHA256), "0123456789abcdef")])
        return err_set(err, -EBADMSG,
                       "its manifest is not of OCI or of Docker's schema 2, with SHA-256 digests");
    name += strlen(SHA256);
    AUTO_CLOSE int fd = open_fetched(folder, name, err);
    if (fd < 0)
        return err_wrap(err, fd, "read a blob");
    digest_init(&digest);
    if (digest_add_contents(&digest, folder, name) < 0)
        return err_sys(err, "read the blob %s", name);
    if (!str_equal(digest_finish(&digest).text, name))
        return err_set(err, -EBADMSG, "the blob %s does not match its digest", name);
    return take_fd(&fd);
}

static int take_settings(struct stage *stage, int folder, const char *blob, struct error *err)
{
    AUTO_CLOSE int fd = open_blob(folder, blob, err);

    return fd < 0 ? fd : image_config_read(fd, stage->settings, err);
}

static int unpack_layer(struct stage *stage, int folder, const char *blob, struct error *err)
{
    AUTO_CLOSE int fd = open_blob(folder, blob, err);

    if (fd < 0)
        return fd;
    digest_add_str(&stage->history, blob);
    return stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"tar", NULL}, err);
}

static int unpack_image(struct stage *stage, const char *path, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    AUTO_CLOSE int fd = open_fetched(folder, "manifest.json", err);
    AUTO_BUFFER struct buffer summary = {0};

    if (fd < 0)
        return fd;
    int r = read_document((struct document){fd, summarize_manifest}, &summary, err);
    if (r < 0)
        return r;
    struct cursor fields = cursor_over(summary.data, summary.len);
    const char *config = cursor_str(&fields);
    uint32_t count = cursor_u32(&fields);

    r = take_settings(stage, folder, config, err);
    if (r < 0)
        return r;
    if (count > MAX_LAYERS)
        return err_set(err, -E2BIG, "it has more than %d layers", MAX_LAYERS);
    r = stage_make_root(stage->rootfs, err);
    if (r < 0)
        return r;
    digest_add_str(&stage->history, config);
    for (uint32_t i = 1; i <= count; i++) {
        say("unpacking layer %u of %u", i, count);
        r = unpack_layer(stage, folder, cursor_str(&fields), err);
        if (r < 0)
            return err_wrap(err, r, "layer %u", i);
    }
    return 0;
}

int pull_image(struct stage *stage, const char *source, bool may_reuse, struct error *err)
{
    char fresh[PATH_MAX], kept[PATH_MAX];
    struct reference reference;

    digest_add_str(&stage->history, source);
    int r = reference_parse(source, &reference, err);
    if (r < 0)
        return r;
    r = stage_cache_path(stage, "image", kept, err);
    if (r < 0)
        return r;
    bool is_kept = may_reuse && !*reference.path;
    if (is_kept && !json_is_true(json_object_get(stage->plan, "force")) &&
        access(kept, F_OK) == 0) {
        say("using the copy fetched earlier; --force fetches it again");
        return unpack_image(stage, kept, err);
    }
    path_format(fresh, "%s/download", stage->scratch);
    r = skopeo_fetch(stage, &reference, fresh, err);
    if (r < 0)
        return r;
    r = unpack_image(stage, fresh, err);
    if (r == 0 && is_kept && rename(fresh, kept) < 0)
        renameat2(AT_FDCWD, fresh, AT_FDCWD, kept, RENAME_EXCHANGE);
    return r;
}
