#include "build/skopeo.h"

#include "base/io.h"
#include "base/process.h"
#include "base/walk.h"
#include "build/logins.h"
#include "jail/privilege.h"

#include <assert.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>

#define WATCH_MS 100
#define LAST_WORDS_BYTES 700
#define MAX_VARIABLES 16
#define LOGINS_FILE "logins.json"

/* Places in its root. */
#define AT_PROGRAM "/skopeo"
#define AT_SOURCE "/source"
#define AT_IMAGE "/image"
#define AT_TEMPORARY "/tmp"
#define AT_HOME "/home"
#define AT_LOGINS "/" LOGINS_FILE

extern const struct sock_fprog seccomp_skopeo, seccomp_skopeo_offline;

struct fetch {
    const struct reference *reference;
    const char *folder;
    bool as_layout;
    char program[PATH_MAX], temporary[PATH_MAX], logins[PATH_MAX];
};

/* What it gets of the host. The child makes this, and never frees it. */
struct view {
    struct privilege_path paths[PRIVILEGE_MAX_PATHS];
    size_t path_count;
    const char *env[MAX_VARIABLES + 1];
    size_t env_count;
};

static void show(struct view *view, enum privilege_access access_to, const char *path,
                 const char *at)
{
    assert(view->path_count < PRIVILEGE_MAX_PATHS);
    if (path && access(path, F_OK) == 0)
        view->paths[view->path_count++] =
            (struct privilege_path){access_to, .path = path, .at = at};
}

static char *joined(const char *first, const char *between, const char *last)
{
    char *text;

    if (asprintf(&text, "%s%s%s", first, between, last) < 0)
        abort();
    return text;
}

static void set_variable(struct view *view, const char *name, const char *value)
{
    assert(view->env_count < MAX_VARIABLES);
    if (value)
        view->env[view->env_count++] = joined(name, "=", value);
}

/* Not all of the user's folder, which may have every login. */
static void show_settings(struct view *view)
{
    static const char *const own[] = {"policy.json", "registries.conf", "registries.conf.d",
                                      "registries.d", "certs.d"};
    const char *home = getenv("HOME");

    show(view, PRIVILEGE_READ, "/etc/containers", NULL);
    set_variable(view, "HOME", AT_HOME);
    for (size_t i = 0; home && i < ARRAY_LEN(own); i++)
        show(view, PRIVILEGE_READ, joined(home, "/.config/containers/", own[i]),
             joined(AT_HOME, "/.config/containers/", own[i]));
}

static void show_network(struct view *view)
{
    static const char *const files[] = {
        "/etc/hosts",         "/etc/resolv.conf",       "/etc/nsswitch.conf",
        "/etc/ssl/certs",     "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
        "/etc/pki/tls/certs", "/etc/pki/ca-trust",      "/etc/docker/certs.d",
    };
    static const char *const path_variables[] = {"SSL_CERT_FILE", "SSL_CERT_DIR",
                                                 "CONTAINERS_REGISTRIES_CONF"};
    static const char *const variables[] = {"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
                                            "http_proxy", "https_proxy", "no_proxy"};

    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        show(view, PRIVILEGE_READ, files[i], NULL);
    for (size_t i = 0; i < ARRAY_LEN(path_variables); i++) {
        const char *path = getenv(path_variables[i]), *at = joined("/", "", path_variables[i]);
        show(view, PRIVILEGE_READ, path, at);
        set_variable(view, path_variables[i], path && *path ? at : NULL);
    }
    for (size_t i = 0; i < ARRAY_LEN(variables); i++)
        set_variable(view, variables[i], getenv(variables[i]));
}

static void make_view(const struct fetch *fetch, struct view *view)
{
    static const char *const libraries[] = {"/usr", "/lib", "/lib64", "/etc/ld.so.cache"};

    for (size_t i = 0; i < ARRAY_LEN(libraries); i++)
        show(view, PRIVILEGE_READ, libraries[i], NULL);
    show(view, PRIVILEGE_READ, fetch->program, AT_PROGRAM);
    show(view, PRIVILEGE_READ, fetch->logins, AT_LOGINS);
    show(view, PRIVILEGE_WRITE, fetch->folder, AT_IMAGE);
    show(view, PRIVILEGE_WRITE, fetch->temporary, AT_TEMPORARY);
    show_settings(view);
    if (*fetch->reference->path)
        show(view, PRIVILEGE_READ, fetch->reference->path, AT_SOURCE);
    else
        show_network(view);
    if (*fetch->reference->index)
        show(view, PRIVILEGE_READ, fetch->reference->index, AT_SOURCE "/index.json");
}

