#include "vmm/acpi.h"

#include "base/buffer.h"
#include "vmm/bus.h"

#define LOCAL_APIC_ADDRESS 0xfee00000
#define IO_APIC_ADDRESS 0xfec00000
#define OEM "CLOCHE"

#define PUT_BYTES(buf, ...) \
    buffer_put(buf, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

struct __attribute__((packed)) root_pointer {
    char signature[8];
    uint8_t checksum; /* of the fields before `length` */
    char oem[6];
    uint8_t revision;
    uint32_t rsdt;
    uint32_t length;
    uint64_t xsdt;
    uint8_t whole_checksum;
    uint8_t reserved[3];
};

struct table_header {
    char signature[4];
    uint32_t length;
    uint8_t revision;
    uint8_t checksum;
    char oem[6];
    char oem_table[8];
    uint32_t oem_revision;
    uint32_t creator[2];
};

/* The fields that a machine with no fixed hardware needs, at their places after the header. */
struct __attribute__((packed)) fadt {
    uint8_t before_boot_flags[73];
    uint16_t boot_flags;
    uint8_t before_flags;
    uint32_t flags;
    uint8_t before_dsdt[24];
    uint64_t dsdt;
    uint8_t rest[128];
};

enum {
    BOOT_NO_VGA = 1 << 2,
    BOOT_NO_CMOS_CLOCK = 1 << 5,
    FADT_NO_FIXED_BUTTONS = 3 << 4,
    FADT_HARDWARE_REDUCED = 1 << 20,

    MADT_LOCAL_APIC = 0,
    MADT_IO_APIC = 1,

    AML_NAME = 0x08,
    AML_BYTE = 0x0a,
    AML_STRING = 0x0d,
    AML_BUFFER = 0x11,
    AML_TWO_NAMES = 0x2e,
    AML_EXTENDED = 0x5b,
    AML_DEVICE = 0x82,

    RESOURCE_END = 0x79,
    RESOURCE_MEMORY = 0x86,
    RESOURCE_INTERRUPT = 0x89,
    MEMORY_WRITABLE = 1,
    INTERRUPT_EDGE_CONSUMER = 3,
};

static uint8_t checksum(uint8_t sum, const void *data, size_t len)
{
    for (size_t i = 0; i < len; i++)
        sum -= ((const uint8_t *)data)[i];
    return sum;
}

static void put_and_empty(struct buffer *buf, struct buffer *contents)
{
    buffer_put(buf, contents->data, contents->len);
    buf->failed |= contents->failed;
    contents->len = 0;
}

/* Returns the table's address, and leaves `body` empty for the next. */
static uint64_t put_table(struct buffer *all, const char *signature, uint8_t revision,
                          struct buffer *body)
{
    uint64_t address = ACPI_ADDRESS + all->len;
    struct table_header header = {
        .length = (uint32_t)(sizeof(header) + body->len),
        .revision = revision,
        .oem = OEM,
        .oem_table = OEM "VM",
    };

    memcpy(header.signature, signature, sizeof(header.signature));
    header.checksum = checksum(checksum(0, &header, sizeof(header)), body->data, body->len);
    buffer_put(all, &header, sizeof(header));
    put_and_empty(all, body);
    return address;
}

/* The length counts its own two bytes. */
static void put_package(struct buffer *buf, struct buffer *contents)
{
    size_t len = contents->len + 2;

    PUT_BYTES(buf, 0x40 | (len & 0xf), len >> 4);
    put_and_empty(buf, contents);
}

/* Device (\_SB.VIOn) { Name (_HID, "LNRO0005") Name (_UID, n) Name (_CRS, ...) } */
static void put_device(struct buffer *buf, enum device device)
{
    const uint8_t resource_bytes = 12 + 9 + 2;
    AUTO_BUFFER struct buffer resources = {0};
    AUTO_BUFFER struct buffer names = {0};

    PUT_BYTES(&resources, AML_BYTE, resource_bytes, RESOURCE_MEMORY, 9, 0, MEMORY_WRITABLE);
    buffer_put_u32(&resources, DEVICE_ADDRESS(device));
    buffer_put_u32(&resources, PAGE_BYTES);
    PUT_BYTES(&resources, RESOURCE_INTERRUPT, 6, 0, INTERRUPT_EDGE_CONSUMER, 1);
    buffer_put_u32(&resources, DEVICE_LINE(device));
    PUT_BYTES(&resources, RESOURCE_END, 0);

    PUT_BYTES(&names, '\\', AML_TWO_NAMES, '_', 'S', 'B', '_', 'V', 'I', 'O', '0' + device);
    PUT_BYTES(&names, AML_NAME, '_', 'H', 'I', 'D', AML_STRING);
    buffer_put(&names, "LNRO0005", sizeof("LNRO0005")); /* what virtio_mmio binds to */
    PUT_BYTES(&names, AML_NAME, '_', 'U', 'I', 'D', AML_BYTE, device);
    PUT_BYTES(&names, AML_NAME, '_', 'C', 'R', 'S', AML_BUFFER);
    put_package(&names, &resources);

    PUT_BYTES(buf, AML_EXTENDED, AML_DEVICE);
    put_package(buf, &names);
}

static void put_interrupt_controllers(struct buffer *buf, unsigned cpus)
{
    buffer_put_u32(buf, LOCAL_APIC_ADDRESS);
    buffer_put_u32(buf, 0); /* no legacy controller */
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        PUT_BYTES(buf, MADT_LOCAL_APIC, 8, cpu, cpu);
        buffer_put_u32(buf, 1); /* enabled */
    }
    PUT_BYTES(buf, MADT_IO_APIC, 12, 0, 0);
    buffer_put_u32(buf, IO_APIC_ADDRESS);
    buffer_put_u32(buf, 0); /* its first line */
}

int acpi_write(const struct memory *memory, unsigned cpus, struct error *err)
{
    struct root_pointer root = {"RSD PTR ", .oem = OEM, .revision = 2, .length = sizeof(root)};
    struct fadt fadt = {
        .boot_flags = BOOT_NO_VGA | BOOT_NO_CMOS_CLOCK,
        .flags = FADT_NO_FIXED_BUTTONS | FADT_HARDWARE_REDUCED,
    };
    AUTO_BUFFER struct buffer all = {0};
    AUTO_BUFFER struct buffer body = {0};
    AUTO_BUFFER struct buffer index = {0};

    buffer_put(&all, &root, sizeof(root)); /* holds its place */
    for (enum device device = 0; device < DEVICE_COUNT; device++)
        put_device(&body, device);
    fadt.dsdt = put_table(&all, "DSDT", 2, &body);
    buffer_put(&body, &fadt, sizeof(fadt));
    buffer_put_u64(&index, put_table(&all, "FACP", 6, &body));
    put_interrupt_controllers(&body, cpus);
    buffer_put_u64(&index, put_table(&all, "APIC", 4, &body));
    root.xsdt = put_table(&all, "XSDT", 1, &index);
    root.checksum = checksum(0, &root, offsetof(struct root_pointer, length));
    root.whole_checksum = checksum(0, &root, sizeof(root));

    uint8_t *place = memory_at(memory, ACPI_ADDRESS, all.len);
    if (all.failed || !place)
        return err_set(err, -ENOMEM, "no memory for the ACPI tables");
    memcpy(place, all.data, all.len);
    memcpy(place, &root, sizeof(root));
    return 0;
}
