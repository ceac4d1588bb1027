/* The child answers with one value: u32 its json_type, and then
 *
 *     an object     u32 count, and for each member a str and a value
 *     an array      u32 count, and that many values
 *     a string      str
 *     a number      u64, which has a real number's bits
 */
#include "cluster/document.h"

#include "base/io.h"
#include "cluster/s3_protocol.h"
#include "jail/child.h"

#define MAX_DEPTH 64

union number {
    uint64_t bits;
    double real;
};

static void put_value(struct buffer *out, json_t *value)
{
    const char *key;
    json_t *member;
    size_t index;

    buffer_put_u32(out, json_typeof(value));
    if (json_is_object(value)) {
        buffer_put_u32(out, (uint32_t)json_object_size(value));
        json_object_foreach (value, key, member) {
            buffer_put_str(out, key);
            put_value(out, member);
        }
    } else if (json_is_array(value)) {
        buffer_put_u32(out, (uint32_t)json_array_size(value));
        json_array_foreach (value, index, member)
            put_value(out, member);
    } else if (json_is_string(value)) {
        buffer_put_str(out, json_string_value(value));
    } else if (json_is_integer(value)) {
        buffer_put_u64(out, (uint64_t)json_integer_value(value));
    } else if (json_is_real(value)) {
        buffer_put_u64(out, (union number){.real = json_real_value(value)}.bits);
    }
}

static int parse_in_child(void *context, struct buffer *answer, struct error *err)
{
    const struct buffer *text = context;
    json_error_t problem;

    /* That socket may do anything in the store, and the other carries our reasons for failing. */
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    json_auto_t *value = json_loadb((char *)text->data ?: "", text->len, 0, &problem);
    if (!value)
        return err_set(err, -EBADMSG, "line %d: %s", problem.line, problem.text);
    put_value(answer, value);
    return 0;
}

static json_t *take_value(struct cursor *in, unsigned depth);

static json_t *take_members(struct cursor *in, bool have_keys, unsigned depth)
{
    json_auto_t *whole = have_keys ? json_object() : json_array();

    for (uint32_t left = cursor_u32(in); left > 0; left--) {
        const char *key = have_keys ? cursor_str(in) : NULL;
        json_t *member = take_value(in, depth + 1);
        int r = have_keys ? json_object_set_new(whole, key, member)
                          : json_array_append_new(whole, member);
        if (r < 0)
            return NULL;
    }
    return json_incref(whole);
}

/* NULL if it is malformed. */
static json_t *take_value(struct cursor *in, unsigned depth)
{
    uint32_t type = cursor_u32(in);

    if (in->failed || depth > MAX_DEPTH)
        return NULL;
    switch (type) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        return take_members(in, type == JSON_OBJECT, depth);
    case JSON_STRING:
        return json_string(cursor_str(in));
    case JSON_INTEGER:
        return json_integer((json_int_t)cursor_u64(in));
    case JSON_REAL:
        return json_real((union number){cursor_u64(in)}.real);
    case JSON_TRUE:
    case JSON_FALSE:
        return json_boolean(type == JSON_TRUE);
    case JSON_NULL:
        return json_null();
    default:
        return NULL;
    }
}

static int parse(struct buffer *text, json_t **ret, struct error *err)
{
    const struct child_job job = {"the store's parser", parse_in_child, text,
                                  .confinement = &privilege_only_descriptors};
    AUTO_BUFFER struct buffer answer = {0};

    int r = child_call(&job, &answer, err);
    if (r < 0)
        return r == -ENOENT ? -EBADMSG : r;

    struct cursor in = cursor_over(answer.data, answer.len);
    json_auto_t *value = take_value(&in, 0);
    if (!json_is_object(value) || !cursor_finished(&in))
        return err_set(err, -EBADMSG, "it is no object, or is nested too deeply");
    *ret = json_incref(value);
    return 0;
}

int document_load(const struct cluster *cluster, const char *key, json_t **ret, struct error *err)
{
    return document_load_with_etag(cluster, key, ret, NULL, err);
}

int document_load_with_etag(const struct cluster *cluster, const char *key, json_t **ret,
                            struct etag *ret_etag, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    *ret = NULL;
    int r = s3_get(cluster, key, 0, &text, ret_etag, err);
    if (r < 0)
        return r;
    r = parse(&text, ret, err);
    if (r < 0)
        return err_wrap(err, r, "read %s in the cluster's store", key);
    return s3_check_version(*ret, key, err);
}

int document_rewrite(const char *folder, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *value = NULL;

    AUTO_CLOSE int folder_fd = open_dir_at(AT_FDCWD, folder);
    if (folder_fd < 0)
        return err_sys(err, "open %s", folder);
    AUTO_CLOSE int fd = open_beneath(folder_fd, name, O_RDONLY | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || read_all(fd, &text, S3_DOCUMENT_MAX_BYTES) < 0)
        return err_sys(err, "read %s", name);

    int r = parse(&text, &value, err);
    if (r < 0)
        return err_wrap(err, r, "read %s", name);
    if (unlinkat(folder_fd, name, 0) < 0)
        return err_sys(err, "replace %s", name);
    return json_save(folder_fd, name, value, err);
}
