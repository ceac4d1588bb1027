#include "vmm/boot.h"

#include "base/io.h"
#include "vmm/acpi.h"

#include <elf.h>

#define PVH_MAGIC 0x336ec578
#define NOTE_PVH_ENTRY 18
#define MAX_NOTE_BYTES (16 * KIB)
#define BASE_RAM_END UINT64_C(0x9fc00) /* from here to 1 MiB a PC has firmware */
#define REGION_RAM 1

struct region {
    uint64_t address;
    uint64_t size;
    uint32_t type;
    uint32_t reserved;
};

/* Xen's hvm_start_info, version 1, followed by all that it points to. */
struct start_info {
    uint32_t magic;
    uint32_t version;
    uint32_t flags;
    uint32_t module_count;
    uint64_t modules_address;
    uint64_t arguments_address;
    uint64_t acpi_address;
    uint64_t regions_address;
    uint32_t region_count;
    uint32_t reserved;

    struct {
        uint64_t address;
        uint64_t size;
        uint64_t unused[2];
    } initramfs;
    struct region regions[1 + MEMORY_BANKS];
    char arguments[2048];
};

#define ADDRESS_OF(member) (BOOT_INFO_ADDRESS + offsetof(struct start_info, member))

/* Returns 0 if the notes name none. */
static uint32_t find_entry(int fd, const Elf64_Phdr *segment)
{
    uint8_t bytes[MAX_NOTE_BYTES] = {0};
    struct cursor notes = cursor_over(bytes, MIN(segment->p_filesz, sizeof(bytes)));

    if (read_exactly_at(fd, bytes, notes.len, segment->p_offset) < 0)
        return 0;
    while (!notes.failed) {
        size_t name_len = cursor_u32(&notes), body_len = cursor_u32(&notes);
        uint32_t type = cursor_u32(&notes);
        const uint8_t *name = cursor_take(&notes, roundup(name_len, 4));
        if (name && name_len == sizeof("Xen") && memcmp(name, "Xen", name_len) == 0 &&
            type == NOTE_PVH_ENTRY)
            return cursor_u32(&notes);
        cursor_take(&notes, roundup(body_len, 4));
    }
    return 0;
}

/* The kernel must end below `limit`. */
static int load_kernel(const struct memory *memory, int fd, uint64_t limit, uint32_t *ret_entry,
                       struct error *err)
{
    uint32_t entry = 0;
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (read_exactly_at(fd, &header, sizeof(header), 0) < 0 ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_X86_64 ||
        header.e_phentsize != sizeof(segment))
        return err_set(err, -ENOEXEC, "the kernel is not an ELF file for x86-64");

    for (size_t i = 0; i < header.e_phnum; i++) {
        if (read_exactly_at(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment)) <
            0)
            return err_sys(err, "read the kernel");
        if (segment.p_type == PT_NOTE && !entry)
            entry = find_entry(fd, &segment);
        if (segment.p_type != PT_LOAD)
            continue;

        void *place = memory_at(memory, segment.p_paddr, segment.p_memsz);
        if (!place || segment.p_filesz > segment.p_memsz || segment.p_paddr < MIB ||
            segment.p_paddr + segment.p_memsz > limit)
            return err_set(err, -ENOMEM, "the kernel does not fit in the guest's RAM");
        if (read_exactly_at(fd, place, segment.p_filesz, segment.p_offset) < 0)
            return err_sys(err, "read the kernel");
    }
    if (!entry)
        return err_set(err, -ENOEXEC, "the kernel has no PVH entry point (CONFIG_PVH)");
    *ret_entry = entry;
    return 0;
}

/* At the top of the low RAM, out of the kernel's way. */
static int load_initramfs(const struct memory *memory, int fd, struct start_info *info,
                          struct error *err)
{
    uint64_t size = (uint64_t)lseek(fd, 0, SEEK_END);
    uint64_t address = (memory_bank(memory, 0).size - size) & ~(PAGE_BYTES - 1);
    void *place = memory_at(memory, address, size);

    if (!place)
        return err_set(err, -ENOMEM, "the initramfs does not fit in the guest's RAM");
    if (read_exactly_at(fd, place, size, 0) < 0)
        return err_sys(err, "read the initramfs");
    info->initramfs.address = address;
    info->initramfs.size = size;
    return 0;
}

int boot_load(const struct memory *memory, const struct boot *boot, uint32_t *ret_entry,
              struct error *err)
{
    struct memory_bank low = memory_bank(memory, 0), high = memory_bank(memory, 1);
    struct start_info *info = memory_at(memory, BOOT_INFO_ADDRESS, sizeof(*info));

    if (!info || strlen(boot->arguments) >= sizeof(info->arguments))
        return err_set(err, -E2BIG, "the kernel's command line is too long");
    *info = (struct start_info){
        .magic = PVH_MAGIC,
        .version = 1,
        .module_count = 1,
        .modules_address = ADDRESS_OF(initramfs),
        .arguments_address = ADDRESS_OF(arguments),
        .acpi_address = ACPI_ADDRESS,
        .regions_address = ADDRESS_OF(regions),
        .region_count = high.size > 0 ? 3 : 2,
        .regions = {{0, BASE_RAM_END, REGION_RAM, 0},
                    {MIB, low.size - MIB, REGION_RAM, 0},
                    {high.address, high.size, REGION_RAM, 0}},
    };
    memcpy(info->arguments, boot->arguments, strlen(boot->arguments));

    int r = load_initramfs(memory, boot->initramfs_fd, info, err);
    if (r < 0)
        return r;
    r = load_kernel(memory, boot->kernel_fd, info->initramfs.address, ret_entry, err);
    if (r < 0)
        return r;
    return acpi_write(memory, boot->cpus, err);
}
