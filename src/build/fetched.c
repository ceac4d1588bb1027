/* Its JSON is parsed in confined children, which answer with plain strings. */
#include "build/fetched.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/json.h"
#include "base/walk.h"
#include "jail/child.h"

#define DOCUMENT_MAX_BYTES (4 * MIB)
#define MANIFEST "manifest.json"
#define INDEX "index.json"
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

/* str the manifest's digest */
static void summarize_index(const json_t *index, struct buffer *answer)
{
    const json_t *first = json_array_get(json_object_get(index, "manifests"), 0);

    buffer_put_str(answer, json_get_text(first, "digest", ""));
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

static int take_digest(struct cursor *fields, const char **ret_name, struct error *err)
{
    const char *text = cursor_str(fields), *name = text + strlen(SHA256);
    const size_t digits = sizeof(struct digest_hex) - 1;

    if (!str_starts(text, SHA256) || strspn(name, "0123456789abcdef") != digits || name[digits])
        return err_set(err, -EBADMSG,
                       "its manifest is not of OCI or of Docker's schema 2, with SHA-256 digests");
    *ret_name = name;
    return 0;
}

static int read_manifest(struct fetched *fetched, struct error *err)
{
    AUTO_CLOSE int fd = open_fetched(fetched->fd, MANIFEST, err);
    if (fd < 0)
        return fd;
    int r = read_document((struct document){fd, summarize_manifest}, &fetched->summary, err);
    if (r < 0)
        return r;

    struct cursor fields = cursor_over(fetched->summary.data, fetched->summary.len);
    r = take_digest(&fields, &fetched->config, err);
    if (r < 0)
        return r;
    uint32_t count = cursor_u32(&fields);
    if (count > FETCHED_MAX_LAYERS)
        return err_set(err, -E2BIG, "it has more than %d layers", FETCHED_MAX_LAYERS);
    for (uint32_t i = 0; i < count; i++) {
        r = take_digest(&fields, &fetched->layers[i], err);
        if (r < 0)
            return r;
    }
    fetched->layer_count = count;
    return 0;
}

int fetched_open(struct fetched *fetched, const char *path, struct error *err)
{
    *fetched = (struct fetched){.fd = open_dir_at(AT_FDCWD, path)};
    return fetched->fd < 0 ? err_sys(err, "open %s", path) : read_manifest(fetched, err);
}

int fetched_open_layout(struct fetched *fetched, const char *path, struct error *err)
{
    AUTO_CLOSE int top = open_dir_at(AT_FDCWD, path);
    AUTO_BUFFER struct buffer summary = {0};
    const char *manifest = "";

    *fetched = (struct fetched){.fd = -1};
    AUTO_CLOSE int index = open_fetched(top, INDEX, err);
    if (index < 0)
        return index;
    int r = read_document((struct document){index, summarize_index}, &summary, err);
    if (r < 0)
        return r;
    r = take_digest(&(struct cursor){.data = summary.data, .len = summary.len}, &manifest, err);
    if (r < 0)
        return r;

    /* Without its index, the layout can take the image again. */
    fetched->fd = open_beneath(top, FETCHED_BLOBS, O_RDONLY | O_DIRECTORY);
    if (fetched->fd < 0 || renameat(fetched->fd, manifest, fetched->fd, MANIFEST) < 0 ||
        unlinkat(top, INDEX, 0) < 0)
        return err_sys(err, "find its manifest");
    return read_manifest(fetched, err);
}

void fetched_done(struct fetched *fetched)
{
    close_fd(&fetched->fd);
    buffer_done(&fetched->summary);
}

int fetched_open_blob(const struct fetched *fetched, const char *name, struct error *err)
{
    AUTO_CLOSE int fd = open_fetched(fetched->fd, name, err);
    struct digest digest;

    if (fd < 0)
        return err_wrap(err, fd, "read a blob");
    digest_init(&digest);
    if (digest_add_rest(&digest, fd) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return err_sys(err, "read the blob %s", name);
    if (!str_equal(digest_finish(&digest).text, name))
        return err_set(err, -EBADMSG, "the blob %s does not match its digest", name);
    return take_fd(&fd);
}

static int remove_if_layer(void *config, const struct walk_entry *entry, struct error *err)
{
    if (str_equal(entry->name, MANIFEST) || str_equal(entry->name, config))
        return 0;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int fetched_remove_layers(const struct fetched *fetched, struct error *err)
{
    return walk_dir(fetched->fd, remove_if_layer, (void *)fetched->config, err);
}
