/* A build's ignore file. The input is a folder, a name in it, and then the file. */
#include "base/io.h"
#include "build/ignore.h"
#include "fuzz.h"

#include <locale.h>

/* A matcher that tries one way after the other would never finish with these. */
static void check_many_stars(void)
{
    AUTO(ignore_done) struct ignore ignore = {0};
    AUTO_BUFFER struct buffer stars = {0};
    AUTO_BUFFER struct buffer folders = {0};
    char name[81] = {0}, path[81] = {0};
    struct error err;

    for (size_t i = 0; i < sizeof(name) - 1; i++) {
        name[i] = 'a';
        path[i] = i % 2 ? '/' : 'a';
    }
    for (int i = 0; i < 20; i++) {
        buffer_printf(&stars, "*a");
        buffer_printf(&folders, "**/a/");
    }
    buffer_printf(&stars, "b");
    buffer_printf(&folders, "b");
    fuzz_require(ignore_add(&ignore, buffer_text(&stars), &err) == 0 &&
                 ignore_add(&ignore, buffer_text(&folders), &err) == 0);
    fuzz_require(!ignore_covers(&ignore, name) && !ignore_covers(&ignore, path));
}

/* The byte 0xe9 is not the character U+00E9. */
static void check_stray_byte(void)
{
    fuzz_require(ignore_part_matches("\xe9", "\xe9") && !ignore_part_matches("\xc3\xa9", "\xe9"));
}

static void check_escaped(const char *name)
{
    AUTO_BUFFER struct buffer pattern = {0};

    for (const char *next = name; *next; next++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\", *next) ? "\\" : "", *next);
    fuzz_require(ignore_part_matches(buffer_text(&pattern), name));
}

static int load(struct ignore *ignore, const void *data, size_t len)
{
    char top[] = "/dev/shm/cloche-fuzz-XXXXXX", dockerfile[PATH_MAX], path[PATH_MAX];
    struct error err;

    fuzz_require(mkdtemp(top));
    path_format(dockerfile, "%s/Dockerfile", top);
    path_format(path, "%s.dockerignore", dockerfile);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    fuzz_require(fd >= 0 && write_all(fd, data, len) == 0);
    int r = ignore_load(ignore, dockerfile, top, &err);
    fuzz_require(unlink(path) == 0 && rmdir(top) == 0);
    return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_begun;
    struct cursor input = cursor_over(data, size);
    AUTO_FREE char *folder = fuzz_text(&input);
    AUTO_FREE char *name = fuzz_text(&input);
    AUTO(ignore_done) struct ignore ignore = {0};
    char path[PATH_MAX];

    if (!has_begun) {
        has_begun = true;
        setlocale(LC_CTYPE, "C.UTF-8");
        check_many_stars();
        check_stray_byte();
    }
    check_escaped(name);
    ignore_part_matches(folder, name);
    if (load(&ignore, data + input.pos, size - input.pos) < 0)
        return 0;

    /* A build does not enter such a folder, so all that is in it must be covered too. */
    path_format(path, "%s/%s", folder, name);
    bool is_skipped = ignore_covers(&ignore, folder) && !ignore_may_spare_beneath(&ignore, folder);
    fuzz_require(ignore_covers(&ignore, path) || !is_skipped);
    return 0;
}
