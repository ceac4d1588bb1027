#include "cluster/archive.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/process.h"
#include "cluster/document.h"
#include "cluster/s3_protocol.h"

#include <sys/wait.h>

#define PART_BYTES S3_OBJECT_MAX_BYTES
#define MAX_MEMBERS 64

/* Returns the pipe that the archive comes out of. */
static int start_packing(const char *folder, const char *const *members, pid_t *ret_pid,
                         struct error *err)
{
    const char *argv[11 + MAX_MEMBERS] = {"tar",
                                          "--create",
                                          "--format=posix",
                                          "--sparse",
                                          "--numeric-owner",
                                          "--xattrs",
                                          "--xattrs-include=security.capability",
                                          "--use-compress-program=zstd -1",
                                          "--directory",
                                          folder};
    AUTO(close_pair) int stream[2] = {-1, -1};

    for (size_t i = 0; i < MAX_MEMBERS && members[i]; i++)
        argv[10 + i] = members[i];
    if (pipe2(stream, O_CLOEXEC) < 0)
        return err_sys(err, "create a pipe");
    int r = process_start(argv, (const int[]){-1, stream[1], STDERR_FILENO}, PROCESS_DETACH,
                          ret_pid, err);
    return r < 0 ? r : take_fd(&stream[0]);
}

/* Status 1 is for a file that changed while it was read. Ours do that only by gaining or losing a
 * hard link, as another image is built on them or removed. */
static int finish_packing(pid_t pid, struct error *err)
{
    siginfo_t ending = {0};

    waitid(P_PID, (id_t)pid, &ending, WEXITED | WNOWAIT);
    int r = process_finish(pid, "tar with zstd", err);
    return ending.si_code == CLD_EXITED && ending.si_status == 1 ? 0 : r;
}

static int fill_part(int fd, struct buffer *part, struct error *err)
{
    ssize_t n = 1;

    part->len = 0;
    uint8_t *room = buffer_reserve(part, PART_BYTES);
    while (room && part->len < PART_BYTES &&
           (n = TEMP_FAILURE_RETRY(read(fd, room + part->len, PART_BYTES - part->len))) > 0)
        part->len += (size_t)n;
    return !room || n < 0 ? err_sys(err, "read from tar") : 0;
}

/* Appends the name of each to `hashes`. */
static int put_parts(const struct cluster *cluster, const char *name, int fd, json_t *hashes,
                     struct error *err)
{
    AUTO_BUFFER struct buffer part = {0};

    for (;;) {
        int r = fill_part(fd, &part, err);
        if (r < 0 || part.len == 0)
            return r;

        const struct digest_hex hash = digest_of(part.data, part.len);
        if (json_array_append_new(hashes, json_string(hash.text)) < 0)
            return err_set(err, -ENOMEM, "out of memory");
        r = s3_put(cluster, s3_key("%s/%s", name, hash.text).text, &part, S3_ANY, NULL, err);
        if (r < 0)
            return r;
    }
}

int archive_put(const struct cluster *cluster, const char *name, const char *folder,
                const char *const *members, json_t *notes, struct error *err)
{
    json_auto_t *hashes = json_array();
    struct error ignored;
    pid_t pid = 0;

    int fd = start_packing(folder, members, &pid, err);
    if (fd < 0)
        return fd;
    int r = put_parts(cluster, name, fd, hashes, err);
    close_fd(&fd);
    if (r < 0) {
        finish_packing(pid, &ignored);
        return r;
    }
    r = finish_packing(pid, err);
    if (r < 0)
        return r;
    return s3_save(cluster, s3_key("%s" ARCHIVE_INDEX, name).text,
                   json_pack("{s:O, s:O*}", "parts", hashes, "notes", notes), S3_ANY, NULL, err);
}

int archive_put_once(const struct cluster *cluster, const char *name, const char *folder,
                     const char *const *members, json_t *notes, struct error *err)
{
    const struct s3_key key = s3_key("%s" ARCHIVE_INDEX, name);
    json_auto_t *index = NULL;

    int r = document_load(cluster, key.text, &index, err);
    if (r == -ENOENT)
        return archive_put(cluster, name, folder, members, notes, err);
    if (r < 0)
        return r;
    return s3_save(cluster, key.text, json_incref(index), S3_ANY, NULL, err);
}

static int get_part(const struct cluster *cluster, const char *name, const char *hash,
                    struct buffer *part, struct error *err)
{
    int r = s3_get(cluster, s3_key("%s/%s", name, hash).text, PART_BYTES, part, NULL, err);
    if (r < 0)
        return r == -ENOENT ? -EIO : r;
    if (!str_equal(digest_of(part->data, part->len).text, hash))
        return err_set(err, -EBADMSG,
                       "%s in the cluster's store is damaged: a part does not match its digest",
                       name);
    return 0;
}

static int unpack_parts(const struct cluster *cluster, const char *name, const json_t *hashes,
                        const char *folder, enum archive_kind kind, struct error *err)
{
    AUTO_BUFFER struct buffer part = {0};
    AUTO_UNPACKING(unpacking);

    int r = unpacking_begin(&unpacking, folder, err);
    for (size_t i = 0; r == 0 && i < json_array_size(hashes); i++) {
        r = get_part(cluster, name, json_text_at(hashes, i), &part, err);
        if (r < 0)
            return r;
        r = unpacking_write(&unpacking, &part, err);
    }
    if (r == 0)
        r = unpacking_finish(&unpacking, kind, err);
    if (r < 0)
        return err_wrap(err, -EIO, "unpack %s from the cluster's store", name);
    return 0;
}

int archive_get(const struct cluster *cluster, const char *name, const char *folder,
                enum archive_kind kind, json_t **ret_notes, struct error *err)
{
    json_auto_t *index = NULL;

    /* To a client, -ENOENT would mean that its sandbox or template does not exist. */
    int r = document_load(cluster, s3_key("%s" ARCHIVE_INDEX, name).text, &index, err);
    if (r < 0)
        return r == -ENOENT ? -EIO : r;

    r = unpack_parts(cluster, name, json_object_get(index, "parts"), folder, kind, err);
    if (r < 0)
        return r;
    if (ret_notes)
        *ret_notes = json_incref(json_object_get(index, "notes"));
    return 0;
}

int archive_delete(const struct cluster *cluster, const char *name, struct error *err)
{
    json_auto_t *objects = json_object();
    const char *key;
    json_t *facts;

    int r = s3_delete(cluster, s3_key("%s" ARCHIVE_INDEX, name).text, err);
    if (r < 0)
        return r;
    r = s3_list(cluster, s3_key("%s/", name).text, objects, err);
    if (r < 0)
        return r;
    json_object_foreach (objects, key, facts) {
        r = s3_delete(cluster, key, err);
        if (r < 0)
            return r;
    }
    return 0;
}
