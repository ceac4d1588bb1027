#include "audit/labels_xattr.h"

#include <sys/xattr.h>

#define ATTRIBUTE "user.cloche.labels"
#define NEEDS \
    "private files are labelled with extended attributes, so choose a file system that has them"

unsigned labels_xattr_read(int fd)
{
    unsigned labels = LABELS_ALL;
    struct error ignored;
    char text[64] = {0};

    if (fgetxattr(fd, ATTRIBUTE, text, sizeof(text) - 1) < 0)
        return errno == ENODATA || errno == ENOTSUP ? 0 : LABELS_ALL;
    labels_parse(text, &labels, &ignored);
    return labels;
}

int labels_xattr_write(int fd, unsigned labels, struct error *err)
{
    const char *text = labels_text(labels);

    return labels && fsetxattr(fd, ATTRIBUTE, text, strlen(text), 0) < 0 && labels & LABEL_PRIVATE
               ? err_sys(err, NEEDS)
               : 0;
}

int labels_xattr_check_folder(int fd, struct error *err)
{
    return fgetxattr(fd, ATTRIBUTE, NULL, 0) < 0 && errno != ENODATA ? err_sys(err, NEEDS) : 0;
}
