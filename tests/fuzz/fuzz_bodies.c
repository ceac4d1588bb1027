/* What HTTP messages carry: uploads, Connect's frames, and a response in which a secret is masked.
 * The first byte picks one. */
#include "base/io.h"
#include "egress/mask.h"
#include "fuzz.h"
#include "http/frames.h"
#include "http/upload.h"

#include <sys/mman.h>

#define SECRET "a/b\"c=de"

static void read_upload(struct http_link *link)
{
    AUTO(upload_done) struct upload upload = {0};
    char name[PATH_MAX];
    struct cursor part;
    struct error err;

    int r = upload_init(&upload, link, &err);
    while (r == 0 && upload_next(&upload, name, &err) > 0) {
        while ((r = upload_read(&upload, &part, &err)) > 0)
            continue;
    }
}

static void read_frames(struct http_link *link)
{
    AUTO_BUFFER struct buffer pending = {0};
    json_t *message;
    uint8_t flags;

    while (frame_read(link, &pending, &flags, &message) > 0)
        json_decref(message);
}

static void read_masked(struct http_link *link, size_t piece)
{
    AUTO(mask_done) struct mask mask = {0};
    AUTO_BUFFER struct buffer body = {0};
    size_t passed = 0;

    fuzz_require(mask_add(&mask, SECRET));
    http_link_read_all(link, &body, MIB);
    for (size_t seen = 0; seen < body.len;) {
        seen = MIN(seen + piece, body.len);
        passed += mask_apply(&mask, body.data + passed, seen - passed);
    }
    fuzz_require(body.len == 0 || !memmem(body.data, body.len, SECRET, strlen(SECRET)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(http_link_done) struct http_link link;
    struct cursor input = cursor_over(data, size);
    uint8_t choice = fuzz_byte(&input);
    bool is_request = choice == 'u' || choice == 'f';
    int fd = memfd_create("message", 0);

    fuzz_require(write_all_at(fd, data + input.pos, cursor_left(&input), 0) == 0);
    fuzz_require(http_link_init(&link, fd, is_request ? HTTP_REQUESTS : HTTP_RESPONSES));
    if (http_link_read_head(&link) < 0)
        return 0;
    if (choice == 'u')
        read_upload(&link);
    else if (choice == 'f')
        read_frames(&link);
    else
        read_masked(&link, 1 + choice % 16);
    return 0;
}
