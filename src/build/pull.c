#include "build/pull.h"

#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/reference.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/utsname.h>

#define DOCUMENT_MAX_BYTES (4 * MIB)
#define MAX_LAYERS 256
#define WATCH_MS 100
#define LAST_WORDS_BYTES 700
#define SHA256 "sha256:"

static int add_size(void *total, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    *(uint64_t *)total += (uint64_t)entry->info.st_size;
    return 0;
}

/* A registry can send without end, and skopeo checks a blob only when it has all come. */
static int await_download(pid_t pid, const char *folder, uint64_t max_bytes, struct error *err)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);

    for (uint64_t total = 0;
         pidfd >= 0 && poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, WATCH_MS) == 0; total = 0) {
        AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, folder);
        if (walk_dir(fd, add_size, &total, err) == 0 && total > max_bytes) {
            kill(pid, SIGKILL);
            process_finish(pid, "skopeo", err);
            return err_set(
                err, -EFBIG,
                "the image is larger than --max-size allows; raise that if you trust it");
        }
    }
    return process_finish(pid, "skopeo", err);
}

static int explain(int log_fd, struct error *err)
{
    char words[LAST_WORDS_BYTES + 1] = {0};
    off_t end = lseek(log_fd, 0, SEEK_END), len = MIN(end, LAST_WORDS_BYTES);

    if (len <= 0 || read_exactly_at(log_fd, words, (size_t)len, (uint64_t)(end - len)) < 0)
        return -EIO;
    const char *message = strstr(words, "msg=");
    message = message ? message + strlen("msg=") : words;
    return err_set(err, -EIO, "skopeo: %.*s", (int)strcspn(message, "\n"), message);
}

/* A plan with logins of its own gets none of the operator's. */
static int give_logins(const struct stage *stage, char flag[PATH_MAX], struct error *err)
{
    json_t *logins = json_object_get(stage->plan, "logins");
    AUTO_CLOSE int scratch = open_dir_at(AT_FDCWD, stage->scratch);

    if (!logins)
        return path_format(flag, "--quiet");
    if (json_object_size(logins) == 0)
        return path_format(flag, "--src-no-creds");
    json_auto_t *file = json_pack("{s:O}", "auths", logins);
    path_format(flag, "--src-authfile=%s/logins.json", stage->scratch);
    return json_save(scratch, "logins.json", file, err);
}

static int download(const struct stage *stage, const struct reference *reference,
                    const char *folder, struct error *err)
{
    AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC);
    AUTO_CLOSE int local = *reference->path ? open(reference->path, O_PATH | O_CLOEXEC) : -1;
    char from[PATH_MAX], to[PATH_MAX], logins[PATH_MAX];
    pid_t pid;

    if (*reference->path && local < 0)
        return err_sys(err, "open %s", reference->path);
    /* By its descriptor, since to skopeo a colon ends a path. */
    if (local >= 0)
        path_format(from, "%s/proc/%d/fd/%d%s", reference->transport, getpid(), local,
                    reference->name);
    else
        path_format(from, "%s%s", reference->transport, reference->name);
    path_format(to, "dir:%s", folder);
    const char *const argv[] = {"skopeo",
                                "--tmpdir",
                                stage->scratch,
                                "copy",
                                "--quiet",
                                "--retry-times=2",
                                logins,
                                reference->is_loopback ? "--src-tls-verify=false" : "--quiet",
                                "--",
                                from,
                                to,
                                NULL};
    int r = give_logins(stage, logins, err)
                ?: process_start(argv, (const int[]){-1, log, log}, 0, &pid, err);
    if (r == -ENOENT)
        return err_set(err, r,
                       "skopeo, which fetches images, was not found; run: sudo apt install skopeo");
    r = r ?: await_download(pid, folder, (uint64_t)json_get_int(stage->plan, "max_bytes"), err);
    return r == -EIO ? explain(log, err) : r;
}

/* `descriptor` is from the manifest. */
static int open_blob(int folder, const json_t *descriptor, struct error *err)
{
    const char *name = json_get_text(descriptor, "digest", "");
    struct digest digest;

    if (!str_starts(name, SHA256) ||
        name[strlen(SHA256) + strspn(name + strlen(SHA256), "0123456789abcdef")])
        return err_set(err, -EBADMSG,
                       "its manifest is not of OCI or of Docker's schema 2, with SHA-256 digests");
    name += strlen(SHA256);
    digest_init(&digest);
    int fd =
        digest_add_contents(&digest, folder, name) < 0 ? -1 : open_beneath(folder, name, O_RDONLY);
    if (fd < 0)
        return err_sys(err, "read the blob %s", name);
    if (str_equal(digest_finish(&digest).text, name))
        return fd;
    close(fd);
    return err_set(err, -EBADMSG, "the blob %s does not match its digest", name);
}

