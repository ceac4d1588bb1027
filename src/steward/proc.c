#include "steward/proc.h"

#include "base/io.h"

#include <ctype.h>

/* As proc(5) numbers them. */
enum field {
    FIRST_NUMBER = 4,
    PARENT = 4,
    GROUP,
    SESSION,
    FIRST_TIME = 14,
    RESIDENT_PAGES = 24,
};

size_t proc_list(struct buffer *list)
{
    DIR *folder = opendir("/proc");

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char path[PATH_MAX], text[1024], *next;
        uint64_t fields[RESIDENT_PAGES + 1];
        if (!isdigit((uint8_t)entry->d_name[0]) ||
            path_format(path, "%s/stat", entry->d_name) < 0 ||
            read_text_at(dirfd(folder), path, text, sizeof(text)) < 0 ||
            !(next = strrchr(text, ')')) || strlen(next) < sizeof(") S"))
            continue;
        next += strlen(") S");
        for (size_t i = FIRST_NUMBER; i < ARRAY_LEN(fields); i++)
            fields[i] = strtoull(next, &next, 10);

        const uint64_t *times = &fields[FIRST_TIME];
        struct proc proc = {(pid_t)strtol(text, NULL, 10),
                            (pid_t)fields[PARENT],
                            (pid_t)fields[GROUP],
                            (pid_t)fields[SESSION],
                            times[0] + times[1] + times[2] + times[3],
                            fields[RESIDENT_PAGES] * (uint64_t)getpagesize()};
        buffer_put(list, &proc, sizeof(proc));
    }
    if (folder)
        closedir(folder);
    return list->len / sizeof(struct proc);
}
