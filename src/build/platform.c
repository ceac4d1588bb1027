#include "build/platform.h"

#include <strings.h>

/* The first is Docker's own, and it takes the others for that. */
static const char *const names[] = {
#if defined(__x86_64__)
    "amd64",
    "x86_64",
    "x86-64",
#elif defined(__aarch64__)
    "arm64",
    "aarch64",
#else
#error "Docker's name for this processor is not known"
#endif
};

const char *platform_processor(void)
{
    return names[0];
}

static bool has_first_part(const char *text, const char *part)
{
    return strcspn(text, "/") == strlen(part) && strncasecmp(text, part, strlen(part)) == 0;
}

int platform_check(const char *platform, struct error *err)
{
    const char *processor = platform;

    if (strcasecmp(platform, "linux") == 0)
        return 0;
    if (has_first_part(platform, "linux"))
        processor += strlen("linux/");
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (has_first_part(processor, names[i]))
            return 0;
    }
    return err_set(err, -ENOEXEC, "it is for %.41s, and this host is linux/%s", platform, names[0]);
}
