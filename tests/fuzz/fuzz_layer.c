/* A guest's stream of files, and an archive's capabilities. */
#include "fuzz.h"

#include "wire/layer.h"

struct extents {
    uint64_t passed, length;
};

static int check_data(void *context, uint64_t offset, const void *data, size_t len,
                      struct error *err)
{
    struct extents *file = context;

    (void)data, (void)err;
    fuzz_require(offset >= file->passed && offset < file->length && len <= file->length - offset);
    file->passed = offset + len;
    return 0;
}

static void read_stream(const uint8_t *data, size_t size)
{
    AUTO_FCLOSE FILE *stream = fmemopen((void *)data, size, "r");
    AUTO(layer_reader_done) struct layer_reader reader = {.stream = stream};
    const struct layer_record *record = &reader.record;
    struct error err;

    while (stream && layer_read(&reader, &err) > 0) {
        fuzz_require(*record->path == '/' && record->names && record->attributes);
        fuzz_require(!*record->first_name || !S_ISDIR(record->mode));
        if (layer_read_contents(&reader, check_data, &(struct extents){0, record->length}, &err) <
            0)
            return;
    }
}

static void read_capabilities(struct cursor input)
{
    struct file_capabilities first, second;
    AUTO_BUFFER struct buffer bytes = {0};

    if (!file_capabilities_parse(input, &first))
        return;
    file_capabilities_fit(&first);
    file_capabilities_put(&bytes, &first, 0);
    fuzz_require(file_capabilities_parse(cursor_over(bytes.data, bytes.len), &second));
    fuzz_require(second.permitted == first.permitted && file_capabilities_fit(&second) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_stream(data, size);
    read_capabilities(cursor_over(data, size));
    return 0;
}
