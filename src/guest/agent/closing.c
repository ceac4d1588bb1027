#include "guest/agent/closing.h"

#define MOST_AT_ONCE 64

void close_later(int *fd)
{
    static int first, count; /* those that wait have consecutive numbers */

    if (*fd < 0)
        return;
    if (count > 0 && (*fd != first + count || count == MOST_AT_ONCE)) {
        bool is_done = close_range((unsigned)first, (unsigned)(first + count - 1), 0) == 0;
        while (--count >= 0 && !is_done) /* before Linux 5.9 */
            close(first + count);
        count = 0;
    }
    first = take_fd(fd) - count++;
}
