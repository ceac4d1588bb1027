/* A program's capabilities, which Linux keeps in an extended attribute.
 *
 * On the host, an image's name a jail's root as the user that they are for (version 3 of the
 * attribute). So they count only inside a jail. Linux removes them when a file's owner or contents
 * change, so set them last.
 */
#pragma once

#include "base/buffer.h"

#define FILE_CAPABILITIES_ATTRIBUTE "security.capability"
#define FILE_CAPABILITIES_JAIL_ROOT 0x70000000U /* its id on the host */

struct file_capabilities {
    uint64_t permitted, inheritable; /* masks */
    bool effective;
};

static inline bool file_capabilities_exist(const struct file_capabilities *capabilities)
{
    return capabilities->permitted || capabilities->inheritable;
}

/* Reads an archive's attribute, for whichever root it was made. Returns whether it is valid. */
bool file_capabilities_parse(struct cursor bytes, struct file_capabilities *ret);
/* The attribute. `root_id` is 0 in a jail or a guest, and the jail's root on the host. */
void file_capabilities_put(struct buffer *out, const struct file_capabilities *capabilities,
                           uint32_t root_id);

/* These two return -1 and set errno on failure. Those for any root but the caller's or a jail's are
 * read as none, and writing none does nothing. */
int file_capabilities_read(int fd, struct file_capabilities *ret);
int file_capabilities_write(int fd, const struct file_capabilities *capabilities, uint32_t root_id);

/* Linux will not start a program that insists on a capability that a guest's root lacks. This takes
 * those away, and returns their mask. */
uint64_t file_capabilities_fit(struct file_capabilities *capabilities);
/* Appends a mask's names, as setcap takes them. */
void file_capabilities_name(struct buffer *out, uint64_t mask);
