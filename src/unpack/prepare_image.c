#include "unpack/prepare_image.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "wire/protocol.h"

#define ACCOUNTS_MAX_BYTES (16 * MIB)

static int prepare_mount_point(const struct placer *placer, const char *path, mode_t mode,
                               bool keeps_contents, struct error *err)
{
    int64_t owner = str_equal(path, GUEST_HOME) ? GUEST_USER_ID : 0;
    char real[PATH_MAX];

    int r = place_resolve(placer, path, real, err);
    if (r < 0)
        return r;
    if (!keeps_contents) {
        r = remove_tree(AT_FDCWD, real, err);
        if (r < 0)
            return r;
    }
    return place_entry(placer, &(struct entry){path, mode, owner, owner, .target = ""}, real, err);
}

int prepare_mount_points(const struct placer *placer, struct error *err)
{
    static const struct {
        const char *path;
        mode_t mode;
        bool keeps_contents;
    } places[] = {
        {"/dev", S_IFDIR | 0755, false},
        {"/proc", S_IFDIR | 0755, false},
        {"/sys", S_IFDIR | 0755, false},
        {GUEST_TOOLS, S_IFDIR | 0755, false},
        {"/tmp", S_IFDIR | 01777, true},
        {"/var/tmp", S_IFDIR | 01777, true},
        {GUEST_HOME, S_IFDIR | 0755, true},
        {"/etc/hostname", S_IFREG | 0644, false},
        {"/etc/hosts", S_IFREG | 0644, false},
        {"/etc/machine-id", S_IFREG | 0644, false},
        {"/etc/resolv.conf", S_IFREG | 0644, false},
    };

    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        int r = prepare_mount_point(placer, places[i].path, places[i].mode,
                                    places[i].keeps_contents, err);
        if (r < 0)
            return r;
    }
    /* Our own templates' cache. Left by one user, it would be closed to the next. */
    return remove_tree(AT_FDCWD, "/tmp/.cache", err);
}

int prepare_empty_tmp(const struct placer *placer, struct error *err)
{
    int r = remove_tree(AT_FDCWD, "/tmp", err);
    if (r < 0)
        return r;
    return prepare_mount_points(placer, err);
}

static int write_text(void *context, struct place_file *file, struct error *err)
{
    const struct buffer *text = context;

    if (text->failed)
        return err_set(err, -ENOMEM, "out of memory");
    return place_write(file, 0, text->data, text->len, err);
}

static int add_line(const struct placer *placer, const char *path, const char *line,
                    struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    char real[PATH_MAX], start[32];

    if (fd >= 0 && read_all(fd, &text, ACCOUNTS_MAX_BYTES) < 0)
        return err_sys(err, "read %s", path);
    snprintf(start, sizeof(start), "\n%.*s:", (int)strcspn(line, ":"), line);
    const char *present = buffer_text(&text) ?: "";
    if (str_starts(present, start + 1) || strstr(present, start))
        return 0;
    buffer_printf(&text, "%s%s\n", text.len > 0 && present[text.len - 1] != '\n' ? "\n" : "", line);
    return place_entry(placer,
                       &(struct entry){path, S_IFREG | 0644, .size = text.len, .fill = write_text,
                                       .context = &text},
                       real, err);
}

int prepare_accounts(const struct placer *placer, struct error *err)
{
    _Static_assert(GUEST_USER_ID == 1000, "these lines have it");
    static const char *const lines[][2] = {
        {"/etc/passwd", "root:x:0:0::/root:/bin/sh"},
        {"/etc/group", "root:x:0:"},
        {"/etc/passwd", "user:x:1000:1000::" GUEST_HOME ":/bin/sh"},
        {"/etc/group", "user:x:1000:"},
    };

    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        int r = add_line(placer, lines[i][0], lines[i][1], err);
        if (r < 0)
            return r;
    }
    return 0;
}

int prepare_login_path(const struct placer *placer, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    char real[PATH_MAX];

    if (access("/etc/profile.d/", F_OK) < 0)
        return 0;
    buffer_printf(&text, "export PATH=");
    text_quote_for_shell(&text, path);
    buffer_printf(&text, "\n");
    return place_entry(placer,
                       &(struct entry){"/etc/profile.d/00-cloche-path.sh", S_IFREG | 0644,
                                       .size = text.len, .fill = write_text, .context = &text},
                       real, err);
}
