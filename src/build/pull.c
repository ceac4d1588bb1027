/* An image's two JSON documents are parsed in confined children, which answer with plain strings.
 */
#include "build/pull.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/image_config.h"
#include "build/skopeo.h"
#include "jail/child.h"

#define DOCUMENT_MAX_BYTES (4 * MIB)
#define MAX_LAYERS 256
#define MANIFEST "manifest.json"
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

struct blob {
    int folder_fd;
    const char *name;
};

static int unpack_blob(struct stage *stage, void *context, struct error *err)
{
    const struct blob *blob = context;
    AUTO_CLOSE int fd = open_blob(blob->folder_fd, blob->name, err);

    if (fd < 0)
        return fd;
    return stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"tar", NULL}, err);
}

/* A folder with an image's manifest and its blobs, or some of them. */
struct fetched {
    int fd;
    struct buffer summary;
    const char *config, *layers[MAX_LAYERS]; /* their digests, which point into the summary */
    uint32_t layer_count;
};

static void fetched_done(struct fetched *fetched)
{
    close_fd(&fetched->fd);
    buffer_done(&fetched->summary);
}

static int fetched_open(struct fetched *fetched, const char *path, struct error *err)
{
    fetched->fd = open_dir_at(AT_FDCWD, path);
    AUTO_CLOSE int fd = open_fetched(fetched->fd, MANIFEST, err);
    if (fd < 0)
        return fd;
    int r = read_document((struct document){fd, summarize_manifest}, &fetched->summary, err);
    if (r < 0)
        return r;

    struct cursor fields = cursor_over(fetched->summary.data, fetched->summary.len);
    fetched->config = cursor_str(&fields);
    fetched->layer_count = cursor_u32(&fields);
    if (fetched->layer_count > MAX_LAYERS)
        return err_set(err, -E2BIG, "it has more than %d layers", MAX_LAYERS);
    for (uint32_t i = 0; i < fetched->layer_count; i++)
        fetched->layers[i] = cursor_str(&fields);
    return 0;
}

static bool is_forced(const struct stage *stage)
{
    return json_is_true(json_object_get(stage->plan, "force"));
}

/* The history has only the owner and the layers, so images that begin alike share those. */
static int unpack_layers(struct stage *stage, const struct fetched *fetched, struct error *err)
{
    for (uint32_t i = 0; i < fetched->layer_count; i++) {
        struct blob blob = {fetched->fd, fetched->layers[i]};
        digest_add_str(&stage->history, blob.name);
        int r = is_forced(stage) ? 0 : stage_reuse(stage, err);
        say(r > 0 ? "layer %u of %u is here already" : "unpacking layer %u of %u", i + 1,
            fetched->layer_count);
        if (r == 0)
            r = stage_change(stage, false, unpack_blob, &blob, err);
        if (r < 0)
            return err_wrap(err, r, "layer %u", i + 1);
    }
    return 0;
}

/* Returns 1 if the cache has the description at `path`, and all of its layers. */
static int take_kept(struct stage *stage, const char *path, struct error *err)
{
    AUTO(fetched_done) struct fetched kept = {.fd = -1};

    if (fetched_open(&kept, path, err) < 0)
        return 0;
    for (uint32_t i = 0; i < kept.layer_count; i++) {
        digest_add_str(&stage->history, kept.layers[i]);
        int r = stage_reuse(stage, err);
        if (r <= 0)
            return r < 0 ? r : stage_start_over(stage, err);
    }
    say("using the copy fetched earlier; --force fetches it again");
    int r = take_settings(stage, kept.fd, kept.config, err);
    return r < 0 ? r : 1;
}

static int remove_if_layer(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct fetched *fetched = context;

    if (str_equal(entry->name, MANIFEST) ||
        str_equal(entry->name, fetched->config + strlen(SHA256)))
        return 0;
    return remove_tree(entry->dir_fd, entry->name, err);
}

/* Leaves only the manifest and the configuration at `path`. */
static int fetch_and_unpack(struct stage *stage, const struct reference *reference,
                            const char *path, struct error *err)
{
    AUTO(fetched_done) struct fetched fetched = {.fd = -1};

    int r = skopeo_fetch(stage, reference, path, err);
    if (r < 0)
        return r;
    r = fetched_open(&fetched, path, err);
    if (r < 0)
        return r;
    r = take_settings(stage, fetched.fd, fetched.config, err);
    if (r < 0)
        return r;
    r = unpack_layers(stage, &fetched, err);
    if (r < 0)
        return r;
    return walk_dir(fetched.fd, remove_if_layer, &fetched, err);
}

static int find_kept(struct stage *stage, const char *source, char path[PATH_MAX],
                     struct error *err)
{
    const struct digest before = stage->history;

    digest_add_str(&stage->history, source);
    int r = stage_cache_path(stage, "image", path, err);
    stage->history = before;
    return r;
}

int pull_image(struct stage *stage, const char *source, bool may_reuse, struct error *err)
{
    char fresh[PATH_MAX], kept[PATH_MAX];
    struct reference reference;

    stage->is_import = !may_reuse;
    int r = reference_parse(source, &reference, err);
    if (r < 0)
        return r;
    r = find_kept(stage, source, kept, err);
    if (r < 0)
        return r;
    bool is_kept = may_reuse && !*reference.path;
    r = is_kept && !is_forced(stage) ? take_kept(stage, kept, err) : 0;
    if (r != 0)
        return MIN(r, 0);

    if (path_format(fresh, "%s/download", stage->path) < 0)
        return err_sys(err, "name a folder for the image");
    r = fetch_and_unpack(stage, &reference, fresh, err);
    if (r == 0 && is_kept && rename(fresh, kept) < 0)
        renameat2(AT_FDCWD, fresh, AT_FDCWD, kept, RENAME_EXCHANGE);
    return r;
}
