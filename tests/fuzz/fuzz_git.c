/* A project's ignore file and its git index. The input is a path, the rules, and then the index. */
#include "base/gitignore.h"
#include "base/io.h"
#include "fuzz.h"
#include "run/git_index.h"
#include "wire/tree.h"

static void save(int dir_fd, const char *path, const void *data, size_t len)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    fuzz_require(fd >= 0 && write_all(fd, data, len) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    AUTO_FREE char *path = fuzz_text(&input);
    AUTO_FREE char *rules = fuzz_text(&input);
    char top[] = "/dev/shm/cloche-fuzz-XXXXXX", whole[PATH_MAX];
    struct error err;

    if (!tree_path_is_safe(path))
        return 0;
    AUTO_CLOSE int top_fd = mkdtemp(top) ? open_dir_at(AT_FDCWD, top) : -1;
    fuzz_require(mkdirat(top_fd, ".git", 0700) == 0);
    save(top_fd, ".gitignore", rules, strlen(rules));
    save(top_fd, ".git/index", data + input.pos, size - input.pos);

    AUTO(gitignore_done) struct gitignore ignore = {.root_fd = top_fd, .top = ""};
    size_t len = gitignore_prefix(&ignore, path, false);
    fuzz_require(len == 0 || len == strlen(path) || (len < strlen(path) && path[len] == '/'));
    gitignore_prefix(&ignore, "other/folder", true);
    fuzz_require(gitignore_prefix(&ignore, path, false) == len);

    AUTO(git_index_done) struct git_index index = {0};
    path_format(whole, "%s/%s", top, path);
    fuzz_require(git_index_tracks(&index, whole) || !index.is_unreadable);
    fuzz_require(remove_tree(AT_FDCWD, top, &err) == 0);
    return 0;
}
