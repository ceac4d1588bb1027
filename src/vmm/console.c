#include "vmm/console.h"

#include <linux/serial_reg.h>

void console_init(struct console *console, int fd)
{
    *console = (struct console){.fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
}

uint8_t console_read(unsigned index)
{
    return index == UART_LSR ? UART_LSR_THRE | UART_LSR_TEMT : 0;
}

void console_write(struct console *console, unsigned index, uint8_t value)
{
    if (index != UART_TX)
        return;

    pthread_mutex_lock(&console->lock);
    console->line[console->line_len++] = (char)value;
    if (value == '\n' || console->line_len == sizeof(console->line)) {
        size_t len = MIN(console->line_len, CONSOLE_MAX_BYTES - console->written);
        if (len > 0 && write(console->fd, console->line, len) > 0)
            console->written += len;
        console->line_len = 0;
    }
    pthread_mutex_unlock(&console->lock);
}
