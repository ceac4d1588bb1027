#include "server/certificate_requests.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/io.h"
#include "base/process.h"
#include "server/api_bounds.h"

#include <sys/mman.h>

#define DAY_MS (INT64_C(24) * 3600 * 1000)

int https_forget_trust(const struct home *home, struct error *err)
{
    if (unlinkat(home->fd, HTTPS_FOLDER "/" HTTPS_TRUST_FILE, 0) < 0 && errno != ENOENT)
        return err_sys(err, "remove %s/" HTTPS_FOLDER "/" HTTPS_TRUST_FILE, home->path);
    return 0;
}

/* It changes with the files, and each day, so that a local certificate is renewed and the
 * operator's is checked again. */
static struct digest_hex stamp_of(const char *const *paths)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_u64(&digest, (uint64_t)(clock_date_ms() / DAY_MS));
    for (; *paths; paths++)
        digest_add_u64(&digest, digest_add_identity(&digest, *paths) == 0);
    return digest_finish(&digest);
}

/* `argv[0]` is filled in. */
static int certify(const char **argv, struct buffer *pem, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("certificate", MFD_CLOEXEC);
    char program[PATH_MAX];
    struct helper helper;

    if (fd < 0)
        return err_sys(err, "make room for the certificate");
    int r = helper_path("cloche-certify", program, err);
    if (r < 0)
        return r;
    argv[0] = program;
    r = helper_start(&helper, argv, fd, STDERR_FILENO, 0, err);
    argv[0] = NULL;
    if (r < 0)
        return r;
    r = helper_finish(&helper, "cloche-certify", err);
    if (r < 0)
        return r;
    if (lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, pem, 2 * HTTPS_FILE_MAX_BYTES) < 0)
        return err_sys(err, "read the certificate");
    return 0;
}

int on_certificate(struct monitor_call *call, struct error *err)
{
    const struct https_options *options = &((const struct api_bounds *)call->grant->context)->https;
    const char *known = cursor_str(call->body);
    char authority[PATH_MAX];

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!https_is_wanted(options))
        return err_set(err, -EPERM, "this server has no certificate");
    AUTO_FREE char *domain = strndup(options->domain, strcspn(options->domain, ":"));
    if (!domain ||
        path_format(authority, "%s/" HTTPS_FOLDER "/%s.pem", call->grant->home->path, domain) < 0)
        return err_sys(err, "find the local authority");

    const char *local[] = {NULL, "local", domain, NULL};
    const char *files[] = {NULL, "files", options->certificate, options->key, options->authority,
                           NULL};
    const struct digest_hex stamp =
        stamp_of(options->certificate ? files + 2 : (const char *const[]){authority, NULL});
    buffer_put_str(&call->answer, stamp.text);
    if (str_equal(known, stamp.text))
        return 0;
    return certify(options->certificate ? files : local, &call->answer, err);
}
