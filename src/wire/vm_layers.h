/* How a virtual machine gets an image of several layers.
 *
 * Each layer is an EROFS file of its own on the host, which all images that have the layer share.
 * The guest sees one disk, on which layer N begins at N * VM_LAYER_SPAN, with zeros between them.
 * An image of one layer is just that file, so the disk's size tells the guest how many there are.
 */
#pragma once

#include "base/util.h"

#include <sys/uio.h>

#define VM_LAYERS_MAX 48
#define VM_LAYER_SPAN (UINT64_C(1) << 40)

/* As preadv() on that disk. Its `count` layers have the descriptors from `first_fd` on. */
static inline ssize_t vm_layers_read(int first_fd, size_t count, const struct iovec *parts,
                                     int part_count, uint64_t offset)
{
    size_t layer = offset / VM_LAYER_SPAN, total = 0;
    ssize_t got = layer < count ? preadv(first_fd + (int)layer, parts, part_count,
                                         (off_t)(offset % VM_LAYER_SPAN))
                                : 0;

    if (got < 0)
        return -1;
    for (int i = 0; i < part_count; i++) {
        size_t filled = MIN((size_t)got - MIN((size_t)got, total), parts[i].iov_len);
        if (filled < parts[i].iov_len)
            memset((char *)parts[i].iov_base + filled, 0, parts[i].iov_len - filled);
        total += parts[i].iov_len;
    }
    return (ssize_t)total;
}
