#include "audit/documents.h"

#include "base/io.h"
#include "wire/monitor_link.h"

#define KEPT_MAX_BYTES (16 * MIB)
#define KEPT_MAX 4096
#define SOURCES_MAX 8

char *documents_spell(const json_t *value)
{
    char *text = NULL;

    if (json_is_real(value))
        return asprintf(&text, "%.15g", json_real_value(value)) < 0 ? NULL : text;
    return json_is_string(value) ? strdup(json_string_value(value))
                                 : json_dumps(value, JSON_ENCODE_ANY);
}

/* Each key, string and number, with a NUL after it. */
static void flatten(struct buffer *out, const json_t *value)
{
    const char *key;
    json_t *item;

    for (size_t i = 0; i < json_array_size(value); i++)
        flatten(out, json_array_get(value, i));
    json_object_foreach ((json_t *)value, key, item) {
        buffer_put(out, key, strlen(key) + 1);
        flatten(out, item);
    }
    if (json_is_string(value) || json_is_number(value)) {
        AUTO_FREE char *text = documents_spell(value);
        out->failed |= !text;
        buffer_put(out, text ?: "", strlen(text ?: "") + 1);
    }
}

static int find_kept(struct task *task, json_t *kept, struct error *err)
{
    json_auto_t *entries = json_array();

    int r = log_find(&task->log, (const char *const[]){"read", NULL}, entries, err);
    for (size_t i = 0; r == 0 && i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (json_is_true(json_object_get(entry, "kept")) && json_array_append(kept, entry) < 0)
            r = err_set(err, -ENOMEM, "out of memory");
    }
    return r;
}

int documents_store(int folder_fd, const void *text, size_t len, struct error *err)
{
    const struct digest_hex name = digest_of(text, len);
    struct stat info;

    if (len > KEPT_MAX_BYTES)
        return err_set(err, -EFBIG, "the document is too large to keep");
    if (fstatat(folder_fd, name.text, &info, 0) == 0 && (size_t)info.st_size == len)
        return 0;
    if (create_file_at(folder_fd, name.text, 0600, text, len) < 0)
        return err_sys(err, "keep the document");
    return 0;
}

static int store(const struct task *task, const struct buffer *text, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    if (!monitor_is_attached())
        return documents_store(task->folder_fd, text->data, text->len, err);
    buffer_put_str(&body, task->log.task);
    buffer_put(&body, text->data, text->len);
    return monitor_ask(MONITOR_DOCUMENT_KEEP, &body, NULL, err);
}

/* Returns a negative number on failure. */
static int open_document(const struct task *task, const char *name)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    if (!monitor_is_attached())
        return open_beneath(task->folder_fd, name, O_RDONLY);
    buffer_put_str(&body, task->log.task);
    buffer_put_str(&body, name);
    return monitor_ask_for_fd(MONITOR_DOCUMENT_OPEN, &body, -1, &ignored);
}

static bool keep(struct task *task, const struct buffer *text)
{
    json_auto_t *kept = json_array();
    uint64_t total = text->len;
    struct error ignored;

    if (text->len == 0 || find_kept(task, kept, &ignored) < 0)
        return false;
    for (size_t i = 0; i < json_array_size(kept); i++)
        total += (uint64_t)json_get_int(json_array_get(kept, i), "size");
    if (total > KEPT_MAX_BYTES || json_array_size(kept) >= KEPT_MAX)
        return false;
    return store(task, text, &ignored) == 0;
}

int documents_add(struct task *task, const char *source, const json_t *content, unsigned labels,
                  bool *ret_kept, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    flatten(&text, content);
    text.len -= text.len > 0; /* so that a string's digest is its own */
    struct digest_hex sum = digest_of(text.data, text.len);
    if (text.failed)
        return err_set(err, -ENOMEM, "out of memory");
    int r = log_lock(&task->log, err);
    if (r < 0)
        return r;
    *ret_kept = keep(task, &text);
    r = log_add(&task->log, "read", labels,
                json_pack("{s:s, s:I, s:s, s:o, s:b}", "source", source, "size",
                          (json_int_t)text.len, "sha256", sum.text, "labels",
                          labels_to_json(labels), "kept", *ret_kept),
                err);
    log_unlock(&task->log);
    return r;
}

static void credit(struct traced *value, enum origin origin, const json_t *entry)
{
    if (origin > value->origin)
        json_array_clear(value->sources);
    value->origin = origin;
    if (entry && json_array_size(value->sources) < SOURCES_MAX)
        json_array_append_new(value->sources,
                              json_pack("{s:O, s:O}", "source", json_object_get(entry, "source"),
                                        "sha256", json_object_get(entry, "sha256")));
}

/* Folds the text on the way. */
static void search(struct buffer *text, enum origin origin, const json_t *entry,
                   struct traced *values, size_t count)
{
    for (int folded = 0; folded <= 1; folded++) {
        if (folded)
            origin_fold((char *)text->data, text->len);
        for (struct traced *value = values; value < values + count; value++) {
            bool folds = value->kind == VALUE_RECIPIENT || value->kind == VALUE_HOST;
            if (folds == folded && value->origin <= origin &&
                origin_holds((char *)text->data, text->len, value->kind, value->value))
                credit(value, origin, entry);
        }
    }
}

int documents_trace(struct task *task, struct traced *values, size_t count, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *kept = json_array();

    /* A sub-task's prompt was written by an agent, and proves nothing. */
    buffer_printf(&text, "%s", json_get_text(task_root(task), "prompt", ""));
    search(&text, ORIGIN_PROMPT, NULL, values, count);

    int r = count > 0 ? find_kept(task, kept, err) : 0;
    for (size_t i = 0; r == 0 && i < json_array_size(kept); i++) {
        const json_t *entry = json_array_get(kept, i);
        AUTO_CLOSE int fd = open_document(task, json_get_text(entry, "sha256", ""));
        text.len = 0;
        /* One that a power cut has spoiled vouches for nothing. */
        if (fd >= 0 && read_all(fd, &text, KEPT_MAX_BYTES) == 0 &&
            text.len == (size_t)json_get_int(entry, "size"))
            search(&text,
                   labels_stored(json_object_get(entry, "labels")) & LABEL_UNTRUSTED
                       ? ORIGIN_UNTRUSTED
                       : ORIGIN_TRUSTED,
                   entry, values, count);
    }
    return r;
}
