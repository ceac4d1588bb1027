/* The head of a request, as those read it who look inside its headers: the console for its origin
 * and cookies, the API for a signed URL, and envd for a range of a file. */
#include "base/io.h"
#include "fuzz.h"
#include "guest/envd/contents.h"
#include "guest/envd/download.h"
#include "net/console_site.h"
#include "net/signed_request.h"

#include <sys/mman.h>
#include <sys/socket.h>

#define CONTENTS "abcdefghijklmnopqrstuvwxyz"

static int file_fd = -1;

/* In place of envd's own: every path leads to the one file. */
int call_path(const struct call *call, const char *text, char path[PATH_MAX], struct error *err)
{
    (void)call, (void)text, (void)err;
    return MIN(path_format(path, "/proc/self/fd/%d", file_fd), 0);
}

int contents_check_regular(const char *path, const struct stat *info, struct error *err)
{
    (void)path, (void)info, (void)err;
    return 0;
}

/* The body must be the very bytes that the answer's head names. */
static void check_download(struct http_link *link, struct http_link *client)
{
    AUTO_BUFFER struct buffer body = {0};
    const struct http_head *answer = &client->reader.head;
    char range[64];
    struct error err;

    fuzz_require(download_serve(&(struct call){.link = link}, &err) == 0);
    fuzz_require(shutdown(link->fd, SHUT_WR) == 0 && http_link_read_head(client) == 0);
    if (answer->status == 416 || str_equal(link->reader.head.method, "HEAD"))
        return;
    fuzz_require(http_link_read_all(client, &body, KIB) == 0 && body.len > 0);
    const char *found = strstr(CONTENTS, buffer_text(&body));
    fuzz_require(found);
    size_t start = strlen(CONTENTS) - strlen(found);
    snprintf(range, sizeof(range), "bytes %zu-%zu/%zu", start, start + body.len - 1,
             strlen(CONTENTS));
    if (answer->status == 206)
        fuzz_require(str_equal(http_get(answer, "Content-Range") ?: "", range));
    else
        fuzz_require(answer->status == 200 && body.len == strlen(CONTENTS));
}

/* The request's headers stand in for those of the guest's answer. */
static void check_signed(const struct http_head *request)
{
    AUTO(http_head_done) struct http_head response = {.status = 200};

    signed_request_is(request);
    EACH_HEADER (header, request)
        http_add(&response, header->name, header->value);
    if (!signed_request_amend_response(request, &response))
        return;
    fuzz_require(!http_get(&response, "Cookie") && http_count(&response, "Content-Type") == 1);

    /* No name may break out of its quotes. */
    const char *quote = strchr(http_get(&response, "Content-Disposition") ?: "", '"');
    if (quote)
        fuzz_require(quote + 1 + strcspn(quote + 1, "\"\\;") == strrchr(quote, '"'));
}

static void check_console(struct http_head *request)
{
    const struct digest_hex digest = digest_of("v", 1);
    AUTO_BUFFER struct buffer cookie = {0};
    struct error err;

    console_site_check_origin(request, &err);
    console_site_put_cookie(&cookie, request, console_site_is_secure(request), "v", 1);
    console_site_has_cookie(request, digest.text);
    console_site_strip(request);
    fuzz_require(!console_site_has_cookie(request, digest.text) &&
                 !http_get(request, CONSOLE_PROOF_HEADER));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(http_link_done) struct http_link link;
    AUTO(http_link_done) struct http_link client;
    int ends[2];

    if (file_fd < 0) {
        file_fd = memfd_create("file", MFD_CLOEXEC);
        fuzz_require(write_all(file_fd, CONTENTS, strlen(CONTENTS)) == 0);
    }
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    fuzz_require(http_link_init(&link, ends[0], HTTP_REQUESTS));
    fuzz_require(http_link_init(&client, ends[1], HTTP_RESPONSES));
    fuzz_require(write_all(client.fd, data, size) == 0 && shutdown(client.fd, SHUT_WR) == 0);
    if (http_link_read_head(&link) < 0)
        return 0;
    if (request_only_reads(&link.reader.head))
        check_download(&link, &client);
    check_signed(&link.reader.head);
    check_console(&link.reader.head);
    return 0;
}
