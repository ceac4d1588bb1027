/* A guest's files, written to a real folder. Nothing may land outside it, be able to run, or pass a
 * limit. */
#include "base/io.h"
#include "base/walk.h"
#include "fuzz.h"
#include "policy/holdback.h"
#include "run/artifacts.h"
#include "wire/tree.h"

#define OUT "out"
#define TRAP OUT "/l" /* a link to the folder above */

static const struct artifact_limits bounds = {.files = 6, .bytes = 100};

static int check_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct artifact_limits *used = context;

    (void)err;
    if (str_equal(entry->path, OUT) || str_equal(entry->path, TRAP))
        return 0;
    fuzz_require(str_starts(entry->path, OUT "/") && !holdback_prefix(entry->path));
    if (S_ISDIR(entry->info.st_mode))
        return 0;
    used->files++;
    used->bytes += (uint64_t)entry->info.st_size;
    fuzz_require(S_ISREG(entry->info.st_mode) && !(entry->info.st_mode & 07111) &&
                 used->files <= bounds.files && used->bytes <= bounds.bytes);
    return 0;
}

/* Mostly a well-formed record, and otherwise bare bytes. */
static void write_piece(FILE *stream, struct cursor *input)
{
    static const char contents[256];
    uint8_t kind = fuzz_byte(input), mode = fuzz_byte(input), length = fuzz_byte(input);
    struct error err;

    if (kind >= 16) {
        const uint8_t *bytes = cursor_take(input, length);
        fwrite(bytes ?: (const void *)contents, 1, length, stream);
        return;
    }
    AUTO_FREE char *path = fuzz_text(input);
    tree_write(stream, &(struct tree_record){kind, (uint32_t)mode << 4, length, 0, path, "", 0},
               &err);
    fwrite(contents, 1, kind == TREE_FILE ? length : 0, stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(artifacts_done) struct artifacts artifacts = {0};
    struct cursor input = cursor_over(data, size);
    struct artifact_limits limits = bounds, used = {0};
    char top[] = "/dev/shm/cloche-fuzz-XXXXXX";
    struct error err;

    AUTO_CLOSE int top_fd = mkdtemp(top) ? open_dir_at(AT_FDCWD, top) : -1;
    fuzz_require(mkdirat(top_fd, OUT, 0700) == 0 && symlinkat("..", top_fd, TRAP) == 0);
    AUTO_CLOSE int out_fd = open_dir_at(top_fd, OUT);
    AUTO_FCLOSE FILE *stream = tmpfile();
    limits.with_removals = fuzz_byte(&input) & 1;
    while (fuzz_has_more(&input))
        write_piece(stream, &input);
    rewind(stream);

    artifacts_receive(&artifacts, stream, out_fd, &limits, &err);
    fuzz_require(walk_tree(top_fd, "", check_entry, &used, &err) == 0 &&
                 remove_tree(AT_FDCWD, top, &err) == 0);
    return 0;
}
