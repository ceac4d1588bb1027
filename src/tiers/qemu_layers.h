/* How QEMU's shim learns of an image's layers. */
#pragma once

#define QEMU_LAYERS_FD 7                     /* the lowest one's file; the others follow */
#define QEMU_LAYERS_VARIABLE "CLOCHE_LAYERS" /* how many there are */
