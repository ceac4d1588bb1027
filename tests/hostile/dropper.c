/* Runs the probe under each kind of confinement that privilege_drop() offers, or under none:
 *
 *     hostile-dropper KIND OWN_FOLDER
 */
#include "base/io.h"
#include "jail/privilege.h"
#include "jail/rootless.h"
#include "jail/seccomp.h"
#include "probe.h"

static int confine(const char *kind, int own_fd, struct error *err)
{
    const struct privilege_path own = {PRIVILEGE_WRITE, .fd = own_fd};
    struct privilege_spec spec = {.paths = &own, .path_count = 1, .seccomp = &seccomp_files};

    if (str_equal(kind, "none"))
        return 0;
    if (str_equal(kind, "streams"))
        return privilege_drop(&(struct privilege_spec){.seccomp = &seccomp_streams}, err);
    spec.has_own_root = strstr(kind, "root");
    if (strstr(kind, "user")) {
        int r = rootless_enter(err);
        if (r < 0)
            return r;
        spec.user = PRIVILEGE_API;
        spec.reads_system = true;
        if (fchownat(own_fd, ".", privilege_id(spec.user), privilege_id(spec.user), 0) < 0)
            return err_sys(err, "give the folder away");
    }
    return privilege_drop(&spec, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc != 3)
        return EXIT_FAILURE;
    int own_fd = open_dir_at(AT_FDCWD, argv[2]);
    open_dir_at(AT_FDCWD, "/"); /* forgotten, as by a careless caller */
    if (confine(argv[1], own_fd, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    probe_run(STDOUT_FILENO, str_equal(argv[1], "streams") ? -1 : own_fd);
    _exit(EXIT_SUCCESS);
}
