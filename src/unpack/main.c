/* cloche-unpack: the only program that writes a user's image, or what comes from a cluster's
 * store. See wire/unpack.h.
 *
 * It runs in a jail, as its root, and before it reads anything makes the image its own root. Files
 * so get the jails' ids, and a link or a whiteout can reach nothing but the image.
 */
#include "unpack/copy.h"
#include "unpack/decompress.h"
#include "unpack/hand_over.h"
#include "unpack/prepare_image.h"
#include "unpack/prepare_sdk.h"
#include "unpack/restore.h"
#include "unpack/streams.h"
#include "unpack/tar.h"

#include <sys/mman.h>

/* `path` may be NULL. */
static int prepare_logins(const struct placer *placer, const char *path, struct error *err)
{
    int r = prepare_accounts(placer, err);
    if (r < 0 || !path)
        return r;
    return prepare_login_path(placer, path, err);
}

static int change_image(int argc, char **argv, struct error *err)
{
    struct placer placer = {
        mmap(NULL, sizeof(*placer.budget), PROT_READ | PROT_WRITE, MAP_SHARED, UNPACK_BUDGET_FD, 0),
        0, 0, json_object()};
    FILE *stream = fdopen(UNPACK_DATA_FD, "r");

    if (placer.budget == MAP_FAILED || !stream)
        return err_sys(err, "open its input");
    if (str_equal(argv[1], "tar"))
        return tar_apply(&placer, UNPACK_DATA_FD, err);
    if (str_equal(argv[1], "decompress"))
        return decompress(&placer, UNPACK_DATA_FD, err);
    if (str_equal(argv[1], "layer"))
        return streams_apply_layer(&placer, stream, err);
    if (str_equal(argv[1], "copy") && argc == 6)
        return copy_apply(&placer, stream, argv + 2, err);
    if (str_equal(argv[1], "workdir") && argc == 3)
        return hand_over_workdir(&placer, argv[2], err);
    if (str_equal(argv[1], "volume") && argc == 4)
        return hand_over_volume(&placer, argv[2], argv[3], err);
    if (str_equal(argv[1], "folder") && argc == 4)
        return copy_make_folder(&placer, argv[2], argv[3], err);
    if (str_equal(argv[1], "prepare"))
        return prepare_mount_points(&placer, err);
    if (str_equal(argv[1], "sdk-begin"))
        return prepare_sdk_begin(&placer, UNPACK_DATA_FD, err);
    if (str_equal(argv[1], "sdk-user") && argc == 3)
        return prepare_sdk_user(&placer, argv[2], err);
    if (str_equal(argv[1], "sdk-finish"))
        return prepare_sdk_finish(&placer, err);
    if (str_equal(argv[1], "accounts"))
        return prepare_logins(&placer, argv[2], err);
    return err_set(err, -EINVAL, "there is no action '%s'", argv[1]);
}

static int act(int argc, char **argv, struct error *err)
{
    if (chroot("/" UNPACK_ROOT) < 0 || chdir("/") < 0)
        return err_sys(err, "enter the image");
    if (str_equal(argv[1], "restore"))
        return restore_archive(UNPACK_DATA_FD, err);
    return change_image(argc, argv, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (getpid() != 1 || argc < 2) {
        fprintf(stderr, "This program is started by cloche, inside a jail.\n");
        return EXIT_FAILURE;
    }
    int r = act(argc, argv, &err);
    if (r < 0)
        fprintf(stderr, "%s\n", err.text);
    _exit(r < 0); /* what runs at exit may look for files that are no longer within reach */
}
