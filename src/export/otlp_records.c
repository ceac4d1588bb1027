#include "export/otlp_records.h"

#include "audit/entry_text.h"
#include "base/clock.h"

#include <inttypes.h>

/* Each level is three of protobuf's, and its parsers stop at 100. */
#define DEPTH_MAX 24

static json_t *any_value(json_t *value, unsigned depth);

static json_t *pair(const char *key, json_t *value, unsigned depth)
{
    return json_pack("{s:s, s:o}", "key", key, "value", any_value(value, depth));
}

static json_t *members_of(json_t *value, unsigned depth)
{
    json_t *members = json_array(), *member;
    const char *key;
    size_t i;

    json_object_foreach (value, key, member)
        json_array_append_new(members, pair(key, member, depth + 1));
    json_array_foreach (value, i, member)
        json_array_append_new(members, any_value(member, depth + 1));
    return json_pack("{s:o}", "values", members);
}

static json_t *any_value(json_t *value, unsigned depth)
{
    if (json_is_string(value))
        return json_pack("{s:O}", "stringValue", value);
    if (json_is_boolean(value))
        return json_pack("{s:O}", "boolValue", value);
    if (json_is_real(value))
        return json_pack("{s:O}", "doubleValue", value);
    if (json_is_integer(value)) /* JSON's numbers may not hold 64 bits */
        return json_pack("{s:o}", "intValue", json_sprintf("%lld", json_integer_value(value)));
    if (json_is_null(value) || depth == DEPTH_MAX)
        return json_object();
    return json_pack("{s:o}", json_is_object(value) ? "kvlistValue" : "arrayValue",
                     members_of(value, depth));
}

static json_t *attributes_of(json_t *event)
{
    json_t *attributes = json_array(), *value;
    const char *key;

    json_object_foreach (event, key, value) {
        json_auto_t *name = json_sprintf("cloche.%s", key);
        json_array_append_new(attributes, pair(json_string_value(name), value, 0));
    }
    return attributes;
}

static json_t *record_of(json_t *event)
{
    static const struct {
        int number;
        const char *text;
    } severities[] = {
        [ENTRY_INFO] = {9, "INFO"}, [ENTRY_WARN] = {13, "WARN"}, [ENTRY_ERROR] = {17, "ERROR"}};
    const __auto_type severity = severities[entry_level(event)];
    AUTO_BUFFER struct buffer text = {0};
    int64_t date_ms = clock_date_ms();

    clock_parse(json_get_text(event, "time", ""), &date_ms);
    entry_put_text(&text, event);
    return json_pack("{s:o, s:o, s:i, s:s, s:o, s:{s:s}}", "timeUnixNano",
                     json_sprintf("%" PRId64 "000000", date_ms), "eventName",
                     json_sprintf("cloche.%s", json_get_text(event, "event", "")), "severityNumber",
                     severity.number, "severityText", severity.text, "attributes",
                     attributes_of(event), "body", "stringValue", buffer_text(&text));
}

static json_t *records_of(const struct buffer *lines, uint64_t dropped)
{
    json_t *records = json_array();

    for (size_t at = 0, len; at < lines->len; at += len + 1) {
        const char *line = (char *)lines->data + at;
        len = (size_t)((char *)rawmemchr(line, '\n') - line);
        json_auto_t *event = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
        if (!event || json_array_append_new(records, record_of(event)) < 0)
            dropped++;
    }
    if (dropped > 0) {
        json_auto_t *event =
            json_pack("{s:s, s:I}", "event", "missed", "count", (json_int_t)dropped);
        json_array_append_new(records, record_of(event));
    }
    return records;
}

void otlp_put_request(struct buffer *out, const char *host, const struct buffer *lines,
                      uint64_t dropped)
{
    json_auto_t *resource =
        json_pack("{s:s, s:s, s:o}", "service.name", "cloche", "service.version", CLOCHE_VERSION,
                  "host.name", json_text(host));
    json_auto_t *attributes = members_of(resource, 0);
    json_auto_t *request =
        json_pack("{s:[{s:{s:O}, s:[{s:{s:s}, s:o}]}]}", "resourceLogs", "resource", "attributes",
                  json_object_get(attributes, "values"), "scopeLogs", "scope", "name", "cloche",
                  "logRecords", records_of(lines, dropped));
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);

    out->failed |= !text;
    buffer_put(out, text, strlen(text ?: ""));
}
