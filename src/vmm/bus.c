#include "vmm/bus.h"

#include <linux/serial_reg.h>

int bus_init(struct bus *bus, const struct bus_wiring *wiring, struct error *err)
{
    static const struct virtio_type *const types[DEVICE_COUNT] = {
        [DEVICE_CHANNEL] = &virtio_channel,
        [DEVICE_DISK] = &virtio_disk,
        [DEVICE_SCRATCH] = &virtio_scratch,
        [DEVICE_BALLOON] = &virtio_balloon,
    };
    int r = 0;

    bus->wiring = *wiring;
    bus->console = (struct console){.fd = wiring->console_fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (enum device i = 0; r == 0 && i < DEVICE_COUNT; i++) {
        bus->devices[i] = (struct virtio){
            .type = types[i],
            .memory = wiring->memory,
            .fd = wiring->device_fds[i],
            .layer_count = i == DEVICE_DISK ? wiring->layer_count : 0,
            .lock = PTHREAD_MUTEX_INITIALIZER,
        };
        if (types[i]->init)
            r = types[i]->init(&bus->devices[i], err);
    }
    return r;
}

static struct virtio *acquire(struct bus *bus, enum device index)
{
    pthread_mutex_lock(&bus->devices[index].lock);
    return &bus->devices[index];
}

/* Unlocks first: the interrupt's handler will want the lock at once. */
static void release(struct bus *bus, enum device index)
{
    struct virtio *device = &bus->devices[index];
    bool due = device->interrupt_due;

    device->interrupt_due = false;
    pthread_mutex_unlock(&device->lock);
    if (due)
        bus->wiring.interrupt(bus->wiring.context, DEVICE_LINE(index));
}

int bus_memory_access(struct bus *bus, uint64_t address, void *data, uint32_t len, bool write,
                      struct error *err)
{
    uint64_t index = (address - DEVICE_BASE) / PAGE_BYTES;
    uint32_t offset = address % PAGE_BYTES, value = 0;
    int r = 0;

    if (index >= DEVICE_COUNT || len > sizeof(value)) {
        if (!write)
            memset(data, 0xff, len);
        return 0;
    }

    struct virtio *device = acquire(bus, index);
    if (write) {
        memcpy(&value, data, len);
        r = virtio_write(device, offset, value, err);
    } else {
        value = virtio_read(device, offset, len);
        memcpy(data, &value, len);
    }
    release(bus, index);
    return r;
}

/* `index` counts from CONSOLE_PORT. */
static uint8_t console_read(unsigned index)
{
    return index == UART_LSR ? UART_LSR_THRE | UART_LSR_TEMT : 0;
}

static void console_write(struct console *console, unsigned index, uint8_t value)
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

void bus_port_access(struct bus *bus, uint16_t port, uint8_t *data, uint32_t len, bool write)
{
    unsigned index = port - CONSOLE_PORT;
    bool is_console = index < CONSOLE_PORT_COUNT && len == 1;

    if (!write)
        memset(data, is_console ? console_read(index) : 0xff, len);
    else if (is_console)
        console_write(&bus->console, index, *data);
}

int bus_channel_ready(struct bus *bus, struct error *err)
{
    int r = virtio_work(acquire(bus, DEVICE_CHANNEL), err);

    release(bus, DEVICE_CHANNEL);
    return r;
}
