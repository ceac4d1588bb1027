#include "tiers/host_program.h"

#include "base/io.h"

int host_program_find(const char *name, const char *package, char path[PATH_MAX], struct error *err)
{
    static const char *const folders[] = {"/usr/local/bin", "/usr/bin", "/usr/sbin"};

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        if (path_format(path, "%s/%s", folders[i], name) == 0 && access(path, X_OK) == 0)
            return 0;
    }
    return err_set(err, -ENOENT, "%s was not found; install %s, as scripts/quickstart does", name,
                   package);
}

void host_program_mount(struct mount_list *list)
{
    static const char *const paths[] = {"/usr", "/lib", "/lib64", "/etc/ld.so.cache"};

    mount_list_add(list, JAIL_EMPTY, "", NULL);
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        if (access(paths[i], F_OK) == 0)
            mount_list_add(list, JAIL_BIND_TREE, paths[i] + 1, paths[i]);
    }
    mount_list_add(list, JAIL_DEV, "dev", NULL);
}
