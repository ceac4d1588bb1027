#include "guest/proc.h"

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

bool proc_read(pid_t pid, struct proc *ret)
{
    char path[32], text[1024];
    uint64_t fields[RESIDENT_PAGES + 1];

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    char *next = read_text_at(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strrchr(text, ')');
    if (!next || strlen(next) < sizeof(") S"))
        return false;
    next += strlen(") S");
    for (size_t i = FIRST_NUMBER; i < ARRAY_LEN(fields); i++)
        fields[i] = strtoull(next, &next, 10);

    const uint64_t *times = &fields[FIRST_TIME];
    *ret = (struct proc){pid,
                         (pid_t)fields[PARENT],
                         (pid_t)fields[GROUP],
                         (pid_t)fields[SESSION],
                         times[0] + times[1] + times[2] + times[3],
                         fields[RESIDENT_PAGES] * (uint64_t)getpagesize()};
    return true;
}

size_t proc_list(struct buffer *list)
{
    DIR *folder = opendir("/proc");
    struct proc proc;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (isdigit((uint8_t)entry->d_name[0]) &&
            proc_read((pid_t)strtol(entry->d_name, NULL, 10), &proc))
            buffer_put(list, &proc, sizeof(proc));
    }
    if (folder)
        closedir(folder);
    return list->len / sizeof(struct proc);
}

size_t proc_count(void)
{
    DIR *folder = opendir("/proc");
    size_t count = 0;

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += isdigit((uint8_t)entry->d_name[0]) != 0;
    if (folder)
        closedir(folder);
    return count;
}
