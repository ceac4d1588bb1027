#include "net/console_page.h"

#include "base/io.h"
#include "base/paths.h"
#include "base/walk.h"
#include "net/console_site.h"
#include "net/signed_request.h"

#define ASSETS "/console/assets/"
#define INDEX "index.html"
#define FILES_MAX 64
#define FILE_MAX_BYTES (16 * MIB)

static const char *const types[][2] = {
    {".css", "text/css; charset=utf-8"},       {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"}, {".svg", "image/svg+xml"},
    {".txt", "text/plain; charset=utf-8"},
};

/* Set before the first thread starts. */
static struct page_file {
    char target[sizeof(ASSETS) + NAME_MAX];
    const char *type;
    struct buffer contents;
    struct digest_hex digest;
} files[FILES_MAX];
static size_t file_count;

static const char *type_of(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (str_equal(strrchr(name, '.') ?: "", types[i][0]))
            return types[i][1];
    }
    return NULL;
}

static int load_file(void *folder, const struct walk_entry *entry, struct error *err)
{
    const char *type = type_of(entry->name);

    if (!type || S_ISDIR(entry->info.st_mode))
        return 0;
    if (file_count == FILES_MAX)
        return err_set(err, -E2BIG, "%s has more than %d files", (char *)folder, FILES_MAX);
    struct page_file *file = &files[file_count++];
    AUTO_CLOSE int fd = openat(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || read_all(fd, &file->contents, FILE_MAX_BYTES) < 0)
        return err_sys(err, "read %s/%s", (char *)folder, entry->name);
    if (str_equal(entry->name, INDEX))
        snprintf(file->target, sizeof(file->target), "/");
    else
        snprintf(file->target, sizeof(file->target), ASSETS "%s", entry->name);
    file->type = type;
    file->digest = digest_of(file->contents.data, file->contents.len);
    return 0;
}

int console_page_load(struct error *err)
{
    char path[PATH_MAX];

    if (helper_path("console", path, err) < 0)
        return 0;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_sys(err, "open %s", path);
    return walk_dir(fd, load_file, path, err);
}

static const struct page_file *find(const char *target)
{
    for (size_t i = 0; i < file_count; i++) {
        if (http_path_is(target, files[i].target))
            return &files[i];
    }
    return NULL;
}

bool console_page_exists(void)
{
    return find("/") != NULL;
}

/* The files keep their names from one release to the next, so a browser must ask each time. */
static void send_file(struct http_link *link, const struct page_file *file)
{
    const struct http_head *request = &link->reader.head;
    bool is_cached = strstr(http_get(request, "If-None-Match") ?: "", file->digest.text) != NULL;
    bool has_body = !is_cached && str_equal(request->method, "GET");
    char headers[64 + sizeof(file->digest)];

    snprintf(headers, sizeof(headers), "Cache-Control: no-cache\r\nETag: \"%s\"\r\n",
             file->digest.text);
    link->common_headers = CONSOLE_HEADERS;
    http_link_begin(link, is_cached ? 304 : 200, file->type, (int64_t)file->contents.len, headers);
    http_link_write(link, file->contents.data, has_body ? file->contents.len : 0);
}

bool console_page_answer(struct http_link *link)
{
    const char *target = link->reader.head.text;

    if (!request_only_reads(&link->reader.head) ||
        (!http_path_is(target, "/") && !str_starts(target, ASSETS)))
        return false;
    const struct page_file *file = find(target);
    if (file)
        send_file(link, file);
    else
        http_link_refuse(link, 404,
                         console_page_exists() ? "the console has no such file" : CONSOLE_NO_PAGE);
    return true;
}
