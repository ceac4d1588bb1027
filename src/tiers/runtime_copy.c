#include "tiers/runtime_copy.h"

#include "base/io.h"
#include "base/process.h"
#include "base/walk.h"
#include "tiers/guest_tools.h"
#include "wire/monitor_link.h"

#include <sys/file.h>

#define PARTIAL ".partial"
#define KEPT "--preserve=mode,timestamps" /* not the owner, who is nobody to an ordinary user */

static int run_cp(const char *const *argv, struct error *err)
{
    pid_t pid;

    int r = process_start(argv, (const int[]){-1, -1, STDERR_FILENO}, 0, &pid, err);
    if (r < 0)
        return r;
    return process_finish(pid, "cp", err);
}

static int fill(const struct tier *tier, const struct runtime *runtime, const char *folder,
                struct error *err)
{
    char sources[GUEST_TOOL_COUNT + 1][PATH_MAX], program[PATH_MAX];
    const char *argv[9 + GUEST_TOOL_COUNT] = {"cp", "-RL", KEPT, "--reflink=auto", "-t", folder};
    size_t count = 6;

    int r = guest_tools_find(NULL, sources, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < GUEST_TOOL_COUNT; i++)
        argv[count++] = sources[i];
    if (tier->companions(runtime, sources[GUEST_TOOL_COUNT]))
        argv[count++] = sources[GUEST_TOOL_COUNT];
    r = run_cp(argv, err);
    if (r < 0)
        return r;
    path_format(program, "%s/%s", folder, tier->engine);
    const char *const for_program[] = {"cp",    "-L", KEPT, "--reflink=auto", runtime->program,
                                       program, NULL};
    return run_cp(for_program, err);
}

/* The caller has locked `copies`. The copy gets its name only once it is whole, and on disk. */
static int create(const struct home *home, const struct tier *tier, const struct runtime *runtime,
                  int copies, const char *name, struct error *err)
{
    char partial[PATH_MAX];

    path_format(partial, "%s/" RUNTIME_COPY_FOLDER "/" PARTIAL, home->path);
    int r = remove_tree(copies, PARTIAL, err);
    if (r < 0)
        return r;
    if (mkdir(partial, 0755) < 0)
        return err_sys(err, "create %s", partial);
    r = fill(tier, runtime, partial, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = open_dir_at(copies, PARTIAL);
    r = sync_tree(folder, err);
    if (r < 0)
        return r;
    if (renameat(copies, PARTIAL, copies, name) < 0 || fsync(copies) < 0)
        return err_sys(err, "name it");
    return 0;
}

int runtime_copy_keep(const struct home *home, const struct tier *tier,
                      const struct runtime *runtime, struct digest_hex *ret_name, struct error *err)
{
    *ret_name = (struct digest_hex){0};
    if (!tier->companions)
        return 0;
    int r = tier_snapshot_key(tier, runtime, &(struct shape){0}, ret_name, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int copies = home_open_dir(home, RUNTIME_COPY_FOLDER, err);
    if (copies < 0)
        return copies;
    if (faccessat(copies, ret_name->text, F_OK, 0) == 0)
        return 0;
    if (flock(copies, LOCK_EX) < 0)
        return err_sys(err, "lock the runtime's copies");
    if (faccessat(copies, ret_name->text, F_OK, 0) == 0)
        return 0;

    r = create(home, tier, runtime, copies, ret_name->text, err);
    return r < 0 ? err_wrap(err, r, "keep a copy of the runtime") : 0;
}

int runtime_copy_use(const struct home *home, const struct tier *tier, const char *name,
                     struct runtime *runtime, struct error *err)
{
    *runtime = (struct runtime){0};
    if (path_format(runtime->tools_dir, "%s/" RUNTIME_COPY_FOLDER "/%s", home->path, name) < 0 ||
        path_format(runtime->program, "%s/%s", runtime->tools_dir, tier->engine) < 0 ||
        access(runtime->program, X_OK) < 0)
        return err_sys(err, "find the runtime that it was saved with, in %s", runtime->tools_dir);
    return tier->probe(home, runtime, err);
}

static int hold_through_monitor(const char *name)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    buffer_put_str(&body, name);
    AUTO_CLOSE int reply = monitor_begin(MONITOR_RUNTIME_HOLD, &body, -1, &ignored);
    return reply < 0 || monitor_await(reply, NULL, &ignored) < 0 ? -1 : take_fd(&reply);
}

int runtime_copy_hold(const struct home *home, const char *name)
{
    char path[PATH_MAX];

    if (monitor_is_attached())
        return hold_through_monitor(name);
    path_format(path, RUNTIME_COPY_FOLDER "/%s", name);
    AUTO_CLOSE int fd = *name ? open_dir_at(home->fd, path) : -1;
    return fd < 0 || flock(fd, LOCK_SH) < 0 ? -1 : take_fd(&fd);
}
