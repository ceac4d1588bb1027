#include "client/log_entries.h"

json_t *log_entry_sandbox(const struct sandbox_spec *spec, const struct sandbox *sandbox)
{
    const struct limits *limits = &sandbox->limits;

    return json_pack("{s:o, s:s, s:s, s:s, s:{s:I, s:I, s:I, s:I, s:b}, s:b, s:o}", "template",
                     json_text(spec->template), "image", sandbox->image.text, "isolation",
                     spec->tier->name, "engine", spec->tier->engine, "limits", "memory",
                     (json_int_t)limits->memory_bytes, "cpu_milli", (json_int_t)limits->cpu_milli,
                     "pids", (json_int_t)limits->pids, "disk", (json_int_t)limits->disk_bytes,
                     "writable", limits->writable, "public_only", spec->public_only, "policy",
                     json_loads(spec->policy && *spec->policy ? spec->policy : "{}", 0, NULL));
}

json_t *log_entry_file(const char *path, uint64_t size, const struct digest_hex *sha256,
                       unsigned labels)
{
    json_auto_t *fields = json_object();

    if (json_set_bytes(fields, "path", path, strlen(path)) < 0 ||
        json_object_update_new(fields,
                               json_pack("{s:I, s:s, s:o}", "size", (json_int_t)size, "sha256",
                                         sha256->text, "labels", labels_to_json(labels))) < 0)
        return NULL;
    return json_incref(fields);
}

json_t *log_entry_bytes(struct digest *digest)
{
    json_int_t size = (json_int_t)digest->size;

    return json_pack("{s:I, s:s}", "size", size, "sha256", digest_finish(digest).text);
}

void log_entry_set_text(json_t *fields, const char *key, const char *text, size_t len)
{
    if (json_set_bytes(fields, key, text, MIN(len, LOG_ENTRY_TEXT_BYTES)) < 0 ||
        len > LOG_ENTRY_TEXT_BYTES)
        json_object_set_new(fields, "cut", json_true());
}
