/* Each child of the agent is the top of a tree of processes, which is one of three things:
 *
 *     the agent's own   envd is one. Its commands and watchers count, and its CPU time does not
 *     a server          the interpreter, or a tree in which some process listens on a socket
 *     a job             any other, which a command or a cell has left behind
 *
 * A job may sleep for long and still have work to do, so it always counts as busy. A server waits
 * for requests, and the host tells by its CPU time whether it does more than that.
 */
#include "guest/envd/activity.h"

#include "base/io.h"
#include "base/sorted.h"
#include "guest/envd/command.h"
#include "guest/envd/watch.h"
#include "guest/proc.h"

#include <glob.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define AGENT_PID 1
#define LINE_BYTES 512
#define LINK_BYTES 40
#define ARGUMENTS_BYTES 256
#define STATE_COLUMN 3

static const struct socket_table {
    const char *path;
    size_t inode_column;
    const char *listening; /* what such a socket has in STATE_COLUMN */
} socket_tables[] = {
    {"/proc/net/tcp", 9, "0A"},
    {"/proc/net/tcp6", 9, "0A"},
    {"/proc/net/unix", 6, "00010000"},
};

/* Adds, as keys, what a descriptor's link reads for each socket that listens. */
static void add_listeners(const struct socket_table *table, json_t *listeners)
{
    AUTO_FCLOSE FILE *file = fopen(table->path, "re");
    char line[LINE_BYTES], link[LINK_BYTES];

    while (file && fgets(line, sizeof(line), file)) {
        char *rest, *word = strtok_r(line, " \n", &rest);
        bool is_listening = false;
        for (size_t column = 0; word && column < table->inode_column; column++) {
            is_listening |= column == STATE_COLUMN && str_equal(word, table->listening);
            word = strtok_r(NULL, " \n", &rest);
        }
        if (!word || !is_listening)
            continue;
        snprintf(link, sizeof(link), "socket:[%.20s]", word);
        json_object_set_new(listeners, link, json_true());
    }
}

static bool has_one_of(const char *folder, const json_t *listeners)
{
    AUTO(globfree) glob_t links = {0};
    char pattern[PATH_MAX];

    path_format(pattern, "%s/fd/*", folder);
    glob(pattern, GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++) {
        char target[LINK_BYTES] = "";
        if (readlink(links.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
            json_object_get(listeners, target))
            return true;
    }
    return false;
}

/* Bare system calls, which change only this thread. The saved ids stay root's. */
static bool take_ids(uid_t uid, gid_t gid)
{
    return syscall(SYS_setresuid, 0, 0, 0) == 0 && syscall(SYS_setresgid, gid, gid, 0) == 0 &&
           syscall(SYS_setresuid, uid, uid, 0) == 0;
}

/* Without CAP_SYS_PTRACE, only a thread with a process's ids may read its descriptors. */
static bool listens(pid_t pid, const json_t *listeners)
{
    char folder[32];
    struct stat owner;

    snprintf(folder, sizeof(folder), "/proc/%d", pid);
    if (json_object_size(listeners) == 0 || stat(folder, &owner) < 0)
        return false;
    bool does = take_ids(owner.st_uid, owner.st_gid) && has_one_of(folder, listeners);
    if (!take_ids(0, 0))
        abort(); /* a thread may always return to its saved ids */
    return does;
}

struct arguments {
    char text[ARGUMENTS_BYTES]; /* with a NUL after each */
};

static struct arguments arguments_of(pid_t pid)
{
    struct arguments arguments = {""};
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);
    read_text_at(AT_FDCWD, path, arguments.text, sizeof(arguments.text) - 1);
    return arguments;
}

enum tree_kind {
    TREE_OWN,
    TREE_SERVER,
    TREE_JOB,
};

/* As far as its top tells. */
static enum tree_kind kind_of(pid_t top)
{
    const struct arguments agents = arguments_of(AGENT_PID), own = arguments_of(top);
    const char *script = own.text + strlen(own.text) + 1;

    if (str_equal(own.text, agents.text))
        return TREE_OWN;
    return str_equal(script, GUEST_WORKER) || str_equal(script, GUEST_INTERPRETER) ? TREE_SERVER
                                                                                   : TREE_JOB;
}

static int by_parent(const void *a, const void *b)
{
    return ((const struct proc *)a)->parent - ((const struct proc *)b)->parent;
}

struct survey {
    const struct proc *procs; /* in the order of their parents */
    size_t count;
    json_t *listeners;
    uint64_t servers_ticks;
};

/* Appends the place of each child of `parent` to `places`. */
static void add_children(const struct survey *survey, pid_t parent, struct buffer *places)
{
    const struct proc key = {.parent = parent};
    size_t place = sorted_place(&key, survey->procs, survey->count, sizeof(key), by_parent);

    for (; place < survey->count && survey->procs[place].parent == parent; place++)
        buffer_put(places, &place, sizeof(place));
}

static bool is_job(struct survey *survey, size_t top)
{
    enum tree_kind kind = kind_of(survey->procs[top].pid);
    AUTO_BUFFER struct buffer members = {0};

    if (kind == TREE_OWN)
        return false;
    buffer_put(&members, &top, sizeof(top));
    for (size_t i = 0; i < members.len / sizeof(top); i++) {
        const struct proc *proc = &survey->procs[((const size_t *)members.data)[i]];
        survey->servers_ticks += proc->ticks;
        if (kind == TREE_JOB && listens(proc->pid, survey->listeners))
            kind = TREE_SERVER;
        add_children(survey, proc->pid, &members);
    }
    return kind == TREE_JOB || members.failed;
}

/* In doubt, it has one. */
static bool has_job(uint64_t *ret_servers_ticks)
{
    AUTO_BUFFER struct buffer procs = {0};
    json_auto_t *listeners = json_object();
    struct survey survey = {.count = proc_list(&procs), .listeners = listeners};

    if (procs.failed || survey.count == 0)
        return true;
    qsort(procs.data, survey.count, sizeof(struct proc), by_parent);
    survey.procs = (const struct proc *)procs.data;
    for (size_t i = 0; i < ARRAY_LEN(socket_tables); i++)
        add_listeners(&socket_tables[i], listeners);
    for (size_t i = 0; i < survey.count; i++) {
        if (survey.procs[i].parent == AGENT_PID && is_job(&survey, i))
            return true;
    }
    *ret_servers_ticks = survey.servers_ticks;
    return false;
}

int activity_report(struct call *call, struct error *err)
{
    json_auto_t *commands = command_list();
    uint64_t ticks = 0;

    bool is_busy = json_array_size(commands) > 0 || watch_has_watchers() || has_job(&ticks);
    call->response = json_pack("{s:b, s:I}", "is_busy", is_busy, "cpu_ms",
                               (json_int_t)(ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK)));
    return call->response ? 0 : err_set(err, -ENOMEM, "out of memory");
}
