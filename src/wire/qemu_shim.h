/* What the host gives the shim that it preloads into QEMU. */
#pragma once

/* The guest's RAM. If this file is read-only, the shim maps it privately and serves the line. */
#define QEMU_MEMORY_PATH "/snapshot/memory"
#define QEMU_LINE_FD 6 /* packets of MONITOR_SAVE_MEMORY, as in wire/monitor.h */

#define QEMU_LAYERS_FD 7                     /* the image's lowest layer; the others follow */
#define QEMU_LAYERS_VARIABLE "CLOCHE_LAYERS" /* how many there are */

/* For the functions of the C library that it replaces. */
#define QEMU_SHIM_EXPORT __attribute__((visibility("default")))