/* Takes `fd`. */
static int load_document(int fd, json_t **ret, struct error *err)
{
    AUTO_CLOSE int owned = fd;
    AUTO_BUFFER struct buffer text = {0};

    if (read_all(owned, &text, DOCUMENT_MAX_BYTES) < 0)
        return err_sys(err, "read its manifest and configuration");
    *ret = json_loadb((char *)text.data, text.len, 0, NULL);
    return json_is_object(*ret)
               ? 0
               : err_set(err, -EBADMSG, "its manifest or configuration is not JSON");
}

static int take_settings(struct stage *stage, const json_t *image, struct error *err)
{
    const char *system = json_get_text(image, "os", "linux"),
               *processor = json_get_text(image, "architecture", "");
    const json_t *config = json_object_get(image, "config"), *env = json_object_get(config, "Env");
    const char *workdir = json_get_text(config, "WorkingDir", "");
    struct utsname host = {0};

    uname(&host);
    const char *own = str_equal(host.machine, "x86_64")    ? "amd64"
                      : str_equal(host.machine, "aarch64") ? "arm64"
                                                           : host.machine;
    if (!str_equal(system, "linux") || (*processor && !str_equal(processor, own)))
        return err_set(err, -ENOEXEC, "it is for %.20s/%.20s, and this host is linux/%s", system,
                       processor, own);
    for (size_t i = 0; i < json_array_size(env); i++) {
        const char *variable = json_string_value(json_array_get(env, i)) ?: "",
                   *equals = strchr(variable, '=');
        if (equals && equals != variable)
            json_object_setn_new(json_object_get(stage->settings, "env"), variable,
                                 (size_t)(equals - variable), json_string(equals + 1));
    }
    json_object_set_new(stage->settings, "user", json_string(json_get_text(config, "User", "")));
    json_object_set_new(stage->settings, "workdir",
                        json_sprintf("%s%s", strchr("/", *workdir) ? "" : "/", workdir));
    return 0;
}

static int unpack_image(struct stage *stage, const char *path, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    json_auto_t *manifest = NULL;
    json_auto_t *image = NULL;

    int r = load_document(open_beneath(folder, "manifest.json", O_RDONLY), &manifest, err);
    int config = r ?: open_blob(folder, json_object_get(manifest, "config"), err);
    r = config < 0 ? config : load_document(config, &image, err) ?: take_settings(stage, image, err) ?: stage_make_root(stage->rootfs, err);

    const json_t *layers = json_object_get(manifest, "layers");
    size_t count = json_array_size(layers);
    if (r == 0 && count > MAX_LAYERS)
        return err_set(err, -E2BIG, "it has more than %d layers", MAX_LAYERS);
    digest_add_str(&stage->history,
                   json_get_text(json_object_get(manifest, "config"), "digest", ""));
    for (size_t i = 0; r == 0 && i < count; i++) {
        say("unpacking layer %zu of %zu", i + 1, count);
        digest_add_str(&stage->history, json_get_text(json_array_get(layers, i), "digest", ""));
        AUTO_CLOSE int fd = open_blob(folder, json_array_get(layers, i), err);
        r = fd < 0
                ? fd
                : stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"tar", NULL}, err);
        if (r < 0)
            return err_wrap(err, r, "layer %zu", i + 1);
    }
    return r;
}

int pull_image(struct stage *stage, const char *source, bool may_reuse, struct error *err)
{
    char fresh[PATH_MAX], kept[PATH_MAX];
    struct reference reference;

    digest_add_str(&stage->history, source);
    path_format(fresh, "%s/download", stage->scratch);
    int r = reference_parse(source, &reference, err) ?: stage_cache_path(stage, "image", kept, err);
    bool is_kept = may_reuse && !*reference.path;
    if (r == 0 && is_kept && !json_is_true(json_object_get(stage->plan, "force")) &&
        access(kept, F_OK) == 0) {
        say("using the copy fetched earlier; --force fetches it again");
        return unpack_image(stage, kept, err);
    }
    r = r ?: download(stage, &reference, fresh, err) ?: unpack_image(stage, fresh, err);
    if (r == 0 && is_kept && rename(fresh, kept) < 0)
        renameat2(AT_FDCWD, fresh, AT_FDCWD, kept, RENAME_EXCHANGE);
    return r;
}
