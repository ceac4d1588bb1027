#include "tiers/disk_image.h"

#include "base/cache.h"
#include "base/io.h"
#include "base/process.h"
#include "base/sparse.h"
#include "tiers/host_program.h"

#include <inttypes.h>
#include <sys/mman.h>

#define BLOCK_BYTES (4 * KIB)
#define INODE_BYTES 256
#define LARGEST_BYTES (4 * KIB * GIB) /* well within what a host's ext4 allows one file */
#define SIZING_ATTEMPTS 4
#define CACHED_SIZES 32

/* Where the superblock has the number of blocks that ext4 keeps for its own tables. */
#define OVERHEAD_OFFSET (1024 + 0x248)

/* No journal and no spare superblocks, since the disk need not survive a crash of the host. Tables
 * are written when they are first used. Nothing is left to the host's mke2fs.conf. */
static const char features[] =
    "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,huge_file,"
    "large_dir,large_file,sparse_super,sparse_super2,uninit_bg";
static const char layout[] = "num_backup_sb=0,lazy_itable_init=1,nodiscard";

static int run_mke2fs(int fd, uint64_t blocks, uint64_t inodes, struct error *err)
{
    char program[PATH_MAX], count[24];
    pid_t pid;

    int r = host_program_find("mke2fs", "e2fsprogs", program, err);
    if (r < 0)
        return r;
    if (ftruncate(fd, 0) < 0 || ftruncate(fd, (off_t)(blocks * BLOCK_BYTES)) < 0)
        return err_sys(err, "size the disk");
    snprintf(count, sizeof(count), "%" PRIu64, inodes);
    const char *const argv[] = {
        program, "-qF",    "-Tdefault", "-b4096", "-I256",           "-m0", "-N", count,
        "-O",    features, "-E",        layout,   "/proc/self/fd/0", NULL,
    };
    r = process_start(argv, (const int[]){fd, -1, -1}, 0, &pid, err);
    if (r < 0)
        return r;
    return process_finish(pid, "mke2fs", err);
}

/* The tables come on top of the size, and only mke2fs knows how large they are. */
static int format(int fd, const struct shape *shape, struct error *err)
{
    const uint64_t first_guess_blocks = 64;
    uint64_t wanted = howmany(MIN(shape->disk_bytes, LARGEST_BYTES), BLOCK_BYTES);
    uint64_t overhead = shape->inodes * INODE_BYTES / BLOCK_BYTES + first_guess_blocks;

    for (int attempt = 0; attempt < SIZING_ATTEMPTS; attempt++) {
        uint32_t found = 0;
        int r = run_mke2fs(fd, MAX(wanted, first_guess_blocks) + overhead, shape->inodes, err);
        if (r < 0)
            return r;
        if (read_exactly_at(fd, &found, sizeof(found), OVERHEAD_OFFSET) < 0)
            return err_sys(err, "read the new disk");
        if (le32toh(found) == overhead || found == 0)
            break;
        overhead = le32toh(found);
    }
    return 0;
}

static int put_blocks(void *blank, uint64_t offset, const uint8_t *data, size_t len)
{
    buffer_put_u64(blank, offset);
    buffer_put_u64(blank, len);
    buffer_put(blank, data, len);
    return 0;
}

/* Appends u64 the file's size, and then u64 offset, u64 length and bytes for all that is not zero.
 */
static int make_blank(const struct shape *shape, struct buffer *blank, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("blank", MFD_CLOEXEC);

    if (fd < 0)
        return err_sys(err, "create a buffer");
    int r = format(fd, shape, err);
    if (r < 0)
        return r;
    buffer_put_u64(blank, (uint64_t)lseek(fd, 0, SEEK_END));
    if (sparse_visit(fd, put_blocks, blank) < 0 || blank->failed)
        return err_sys(err, "read the new disk");
    return 0;
}

/* An empty disk has some tens of KiB of data, and formatting takes longer than a container's start.
 * Clients choose the sizes, so those share a few places in the cache. An entry begins with its
 * size.
 */
static int obtain_blank(const struct launch *launch, struct buffer *blank, struct error *err)
{
    static const char topic[] = "blank-disk-v1";
    const uint64_t size = launch->shape.disk_bytes;
    struct digest_hex key, sum = digest_of(&size, sizeof(size));

    sum.text[8] = '\0';
    snprintf(key.text, sizeof(key.text), "%lu", strtoul(sum.text, NULL, 16) % CACHED_SIZES);
    cache_load(launch->home, topic, &key, blank);
    struct cursor cached = cursor_over(blank->data, blank->len);
    if (cursor_u64(&cached) == size)
        return 0;
    blank->len = 0;
    buffer_put_u64(blank, size);
    int r = make_blank(&launch->shape, blank, err);
    if (r < 0)
        return r;
    cache_store(launch->home, topic, &key, blank);
    return 0;
}

static int write_blank(struct cursor blank, int fd)
{
    cursor_u64(&blank);
    if (ftruncate(fd, (off_t)cursor_u64(&blank)) < 0)
        return -1;
    while (!cursor_finished(&blank)) {
        uint64_t offset = cursor_u64(&blank), len = cursor_u64(&blank);
        const uint8_t *data = cursor_take(&blank, len);
        errno = EBADMSG;
        if (!data || write_all_at(fd, data, len, offset) < 0)
            return -1;
    }
    return 0;
}

static int create_file(struct launch *launch, struct error *err)
{
    launch->disk.kind = DISK_IMAGE;
    launch->disk.fd = openat(launch->home->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return launch->disk.fd < 0 ? err_sys(err, "create a disk in %s", launch->home->path) : 0;
}

int disk_image_create(struct launch *launch, struct error *err)
{
    AUTO_BUFFER struct buffer blank = {0};

    int r = obtain_blank(launch, &blank, err);
    if (r < 0)
        return err_wrap(err, r, "format the disk");
    r = create_file(launch, err);
    if (r < 0)
        return r;
    if (write_blank(cursor_over(blank.data, blank.len), launch->disk.fd) < 0)
        return err_sys(err, "write the disk");
    return 0;
}

int disk_image_load(struct launch *launch, struct error *err)
{
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, launch->state_dir);
    AUTO_CLOSE int saved = folder < 0 ? -1 : open_beneath(folder, SAVED_DISK_IMAGE, O_RDONLY);

    if (saved < 0)
        return err_sys(err, "open the saved disk");
    int r = create_file(launch, err);
    if (r < 0)
        return r;
    if (sparse_copy(saved, launch->disk.fd) < 0)
        return err_sys(err, "copy the saved disk");
    return 0;
}

int disk_image_save(const struct launch *launch, const char *folder, struct error *err)
{
    char path[PATH_MAX];

    if (launch->disk.kind != DISK_IMAGE)
        return 0;
    if (path_format(path, "%s/" SAVED_DISK_IMAGE, folder) < 0)
        return err_sys(err, "name the saved disk");
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || sparse_copy(launch->disk.fd, fd) < 0)
        return err_sys(err, "copy the disk");
    return 0;
}
