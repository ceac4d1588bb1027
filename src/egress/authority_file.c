#include "egress/authority_file.h"

#include "base/io.h"
#include "base/process.h"

static int create(const struct home *home, struct error *err)
{
    AUTO_CLOSE int fd = openat(home->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    char program[PATH_MAX];
    pid_t pid;

    if (fd < 0)
        return err_sys(err, "create %s/" AUTHORITY_FILE, home->path);
    int r = helper_path("cloche-proxy", program, err);
    if (r < 0)
        return r;
    r = process_start((const char *const[]){program, "--new-authority", NULL},
                      (const int[]){-1, fd, STDERR_FILENO}, 0, &pid, err);
    if (r < 0)
        return r;
    r = process_finish(pid, program, err);
    if (r < 0)
        return err_wrap(err, r, "make the certificate authority");
    if (publish_once(fd, home->fd, AUTHORITY_FILE) < 0)
        return err_sys(err, "save %s/" AUTHORITY_FILE, home->path);
    return 0;
}

int authority_file_read(const struct home *home, struct buffer *pem, const char **ret_certificate,
                        struct error *err)
{
    int r =
        faccessat(home->fd, AUTHORITY_FILE, F_OK, AT_SYMLINK_NOFOLLOW) < 0 ? create(home, err) : 0;
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = open_beneath(home->fd, AUTHORITY_FILE, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || read_all(fd, pem, 16 * KIB) < 0 || !buffer_text(pem))
        return err_sys(err, "read %s/" AUTHORITY_FILE, home->path);
    *ret_certificate = strstr((char *)pem->data, "-----BEGIN CERTIFICATE-----");
    if (!*ret_certificate || strstr(*ret_certificate, "PRIVATE KEY") ||
        !strstr((char *)pem->data, "PRIVATE KEY"))
        return err_set(err, -EINVAL,
                       "%s/" AUTHORITY_FILE " is damaged; delete it, and another will be made",
                       home->path);
    return 0;
}
