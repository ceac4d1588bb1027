#include "cluster/archive.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/process.h"

#include <sys/wait.h>

#define PART_BYTES (16 * MIB)
#define MAX_MEMBERS 8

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

/* Status 1 is for a file that changed while it was read. Ours do that only by gaining or losing a
 * hard link, as another image is built on them or removed. */
static int finish_packing(pid_t pid, struct error *err)
{
    siginfo_t ending = {0};

    waitid(P_PID, (id_t)pid, &ending, WEXITED | WNOWAIT);
    int r = process_finish(pid, "tar with zstd", err);
    return ending.si_code == CLD_EXITED && ending.si_status == 1 ? 0 : r;
}

int archive_put(const struct cluster *cluster, const char *name, const char *folder,
                const char *const *members, json_t *notes, struct error *err)
{
    const char *argv[9 + MAX_MEMBERS] = {"tar",
                                         "--create",
                                         "--format=posix",
                                         "--sparse",
                                         "--numeric-owner",
                                         "--use-compress-program=zstd -1",
                                         "--directory",
                                         folder};
    AUTO(close_pair) int stream[2] = {-1, -1};
    AUTO_BUFFER struct buffer part = {0};
    json_auto_t *parts = json_array();
    struct error second;
    pid_t pid;

    for (size_t i = 0; i < MAX_MEMBERS && members[i]; i++)
        argv[8 + i] = members[i];
    int r = pipe2(stream, O_CLOEXEC) < 0
                ? err_sys(err, "create a pipe")
                : process_start(argv, (const int[]){-1, stream[1], STDERR_FILENO}, PROCESS_DETACH,
                                &pid, err);
    if (r < 0)
        return r;
    close_fd(&stream[1]);
    while (r == 0 && (r = fill_part(stream[0], &part, err)) == 0 && part.len > 0) {
        const struct digest_hex hash = digest_of(part.data, part.len);
        json_array_append_new(parts, json_string(hash.text));
        r = s3_put(cluster, s3_key("%s/%s", name, hash.text).text, &part, S3_ANY, NULL, err);
    }
    close_fd(&stream[0]);
    int ended = finish_packing(pid, r < 0 ? &second : err);
    return r ?: ended ?: s3_save(cluster, s3_key("%s" ARCHIVE_INDEX, name).text, json_pack("{s:O, s:O*}", "parts", parts, "notes", notes), S3_ANY, NULL, err);
}

int archive_put_once(const struct cluster *cluster, const char *name, const char *folder,
                     const char *const *members, struct error *err)
{
    const struct s3_key key = s3_key("%s" ARCHIVE_INDEX, name);
    json_auto_t *index = NULL;

    int r = s3_load(cluster, key.text, &index, NULL, err);
    if (r == -ENOENT)
        return archive_put(cluster, name, folder, members, NULL, err);
    return r ?: s3_save(cluster, key.text, json_incref(index), S3_ANY, NULL, err);
}

int archive_get(const struct cluster *cluster, const char *name, const char *folder,
                json_t **ret_notes, struct error *err)
{
    const char *const argv[] = {"tar",
                                "--extract",
                                "--zstd",
                                "--numeric-owner",
                                "--same-owner",
                                "--same-permissions",
                                "--warning=no-timestamp",
                                "--directory",
                                folder,
                                NULL};
    AUTO(close_pair) int stream[2] = {-1, -1};
    AUTO_BUFFER struct buffer part = {0};
    json_auto_t *index = NULL;
    struct error second;
    pid_t pid = 0;

    int r = s3_load(cluster, s3_key("%s" ARCHIVE_INDEX, name).text, &index, NULL, err);
    if (r == 0)
        r = pipe2(stream, O_CLOEXEC) < 0
                ? err_sys(err, "create a pipe")
                : process_start(argv, (const int[]){stream[0], -1, STDERR_FILENO}, PROCESS_DETACH,
                                &pid, err);
    if (r < 0)
        return r == -ENOENT ? -EIO : r;
    close_fd(&stream[0]);

    const json_t *parts = json_object_get(index, "parts");
    for (size_t i = 0; r == 0 && i < json_array_size(parts); i++) {
        const char *hash = json_string_value(json_array_get(parts, i)) ?: "";
        r = s3_get(cluster, s3_key("%s/%s", name, hash).text, PART_BYTES, &part, NULL, err);
        if (r == 0 && !str_equal(digest_of(part.data, part.len).text, hash))
            r = err_set(err, -EBADMSG,
                        "%s in the cluster's store is damaged: a part does not match its digest",
                        name);
        if (r == 0 && write_all(stream[1], part.data, part.len) < 0)
            r = err_sys(err, "write to tar");
    }
    close_fd(&stream[1]);
    int ended = process_finish(pid, "tar with zstd", r < 0 ? &second : err);
    if (ret_notes)
        *ret_notes = json_incref(json_object_get(index, "notes"));
    return r == -ENOENT ? -EIO : r ?: ended;
}

int archive_delete(const struct cluster *cluster, const char *name, struct error *err)
{
    json_auto_t *objects = json_object();
    const char *key;
    json_t *facts;

    int r = s3_delete(cluster, s3_key("%s" ARCHIVE_INDEX, name).text, err)
                ?: s3_list(cluster, s3_key("%s/", name).text, objects, err);
    json_object_foreach (objects, key, facts)
        r = r ?: s3_delete(cluster, key, err);
    return r;
}
