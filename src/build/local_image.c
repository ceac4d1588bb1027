#include "build/local_image.h"

#include "base/io.h"
#include "base/walk.h"
#include "build/oci_index.h"
#include "build/skopeo.h"
#include "wire/unpack.h"

#define INDEX "index.json"

/* `path` may have been unpacked from a hostile archive. */
static int open_index(const char *path)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);

    return folder < 0 ? -1 : open_beneath(folder, INDEX, O_RDONLY | O_NONBLOCK);
}

/* `name` is as in a reference. */
static int fetch_from_layout(const struct stage *stage, const char *path, const char *name,
                             const char *folder, struct error *err)
{
    struct reference layout = {.transport = REFERENCE_LAYOUT};
    AUTO_BUFFER struct buffer narrowed = {0};

    AUTO_CLOSE int index = open_index(path);
    if (index < 0)
        return err_sys(err, "it is no OCI layout: open its " INDEX);
    int r = oci_index_narrow(index, name + (*name == ':'), &narrowed, err);
    if (r < 0)
        return r;
    if (path_format(layout.path, "%s", path) < 0 ||
        path_format(layout.index, "%s/" INDEX, stage->path) < 0 ||
        create_file_at(AT_FDCWD, layout.index, 0600, narrowed.data, narrowed.len) < 0)
        return err_sys(err, "note which of its images to take");
    return skopeo_fetch(stage, &layout, folder, false, err);
}

/* Each action has all of the budget. */
static int unpack(struct stage *stage, const char *action, const char *archive, const char *path,
                  struct error *err)
{
    AUTO_CLOSE int fd = open(archive, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return err_sys(err, "open %s", archive);
    int r = stage_make_root(path, err);
    if (r < 0)
        return r;
    r = stage_start_over(stage, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, path, fd, (const char *const[]){action, NULL}, err);
}

/* If the archive is compressed, points `reference` at a plain copy. skopeo 1.9 misreads gzip. */
static int decompress(struct stage *stage, struct reference *reference, const char *work,
                      struct error *err)
{
    char path[PATH_MAX], plain[PATH_MAX];
    struct stat info;

    if (path_format(path, "%s/decompressed", work) < 0 ||
        path_format(plain, "%s/" UNPACK_PLAIN, path) < 0)
        return err_sys(err, "name a folder for the archive");
    int r = unpack(stage, "decompress", reference->path, path, err);
    if (r < 0)
        return r;
    if (lstat(plain, &info) == 0 && S_ISREG(info.st_mode))
        path_format(reference->path, "%s", plain);
    return 0;
}

static bool holds(const char *path, const char *name)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);

    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Docker's form is tried first. A recent `docker save` writes both, and that one needs no copy. */
static int fetch_from_tar(struct stage *stage, const struct reference *reference, const char *work,
                          const char *folder, struct error *err)
{
    const bool may_be_dockers = str_equal(reference->transport, REFERENCE_ARCHIVE);
    char path[PATH_MAX];

    int r = may_be_dockers ? skopeo_fetch(stage, reference, folder, false, err) : -EIO;
    if (r != -EIO)
        return r;
    const struct error skopeos = *err;

    if (path_format(path, "%s/layout", work) < 0)
        return err_sys(err, "name a folder for the archive");
    r = unpack(stage, "tar", reference->path, path, err);
    if (r < 0 && may_be_dockers) {
        const struct error ours = *err;
        return err_set(err, r, "read it as a tar archive: %.300s; %.700s", ours.text, skopeos.text);
    }
    if (r < 0)
        return err_wrap(err, r, "read it as a tar archive");
    if (holds(path, INDEX))
        return fetch_from_layout(stage, path, reference->name, folder, err);
    if (!may_be_dockers || !holds(path, "manifest.json"))
        return err_set(err, -EINVAL,
                       "the archive has neither an OCI layout nor what 'docker save' writes at its "
                       "top; make a template of plain files with FROM scratch and ADD");
    *err = skopeos;
    return -EIO;
}

static int fetch_from_archive(struct stage *stage, struct reference reference, const char *work,
                              const char *folder, struct error *err)
{
    int r = decompress(stage, &reference, work, err);
    if (r < 0)
        return r;
    return fetch_from_tar(stage, &reference, work, folder, err);
}

int local_image_fetch(struct stage *stage, const struct reference *reference, const char *folder,
                      struct error *err)
{
    char work[PATH_MAX];
    struct error ignored; /* the build's whole folder goes in the end */
    struct stat info;

    if (stat(reference->path, &info) < 0)
        return err_sys(err, "examine %s", reference->path);
    if (S_ISDIR(info.st_mode))
        return fetch_from_layout(stage, reference->path, reference->name, folder, err);
    if (!S_ISREG(info.st_mode))
        return err_set(err, -EINVAL, "it is not a file or a folder; save the archive to a file");

    if (path_format(work, "%s/archive", stage->path) < 0 || mkdir(work, 0700) < 0)
        return err_sys(err, "create a folder for the archive");
    int r = fetch_from_archive(stage, *reference, work, folder, err);
    remove_tree(AT_FDCWD, work, &ignored);
    return r;
}
