/* All the hardware that the guest can reach outside KVM: four virtio devices and a console.
 *
 * Nothing here knows of KVM, so tests and the fuzzer can play the guest. Any thread may call.
 */
#pragma once

#include "vmm/virtio.h"

#include <pthread.h>

enum device {
    DEVICE_CHANNEL,
    DEVICE_DISK,    /* the image */
    DEVICE_SCRATCH, /* the guest's own disk */
    DEVICE_BALLOON,
    DEVICE_COUNT,
};

#define DEVICE_ADDRESS(device) (DEVICE_BASE + (uint64_t)(device)*PAGE_BYTES)
/* Past the 16 lines that the legacy interrupt controller shares. */
#define DEVICE_LINE(device) (16 + (device))

#define CONSOLE_PORT 0x3f8
#define CONSOLE_PORT_COUNT 8
/* Leaves the monitor room in a pipe for its own last words. */
#define CONSOLE_MAX_BYTES (48 * KIB)

/* The kernel's console: as much of a 16550 serial port as polled output needs. It has no registers
 * to save, no input and no interrupt. Past its budget it drops all that it gets. */
struct console {
    int fd; /* not owned; should not block */
    pthread_mutex_t lock;
    size_t written;
    size_t line_len;
    char line[256];
};

struct bus_wiring {
    const struct memory *memory;
    int device_fds[DEVICE_COUNT]; /* the balloon needs none */
    int console_fd;
    void (*interrupt)(void *context, unsigned line); /* an edge */
    void *context;
    size_t layer_count; /* of DEVICE_DISK */
};

struct bus {
    struct bus_wiring wiring;
    struct virtio devices[DEVICE_COUNT];
    struct console console;
};

int bus_init(struct bus *bus, const struct bus_wiring *wiring, struct error *err);

/* One access by the guest. Where nothing answers, reads give all ones and writes vanish. */
int bus_memory_access(struct bus *bus, uint64_t address, void *data, uint32_t len, bool write,
                      struct error *err);
void bus_port_access(struct bus *bus, uint16_t port, uint8_t *data, uint32_t len, bool write);

/* After the channel's socket has become readable or writable. */
int bus_channel_ready(struct bus *bus, struct error *err);
