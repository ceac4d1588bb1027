/* Turns a folder with a freshly built rootfs into an image. */
#pragma once

#include "base/digest.h"
#include "base/json.h"

/* Gives every file its owner in a jail's range of ids, drops device nodes, FIFOs and sockets, and
 * writes the manifest, with the "size". The id covers that, and names, modes, owners and contents.
 */
int finish_image(int folder_fd, json_t *manifest, struct digest_hex *ret_id, struct error *err);
