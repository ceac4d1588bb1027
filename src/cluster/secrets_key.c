#include "cluster/secrets_key.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "cluster/config.h"
#include "egress/seal.h"

#include <inttypes.h>
#include <strings.h>

#define KEY_DIGITS 64

static int read_key(const char *path, struct buffer *text, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || read_all(fd, text, KIB) < 0)
        return err_sys(err, "read %s", path);
    int r = text_decode(text, path, err);
    if (r < 0)
        return r;
    const char *digits = buffer_text(text) ?: "";
    size_t len = strspn(digits, "0123456789abcdefABCDEF");
    if (len != KEY_DIGITS || digits[len + strspn(digits + len, " \t\r\n")])
        return err_set(err, -EINVAL,
                       "%s must hold %d hexadecimal digits, as 'openssl rand -hex 32' prints", path,
                       KEY_DIGITS);
    text->len = KEY_DIGITS;
    return 0;
}

static int set_aside(const struct home *home, struct error *err)
{
    char name[64];

    snprintf(name, sizeof(name), SEAL_KEY_FILE ".until-%" PRId64, clock_date_ms());
    if (renameat(home->fd, SEAL_KEY_FILE, home->fd, name) < 0)
        return err_sys(err, "rename %s/" SEAL_KEY_FILE, home->path);
    say("this node had another key for secrets than the cluster's; that is now %s/%s", home->path,
        name);
    return 0;
}

static int install(const char *path, const struct home *home, struct error *err)
{
    AUTO_BUFFER struct buffer key = {0};
    char own[KEY_DIGITS + 1];

    int r = read_key(path, &key, err);
    if (r < 0)
        return r;
    bool has_own = read_text_at(home->fd, SEAL_KEY_FILE, own, sizeof(own)) >= 0;
    if (!has_own && errno != ENOENT)
        return err_sys(err, "read %s/" SEAL_KEY_FILE, home->path);
    if (has_own && strncasecmp(own, (const char *)key.data, KEY_DIGITS) == 0)
        return 0;
    r = has_own ? set_aside(home, err) : 0;
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = openat(home->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, key.data, key.len) < 0 ||
        publish_once(fd, home->fd, SEAL_KEY_FILE) < 0)
        return err_sys(err, "write %s/" SEAL_KEY_FILE, home->path);
    return 0;
}

int secrets_key_install(const char *cluster_file, const struct home *home, struct error *err)
{
    struct cluster cluster;

    int r = cluster_load(cluster_file, CLUSTER_NODE, &cluster, err);
    if (r == 0 && cluster.secrets_key) {
        r = install(cluster.secrets_key, home, err);
        r = r < 0 ? err_wrap(err, r, "--cluster %s: \"secrets_key\"", cluster_file) : true;
    }
    json_decref(cluster.json);
    return r;
}
