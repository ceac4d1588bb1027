#include "guest/envd/contents.h"

#include "base/io.h"
#include "guest/envd/entries.h"
#include "http/upload.h"

#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LINKS_MAX 40
#define METADATA_HEADER "X-Metadata-"
#define METADATA_MAX_BYTES 4096

int contents_check_regular(const char *path, const struct stat *info, struct error *err)
{
    if (S_ISREG(info->st_mode))
        return 0;
    return err_set(err, -EINVAL, "path '%s' is %s", path,
                   S_ISDIR(info->st_mode) ? "a directory" : "not a regular file");
}

/* The file that an upload is to become, under a name of its own until it is whole. */
struct draft {
    char path[PATH_MAX], final[PATH_MAX];
    int fd;
};

static void draft_done(struct draft *draft)
{
    if (draft->fd >= 0)
        unlink(draft->path);
    close_fd(&draft->fd);
}

/* Through links, as a write would go, even to a file that does not exist yet. */
static int find_final(const char *path, char final[PATH_MAX], struct error *err)
{
    char target[PATH_MAX], folder[PATH_MAX];

    path_format(final, "%s", path);
    for (int links = 0; links < LINKS_MAX; links++) {
        ssize_t len = readlink(final, target, sizeof(target) - 1);
        if (len < 0)
            return 0;
        target[len] = '\0';
        path_format(folder, "%.*s", *target == '/' ? 0 : (int)(basename(final) - final), final);
        if (path_format(final, "%s%s", folder, target) < 0)
            return err_sys(err, "follow %s", path);
    }
    return err_set(err, -ELOOP, "path '%s' leads through too many links", path);
}

/* Without a `mode`, it has that of the file which it replaces. */
static int draft_open(struct draft *draft, const struct call *call, const char *path,
                      const uint32_t *mode, struct error *err)
{
    struct stat old = {.st_mode = S_IFREG | 0644};
    char digits[17];

    int r = find_final(path, draft->final, err);
    if (r < 0)
        return r;
    if (stat(path, &old) < 0 && errno != ENOENT)
        return err_sys(err, "open %s", path);
    r = contents_check_regular(path, &old, err);
    if (r < 0)
        return r;
    int folder_len = (int)(basename(draft->final) - draft->final);
    if (random_hex(digits, sizeof(digits)) < 0 ||
        path_format(draft->path, "%.*s" DRAFT_PREFIX "%s", folder_len, draft->final, digits) < 0)
        return err_sys(err, "name a file beside %s", path);
    draft->fd = open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (draft->fd < 0 || fchown(draft->fd, call->user.uid, call->user.gid) < 0 ||
        fchmod(draft->fd, (mode ? *mode : old.st_mode) & ACCESSPERMS) < 0)
        return err_sys(err, "create %s", path);
    return 0;
}

static int set_metadata(const struct http_head *head, const struct draft *draft, struct error *err)
{
    char name[sizeof(METADATA_PREFIX) + NAME_MAX];
    size_t total = 0;

    EACH_HEADER (header, head) {
        if (strncasecmp(header->name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        total += strlen(header->name) + strlen(header->value);
        if (snprintf(name, sizeof(name), METADATA_PREFIX "%s",
                     header->name + strlen(METADATA_HEADER)) > NAME_MAX ||
            total > METADATA_MAX_BYTES)
            return err_set(err, -EINVAL, "a file's metadata may total %d bytes, and a key 246",
                           METADATA_MAX_BYTES);
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((uint8_t)*letter);
        if (fsetxattr(draft->fd, name, header->value, strlen(header->value), 0) < 0)
            return err_sys(err, "set the metadata of %s", draft->final);
    }
    return 0;
}

static int draft_fill(const struct draft *draft, struct upload *upload, struct error *err)
{
    struct cursor part;
    int r;

    while ((r = upload_read(upload, &part, err)) > 0) {
        if (write_all(draft->fd, part.data, part.len) < 0)
            return err_sys(err, "write %s", draft->final);
    }
    return r;
}

static int set_date(const struct draft *draft, uint64_t ns, struct error *err)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {(time_t)(ns / 1000000000), (long)(ns % 1000000000)}};

    return futimens(draft->fd, times) < 0 ? err_sys(err, "set the date of %s", draft->final) : 0;
}

static int draft_publish(struct draft *draft, const char *path, struct error *err)
{
    if (rename(draft->path, draft->final) < 0)
        return err_sys(err, "replace %s", path);
    close_fd(&draft->fd);
    return 0;
}

int contents_store(const struct call *call, const char *path, const struct tree_record *record,
                   struct cursor contents, struct error *err)
{
    AUTO(draft_done) struct draft draft = {.fd = -1};

    int r = draft_open(&draft, call, path, &record->mode, err);
    if (r < 0)
        return r;
    if (write_all(draft.fd, contents.data, contents.len) < 0)
        return err_sys(err, "write %s", draft.final);
    r = set_date(&draft, record->mtime_ns, err);
    if (r < 0)
        return r;
    return draft_publish(&draft, path, err);
}

static int receive_file(struct call *call, struct upload *upload, const char *given,
                        struct error *err)
{
    /* Ours, for `cloche cp`: `mode` is in octal, and `modified` in nanoseconds. */
    AUTO_FREE char *mode = http_query(call->link->reader.head.text, "mode");
    AUTO_FREE char *modified = http_query(call->link->reader.head.text, "modified");
    const uint32_t bits = (uint32_t)strtoul(mode ?: "", NULL, 8);
    AUTO(draft_done) struct draft draft = {.fd = -1};
    char path[PATH_MAX];

    if (!*given)
        return err_set(err, -EINVAL, "give the file a path");
    int r = call_path(call, given, path, err);
    if (r < 0)
        return r;
    r = entry_make_parents(call, path, err);
    if (r < 0)
        return r;
    r = draft_open(&draft, call, path, mode ? &bits : NULL, err);
    if (r < 0)
        return r;
    r = set_metadata(&call->link->reader.head, &draft, err);
    if (r < 0)
        return r;
    r = draft_fill(&draft, upload, err);
    if (r < 0)
        return r;
    r = modified ? set_date(&draft, (uint64_t)MAX(strtoll(modified, NULL, 10), 0), err) : 0;
    if (r < 0)
        return r;
    r = draft_publish(&draft, path, err);
    if (r < 0)
        return r;
    json_array_append_new(call->response,
                          json_pack("{s:o, s:s, s:o, s:o*, s:o*}", "name",
                                    json_text(strrchr(path, '/') + 1), "type", "file", "path",
                                    json_text(path), "metadata", entry_metadata(path), "modeSet",
                                    mode ? json_true() : NULL));
    return 0;
}

int contents_upload(struct call *call, struct error *err)
{
    AUTO_FREE char *given = http_query(call->link->reader.head.text, "path");
    AUTO(upload_done) struct upload upload = {0};
    char name[PATH_MAX];

    call->response = json_array();
    int r = upload_init(&upload, call->link, err);
    while (r == 0 && (r = upload_next(&upload, name, err)) > 0) {
        if (given && json_array_size(call->response) > 0)
            return err_set(err, -EINVAL, "several files cannot be written to one path");
        r = receive_file(call, &upload, given ?: name, err);
    }
    if (r == 0 && json_array_size(call->response) == 0)
        return err_set(err, -EINVAL, "the form has no file; name its field \"file\"");
    return r;
}
