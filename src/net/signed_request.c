#include "net/signed_request.h"

#include "base/encoding.h"
#include "base/text.h"

#include <strings.h>

#define UNKNOWN_TYPE "application/octet-stream"

static const struct http_header own_headers[] = {
    {"Access-Control-Allow-Origin", "*"},
    {"Access-Control-Expose-Headers",
     "Accept-Ranges, Content-Disposition, Content-Length, Content-Range, ETag"},
    {"Cross-Origin-Resource-Policy", "cross-origin"},
    {"Content-Security-Policy", "sandbox; default-src 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cache-Control", "no-store"}, /* a copy would outlast the signature */
};

static const char *const guest_headers[] = {
    "Accept-Ranges", "Connection",    "Content-Length",    "Content-Range",
    "ETag",          "Last-Modified", "Transfer-Encoding",
};

/* What a page may want to show in an element. Markup, scripts and styles are not here, but for SVG,
 * whose scripts run neither in an image nor in an attachment. */
static const char *const types[][2] = {
    {".avif", "image/avif"}, {".csv", "text/csv"},          {".flac", "audio/flac"},
    {".gif", "image/gif"},   {".jpeg", "image/jpeg"},       {".jpg", "image/jpeg"},
    {".m4a", "audio/mp4"},   {".json", "application/json"}, {".mp3", "audio/mpeg"},
    {".mp4", "video/mp4"},   {".ogg", "audio/ogg"},         {".pdf", "application/pdf"},
    {".png", "image/png"},   {".svg", "image/svg+xml"},     {".txt", "text/plain"},
    {".vtt", "text/vtt"},    {".wav", "audio/wav"},         {".webm", "video/webm"},
    {".webp", "image/webp"},
};

bool signed_request_is(const struct http_head *request)
{
    if (!http_path_is(request->text, "/files"))
        return false;
    AUTO_FREE char *signature = http_query(request->text, "signature");
    return signature != NULL;
}

void signed_request_put_headers(struct buffer *out)
{
    for (size_t i = 0; i < ARRAY_LEN(own_headers); i++)
        buffer_printf(out, "%s: %s\r\n", own_headers[i].name, own_headers[i].value);
}

bool signed_request_answer_preflight(struct http_link *link)
{
    AUTO_BUFFER struct buffer headers = {0};

    if (!str_equal(link->reader.head.method, "OPTIONS"))
        return false;
    signed_request_put_headers(&headers);
    /* Upload widgets add headers of their own. None opens more than the signature does. */
    buffer_printf(&headers, "Access-Control-Allow-Methods: GET, HEAD, POST\r\n"
                            "Access-Control-Allow-Headers: *\r\n"
                            "Access-Control-Allow-Private-Network: true\r\n"
                            "Access-Control-Max-Age: 600\r\n");
    http_link_answer(link, 204, NULL, buffer_text(&headers) ?: "");
    return true;
}

static const char *type_of(const char *name)
{
    const char *ending = strrchr(name, '.');

    for (size_t i = 0; ending && i < ARRAY_LEN(types); i++) {
        if (strcasecmp(ending, types[i][0]) == 0)
            return types[i][1];
    }
    return UNKNOWN_TYPE;
}

/* RFC 6266: a plain name for simple clients, and the true one for browsers. */
static bool add_disposition(struct http_head *response, const char *name)
{
    AUTO_BUFFER struct buffer valid = {0};
    AUTO_BUFFER struct buffer value = {0};

    buffer_printf(&value, "attachment; filename=\"");
    for (const char *next = name; *next; next++) {
        bool is_plain = *next >= ' ' && *next <= '~' && !strchr("\"\\%;", *next);
        buffer_put(&value, is_plain ? next : "_", 1);
    }
    buffer_printf(&value, "\"; filename*=UTF-8''");
    text_to_utf8(&valid, name, strlen(name));
    percent_put(&value, valid.data, valid.len, "");
    return !valid.failed && buffer_text(&value) &&
           http_add(response, "Content-Disposition", (char *)value.data);
}

static bool is_guests_to_say(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(guest_headers); i++) {
        if (strcasecmp(name, guest_headers[i]) == 0)
            return true;
    }
    return false;
}

static void drop_other_headers(struct http_head *response)
{
    for (size_t i = 0; i < response->count;) {
        if (is_guests_to_say(response->headers[i].name)) {
            i++;
            continue;
        }
        free(response->headers[i].name);
        free(response->headers[i].value);
        response->count--;
        memmove(&response->headers[i], &response->headers[i + 1],
                (response->count - i) * sizeof(response->headers[0]));
    }
}

bool signed_request_amend_response(const struct http_head *request, struct http_head *response)
{
    AUTO_FREE char *path = http_query(request->text, "path");
    const char *name = basename(path ?: "");

    drop_other_headers(response);
    for (size_t i = 0; i < ARRAY_LEN(own_headers); i++) {
        if (!http_add(response, own_headers[i].name, own_headers[i].value))
            return false;
    }
    if (!request_only_reads(request) || (response->status != 200 && response->status != 206))
        return http_add(response, "Content-Type", "application/json");
    return http_add(response, "Content-Type", type_of(name)) && add_disposition(response, name);
}
