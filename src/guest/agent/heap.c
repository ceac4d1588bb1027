/* cloche-heap.so: moves the warm interpreter's heap into a file that its clones share.
 *
 * gVisor gives each restored sandbox its own copy of all anonymous memory, but maps a host's file
 * from the host's page cache. So before the snapshot worker.py has this library send its heap to
 * the host, and map the resulting file privately in the heap's place. That cannot be done in
 * Python, which changes the heap with every step.
 *
 * Only malloc's main heap and Python's arenas move. After MADV_DONTNEED a page has the file's bytes
 * again, and other allocators, such as jemalloc, count on zeros there.
 *
 * It is linked with no library, and takes the C library and Python from the process.
 */
#include "wire/protocol.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENAS_MAX 512
/* Python's allocator has a class of its own for each size up to this, in these steps. */
#define LARGEST_CLASS_BYTES 512
#define CLASS_STEP_BYTES 16
#define FILLER_BYTES_PER_CLASS (256 * KIB)
#define MOST_FILLERS 50000

/* Python's PyObjectArenaAllocator. */
struct arena_allocator {
    void *context;
    void *(*allocate)(void *context, size_t len);
    void (*release)(void *context, void *start, size_t len);
};

void PyObject_GetArenaAllocator(struct arena_allocator *allocator);
void PyObject_SetArenaAllocator(struct arena_allocator *allocator);
void *PyObject_Malloc(size_t len);

struct region {
    char *start;
    size_t len;
};

void heap_fill_holes(void);
int heap_share(int host_fd, int agent_fd, char *malloc_start, const struct region *spared);

static struct arena_allocator pythons;
static struct region regions[ARENAS_MAX + 1]; /* the arenas, and at last malloc's heap */
static size_t region_count;

static void *allocate_arena(void *context, size_t len)
{
    void *start = pythons.allocate(context, len);

    if (start && region_count < ARENAS_MAX)
        regions[region_count++] = (struct region){start, len};
    return start;
}

static void release_arena(void *context, void *start, size_t len)
{
    for (size_t i = 0; i < region_count; i++) {
        if (regions[i].start == start)
            regions[i] = regions[--region_count];
    }
    pythons.release(context, start, len);
}

/* For as long as it is loaded, it notes where Python puts its arenas. */
__attribute__((constructor)) static void follow_arenas(void)
{
    PyObject_GetArenaAllocator(&pythons);
    PyObject_SetArenaAllocator(
        &(struct arena_allocator){pythons.context, allocate_arena, release_arena});
}

__attribute__((destructor)) static void leave_arenas(void)
{
    PyObject_SetArenaAllocator(&pythons);
}

/* Free blocks lie all over the heap, and a clone would copy a page for each one that it used. */
void heap_fill_holes(void)
{
    static void *volatile filler;

    for (size_t len = CLASS_STEP_BYTES; len <= LARGEST_CLASS_BYTES; len += CLASS_STEP_BYTES) {
        for (size_t i = 0; i < FILLER_BYTES_PER_CLASS / len; i++)
            filler = PyObject_Malloc(len);
    }
    /* malloc has no hole of a size once it asks the kernel for more. */
    for (size_t len = 4 * KIB; len >= CLASS_STEP_BYTES; len /= 4) {
        const void *end = sbrk(0);
        for (size_t i = 0; i < MOST_FILLERS && sbrk(0) == end; i++)
            filler = malloc(len);
    }
    (void)filler;
}

static int send_regions(int fd)
{
    size_t room = HEAP_MAX_BYTES;

    for (struct region *region = regions; region < regions + region_count; region++) {
        region->len = MIN(region->len, room);
        room -= region->len;
        for (size_t sent = 0; sent < region->len;) {
            ssize_t n = write(fd, region->start + sent, region->len - sent);
            if (n < 0)
                return -1;
            sent += (size_t)n;
        }
    }
    return close(fd);
}

static int map_regions(void)
{
    AUTO_CLOSE int fd = open(GUEST_HEAP, O_RDONLY | O_CLOEXEC);
    off_t offset = 0;

    if (fd < 0)
        return -1;
    for (const struct region *region = regions; region < regions + region_count; region++) {
        if (region->len > 0 && mmap(region->start, region->len, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_FIXED, fd, offset) == MAP_FAILED)
            return -1;
        offset += (off_t)region->len;
    }
    return 0;
}

/* Sends the heap to `host_fd` and closes that, waits for a packet from the agent, and maps the
 * file. Then makes the `spared` regions executable, up to an empty one; worker.py says why. The
 * process must have one thread. Returns -1 and sets errno on failure, and the process must exit. */
int heap_share(int host_fd, int agent_fd, char *malloc_start, const struct region *spared)
{
    const size_t page_mask = (size_t)getpagesize() - 1;
    uint32_t packet;

    if (malloc_start)
        regions[region_count++] =
            (struct region){malloc_start, (size_t)((char *)sbrk(0) - malloc_start) & ~page_mask};
    if (send_regions(host_fd) < 0 || read(agent_fd, &packet, sizeof(packet)) <= 0)
        return -1;
    if (map_regions() < 0)
        return -1;
    for (; spared->len > 0; spared++)
        mprotect(spared->start, spared->len, PROT_READ | PROT_WRITE | PROT_EXEC);
    return 0;
}
