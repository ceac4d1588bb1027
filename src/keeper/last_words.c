#include "keeper/last_words.h"

#include <ctype.h>

#define LOG_TAIL_BYTES 600
#define PANIC "Kernel panic"

int last_words_report(struct buffer *log, int code, struct error *err)
{
    while (log->len > 0 && isspace(log->data[log->len - 1]))
        log->len--;
    if (log->len == 0)
        return code == -EPIPE ? err_set(err, code, "the guest stopped and gave no reason") : code;

    /* A kernel says why it panics first, and ends with a page of its registers. */
    const uint8_t *end = log->data + log->len,
                  *words = memmem(log->data, log->len, PANIC, strlen(PANIC));
    if (words)
        end = memchr(words, '\r', (size_t)(end - words)) ?: end;
    else
        words = end - MIN(log->len, LOG_TAIL_BYTES);
    return err_set(err, code, "the guest stopped: %.*s", (int)(end - words), words);
}
