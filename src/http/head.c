#include "http/head.h"

#include <ctype.h>
#include <strings.h>

void http_head_done(struct http_head *head)
{
    EACH_HEADER (header, head) {
        free(header->name);
        free(header->value);
    }
    free(head->text);
    *head = (struct http_head){0};
}

const char *http_get(const struct http_head *head, const char *name)
{
    EACH_HEADER (header, head) {
        if (strcasecmp(header->name, name) == 0)
            return header->value;
    }
    return NULL;
}

size_t http_count(const struct http_head *head, const char *name)
{
    size_t count = 0;

    EACH_HEADER (header, head)
        count += strcasecmp(header->name, name) == 0;
    return count;
}

bool http_is(const struct http_head *head, const char *name, const char *value)
{
    const char *found = http_get(head, name);

    return found && strcasecmp(found, value) == 0;
}

static bool is_valid(const char *name, const char *value)
{
    for (const char *next = name; *next; next++) {
        if (!isalnum((uint8_t)*next) && !strchr("!#$%&'*+-.^_`|~", *next))
            return false;
    }
    for (; *value; value++) {
        if (iscntrl((uint8_t)*value) && *value != '\t')
            return false;
    }
    return *name != '\0';
}

bool http_add(struct http_head *head, const char *name, const char *value)
{
    if (head->count == HTTP_MAX_HEADERS || !is_valid(name, value))
        return false;

    struct http_header header = {strdup(name), strdup(value)};
    if (!header.name || !header.value) {
        free(header.name);
        free(header.value);
        return false;
    }
    head->headers[head->count++] = header;
    return true;
}

void http_remove(struct http_head *head, const char *name)
{
    size_t kept = 0;

    EACH_HEADER (header, head) {
        if (strcasecmp(header->name, name) != 0) {
            head->headers[kept++] = *header;
        } else {
            free(header->name);
            free(header->value);
        }
    }
    head->count = kept;
}

bool http_set(struct http_head *head, const char *name, const char *value)
{
    http_remove(head, name);
    return http_add(head, name, value);
}

void http_put_head(struct buffer *out, const struct http_head *head)
{
    if (head->method)
        buffer_printf(out, "%s %s HTTP/1.%d\r\n", head->method, head->text, !head->is_1_0);
    else
        buffer_printf(out, "HTTP/1.%d %03u %s\r\n", !head->is_1_0, head->status, head->text ?: "");
    EACH_HEADER (header, head)
        buffer_printf(out, "%s: %s\r\n", header->name, header->value);
    buffer_printf(out, "\r\n");
}

void http_put_body(struct buffer *out, const struct http_head *head, const void *data, size_t len)
{
    if (head->chunked && len > 0)
        buffer_printf(out, "%zx\r\n", len);
    buffer_put(out, data, len);
    if (head->chunked && len > 0)
        buffer_printf(out, "\r\n");
}

void http_put_end(struct buffer *out, const struct http_head *head)
{
    if (head->chunked)
        buffer_printf(out, "0\r\n\r\n");
}