/* Returns only on failure. */
static int become_skopeo(const struct fetch *fetch, int log_fd, struct error *err)
{
    const struct reference *reference = fetch->reference;
    bool is_local = *reference->path;
    struct view view = {0};

    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(log_fd, STDOUT_FILENO) < 0 ||
        dup2(log_fd, STDERR_FILENO) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return err_sys(err, "leave the builder");
    closefrom(STDERR_FILENO + 1);
    process_reset_signals();
    make_view(fetch, &view);

    const char *const argv[] = {
        "skopeo",
        ("--tmpdir=" AT_TEMPORARY),
        "copy",
        "--quiet",
        "--retry-times=2",
        ("--src-authfile=" AT_LOGINS),
        reference->is_loopback ? "--src-tls-verify=false" : "--quiet",
        fetch->as_layout ? "--preserve-digests" : "--quiet",
        fetch->as_layout ? "--remove-signatures" : "--quiet", /* once they have been checked */
        "--",
        joined(reference->transport, is_local ? AT_SOURCE : "", reference->name),
        fetch->as_layout ? "oci:" AT_IMAGE ":image" : "dir:" AT_IMAGE,
        NULL,
    };
    const struct privilege_spec spec = {
        .has_own_root = true,
        .paths = view.paths,
        .path_count = view.path_count,
        /* `docker save` makes a file that only its user can read, and this may be under sudo. */
        .capabilities = is_local ? 1U << CAP_DAC_READ_SEARCH : 0,
        .seccomp = is_local ? &seccomp_skopeo_offline : &seccomp_skopeo,
    };
    int r = privilege_drop(&spec, err);
    if (r < 0)
        return r;
    execve(AT_PROGRAM, (char *const *)argv, (char *const *)view.env);
    return err_sys(err, "run %s, which may use only the libraries in /usr", fetch->program);
}

static int find_program(char path[PATH_MAX], struct error *err)
{
    for (const char *rest = getenv("PATH") ?: "/usr/local/bin:/usr/bin"; *rest;) {
        size_t len = strcspn(rest, ":");
        if (len > 0 && path_format(path, "%.*s/skopeo", (int)len, rest) == 0 &&
            access(path, X_OK) == 0)
            return 0;
        rest += len + (rest[len] != '\0');
    }
    return err_set(err, -ENOENT,
                   "skopeo, which fetches images, was not found; run: sudo apt install skopeo");
}

/* A plan with logins of its own gets none of the operator's. */
static int write_logins(const struct stage *stage, const struct reference *reference,
                        struct error *err)
{
    json_t *given = json_object_get(stage->plan, "logins");
    json_auto_t *auths = given ? json_incref(given) : json_object();
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, stage->path);

    if (!given && !*reference->path) {
        int r = logins_find(reference->registry, auths, err);
        if (r < 0)
            return r;
    }
    json_auto_t *file = json_pack("{s:O}", "auths", auths);
    unlinkat(folder, LOGINS_FILE, 0); /* an earlier fetch's */
    return json_save(folder, LOGINS_FILE, file, err);
}

static int add_size(void *total, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    *(uint64_t *)total += (uint64_t)entry->info.st_size;
    return 0;
}

static bool is_larger(const char *folder, uint64_t max_bytes)
{
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, folder);
    struct error ignored;
    uint64_t total = 0;

    walk_tree(fd, "", add_size, &total, &ignored);
    return total > max_bytes;
}

/* A registry can send without end, and skopeo checks a blob only when it has all come. */
static int await_end(const struct fetch *fetch, pid_t pid, uint64_t max_bytes, struct error *err)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);

    while (pidfd >= 0 && poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, WATCH_MS) == 0) {
        if (is_larger(fetch->folder, max_bytes) || is_larger(fetch->temporary, max_bytes)) {
            kill(pid, SIGKILL);
            process_finish(pid, "skopeo", err);
            return err_set(err, -EFBIG,
                           "the image is larger than --max-size allows; raise that if you trust "
                           "it");
        }
    }
    return process_finish(pid, "skopeo", err);
}

static int explain(int log_fd, struct error *err)
{
    char words[LAST_WORDS_BYTES + 1] = {0};
    off_t end = lseek(log_fd, 0, SEEK_END), len = MIN(end, LAST_WORDS_BYTES);

    if (len <= 0 || read_exactly_at(log_fd, words, (size_t)len, (uint64_t)(end - len)) < 0)
        return -EIO;
    const char *message = strstr(words, "msg=");
    message = message ? message + strlen("msg=") : words;
    return err_set(err, -EIO, "skopeo: %.*s", (int)strcspn(message, "\n"), message);
}

int skopeo_fetch(const struct stage *stage, const struct reference *reference, const char *folder,
                 bool as_layout, struct error *err)
{
    AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC);
    struct fetch fetch = {.reference = reference, .folder = folder, .as_layout = as_layout};

    int r = find_program(fetch.program, err);
    if (r < 0)
        return r;
    if (log < 0 || path_format(fetch.temporary, "%s/skopeo", stage->path) < 0 ||
        path_format(fetch.logins, "%s/" LOGINS_FILE, stage->path) < 0 ||
        make_dirs(fetch.temporary, 0700) < 0 || make_dirs(folder, 0700) < 0)
        return err_sys(err, "create skopeo's folders");
    r = write_logins(stage, reference, err);
    if (r < 0)
        return r;

    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "start skopeo");
    if (pid == 0) {
        become_skopeo(&fetch, log, err);
        dprintf(STDERR_FILENO, "%s\n", err->text);
        _exit(EXIT_FAILURE);
    }
    r = await_end(&fetch, pid, (uint64_t)json_get_int(stage->plan, "max_bytes"), err);
    return r == -EIO ? explain(log, err) : r;
}
