#include "guest/spawn.h"

#include "guest/cgroups.h"
#include "guest/confine.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* execvp() builds an argument list on the stack when it has to fall back to the shell. */
#define CHILD_STACK_BYTES (512 * KIB)

static size_t list_length(const char *const *list)
{
    size_t len = 0;

    while (list[len])
        len++;
    return len;
}

static void merge(const char **env, const char *const *additions)
{
    for (; *additions; additions++) {
        size_t name_len = strcspn(*additions, "=") + 1;
        const char **slot = env;
        while (*slot && strncmp(*slot, *additions, name_len) != 0)
            slot++;
        *slot = *additions;
    }
}

const char *spawn_find_variable(const char *const *list, const char *name)
{
    const char *value = NULL;

    for (size_t len = strlen(name); list && *list; list++) {
        if (strncmp(*list, name, len) == 0 && (*list)[len] == '=')
            value = *list + len + 1;
    }
    return value;
}

const char **spawn_environment(const struct guest *guest, const char *const *overrides)
{
    const char *const own[] = {
        guest->identity.home,
        guest->identity.user,
        guest->identity.login,
        NULL,
    };
    const char *const *claimed = guest->claim_env ?: &own[ARRAY_LEN(own) - 1];
    size_t most = list_length(guest->template_env) + ARRAY_LEN(own) + list_length(claimed) +
                  list_length(overrides);
    /* Java has one variable for all its options, so the user's follow ours and replace none. */
    const char *ours = spawn_find_variable(claimed, GUEST_JAVA_OPTIONS);
    const char *theirs = spawn_find_variable(overrides, GUEST_JAVA_OPTIONS)
                             ?: spawn_find_variable(guest->template_env, GUEST_JAVA_OPTIONS);
    size_t joined_size =
        ours && theirs ? sizeof(GUEST_JAVA_OPTIONS "= ") + strlen(ours) + strlen(theirs) : 0;
    const char **env = calloc(1, most * sizeof(*env) + joined_size);

    if (!env)
        return NULL;
    merge(env, own);
    merge(env, guest->template_env);
    merge(env, claimed);
    merge(env, overrides);
    if (joined_size > 0) {
        char *joined = (char *)(env + most);
        snprintf(joined, joined_size, GUEST_JAVA_OPTIONS "=%s %s", ours, theirs);
        merge(env, (const char *const[]){joined, NULL});
    }
    return env;
}

/* The child shares the agent's memory until it execs, and reports a failure by writing here. */
struct launch {
    const struct guest *guest;
    const struct spawn *spawn;
    int setup_errno;
    int exec_errno;
};

/* By the text of its links, since /proc/self/fd/N would lead into a folder of the agent's. */
static int enter(const char *folder)
{
    char real[PATH_MAX];

    return realpath(folder, real) ? chdir(real) : -1;
}

static int prepare_child(const struct guest *guest, const struct spawn *spawn)
{
    sigset_t none;

    for (int fd = 0; fd < 3; fd++) {
        if (dup2(spawn->stdio[fd], fd) < 0)
            return -1;
    }
    sigemptyset(&none);
    if (signal(SIGPIPE, SIG_DFL) == SIG_ERR || sigprocmask(SIG_SETMASK, &none, NULL) < 0 ||
        setsid() < 0 || cgroups_count_memory(guest) < 0 ||
        (spawn->folder && *spawn->folder && enter(spawn->folder) < 0))
        return -1;
    if (spawn->confined && (confine_process(guest, 0) < 0 || confine_self(guest) < 0))
        return -1;
    return 0;
}

static int child_main(void *argument)
{
    struct launch *launch = argument;

    if (prepare_child(launch->guest, launch->spawn) < 0) {
        launch->setup_errno = errno;
    } else {
        execvp(launch->spawn->argv[0], (char *const *)launch->spawn->argv);
        launch->exec_errno = errno;
    }
    _exit(EXIT_FAILURE);
}

int spawn_program(const struct guest *guest, const struct spawn *spawn, pid_t *ret_pid,
                  struct error *err)
{
    static _Alignas(16) char stack[CHILD_STACK_BYTES];
    struct launch launch = {.guest = guest, .spawn = spawn};

    /* Through environ, so that execvp() searches the workload's PATH. Sharing memory spares gVisor
     * a new address space, which is most of what a fork costs there. */
    char **own_env = environ;
    environ = (char **)spawn->env;
    pid_t pid = clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
    environ = own_env;
    if (pid < 0)
        return err_sys(err, "start a process");

    if (launch.setup_errno || launch.exec_errno)
        waitpid(pid, NULL, 0);
    if (launch.setup_errno) {
        errno = launch.setup_errno;
        return err_sys(err, "confine a process");
    }
    *ret_pid = pid;
    return launch.exec_errno;
}
