/* Errors gather context on their way up and are printed once, at the top:
 *
 *     start the sandbox: mount /proc: Permission denied
 *
 * A function that can fail returns a negative errno and fills a struct error. The text may quote
 * hostile input, so print it through text_escape().
 */
#pragma once

#include "base/util.h"

struct error {
    char text[1024];
};

/* Replaces the text and returns `code`. */
#define err_set(err, code, ...) err_negative(err_record_set(err, code, __VA_ARGS__))
/* Replaces the text, appends what errno says, and returns -errno. */
#define err_sys(err, ...) err_negative(err_record_sys(err, __VA_ARGS__))
/* Names the action that a lower layer's failure interrupted, and returns `code`. */
#define err_wrap(err, code, ...) err_negative(err_record_wrap(err, code, __VA_ARGS__))

/* Inline, so that the compiler and the analyser know that a failure is never mistaken for 0. */
static inline int err_negative(int code)
{
    return code < 0 ? code : -EIO;
}

int err_record_set(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
int err_record_sys(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
int err_record_wrap(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether a failure was for want of descriptors or memory, and so says nothing of what was opened.
 */
static inline bool is_shortage(int number)
{
    return number == EMFILE || number == ENFILE || number == ENOMEM;
}
