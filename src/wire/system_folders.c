#include "wire/system_folders.h"

#include "base/io.h"
#include "wire/protocol.h"

static bool is_within_any(const char *path, const char *const *tops)
{
    while (*tops && !path_is_within(path, *tops))
        tops++;
    return *tops != NULL;
}

bool folder_is_covered(const char *path)
{
    return is_within_any(path, (const char *const[]){"/dev", "/proc", "/sys", GUEST_TOOLS, NULL});
}

bool folder_is_systems(const char *path)
{
    static const char *const with_contents[] = {
        "/bin",
        "/boot",
        "/etc",
        "/lib",
        "/lib64",
        "/root",
        "/sbin",
        "/usr/bin",
        "/usr/lib",
        "/usr/lib64",
        "/usr/libexec",
        "/usr/sbin",
        "/usr/local/bin",
        "/usr/local/etc",
        "/usr/local/lib",
        "/usr/local/sbin",
        NULL,
    };
    /* Projects live beneath these. */
    static const char *const alone[] = {
        "/",          "/home",      "/opt", "/run",     "/tmp",     "/usr", "/usr/include",
        "/usr/local", "/usr/share", "/var", "/var/lib", "/var/tmp",
    };

    for (size_t i = 0; i < ARRAY_LEN(alone); i++) {
        if (str_equal(path, alone[i]))
            return true;
    }
    return is_within_any(path, with_contents) || folder_is_covered(path);
}
