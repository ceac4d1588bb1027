#include "api/unknown_routes.h"

#include <fnmatch.h>

#define NO_VOLUMES "volumes; keep files in a template or a snapshot, or use 'cloche create --mount'"

/* The SDKs take a 404 to mean that the volume, say, does not exist, and drop its message. Each
 * pattern also covers the paths beneath it. */
static const char *const lacking[][2] = {
    {"/volumes", NO_VOLUMES},
    {"/volumecontent", NO_VOLUMES},
    {"/default-templates", "list of default templates; GET /v2/templates lists a key's own"},
    {"/sandboxes/*/refreshes", "refreshes; POST /sandboxes/ID/timeout sets the time that is left"},
    {"/templates/*/builds/*/logs", "separate route for a build's log; its status has the log"},
    {"/templates/*/tags/?*", "searches of tags; GET /templates/NAME/tags lists them all"},
    {"/teams", "teams; each key belongs to an owner, and sees what is that owner's"},
    {"/unstable", "unstable routes of E2B's"},
};

int unknown_routes_refuse(const struct http_head *request, struct error *err)
{
    char path[200];

    snprintf(path, sizeof(path), "%.*s", (int)strcspn(request->text, "?"), request->text);
    for (size_t i = 0; i < ARRAY_LEN(lacking); i++) {
        if (fnmatch(lacking[i][0], path, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            return err_set(err, -ENOSYS, "Cloche has no %s", lacking[i][1]);
    }
    bool has_spare_slash = strstr(path, "//") || fnmatch("/?*/", path, 0) == 0;
    return err_set(err, -ENOENT, "there is no route %.20s %s; %s", request->method, path,
                   has_spare_slash ? "it has a spare slash, or an id is missing"
                                   : "GET /openapi.json lists the routes");
}
