/* The kernel's console: as much of a 16550 serial port as polled output needs.
 *
 * It has no registers to save, no input and no interrupt. Past its budget it drops all that it
 * gets.
 */
#pragma once

#include "base/util.h"

#include <pthread.h>

#define CONSOLE_PORT 0x3f8
#define CONSOLE_PORT_COUNT 8
#define CONSOLE_MAX_BYTES                                                  \
    (48 * KIB) /* leaves the monitor room in a pipe for its own last words \
                */

struct console {
    int fd; /* not owned; should not block */
    pthread_mutex_t lock;
    size_t written;
    size_t line_len;
    char line[256];
};

void console_init(struct console *console, int fd);
/* `index` counts from CONSOLE_PORT. */
uint8_t console_read(unsigned index);
void console_write(struct console *console, unsigned index, uint8_t value);
