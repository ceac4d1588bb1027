#include "mcp/media_type.h"

#include <strings.h>

#define OFFICE "application/vnd.openxmlformats-officedocument."
#define OPEN_DOCUMENT "application/vnd.oasis.opendocument."

/* The system's list, /etc/mime.types, is out of a confined process's reach, and often missing. */
static const char *const endings[][2] = {
    {".csv", "text/csv"},
    {".doc", "application/msword"},
    {".docx", OFFICE "wordprocessingml.document"},
    {".epub", "application/epub+zip"},
    {".gif", "image/gif"},
    {".gz", "application/gzip"},
    {".htm", "text/html"},
    {".html", "text/html"},
    {".jpeg", "image/jpeg"},
    {".jpg", "image/jpeg"},
    {".json", "application/json"},
    {".md", "text/markdown"},
    {".mp3", "audio/mpeg"},
    {".mp4", "video/mp4"},
    {".odp", OPEN_DOCUMENT "presentation"},
    {".ods", OPEN_DOCUMENT "spreadsheet"},
    {".odt", OPEN_DOCUMENT "text"},
    {".parquet", "application/vnd.apache.parquet"},
    {".pdf", "application/pdf"},
    {".png", "image/png"},
    {".ppt", "application/vnd.ms-powerpoint"},
    {".pptx", OFFICE "presentationml.presentation"},
    {".svg", "image/svg+xml"},
    {".tar", "application/x-tar"},
    {".tgz", "application/gzip"},
    {".tsv", "text/tab-separated-values"},
    {".txt", "text/plain"},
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

const char *media_type_of_name(const char *name)
{
    const char *ending = strrchr(name, '.') ?: "";

    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        if (strcasecmp(ending, endings[i][0]) == 0)
            return endings[i][1];
    }
    return "application/octet-stream";
}
