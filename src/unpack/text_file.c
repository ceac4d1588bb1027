#include "unpack/text_file.h"

#include "base/io.h"

#define TEXT_MAX_BYTES (16 * MIB)

int text_file_read(const char *path, struct buffer *text, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0 && read_all(fd, text, TEXT_MAX_BYTES) < 0)
        return err_sys(err, "read %s", path);
    if (text->len > 0 && text->data[text->len - 1] != '\n')
        buffer_put(text, "\n", 1);
    return 0;
}

int text_file_fill(void *text, struct place_file *file, struct error *err)
{
    const struct buffer *bytes = text;

    if (bytes->failed)
        return err_set(err, -ENOMEM, "out of memory");
    return place_write(file, 0, bytes->data, bytes->len, err);
}

int text_file_write(const struct placer *placer, const char *path, mode_t mode,
                    const struct buffer *text, struct error *err)
{
    struct entry entry = {path, S_IFREG | mode, .size = text->len, .fill = text_file_fill,
                          .context = (void *)text};
    char real[PATH_MAX];
    struct stat old;

    if (stat(path, &old) == 0 && S_ISREG(old.st_mode)) {
        entry.mode = old.st_mode;
        entry.uid = old.st_uid;
        entry.gid = old.st_gid;
    }
    return place_entry(placer, &entry, real, err);
}

const char *text_file_find_line(struct buffer *text, const char *start)
{
    const char *line = buffer_text(text);

    while (line && !str_starts(line, start)) {
        line = strchr(line, '\n');
        line = line ? line + 1 : NULL;
    }
    return line;
}

int text_file_add_line(const struct placer *placer, const char *path, mode_t mode,
                       const char *start, const char *line, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = text_file_read(path, &text, err);
    if (r < 0 || text_file_find_line(&text, start))
        return r;
    buffer_printf(&text, "%s\n", line);
    return text_file_write(placer, path, mode, &text, err);
}
