#include "base/encoding.h"

#include <ctype.h>
#include <nettle/base64.h>

#ifdef __x86_64__
#include <immintrin.h>
#include <sys/platform/x86.h>

/* Turns 24 bytes into 32 characters at a time, ten times as fast as Nettle, by the method of Muła
 * and Lemire. It leaves at least the last four bytes, and returns how many it has encoded. */
__attribute__((target("avx2"))) static size_t encode_with_avx2(uint8_t *text, const uint8_t *data,
                                                               size_t len)
{
    /* Each three bytes ABC become the word BABC, whose halves each hold two whole sextets. */
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(1, 0, 2, 1, 4, 3, 5, 4, 7, 6, 8, 7, 10, 9, 11, 10));
    /* From a sextet to its character, for the capitals, the small letters, each digit, + and /. */
    const char digit = '0' - 52;
    const __m256i offsets = _mm256_broadcastsi128_si256(
        _mm_setr_epi8('A', 'a' - 26, digit, digit, digit, digit, digit, digit, digit, digit, digit,
                      digit, '+' - 62, '/' - 63, 0, 0));
    size_t done = 0;

    for (; len - done >= 28; done += 24, text += 32) {
        __m256i words =
            _mm256_loadu2_m128i((const void *)(data + done + 12), (const void *)(data + done));
        words = _mm256_shuffle_epi8(words, spread);
        /* The multiplications shift each half by its own amount. */
        __m256i even = _mm256_mulhi_epu16(words & _mm256_set1_epi32(0x0fc0fc00),
                                          _mm256_set1_epi32(0x04000040));
        __m256i odd = _mm256_mullo_epi16(words & _mm256_set1_epi32(0x003f03f0),
                                         _mm256_set1_epi32(0x01000010));
        __m256i sextets = even | odd;
        /* A comparison gives -1 where it holds. */
        __m256i kinds = _mm256_sub_epi8(_mm256_subs_epu8(sextets, _mm256_set1_epi8(51)),
                                        _mm256_cmpgt_epi8(sextets, _mm256_set1_epi8(25)));
        _mm256_storeu_si256((void *)text,
                            _mm256_add_epi8(sextets, _mm256_shuffle_epi8(offsets, kinds)));
    }
    return done;
}
#endif

void base64_put(struct buffer *out, const void *data, size_t len)
{
    uint8_t *room = buffer_reserve(out, BASE64_ENCODE_RAW_LENGTH(len));
    size_t done = 0;

    if (!room || len == 0)
        return;
#ifdef __x86_64__
    if (CPU_FEATURE_ACTIVE(AVX2))
        done = encode_with_avx2(room, data, len);
#endif
    base64_encode_raw((char *)room + done / 3 * 4, len - done, (const uint8_t *)data + done);
    out->len += BASE64_ENCODE_RAW_LENGTH(len);
}

bool base64_take(struct buffer *out, const char *text, size_t len)
{
    size_t written = BASE64_DECODE_LENGTH(len);
    uint8_t *room = buffer_reserve(out, written);
    struct base64_decode_ctx state;

    base64_decode_init(&state);
    if (!room || !base64_decode_update(&state, &written, room, len, text) ||
        !base64_decode_final(&state))
        return false;
    out->len += written;
    return true;
}

void percent_put(struct buffer *out, const void *data, size_t len, const char *kept)
{
    for (const uint8_t *next = data; len > 0; next++, len--) {
        if (isalnum(*next) || (*next && (strchr("-._~", *next) || strchr(kept, *next))))
            buffer_put(out, next, 1);
        else
            buffer_printf(out, "%%%02X", *next);
    }
}

void percent_take(struct buffer *out, const char *text, size_t len, bool plus_is_space)
{
    for (size_t i = 0; i < len; i++) {
        uint8_t byte = plus_is_space && text[i] == '+' ? ' ' : (uint8_t)text[i];
        if (byte == '%' && len - i > 2 && isxdigit((uint8_t)text[i + 1]) &&
            isxdigit((uint8_t)text[i + 2])) {
            byte = (uint8_t)strtoul((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buffer_put(out, &byte, 1);
    }
}
