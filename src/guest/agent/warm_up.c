#include "guest/agent/warm_up.h"

#include "base/io.h"
#include "guest/confine.h"
#include "guest/spawn.h"

#include <sys/wait.h>

#define LAST_WORDS_BYTES 400

static int explain(int log_fd, int status, struct error *err)
{
    char words[LAST_WORDS_BYTES + 1] = {0};
    off_t end = lseek(log_fd, 0, SEEK_END), len = MIN(end, LAST_WORDS_BYTES);

    if (len > 0)
        read_exactly_at(log_fd, words, (size_t)len, (uint64_t)(end - len));
    for (char *next = words; (next = strchr(next, '\n'));)
        *next = ' ';
    return err_set(err, -EIO, "the warm-up command failed with status %d: %s",
                   WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), words);
}

int warm_up_run(struct guest *guest, const char *command, const char *const *variables,
                struct error *err)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    /* In the scratch space, which bounds it: a server may go on writing there. */
    AUTO_CLOSE int log =
        openat(guest->scratch_fd, "warm-up.log", O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO_FREE const char **env = spawn_environment(guest, variables);
    const struct spawn spawn = {(const char *const[]){"/bin/sh", "-c", command, NULL}, env,
                                (const int[]){null, log, log}, true, guest->workdir};
    int status = 0;
    pid_t pid = 0;

    int r = null < 0 || log < 0 || !env ? err_sys(err, "prepare the warm-up command")
                                        : confine_claim(guest, err);
    /* On every CPU, since nobody knows yet which the task will get. */
    if (r == 0 && sched_getaffinity(0, sizeof(guest->cpus), &guest->cpus) < 0)
        return err_sys(err, "list the CPUs");
    if (r == 0)
        r = spawn_program(guest, &spawn, &pid, err);
    if (r != 0)
        return r < 0 ? r : err_set(err, -r, "run /bin/sh for the warm-up command: %s", strerror(r));
    waitpid(pid, &status, 0);
    return status ? explain(log, status, err) : 0;
}
