#include "build/sdk_image.h"

#include "base/io.h"

#define SUDO_PROGRAM "cloche-sudo"

static int begin(struct stage *stage, void *context, struct error *err)
{
    const int *sudo_fd = context;

    return stage_unpack(stage, stage->rootfs, *sudo_fd, (const char *const[]){"sdk-begin", NULL},
                        err);
}

int sdk_image_begin(struct stage *stage, struct error *err)
{
    const char *search_path = json_get_text(json_object_get(stage->settings, "env"), "PATH", "");
    char path[PATH_MAX];

    int r = helper_path(SUDO_PROGRAM, path, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int sudo = open(path, O_RDONLY | O_CLOEXEC);
    digest_add_str(&stage->history, "sdk-begin");
    if (sudo < 0 || digest_add_rest(&stage->history, sudo) < 0)
        return err_sys(err, "read %s", path);
    r = stage_change(stage, true, begin, &sudo, err);
    if (r < 0)
        return r;
    /* The steps run in login shells, and so need this before the build's end. */
    return stage_adjust(stage, (const char *const[]){"accounts", search_path, NULL}, err);
}

int sdk_image_add_user(struct stage *stage, const char *user, struct error *err)
{
    if (str_equal(user, "root") || str_equal(user, "user"))
        return 0;
    return stage_adjust(stage, (const char *const[]){"sdk-user", user, NULL}, err);
}

int sdk_image_finish(struct stage *stage, struct error *err)
{
    return stage_adjust(stage, (const char *const[]){"sdk-finish", NULL}, err);
}
