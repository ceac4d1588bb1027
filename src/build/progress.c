#include "build/progress.h"

#include "base/io.h"
#include "wire/protocol.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

json_t *progress_env(const struct progress *progress)
{
    return json_object_get(progress->stage->settings, "env");
}

static const char *setting(const struct progress *progress, const char *key)
{
    return json_get_text(progress->stage->settings, key, "");
}

bool progress_is_e2b(const struct progress *progress)
{
    return json_is_true(json_object_get(progress->stage->plan, "as_user"));
}

const char *progress_user(const struct progress *progress)
{
    return *setting(progress, "user")  ? setting(progress, "user")
           : progress_is_e2b(progress) ? "user"
                                       : "root";
}

const char *progress_folder(const struct progress *progress)
{
    return *setting(progress, "workdir") ? setting(progress, "workdir")
           : progress_is_e2b(progress)   ? GUEST_HOME
                                         : "/";
}

void progress_ensure_path(const struct progress *progress)
{
    json_object_update_missing_new(progress_env(progress), json_pack("{s:s}", "PATH", USUAL_PATH));
}

int progress_path(const struct progress *progress, const char *text, char path[PATH_MAX],
                  struct error *err)
{
    if (path_format(path, "%s/%s", *text == '/' ? "" : progress_folder(progress), text) < 0)
        return err_sys(err, "read the path");
    path_simplify(path);
    return 0;
}

int progress_adjust_image(struct stage *stage, const char *action, const char *argument,
                          struct error *err)
{
    const char *const words[] = {action, argument, NULL};

    return stage_adjust(stage, words, err);
}
