/* libFuzzer's entry point, and what the fuzzers here share. scripts/fuzz builds and runs them. */
#pragma once

#include "base/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline uint8_t fuzz_byte(struct cursor *input)
{
    const uint8_t *byte = cursor_take(input, 1);

    return byte ? *byte : 0;
}

/* A property that no input may break. */
static inline void fuzz_require(bool holds)
{
    if (!holds)
        abort();
}

/* Overwrites a few bytes of `target`, where and with what the input says. */
static inline void fuzz_patch(struct cursor *input, uint8_t *target, size_t size)
{
    size_t place = fuzz_byte(input);
    place = (place << 8 | fuzz_byte(input)) % size;
    size_t len = fuzz_byte(input) % 32;
    const uint8_t *bytes = cursor_take(input, len);

    if (bytes)
        memcpy(target + place, bytes, MIN(len, size - place));
}

/* Up to 255 bytes, as many as the next byte says or as are left. The caller frees the text. */
static inline char *fuzz_text(struct cursor *input)
{
    size_t len = fuzz_byte(input);

    len = MIN(len, cursor_left(input));
    const char *bytes = (const char *)cursor_take(input, len);
    return strndup(bytes ?: "", bytes ? len : 0);
}

static inline bool fuzz_has_more(const struct cursor *input)
{
    return !input->failed && cursor_left(input) > 0;
}
