/* Turns a folder with a freshly built rootfs into an image of version 1, or into a layer.
 *
 * Every file gets its owner in a jail's range of ids, and device nodes, FIFOs and sockets are
 * dropped. The digest covers names, modes, owners, contents, hard links and extended attributes.
 */
#pragma once

#include "template/stack.h"

/* Writes the manifest, with the "size". The id covers that too. */
int finish_image(int folder_fd, json_t *manifest, struct digest_hex *ret_id, struct error *err);

/* Keeps whiteouts, and adds files' times to `digest` as well: a saved sandbox and Python's bytecode
 * depend on them. `origin_fd` is -1, or a rootfs that `digest` covers already, and whose files are
 * not read again where this one has links to them. Counts the bytes and entries into `facts`. */
int finish_layer(int root_fd, int origin_fd, struct digest *digest, struct layer_facts *facts,
                 struct error *err);
