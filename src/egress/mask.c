#include "egress/mask.h"

#include "base/encoding.h"

#include <ctype.h>

#define PATTERNS_MAX_BYTES (512 * KIB)

#define EACH_PATTERN(pattern, mask)                                                           \
    for (const char *(pattern) = (const char *)(mask)->patterns.data;                         \
         (pattern) && (pattern) < (const char *)(mask)->patterns.data + (mask)->patterns.len; \
         (pattern) += strlen(pattern) + 1)

void mask_done(struct mask *mask)
{
    buffer_done(&mask->patterns);
}

static void add_pattern(struct mask *mask, const struct buffer *text, size_t from, size_t to)
{
    mask->patterns.failed |= text->failed;
    if (text->failed || to <= from)
        return;
    EACH_PATTERN (known, mask) {
        if (strlen(known) == to - from && memcmp(known, text->data + from, to - from) == 0)
            return;
    }
    buffer_printf(&mask->patterns, "%.*s%c", (int)(to - from), (char *)text->data + from, '\0');
    mask->longest = MAX(mask->longest, to - from);
}

/* Only the digits that depend on nothing but the secret, when `offset` bytes come before it. */
static void add_base64(struct mask *mask, const char *secret, size_t offset)
{
    AUTO_BUFFER struct buffer plain = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    buffer_printf(&plain, "%*s%s", (int)offset, "", secret);
    base64_put(&encoded, plain.data, plain.len);
    encoded.failed |= plain.failed;
    add_pattern(mask, &encoded, howmany(8 * offset, 6), 8 * plain.len / 6);
}

static void add_escaped(struct mask *mask, const char *secret, const char *special)
{
    AUTO_BUFFER struct buffer text = {0};

    for (; *secret; secret++) {
        buffer_put(&text, "\\", strchr(special, *secret) != NULL);
        buffer_put(&text, secret, 1);
    }
    add_pattern(mask, &text, 0, text.len);
}

bool mask_add(struct mask *mask, const char *secret)
{
    AUTO_BUFFER struct buffer url = {0};

    add_escaped(mask, secret, "");
    add_escaped(mask, secret, "\"\\");
    add_escaped(mask, secret, "\"\\/");
    percent_put(&url, secret, strlen(secret), "");
    add_pattern(mask, &url, 0, url.len);
    for (size_t offset = 0; offset < 3; offset++)
        add_base64(mask, secret, offset);
    return !mask->patterns.failed && mask->patterns.len <= PATTERNS_MAX_BYTES;
}

size_t mask_apply(const struct mask *mask, void *data, size_t len)
{
    uint8_t *bytes = data;
    size_t held = 0;

    if (len == 0)
        return 0;
    EACH_PATTERN (pattern, mask) {
        size_t size = strlen(pattern);
        for (uint8_t *at = bytes; (at = memmem(at, len - (size_t)(at - bytes), pattern, size));
             at += size)
            memset(at, '*', size);
    }
    /* So a stream of lines or events is never held up. */
    while (held < len && held + 1 < mask->longest && !iscntrl(bytes[len - held - 1]))
        held++;
    return len - held;
}
