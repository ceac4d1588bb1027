#include "cluster/config.h"

#include "base/io.h"

#define FORMAT_VERSION 1

static int take_text(const struct cluster *cluster, const char *key, const char **ret,
                     struct error *err)
{
    *ret = json_get_text(cluster->json, key, "");
    return **ret ? 0 : err_set(err, -EINVAL, "\"%s\" is missing, or is not text", key);
}

/* A relative one starts in the file's folder. */
static int take_path(const struct cluster *cluster, const char *folder, const char *key,
                     const char **ret, struct error *err)
{
    int r = take_text(cluster, key, ret, err);

    if (r == 0 && **ret != '/')
        json_object_set_new(cluster->json, key, json_sprintf("%s%s", folder, *ret));
    return r ?: take_text(cluster, key, ret, err) ?: access(*ret, R_OK) < 0 ? err_sys(err, "\"%s\": read %s", key, *ret) : 0;
}

static int check_keys(json_t *json, struct error *err)
{
    static const char *const known[] = {"version",
                                        "url",
                                        "authority",
                                        "certificate",
                                        "key",
                                        "public_certificate",
                                        "public_key",
                                        "store",
                                        "region",
                                        "store_key_id",
                                        "store_secret",
                                        "store_session_token",
                                        "store_credential_command"};
    const char *key;
    json_t *value;

    json_object_foreach (json, key, value) {
        size_t i = 0;
        while (i < ARRAY_LEN(known) && !str_equal(known[i], key))
            i++;
        if (i == ARRAY_LEN(known))
            return err_set(err, -EINVAL, "the key \"%.60s\" is unknown; docs/cluster.md lists them",
                           key);
    }
    return 0;
}

static int take_store_keys(struct cluster *cluster, struct error *err)
{
    const json_t *command = json_object_get(cluster->json, "store_credential_command");
    bool is_list = json_array_size(command) > 0;

    if (!command) {
        cluster->session_token = json_get_text(cluster->json, "store_session_token", "");
        int r = take_text(cluster, "store_key_id", &cluster->key_id, err);
        return r < 0 ? r : take_text(cluster, "store_secret", &cluster->secret, err);
    }
    for (size_t i = 0; i < json_array_size(command); i++)
        is_list &= json_is_string(json_array_get(command, i));
    if (!is_list || json_object_get(cluster->json, "store_secret"))
        return err_set(err, -EINVAL,
                       "\"store_credential_command\" must be a list, like [\"aws\", \"configure\", "
                       "\"export-credentials\"], and takes the place of the store's other keys");
    cluster->key_command = command;
    return 0;
}

static int take_store(struct cluster *cluster, struct error *err)
{
    const char *url;

    cluster->region = json_get_text(cluster->json, "region", "us-east-1");
    int r = take_text(cluster, "store", &url, err);
    if (r == 0)
        r = endpoint_parse(url, &cluster->store, err);
    if (r == 0)
        r = take_store_keys(cluster, err);
    if (r == 0 && (cluster->store.is_unix ||
                   strchr(cluster->store.path + (*cluster->store.path == '/'), '/')))
        return err_set(err, -EINVAL,
                       "\"store\" must be a bucket's URL, like https://s3.example.com/cloche");
    return r == 0 && cluster->store.is_secure
               ? tls_context(&(struct tls_files){0}, false, &cluster->store.tls, err)
               : r;
}

static int take_membership(struct cluster *cluster, const char *folder, struct error *err)
{
    int r = take_text(cluster, "url", &cluster->url, err)
                ?: endpoint_parse(cluster->url, &cluster->front, err);

    /* It goes into `cloche env`'s lines for a shell. */
    if (r == 0 && (!cluster->front.is_secure || *cluster->front.path ||
                   strpbrk(cluster->url, "'\"`$\\;&|<>()")))
        return err_set(err, -EINVAL, "\"url\" must be like https://cloche.example.com:7070");
    return r ?: take_path(cluster, folder, "authority", &cluster->own.authority, err) ?: take_path(cluster, folder, "certificate", &cluster->own.certificate, err)
        ?: take_path(cluster, folder, "key", &cluster->own.key, err);
}

int cluster_load(const char *path, enum cluster_role role, struct cluster *cluster,
                 struct error *err)
{
    char whole[PATH_MAX];

    *cluster = (struct cluster){0};
    if (!realpath(path, whole))
        return err_sys(err, "--cluster: read %s", path);
    const char *name = strrchr(whole, '/') + 1;
    AUTO_FREE char *folder = strndup(whole, (size_t)(name - whole));
    AUTO_CLOSE int folder_fd = folder ? open(folder, O_PATH | O_CLOEXEC) : -1;
    int r = json_load_versioned(folder_fd, name, FORMAT_VERSION, &cluster->json, err)
                ?: check_keys(cluster->json, err);
    if (r == 0 && role != CLUSTER_TOOL)
        r = take_membership(cluster, folder, err);
    if (r == 0 && role == CLUSTER_GATEWAY)
        r = take_path(cluster, folder, "public_certificate", &cluster->public.certificate, err)
                ?: take_path(cluster, folder, "public_key", &cluster->public.key, err);
    else if (r == 0)
        r = take_store(cluster, err);
    return r < 0 ? err_wrap(err, r, "--cluster %s", path) : 0;
}
