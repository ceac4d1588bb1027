/* A batch of small files. Each record has a safe path, and just the contents that it declares. */
#include "fuzz.h"
#include "wire/batch.h"

static int check_record(void *context, const struct tree_record *record, struct cursor contents,
                        struct error *err)
{
    const struct buffer *batch = context;

    (void)err;
    fuzz_require(record->kind != TREE_END && tree_path_is_safe(record->path));
    fuzz_require(contents.len == (record->kind == TREE_FILE ? record->length : 0));
    fuzz_require(contents.data >= batch->data &&
                 contents.data + contents.len <= batch->data + batch->len);
    return 0;
}

/* Well-formed records, some of whose bytes are then overwritten. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t contents[UINT8_MAX];
    struct cursor input = cursor_over(data, size);
    AUTO_BUFFER struct buffer batch = {0};
    struct error err;

    for (uint8_t count = fuzz_byte(&input) % 8; count > 0; count--) {
        uint8_t kind = fuzz_byte(&input), length = fuzz_byte(&input);
        AUTO_FREE char *path = fuzz_text(&input);
        tree_put(&batch, &(struct tree_record){kind, .length = length, .path = path, .target = ""});
        buffer_put(&batch, contents, kind == TREE_FILE ? length : 0);
    }
    while (batch.len > 0 && fuzz_has_more(&input))
        fuzz_patch(&input, batch.data, batch.len);
    batch_visit(&batch, check_record, &batch, &err);
    return 0;
}
