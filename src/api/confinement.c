#include "api/confinement.h"

#include "base/io.h"
#include "base/memory_use.h"
#include "jail/privilege.h"
#include "jail/seccomp.h"
#include "state/db.h"
#include "wire/control.h"
#include "wire/monitor_link.h"

#include <sys/stat.h>

static const char *const database_files[] = {DB_FILE, DB_FILE "-wal", DB_FILE "-shm"};

int confinement_take_links(int server_fd, int *ret_store_fd, struct error *err)
{
    AUTO_PACKET struct packet links = {0};

    int r = control_expect(server_fd, CONTROL_START, &links, err);
    if (r < 0)
        return r;
    if (links.fd_count <= API_LINK_LOCK)
        return err_set(err, -EPROTO, "cloche has been upgraded; restart 'cloche serve'");
    monitor_attach(take_fd(&links.fds[API_LINK_MONITOR]), "");
    take_fd(&links.fds[API_LINK_LOCK]); /* held until we exit */
    *ret_store_fd = links.fd_count > API_LINK_STORE ? take_fd(&links.fds[API_LINK_STORE]) : -1;
    return 0;
}

/* We will not be able to create a file, so all three must exist. Root does not read them: an
 * earlier API may have been taken over. It could not replace their names, only their contents.
 * The API gets them through its group, so that an ordinary user can still copy their own files. */
static int share_file(const struct home *home, const char *name, struct error *err)
{
    AUTO_CLOSE int fd = openat(home->fd, name, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return err_sys(err, "open %s/%s", home->path, name);
    if (fchown(fd, geteuid(), privilege_id(PRIVILEGE_API)) < 0)
        return err_sys(err, "give %s/%s to the API's group", home->path, name);
    if (fchmod(fd, 0660) < 0)
        return err_sys(err, "let the API write to %s/%s", home->path, name);
    return 0;
}

/* A database that has been deleted may have left its log, which SQLite would try to remove. */
static int remove_stray_log(const struct home *home, struct error *err)
{
    struct stat info;

    if (fstatat(home->fd, DB_FILE, &info, AT_SYMLINK_NOFOLLOW) == 0 ? info.st_size > 0
                                                                    : errno != ENOENT)
        return 0;
    if (unlinkat(home->fd, DB_FILE "-wal", 0) < 0 && errno != ENOENT)
        return err_sys(err, "remove %s/" DB_FILE "-wal", home->path);
    return 0;
}

static void add_if_present(struct privilege_path *paths, size_t *count, const char *path)
{
    if (access(path, R_OK) == 0)
        paths[(*count)++] = (struct privilege_path){PRIVILEGE_READ, .path = path};
}

int confinement_enter(struct home *home, struct error *err)
{
    struct privilege_path paths[ARRAY_LEN(database_files) + ARRAY_LEN(memory_available_files) + 1];
    char names[ARRAY_LEN(database_files)][PATH_MAX];
    size_t count = 0;

    int r = remove_stray_log(home, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(database_files); i++) {
        r = share_file(home, database_files[i], err);
        if (r < 0)
            return r;
        if (path_format(names[i], "%s/%s", home->path, database_files[i]) < 0)
            return err_sys(err, "find the database");
        paths[count++] = (struct privilege_path){PRIVILEGE_WRITE, .path = names[i]};
    }
    if (fsync(home->fd) < 0)
        return err_sys(err, "write %s to disk", home->path);
    /* For admission, and for the check of a sandbox's CPUs. */
    for (size_t i = 0; i < ARRAY_LEN(memory_available_files); i++)
        add_if_present(paths, &count, memory_available_files[i]);
    add_if_present(paths, &count, "/sys/devices/system/cpu/online");

    close_fd(&home->fd);
    const struct privilege_spec spec = {
        .user = PRIVILEGE_API,
        .has_own_root = true,
        .forgets_environment = true,
        .paths = paths,
        .path_count = count,
        .seccomp = &seccomp_api,
    };
    r = privilege_drop(&spec, err);
    if (r < 0)
        return r;
    home->fd = open(names[0], O_PATH | O_CLOEXEC);
    return home->fd < 0 ? err_sys(err, "open %s", names[0]) : 0;
}
