/* A value, a NUL, and a text to trace it to. What is found must be there. */
#include "fuzz.h"
#include "policy/origin.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *value = strndup((const char *)data, size);
    size_t skipped = MIN(strlen(value) + 1, size), len = size - skipped;
    const char *text = (const char *)data + skipped;
    AUTO_FREE char *entry = strndup(text, len);

    for (enum value_kind kind = 0; kind < VALUE_KIND_COUNT; kind++) {
        if (origin_holds(text, len, kind, value) && kind > VALUE_URL)
            fuzz_require(*value && memmem(text, len, value, strlen(value)));
        if (origin_grants(entry, kind, value) && kind != VALUE_RECIPIENT)
            fuzz_require(str_starts(value, entry));
    }
    return 0;
}
