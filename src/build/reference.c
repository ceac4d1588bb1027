#include "build/reference.h"

#include "base/io.h"

#include <ctype.h>
#include <sys/stat.h>

static int parse_local(const char *text, struct reference *ret, struct error *err)
{
    /* The longest part before a colon that exists. */
    size_t len = strlen(text);

    while (path_format(ret->path, "%.*s", (int)len, text) == 0 && access(ret->path, F_OK) < 0 &&
           memrchr(text, ':', len))
        len = (size_t)((const char *)memrchr(text, ':', len) - text);
    snprintf(ret->name, sizeof(ret->name), "%s", text + len);
    return access(ret->path, R_OK) < 0 ? err_sys(err, "cannot read '%s' (check its path)", text)
                                       : 0;
}

int reference_parse(const char *text, struct reference *ret, struct error *err)
{
    static const char *const local[] = {REFERENCE_LAYOUT, REFERENCE_LAYOUT_ARCHIVE,
                                        REFERENCE_ARCHIVE};

    *ret = (struct reference){.transport = REFERENCE_REGISTRY};
    for (size_t i = 0; i < ARRAY_LEN(local); i++) {
        if (str_starts(text, local[i]))
            ret->transport = local[i];
    }
    text += str_starts(text, ret->transport) ? strlen(ret->transport) : 0;
    if (!str_equal(ret->transport, REFERENCE_REGISTRY))
        return parse_local(text, ret, err);

    bool is_plain = isalnum((unsigned char)*text) && strlen(text) < sizeof(ret->registry);
    for (const char *next = text; *next; next++)
        is_plain &= isalnum((unsigned char)*next) || strchr("._-/:@", *next);
    if (!is_plain)
        return err_set(err, -EINVAL,
                       "'%.200s' is no file or folder here, and no reference like alpine:3.20",
                       text);
    snprintf(ret->name, sizeof(ret->name), "%s", text);
    /* Docker's rule: a first part is a host only if it could not be a user's name. */
    snprintf(ret->registry, sizeof(ret->registry), "%.*s", (int)strcspn(text, "/"), text);
    if (!strchr(text, '/') ||
        (!strpbrk(ret->registry, ".:") && !str_equal(ret->registry, "localhost")))
        snprintf(ret->registry, sizeof(ret->registry), "docker.io");
    size_t host_len = strcspn(ret->registry, ":");
    ret->is_loopback =
        (host_len == strlen("localhost") && str_starts(ret->registry, "localhost")) ||
        (str_starts(ret->registry, "127.") && strspn(ret->registry, "0123456789.") == host_len);
    return 0;
}

void reference_drop_spare_tag(struct reference *reference)
{
    char *last_part = basename(reference->name);
    char *tag = strchr(last_part, ':'), *digest = strchr(last_part, '@');

    if (!*reference->path && tag && digest && tag < digest)
        memmove(tag, digest, strlen(digest) + 1);
}

char *reference_for_user(const char *text)
{
    struct stat info;
    char *result;

    return asprintf(&result, "%s%s",
                    stat(text, &info) < 0   ? ""
                    : S_ISDIR(info.st_mode) ? REFERENCE_LAYOUT
                                            : REFERENCE_ARCHIVE,
                    text) < 0
               ? NULL
               : result;
}
