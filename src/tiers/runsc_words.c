#include "tiers/runsc_words.h"

#include "base/io.h"

/* Each names a file as "N/PATH", in quotes, where N is the number of its folder. */
static const struct complaint {
    const char *before, *after;
    int code;
    const char *what, *fix;
} complaints[] = {
    {"gofer.dentry(\"", "\").prepareSaveDead", -ENOTSUP, "replaced or removed",
     "close it, or end that program"},
    {"failed to walk \"", "\" of type 040000", -ESTALE, "removed",
     "put a folder back there; an empty one will do"},
    {"failed to walk \"", "\" of type", -ESTALE, "removed",
     "put a file back there; an empty one will do"},
    {"gofer.dentry(\"", "\" in mount", -ESTALE, "replaced with another kind of file",
     "put one of the first kind back there; an empty one will do"},
    {") for \"", "\" in mount", -ESTALE, "made unreadable", "make it readable again"},
};

static bool find_name(const struct buffer *words, const struct complaint *complaint,
                      char name[PATH_MAX])
{
    const uint8_t *start =
        memmem(words->data, words->len, complaint->before, strlen(complaint->before));
    if (!start)
        return false;
    start += strlen(complaint->before);
    const uint8_t *end = memmem(start, (size_t)(words->data + words->len - start), complaint->after,
                                strlen(complaint->after));
    return end && path_format(name, "%.*s", (int)(end - start), start) == 0;
}

int runsc_words_explain(const struct buffer *words, const struct folder *folders, size_t count,
                        struct error *err)
{
    char name[PATH_MAX];

    for (size_t i = 0; words->len > 0 && i < ARRAY_LEN(complaints); i++) {
        const struct complaint *complaint = &complaints[i];
        if (!find_name(words, complaint, name))
            continue;
        size_t number = (size_t)(name[0] - '0');
        if (number >= count || name[1] != '/')
            continue;
        const struct folder *folder = &folders[number];
        return err_set(
            err, complaint->code,
            "a program in the sandbox is using %s%s, and on the host %s%s has been %s; %s",
            folder->guest, name + 1, folder->host, name + 1, complaint->what, complaint->fix);
    }
    return 0;
}
