/* A guest's answers when it is asked for its changes again and again. The host's copy must stay in
 * order and within its limits, and hold nothing that is held back. */
#include "../unit/changes_scene.h"
#include "fuzz.h"
#include "policy/holdback.h"

static void update_and_check(void)
{
    const struct results_store *store = &scene.store;
    uint64_t bytes = 0;

    scene_update();
    fuzz_require(store->count <= SCENE_MAX_FILES + scene.baseline.count + 1);
    for (size_t i = 0; i < store->count; i++) {
        const struct change *change = &store->changes[i];
        fuzz_require(tree_path_is_safe(change->path));
        fuzz_require(i == 0 || strcmp(change[-1].path, change->path) < 0);
        fuzz_require(artifacts_notice(change->kind) || !holdback_prefix(change->path));
        fuzz_require(change->kind != TREE_LINK || *change->target != '/');
        bytes += change->kind == TREE_FILE ? change->length : 0;
    }
    fuzz_require(bytes <= 2 * (uint64_t)SCENE_MAX_BYTES && scene_stored_bytes() == bytes);
}

/* Mostly a well-formed record, and otherwise bare bytes or the end of an answer. */
static void play_piece(struct cursor *input)
{
    static const char contents[256] = "old";
    uint8_t kind = fuzz_byte(input);

    if (kind == TREE_END) {
        update_and_check();
        return;
    }
    uint8_t length = fuzz_byte(input);
    if (kind >= 16) {
        const uint8_t *bytes = cursor_take(input, length);
        fwrite(bytes ?: (const void *)contents, 1, length, scene.stream);
        return;
    }
    uint8_t mode = fuzz_byte(input);
    AUTO_FREE char *path = fuzz_text(input);
    AUTO_FREE char *target = fuzz_text(input);
    tree_write(scene.stream, &(struct tree_record){kind, mode, length, 0, path, target, mode & 3U},
               &scene.err);
    fwrite(contents, 1, kind == TREE_FILE ? length : 0, scene.stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);

    fuzz_require(scene_open());
    while (fuzz_has_more(&input))
        play_piece(&input);
    update_and_check();
    fuzz_require(scene_close());
    return 0;
}
