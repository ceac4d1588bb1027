#include "cli/trust_variables.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/paths.h"
#include "server/https_options.h"

/* The state folder is root's alone, so the shell that ran sudo needs the files elsewhere. */
#define PUBLIC_FOLDER "/var/cache/cloche"
#define BUNDLE_MAX_BYTES (16 * MIB)
#define FIRST_LINE "-----BEGIN CERTIFICATE-----"
#define LAST_LINE "-----END CERTIFICATE-----"

static const struct variable {
    const char *name;
    enum {
        REPLACES, /* the host's authorities */
        ADDS,
        ALONE, /* for a browser to import */
    } kind;
} wanted[] = {
    {"SSL_CERT_FILE", REPLACES},   {"REQUESTS_CA_BUNDLE", REPLACES}, {"CURL_CA_BUNDLE", REPLACES},
    {"NODE_EXTRA_CA_CERTS", ADDS}, {"CLOCHE_AUTHORITY", ALONE},
};

static const char *const host_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

struct trust_folder {
    int fd;
    char path[PATH_MAX];
};

static void folder_close(struct trust_folder *folder)
{
    close_fd(&folder->fd);
}

static int open_public_folder(struct trust_folder *folder, struct error *err)
{
    struct stat info;

    path_format(folder->path, PUBLIC_FOLDER);
    bool is_new = mkdir(PUBLIC_FOLDER, 0755) == 0;
    if (!is_new && errno != EEXIST)
        return err_sys(err, "create " PUBLIC_FOLDER);
    folder->fd = open_dir_at(AT_FDCWD, PUBLIC_FOLDER);
    if (folder->fd < 0 || (is_new && fchmod(folder->fd, 0755) < 0) || fstat(folder->fd, &info) < 0)
        return err_sys(err, "open " PUBLIC_FOLDER);
    if (info.st_uid != geteuid() || info.st_mode & (S_IWGRP | S_IWOTH))
        return err_set(err, -EPERM, PUBLIC_FOLDER " must be root's, and writable by nobody else");
    return 0;
}

static int open_folder(const struct home *home, struct trust_folder *folder, struct error *err)
{
    if ((getenv("SUDO_UID") || getenv("DOAS_USER")) && access("/var/cache", W_OK) == 0)
        return open_public_folder(folder, err);
    if (path_format(folder->path, "%s/" HTTPS_FOLDER, home->path) < 0)
        return err_sys(err, "find " HTTPS_FOLDER);
    folder->fd = home_open_dir(home, HTTPS_FOLDER, err);
    return MIN(folder->fd, 0);
}

/* Only its certificates, since the file may also have a key, and the copy is anyone's to read. */
static int put_certificates(struct buffer *bundle, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (fd < 0 || read_all(fd, &text, BUNDLE_MAX_BYTES) < 0 || !buffer_text(&text))
        return err_sys(err, "read %s", path);
    const char *start, *end = (char *)text.data;
    while ((start = strstr(end, FIRST_LINE)) && (end = strstr(start + strlen(FIRST_LINE), "-----")))
        if (str_starts(end, LAST_LINE))
            buffer_printf(bundle, "%.*s" LAST_LINE "\n", (int)(end - start), start);
    return 0;
}

static const char *present_file(const char *name)
{
    const char *path = getenv(name);

    return path && access(path, F_OK) == 0 ? path : NULL;
}

static int put_trusted_so_far(struct buffer *bundle, const struct variable *variable,
                              struct error *err)
{
    const char *path = variable->kind == ALONE ? NULL : present_file(variable->name);

    if (variable->kind != REPLACES)
        return path ? put_certificates(bundle, path, err) : 0;
    path = path ?: present_file("SSL_CERT_FILE");
    for (size_t i = 0; !path && i < ARRAY_LEN(host_bundles); i++)
        path = access(host_bundles[i], R_OK) == 0 ? host_bundles[i] : NULL;
    if (!path)
        return err_set(err, -ENOENT,
                       "this host has no list of authorities; install ca-certificates, or name one "
                       "in SSL_CERT_FILE");
    return put_certificates(bundle, path, err);
}

/* Named by its contents, so that what an earlier shell was told stays true. */
static int publish(const struct trust_folder *folder, const struct buffer *bundle,
                   char path[PATH_MAX], struct error *err)
{
    if (path_format(path, "%s/trust-%.16s.crt", folder->path,
                    digest_of(bundle->data, bundle->len).text) < 0)
        return err_sys(err, "name a file in %s", folder->path);
    if (faccessat(folder->fd, basename(path), F_OK, 0) == 0)
        return 0;
    AUTO_CLOSE int fd = openat(folder->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) < 0 || write_all(fd, bundle->data, bundle->len) < 0 ||
        publish_once(fd, folder->fd, basename(path)) < 0)
        return err_sys(err, "write %s", path);
    return 0;
}

static int add_variable(json_t *variables, const struct variable *variable, const char *authority,
                        const struct trust_folder *folder, struct error *err)
{
    AUTO_BUFFER struct buffer bundle = {0};
    char path[PATH_MAX];

    int r = put_trusted_so_far(&bundle, variable, err);
    if (r < 0)
        return r;
    if (!strstr(buffer_text(&bundle) ?: "", authority))
        buffer_printf(&bundle, "%s", authority);
    if (bundle.failed)
        return err_set(err, -ENOMEM, "out of memory");
    r = publish(folder, &bundle, path, err);
    if (r < 0)
        return r;
    if (json_object_set_new(variables, variable->name, json_string_nocheck(path)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int trust_variables_make(json_t *variables, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    AUTO(folder_close) struct trust_folder folder = {.fd = -1};
    AUTO_BUFFER struct buffer authority = {0};

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open_beneath(home.fd, HTTPS_FOLDER "/" HTTPS_TRUST_FILE, O_RDONLY);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || read_all(fd, &authority, HTTPS_FILE_MAX_BYTES) < 0 || !buffer_text(&authority))
        return err_sys(err, "read %s/" HTTPS_FOLDER "/" HTTPS_TRUST_FILE, home.path);
    if (authority.len == 0)
        return 0;
    r = open_folder(&home, &folder, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(wanted); i++) {
        r = add_variable(variables, &wanted[i], (char *)authority.data, &folder, err);
        if (r < 0)
            return err_wrap(err, r, "set %s", wanted[i].name);
    }
    return 0;
}
