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
    if (r < 0)
        return r;

    if (**ret != '/') {
        json_t *whole = json_sprintf("%s%s", folder, *ret);
        if (json_object_set_new(cluster->json, key, whole) < 0)
            return err_set(err, -EINVAL, "\"%s\" is in a folder whose name is not UTF-8", key);
        *ret = json_string_value(whole);
    }
    if (access(*ret, R_OK) < 0)
        return err_sys(err, "\"%s\": read %s", key, *ret);
    return 0;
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
                                        "secrets_key",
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
        if (r < 0)
            return r;
        return take_text(cluster, "store_secret", &cluster->secret, err);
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
    if (r < 0)
        return r;
    r = endpoint_parse(url, &cluster->store, err);
    if (r < 0)
        return r;
    r = take_store_keys(cluster, err);
    if (r < 0)
        return r;

    const char *bucket = cluster->store.path + (*cluster->store.path == '/');
    if (cluster->store.is_unix || strchr(bucket, '/'))
        return err_set(err, -EINVAL,
                       "\"store\" must be a bucket's URL, like https://s3.example.com/cloche");
    return 0;
}

static int take_url(struct cluster *cluster, struct error *err)
{
    int r = take_text(cluster, "url", &cluster->url, err);
    if (r < 0)
        return r;
    r = endpoint_parse(cluster->url, &cluster->front, err);
    if (r < 0)
        return r;

    /* It goes into `cloche env`'s lines for a shell. */
    if (!cluster->front.is_secure || *cluster->front.path ||
        strpbrk(cluster->url, "'\"`$\\;&|<>()"))
        return err_set(err, -EINVAL, "\"url\" must be like https://cloche.example.com:7070");
    return 0;
}

static int take_membership(struct cluster *cluster, enum cluster_role role, const char *folder,
                           struct error *err)
{
    const struct {
        const char *key, **path;
        bool is_needed;
    } files[] = {
        {"authority", &cluster->own.authority, true},
        {"certificate", &cluster->own.certificate, true},
        {"key", &cluster->own.key, true},
        {"public_certificate", &cluster->public.certificate, role == CLUSTER_GATEWAY},
        {"public_key", &cluster->public.key, role == CLUSTER_GATEWAY},
        {"secrets_key", &cluster->secrets_key,
         role == CLUSTER_NODE && json_object_get(cluster->json, "secrets_key")},
    };

    int r = take_url(cluster, err);
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(files); i++) {
        if (files[i].is_needed)
            r = take_path(cluster, folder, files[i].key, files[i].path, err);
    }
    return r;
}

/* `whole` is an absolute path. */
static int load(const char *whole, enum cluster_role role, struct cluster *cluster,
                struct error *err)
{
    const char *name = strrchr(whole, '/') + 1;
    AUTO_FREE char *folder = strndup(whole, (size_t)(name - whole));
    AUTO_CLOSE int folder_fd = folder ? open(folder, O_PATH | O_CLOEXEC) : -1;

    int r = json_load_versioned(folder_fd, name, FORMAT_VERSION, &cluster->json, err);
    if (r < 0)
        return r;
    r = check_keys(cluster->json, err);
    if (r < 0)
        return r;
    if (role == CLUSTER_STORE)
        return take_store(cluster, err);
    return take_membership(cluster, role, folder, err);
}

int cluster_load(const char *path, enum cluster_role role, struct cluster *cluster,
                 struct error *err)
{
    char whole[PATH_MAX];

    *cluster = (struct cluster){.store_fd = -1};
    if (!realpath(path, whole))
        return err_sys(err, "--cluster: read %s", path);
    int r = load(whole, role, cluster, err);
    if (r < 0)
        return err_wrap(err, r, "--cluster %s", path);
    return 0;
}

int cluster_describe(const char *path, json_t **ret_json, struct error *err)
{
    struct cluster cluster;

    int r = cluster_load(path, CLUSTER_NODE, &cluster, err);
    if (r < 0) {
        json_decref(cluster.json);
        return r;
    }

    *ret_json =
        json_pack("{s:s, s:s, s:s, s:s}", "url", cluster.url, "authority", cluster.own.authority,
                  "certificate", cluster.own.certificate, "key", cluster.own.key);
    json_decref(cluster.json);
    return *ret_json ? 0 : err_set(err, -ENOMEM, "out of memory");
}

int cluster_adopt(json_t *json, int store_fd, struct cluster *cluster, struct error *err)
{
    *cluster = (struct cluster){
        .json = json_incref(json),
        .own = {json_get_text(json, "certificate", ""), json_get_text(json, "key", ""),
                json_get_text(json, "authority", "")},
        .store_fd = store_fd,
    };
    return take_url(cluster, err);
}
