#include "build/logins.h"

#include "base/buffer.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/process.h"

#include <glob.h>
#include <sys/mman.h>

#define FILE_MAX_BYTES MIB
#define FILE_COUNT 4
#define HOST_BYTES 256

struct search {
    const char *registry;
    struct buffer mirrors; /* the lines of registries.conf that give a location */
    json_t *auths;
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* In the order in which skopeo would search them. */
static void list_files(char paths[FILE_COUNT][PATH_MAX])
{
    const char *home = variable("HOME") ?: "/nonexistent";

    if (variable("REGISTRY_AUTH_FILE"))
        path_format(paths[0], "%s", variable("REGISTRY_AUTH_FILE"));
    else if (variable("XDG_RUNTIME_DIR"))
        path_format(paths[0], "%s/containers/auth.json", variable("XDG_RUNTIME_DIR"));
    else
        path_format(paths[0], "/run/containers/%u/auth.json", getuid());
    if (variable("XDG_CONFIG_HOME"))
        path_format(paths[1], "%s/containers/auth.json", variable("XDG_CONFIG_HOME"));
    else
        path_format(paths[1], "%s/.config/containers/auth.json", home);
    if (variable("DOCKER_CONFIG"))
        path_format(paths[2], "%s/config.json", variable("DOCKER_CONFIG"));
    else
        path_format(paths[2], "%s/.docker/config.json", home);
    path_format(paths[3], "%s/.dockercfg", home);
}

static void read_locations(const char *path, struct buffer *lines)
{
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    while (file && getline(&line, &size, file) > 0) {
        line[strcspn(line, "#")] = '\0';
        if (strstr(line, "location"))
            buffer_printf(lines, "%s\n", line);
    }
}

static void find_mirrors(struct buffer *lines)
{
    char pattern[PATH_MAX];
    glob_t found;

    path_format(pattern, "{/etc,%s/.config}/containers/registries.conf{,.d/*.conf}",
                variable("HOME") ?: "/nonexistent");
    if (glob(pattern, GLOB_BRACE, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            read_locations(found.gl_pathv[i], lines);
    }
    globfree(&found);
    if (variable("CONTAINERS_REGISTRIES_CONF"))
        read_locations(variable("CONTAINERS_REGISTRIES_CONF"), lines);
}

/* Whether a quoted location begins with this host. */
static bool is_mirror(const char *lines, const char *host)
{
    for (const char *at = strstr(lines, host); at; at = strstr(at + 1, host)) {
        if (at > lines && strchr("\"'", at[-1]) && strchr("\"'/", at[strlen(host)]))
            return true;
    }
    return false;
}

/* A key is a host, perhaps with a scheme before it and a path after it. */
static bool is_wanted(struct search *search, const char *key)
{
    const char *scheme = strstr(key, "://"), *start = scheme ? scheme + strlen("://") : key;
    char host[HOST_BYTES];

    snprintf(host, sizeof(host), "%.*s", (int)strcspn(start, "/"), start);
    if (str_equal(host, search->registry))
        return true;
    if (str_equal(host, "index.docker.io") || str_equal(host, "registry-1.docker.io"))
        return str_equal(search->registry, "docker.io");
    return *host && is_mirror(buffer_text(&search->mirrors) ?: "", host);
}

static json_t *login_of(const json_t *answer)
{
    const char *user = json_get_text(answer, "Username", "");
    const char *secret = json_get_text(answer, "Secret", "");
    bool is_token = str_equal(user, "<token>");
    AUTO_BUFFER struct buffer pair = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    buffer_printf(&pair, "%s:%s", user, is_token ? "" : secret);
    base64_put(&encoded, pair.data, pair.len);
    return json_pack("{s:s, s:s*}", "auth", buffer_text(&encoded), "identitytoken",
                     is_token ? secret : NULL);
}

/* By the protocol of Docker's credential helpers. */
static int ask_helper(struct search *search, const char *name, const char *host, struct error *err)
{
    AUTO_CLOSE int in = memfd_create("host", MFD_CLOEXEC);
    AUTO_CLOSE int out = memfd_create("login", MFD_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    char program[PATH_MAX];
    pid_t pid;

    if (path_format(program, "docker-credential-%s", name) < 0 ||
        write_all_at(in, host, strlen(host), 0) < 0)
        return err_sys(err, "ask for the login of %s", host);
    int r = process_start((const char *const[]){program, "get", NULL},
                          (const int[]){in, out, STDERR_FILENO}, 0, &pid, err);
    if (r < 0)
        return r;
    r = process_finish(pid, program, err);
    if (lseek(out, 0, SEEK_SET) < 0 || read_all(out, &text, FILE_MAX_BYTES) < 0)
        return err_sys(err, "read the answer of %s", program);
    const char *words = buffer_text(&text) ?: "";
    if (r < 0)
        return strstr(words, "credentials not found") ? 0 : r;
    json_auto_t *answer = json_loads(words, 0, NULL);
    if (!json_is_object(answer))
        return err_set(err, -EBADMSG, "%s did not answer with JSON", program);
    json_object_set_new(search->auths, host, login_of(answer));
    return 0;
}

static int search_file(struct search *search, const char *path, bool is_bare, struct error *err)
{
    const char *key;
    json_t *value;

    if (access(path, F_OK) < 0)
        return 0;
    json_auto_t *file = json_load_file(path, 0, NULL);
    if (!json_is_object(file))
        return err_set(err, -EBADMSG, "the logins in %s cannot be read as JSON", path);
    json_object_foreach (json_object_get(file, "credHelpers"), key, value) {
        if (!is_wanted(search, key) || json_object_get(search->auths, key))
            continue;
        int r = ask_helper(search, json_string_value(value) ?: "", key, err);
        if (r < 0)
            return r;
    }
    json_object_foreach (is_bare ? file : json_object_get(file, "auths"), key, value) {
        if (json_object_size(value) > 0 && is_wanted(search, key) &&
            !json_object_get(search->auths, key))
            json_object_set(search->auths, key, value);
    }
    return 0;
}

int logins_find(const char *registry, json_t *auths, struct error *err)
{
    struct search search = {.registry = registry, .auths = auths};
    char paths[FILE_COUNT][PATH_MAX];
    int r = 0;

    list_files(paths);
    find_mirrors(&search.mirrors);
    for (size_t i = 0; r == 0 && i < FILE_COUNT; i++)
        r = search_file(&search, paths[i], i == FILE_COUNT - 1, err);
    buffer_done(&search.mirrors);
    return r;
}
