#include "cluster/store_spawn.h"

#include "base/paths.h"
#include "base/process.h"

int store_spawn(const char *cluster_file, const char *action, const char *name, struct error *err)
{
    char program[PATH_MAX];
    struct helper helper;

    return helper_path("cloche-store", program, err)
        ?: helper_start(&helper, (const char *const[]){program, cluster_file, action, name, NULL}, -1, STDERR_FILENO, 0, err) ?: helper_finish(&helper, "cloche-store", err);
}
