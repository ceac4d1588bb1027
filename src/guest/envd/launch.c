#include "guest/envd/launch.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "guest/cgroups.h"
#include "guest/confine.h"
#include "guest/proc.h"
#include "guest/spawn.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define CROWD 64
#define CROWD_KILL_MS 10000
#define CROWD_REST_US 50000
#define CHILD_STACK_BYTES (64 * KIB)

/* The child shares our memory until it execs, and reports a failure by writing here. */
struct launch {
    const struct call *call;
    const int *stdio;
    bool is_terminal;
    char program[PATH_MAX], folder[PATH_MAX];
    const char **argv, **env;
    gid_t groups[USER_MAX_GROUPS];
    size_t group_count;
    int failure;
};

static int child_main(void *argument)
{
    struct launch *launch = argument;
    const struct user *user = &launch->call->user;
    sigset_t none;

    sigemptyset(&none);
    bool ok = setsid() >= 0 && (!launch->is_terminal || ioctl(launch->stdio[0], TIOCSCTTY, 0) == 0);
    for (int fd = 0; ok && fd < 3; fd++)
        ok = dup2(launch->stdio[fd], fd) >= 0;
    /* Bare system calls, since the C library's would change the user of all our threads. */
    if (ok && signal(SIGPIPE, SIG_DFL) != SIG_ERR && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
        confine_count(launch->call->guest, 0) == 0 &&
        syscall(SYS_setgroups, launch->group_count, launch->groups) == 0 &&
        syscall(SYS_setresgid, user->gid, user->gid, user->gid) == 0 &&
        syscall(SYS_setresuid, user->uid, user->uid, user->uid) == 0 &&
        confine_forks(launch->call->guest, 0) == 0 && chdir(launch->folder) == 0)
        execve(launch->program, (char *const *)launch->argv, (char *const *)launch->env);
    launch->failure = errno;
    _exit(EXIT_FAILURE);
}

/* The user's variables, unless the template sets them; then the sandbox's, then the command's, as
 * NAME=VALUE. */
static json_t *list_variables(const struct call *call, json_t *own)
{
    const char *given = http_get(&call->link->reader.head, ENVD_ENV_HEADER) ?: "", *name,
               *user = call->user.name.text;
    json_auto_t *all =
        json_pack("{s:s, s:s, s:s}", "HOME", call->user.home, "USER", user, "LOGNAME", user);
    AUTO_BUFFER struct buffer text = {0};
    json_t *list = json_array(), *value;

    for (const char **variable = call->guest->template_env; *variable; variable++)
        json_object_deln(all, *variable, strcspn(*variable, "="));
    if (base64_take(&text, given, strlen(given)))
        json_object_update_new(all, json_loadb((char *)text.data, text.len, 0, NULL));
    json_object_update(all, own);
    json_object_foreach (all, name, value)
        json_array_append_new(list, json_sprintf("%s=%s", name, json_string_value(value) ?: ""));
    return list;
}

/* The caller frees the list, which points into `texts`. */
static const char **as_list(const char *first, const json_t *texts)
{
    const char **list = calloc(json_array_size(texts) + 2, sizeof(*list));

    if (list)
        list[0] = first;
    for (size_t i = 0; list && i < json_array_size(texts); i++)
        list[i + (first != NULL)] = json_text_at(texts, i);
    return list;
}

static void find_program(struct launch *launch)
{
    const char *name = launch->argv[0], *folders = "";

    /* `cloche exec` goes through env for its exit statuses, and a small image has none. */
    if (str_equal(name, "/usr/bin/env") && access(name, F_OK) < 0 && launch->argv[1]) {
        launch->argv += 1 + (str_equal(launch->argv[1], "--") && launch->argv[2]);
        name = launch->argv[0];
    }
    for (const char **variable = launch->env; *variable; variable++)
        folders = str_starts(*variable, "PATH=") ? *variable + strlen("PATH=") : folders;
    while (*folders && !strchr(name, '/')) {
        size_t len = strcspn(folders, ":");
        if (path_format(launch->program, "%.*s/%s", (int)len, folders, name) == 0 &&
            access(launch->program, X_OK) == 0)
            return;
        folders += len + (folders[len] == ':');
    }
    /* The SDKs ask for bash by this path, and Alpine has none. */
    if (str_equal(name, "/bin/bash") && access(name, F_OK) < 0)
        name = launch->argv[0] = "/bin/sh";
    path_format(launch->program, "%s", strchr(name, '/') ? name : "");
}

int launch_program(const struct call *call, const int stdio[3], bool is_terminal, pid_t *ret_pid,
                   struct error *err)
{
    const json_t *config = json_object_get(call->request, "process");
    json_auto_t *variables = list_variables(call, json_object_get(config, "envs"));
    AUTO_FREE const char **overrides = as_list(NULL, variables);
    AUTO_FREE const char **env = overrides ? spawn_environment(call->guest, overrides) : NULL;
    AUTO_FREE const char **argv =
        as_list(json_get_text(config, "cmd", ""), json_object_get(config, "args"));
    struct launch launch = {call, stdio, is_terminal, .argv = argv, .env = env};
    _Alignas(16) char stack[CHILD_STACK_BYTES];
    struct stat info;

    if (*call->guest->refusal.text)
        return err_set(err, -EINVAL, "%s", call->guest->refusal.text);
    const char *cwd = json_get_text(config, "cwd", "");
    int r = env && argv ? call_path(call, *cwd ? cwd : call->guest->workdir, launch.folder, err)
                        : err_set(err, -ENOMEM, "out of memory");
    if (r < 0)
        return r;
    if (stat(launch.folder, &info) < 0 || !S_ISDIR(info.st_mode))
        return err_set(err, -EINVAL, "cwd '%s' does not exist, or is not a directory",
                       launch.folder);
    find_program(&launch);
    launch.group_count = user_groups(&call->user, launch.groups);

    *ret_pid = clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
    if (*ret_pid < 0)
        return err_sys(err, "start a process");
    if (launch.failure)
        return err_set(err, -EINVAL, "cannot run %s in %s: %s", argv[0], launch.folder,
                       strerror(launch.failure));
    return 0;
}

/* Returns whether any of them was still alive. */
static bool signal_tree(pid_t pid, int number)
{
    AUTO_BUFFER struct buffer list = {0};
    size_t count = proc_list(&list), marked = 0;
    struct proc *all = (struct proc *)list.data;
    bool any_alive = false;

    /* Those found so far gather at the front. */
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = marked; i < count; i++) {
            bool belongs = all[i].session == pid;
            for (size_t j = 0; j < marked && !belongs; j++)
                belongs = all[i].parent == all[j].pid;
            if (!belongs)
                continue;
            struct proc found = all[i];
            all[i] = all[marked];
            all[marked++] = found;
            grew = true;
        }
    }
    kill(-pid, number);
    for (size_t i = 0; i < marked; i++) {
        if (all[i].group != pid)
            kill(all[i].pid, number);
        any_alive |= all[i].resident_bytes > 0;
    }
    return any_alive;
}

void launch_signal_tree(const struct guest *guest, pid_t pid, int number)
{
    uint64_t deadline = clock_ms() + CROWD_KILL_MS;

    if (proc_count() < CROWD) {
        signal_tree(pid, number);
        return;
    }
    /* Among a fork bomb's processes we would get too little of the CPU to find them. And on gVisor
     * a fork that is under way outlives a signal to its group. */
    cgroups_freeze(guest, true);
    while (signal_tree(pid, number) && number == SIGKILL && clock_ms() < deadline)
        usleep(CROWD_REST_US);
    cgroups_freeze(guest, false);
}
