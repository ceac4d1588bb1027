/* Labels on the host's files, in an extended attribute, so that an artifact that goes into another
 * sandbox takes them along. The attribute only ever adds to an input's labels. */
#pragma once

#include "policy/labels.h"

unsigned labels_xattr_read(int fd);
/* Fails only for private data, since a file without the attribute is untrusted anyway. */
int labels_xattr_write(int fd, unsigned labels, struct error *err);
/* Whether the files in this folder can have them. */
int labels_xattr_check_folder(int fd, struct error *err);
