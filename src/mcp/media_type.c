#include "mcp/media_type.h"

#include "base/text.h"

#include <strings.h>

#define OFFICE "application/vnd.openxmlformats-officedocument."
#define OPEN_DOCUMENT "application/vnd.oasis.opendocument."

static const char *const endings[][2] = {
    {".csv", "text/csv"},
    {".doc", "application/msword"},
    {".docx", OFFICE "wordprocessingml.document"},
    {".epub", "application/epub+zip"},
    {".gz", "application/gzip"},
    {".htm", "text/html"},
    {".html", "text/html"},
    {".json", "application/json"},
    {".md", "text/markdown"},
    {".mp3", "audio/mpeg"},
    {".mp4", "video/mp4"},
    {".odp", OPEN_DOCUMENT "presentation"},
    {".ods", OPEN_DOCUMENT "spreadsheet"},
    {".odt", OPEN_DOCUMENT "text"},
    {".parquet", "application/vnd.apache.parquet"},
    {".pdf", "application/pdf"},
    {".ppt", "application/vnd.ms-powerpoint"},
    {".pptx", OFFICE "presentationml.presentation"},
    {".svg", "image/svg+xml"},
    {".tar", "application/x-tar"},
    {".tgz", "application/gzip"},
    {".tsv", "text/tab-separated-values"},
    {".wav", "audio/wav"},
    {".webp", "image/webp"},
    {".xls", "application/vnd.ms-excel"},
    {".xlsx", OFFICE "spreadsheetml.sheet"},
    {".xml", "application/xml"},
    {".yaml", "application/yaml"},
    {".yml", "application/yaml"},
    {".zip", "application/zip"},
};

static bool begins_with(const struct buffer *bytes, const char *start)
{
    return bytes->len >= strlen(start) && memcmp(bytes->data, start, strlen(start)) == 0;
}

const char *media_type_of_image(const struct buffer *bytes)
{
    if (begins_with(bytes, "\x89PNG\r\n"))
        return "image/png";
    if (begins_with(bytes, "\xff\xd8\xff"))
        return "image/jpeg";
    return begins_with(bytes, "GIF87a") || begins_with(bytes, "GIF89a") ? "image/gif" : NULL;
}

static bool is_text(const struct buffer *bytes)
{
    AUTO_BUFFER struct buffer copy = {0};

    return bytes->len == 0 ||
           (!memchr(bytes->data, '\0', bytes->len) && text_to_utf8(&copy, bytes->data, bytes->len));
}

const char *media_type_of(const char *name, const struct buffer *bytes)
{
    const char *ending = strrchr(name, '.') ?: "";

    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        if (strcasecmp(ending, endings[i][0]) == 0)
            return endings[i][1];
    }
    if (begins_with(bytes, "%PDF-"))
        return "application/pdf";
    return media_type_of_image(bytes) ?: is_text(bytes) ? "text/plain" : "application/octet-stream";
}
