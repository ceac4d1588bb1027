#include "guest/agent/trust.h"

#include "base/io.h"

#include <sys/mount.h>

#define STAND_IN ".certificates"
#define BUNDLE_MAX_BYTES (16 * MIB)

int trust_add(const struct guest *guest, const char *certificate, struct error *err)
{
    AUTO_CLOSE int fd = open(GUEST_CERTIFICATES, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO_BUFFER struct buffer bundle = {0};

    if (fd < 0 || read_all(fd, &bundle, BUNDLE_MAX_BYTES) < 0)
        return err_sys(err, "read " GUEST_CERTIFICATES " (the template needs ca-certificates)");
    buffer_put(&bundle, "\n", 1);
    buffer_put(&bundle, certificate, strlen(certificate));
    if (bundle.failed)
        return err_set(err, -ENOMEM, "out of memory");

    if (guest->limits.writable) {
        /* Where update-ca-certificates will find it again, on a system that has that program. */
        create_file_at(AT_FDCWD, "/usr/local/share/ca-certificates/cloche.crt", 0644, certificate,
                       strlen(certificate));
        if (create_file_at(AT_FDCWD, GUEST_CERTIFICATES, 0644, bundle.data, bundle.len) < 0)
            return err_sys(err, "write " GUEST_CERTIFICATES);
        return 0;
    }
    if (create_file_at(guest->own_files_fd, STAND_IN, 0644, bundle.data, bundle.len) < 0 ||
        fchdir(guest->own_files_fd) < 0 ||
        mount(STAND_IN, GUEST_CERTIFICATES, NULL, MS_BIND, NULL) < 0 || chdir(GUEST_HOME) < 0)
        return err_sys(err, "cover " GUEST_CERTIFICATES);
    return 0;
}
