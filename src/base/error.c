#include "base/error.h"

#include <stdarg.h>

/* A long action, such as one that quotes a deep path, is cut so that the cause still fits. */
PRINTF_LIKE(3, 0)
static void compose(struct error *err, const char *cause, const char *format, va_list args)
{
    struct error next;

    vsnprintf(next.text, *cause ? sizeof(next.text) / 2 : sizeof(next.text), format, args);
    if (*cause) {
        char *end = stpcpy(next.text + strlen(next.text), ": ");
        size_t room = sizeof(next.text) - 1 - (size_t)(end - next.text);
        *(char *)mempcpy(end, cause, MIN(strlen(cause), room)) = '\0';
    }
    *err = next;
}

int err_record_set(struct error *err, int code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    return code;
}

int err_record_sys(struct error *err, const char *format, ...)
{
    int code = errno;
    va_list args;

    va_start(args, format);
    compose(err, strerror(code), format, args);
    va_end(args);
    return -code;
}

int err_record_wrap(struct error *err, int code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->text, format, args);
    va_end(args);
    return code;
}
