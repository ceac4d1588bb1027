#include "tiers/host_program.h"

#include "base/io.h"
#include "jail/seccomp.h"
#include "wire/protocol.h"
#include "wire/unpack.h"

int host_program_find(const char *name, const char *package, char path[PATH_MAX], struct error *err)
{
    static const char *const folders[] = {"/usr/local/bin", "/usr/bin", "/usr/sbin"};

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        if (path_format(path, "%s/%s", folders[i], name) == 0 && access(path, X_OK) == 0)
            return 0;
    }
    return err_set(err, -ENOENT, "%s was not found; run: sudo apt install %s", name, package);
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

int host_program_unpacker(const char *folder, struct unpacker_jail *jail, struct error *err)
{
    *jail = (struct unpacker_jail){0};
    int r = helper_path(UNPACK_PROGRAM, jail->program, err);
    if (r < 0)
        return r;

    host_program_mount(&jail->mounts);
    mount_list_add(&jail->mounts, JAIL_BIND, UNPACK_PROGRAM, jail->program);
    mount_list_add(&jail->mounts, JAIL_BIND_WRITE, UNPACK_ROOT, folder);
#ifdef __SANITIZE_ADDRESS__
    mount_list_add(&jail->mounts, JAIL_PROC_MASKED, "proc", NULL);
#endif
    jail->spec = (struct jail_spec){
        .mounts = jail->mounts.mounts,
        .mount_count = jail->mounts.count,
        .capabilities =
            0 OR_CAPABILITY(CAP_CHOWN) OR_CAPABILITY(CAP_DAC_OVERRIDE) OR_CAPABILITY(CAP_FOWNER)
                OR_CAPABILITY(CAP_FSETID) OR_CAPABILITY(CAP_SYS_CHROOT) OR_CAPABILITY(CAP_SETFCAP),
        .seccomp = &seccomp_container,
    };
    return 0;
}
