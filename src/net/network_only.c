#include "net/network_only.h"

#include "jail/seccomp.h"

#define MAX_AUTHORITY_FOLDERS 8

int network_only_enter(enum privilege_user user, struct error *err)
{
    AUTO_FREE char *list = strdup(getenv("SSL_CERT_DIR") ?: "");
    struct privilege_path folders[MAX_AUTHORITY_FOLDERS];
    struct privilege_spec spec = {
        .user = user,
        /* Anybody but root needs a user namespace for this, which some hosts refuse. Landlock is
         * enough for them, since the filter allows no call that it does not cover. */
        .has_own_root = geteuid() == 0 || privilege_landlock_version() == 0,
        .reads_system = true,
        .paths = folders,
        .forgets_environment = true,
        .seccomp = &seccomp_network,
        .makes_do = user == PRIVILEGE_REMOTE,
    };

    /* OpenSSL opens the certificates in these when it first needs them. */
    char *rest = list;
    for (char *folder; (folder = strsep(&rest, ":")) && spec.path_count < ARRAY_LEN(folders);) {
        if (*folder == '/' && access(folder, F_OK) == 0)
            folders[spec.path_count++] = (struct privilege_path){PRIVILEGE_READ, .path = folder};
    }
    return privilege_drop(&spec, err);
}
