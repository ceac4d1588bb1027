#include "vmm/working_set.h"

#include "base/io.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#define MAGIC UINT64_C(0x5357454843304c43) /* "CL0CHEWS" */

#ifndef KVM_PRE_FAULT_MEMORY /* headers older than Linux 6.11 */
struct kvm_pre_fault_memory {
    uint64_t gpa;
    uint64_t size;
    uint64_t flags;
    uint64_t padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#define KVM_CAP_PRE_FAULT_MEMORY 236
#endif

enum use {
    UNTOUCHED,
    READ,
    WRITTEN,
};

int working_set_decode(struct cursor *cur, uint64_t memory_bytes, page_run_fn visit, void *context,
                       struct error *err)
{
    uint64_t pages = 0;

    if (cursor_u64(cur) != MAGIC || cursor_u32(cur) != WORKING_SET_VERSION)
        return err_set(err, -EBADMSG, "the working set is not of format %d", WORKING_SET_VERSION);
    while (cursor_left(cur) > 0) {
        struct page_run run;
        run.first = cursor_u32(cur);
        run.count = cursor_u32(cur);
        run.written = cursor_u32(cur) != 0;
        pages += run.count;
        if (cur->failed || run.count == 0 || pages > WORKING_SET_MAX_PAGES ||
            (uint64_t)run.first + run.count > memory_bytes / PAGE_BYTES)
            return err_set(err, -EBADMSG, "the working set is damaged");
        visit(context, &run);
    }
    return 0;
}

struct prefault {
    const struct vm *vm;
    bool in_kvm; /* Linux 6.11 and later can fill KVM's own page tables too */
};

static void prefault_run(void *context, const struct page_run *run)
{
    const struct prefault *prefault = context;
    const struct vm *vm = prefault->vm;
    uint64_t offset = run->first * PAGE_BYTES, size = run->count * PAGE_BYTES;
    struct kvm_pre_fault_memory range = {.gpa = memory_address(offset), .size = size};

    if (run->written || !prefault->in_kvm)
        madvise(vm->memory.base + offset, size,
                run->written ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    if (prefault->in_kvm)
        ioctl(vm->vcpus[0].fd, KVM_PRE_FAULT_MEMORY, &range);
}

int working_set_prefault(const struct vm *vm, int fd, struct error *err)
{
    struct prefault prefault = {vm,
                                ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_PRE_FAULT_MEMORY) > 0};
    AUTO_BUFFER struct buffer file = {0};

    if (read_all(fd, &file, WORKING_SET_MAX_BYTES) < 0)
        return err_sys(err, "read the working set");
    struct cursor cur = cursor_over(file.data, file.len);
    return working_set_decode(&cur, vm->memory.size, prefault_run, &prefault, err);
}

int working_set_begin(const struct vm *vm, int memory_fd, struct error *err)
{
    /* No reading ahead and no huge pages, or a page's neighbours would seem to be used too. */
    if (fdatasync(memory_fd) < 0 || madvise(vm->memory.base, vm->memory.size, MADV_RANDOM) < 0)
        return err_sys(err, "prepare to record the working set");
    madvise(vm->memory.base, vm->memory.size, MADV_NOHUGEPAGE);
    posix_fadvise(memory_fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

/* Fills `uses` with an enum use for each page. */
static int find_uses(const struct vm *vm, uint8_t *uses, struct error *err)
{
    size_t pages = vm->memory.size / PAGE_BYTES, read = 0;
    AUTO_FREE uint64_t *written = calloc(pages / 64, sizeof(*written));

    if (!written || mincore(vm->memory.base, vm->memory.size, uses) < 0)
        return err_sys(err, "find the pages that were read");
    for (unsigned slot = 0; slot < MEMORY_BANKS; slot++) {
        struct memory_bank bank = memory_bank(&vm->memory, slot);
        struct kvm_dirty_log log = {slot, .dirty_bitmap = written + bank.offset / PAGE_BYTES / 64};
        if (bank.size > 0 && ioctl(vm->fd, KVM_GET_DIRTY_LOG, &log) < 0)
            return err_sys(err, "find the pages that were written");
    }

    for (size_t page = 0; page < pages; page++)
        read += uses[page] & 1;
    /* On tmpfs, for one, the cache cannot be emptied, and so tells nothing. */
    bool reads_known = read <= WORKING_SET_MAX_PAGES;
    for (size_t page = 0; page < pages; page++) {
        bool was_read = reads_known && uses[page] & 1;
        uses[page] = written[page / 64] >> page % 64 & 1 ? WRITTEN : was_read ? READ : UNTOUCHED;
    }
    return 0;
}

int working_set_save(const struct vm *vm, int fd, struct error *err)
{
    size_t pages = vm->memory.size / PAGE_BYTES, room = WORKING_SET_MAX_PAGES;
    AUTO_FREE uint8_t *uses = malloc(pages);
    AUTO_BUFFER struct buffer file = {0};

    int r = uses ? find_uses(vm, uses, err) : err_set(err, -ENOMEM, "out of memory");
    if (r < 0)
        return r;

    buffer_put_u64(&file, MAGIC);
    buffer_put_u32(&file, WORKING_SET_VERSION);
    for (size_t first = 0, count; first < pages && room > 0; first += count) {
        for (count = 1;
             first + count < pages && count < room && uses[first + count] == uses[first];)
            count++;
        if (uses[first] == UNTOUCHED)
            continue;
        buffer_put_u32(&file, (uint32_t)first);
        buffer_put_u32(&file, (uint32_t)count);
        buffer_put_u32(&file, uses[first] == WRITTEN);
        room -= count;
    }
    if (file.failed || write_all_at(fd, file.data, file.len, 0) < 0)
        return err_sys(err, "write the working set");
    return 0;
}
