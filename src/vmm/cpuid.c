/* Leaves and bits are those of Intel's SDM, volume 2A, and AMD's APM, volume 3, appendix E. */
#include "vmm/cpuid.h"

#include <asm/kvm_para.h>
#include <sys/ioctl.h>

#define BIT(n) (UINT32_C(1) << (n))
#define ALL UINT32_MAX

#define LEAF_VENDOR 0
#define LEAF_FEATURES 1
#define LEAF_CACHES 4
#define LEAF_MORE_FEATURES 7
#define LEAF_COUNTERS 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_TOPOLOGY_2 0x1f
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_SVM 0x8000000a
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_COUNTERS 0x80000022

#define TSC_DEADLINE BIT(24)
#define HYPERVISOR BIT(31)
#define MANY_CORES BIT(28)
#define MACHINE_CHECK_AND_MTRR (BIT(7) | BIT(12) | BIT(14))
#define KVM_FEATURES                                                 \
    (BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_NOP_IO_DELAY) | \
     BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT))

/* Bits of eax, ebx, ecx and edx. */
struct leaf_bits {
    uint32_t leaf;
    uint32_t subleaf;
    uint32_t bits[4];
};

static const struct leaf_bits hidden[] = {
    /* ecx: MONITOR, VMX, performance capabilities. */
    {LEAF_FEATURES, 0, {0, 0, BIT(3) | BIT(5) | BIT(15), MACHINE_CHECK_AND_MTRR}},
    /* ebx: SGX, processor trace. ecx: shadow stacks, SGX launch control.
     * edx: branch records, indirect branch tracking, AMX. */
    {LEAF_MORE_FEATURES,
     0,
     {0, BIT(2) | BIT(25), BIT(7) | BIT(30), BIT(19) | BIT(20) | BIT(22) | BIT(24) | BIT(25)}},
    {LEAF_COUNTERS, 0, {ALL, ALL, ALL, ALL}},
    {KVM_CPUID_FEATURES, 0, {~KVM_FEATURES, ALL, ALL, ALL}},
    /* ecx: SVM, topology extensions, performance counters. */
    {LEAF_AMD_FEATURES, 0, {0, 0, BIT(2) | BIT(22) | BIT(23), MACHINE_CHECK_AND_MTRR}},
    {LEAF_AMD_SVM, 0, {ALL, ALL, ALL, ALL}},
    {LEAF_AMD_TOPOLOGY, 0, {ALL, ALL, ALL, ALL}},
    {LEAF_AMD_COUNTERS, 0, {ALL, ALL, ALL, ALL}},
};

/* Not the leaves that describe caches, which differ between the cores of one hybrid processor. */
static const struct leaf_bits significant[] = {
    {LEAF_VENDOR, 0, {ALL, ALL, ALL, ALL}},        {LEAF_FEATURES, 0, {ALL, 0, ALL, ALL}},
    {LEAF_MORE_FEATURES, 0, {ALL, ALL, ALL, ALL}}, {LEAF_MORE_FEATURES, 1, {ALL, 0, 0, ALL}},
    {LEAF_XSAVE, 0, {ALL, 0, ALL, ALL}},           {LEAF_XSAVE, 1, {ALL, 0, ALL, 0}},
    {LEAF_AMD_FEATURES, 0, {0, 0, ALL, ALL}},      {LEAF_AMD_SIZES, 0, {ALL, ALL, 0, 0}},
};

static struct kvm_cpuid_entry2 *find(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf)
{
    for (uint32_t i = 0; i < cpuid->count; i++) {
        if (cpuid->entries[i].function == leaf && cpuid->entries[i].index == subleaf)
            return (struct kvm_cpuid_entry2 *)&cpuid->entries[i];
    }
    return NULL;
}

static void hide(struct cpuid *cpuid, const struct leaf_bits *rule)
{
    struct kvm_cpuid_entry2 *entry = find(cpuid, rule->leaf, rule->subleaf);

    if (entry) {
        entry->eax &= ~rule->bits[0];
        entry->ebx &= ~rule->bits[1];
        entry->ecx &= ~rule->bits[2];
        entry->edx &= ~rule->bits[3];
    }
}

static void add_topology_level(struct cpuid *cpuid, uint32_t level, uint32_t id_bits, uint32_t cpus)
{
    cpuid->entries[cpuid->count++] = (struct kvm_cpuid_entry2){
        .function = LEAF_TOPOLOGY,
        .index = level,
        .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
        .eax = id_bits,
        .ebx = cpus,
        .ecx = (level + 1) << 8 | level, /* its type: threads, then cores */
    };
}

static void describe_topology(struct cpuid *cpuid, uint32_t cpus)
{
    uint32_t id_bits = cpus > 1 ? 32 - (uint32_t)__builtin_clz(cpus - 1) : 0, kept = 0;

    for (uint32_t i = 0; i < cpuid->count; i++) {
        struct kvm_cpuid_entry2 entry = cpuid->entries[i];
        bool is_last_cache = (entry.eax >> 5 & 7) == 3;

        if (entry.function == LEAF_FEATURES) {
            entry.ebx = (entry.ebx & 0xffff) | cpus << 16;
            entry.ecx |= TSC_DEADLINE | HYPERVISOR;
            entry.edx = (entry.edx & ~MANY_CORES) | (cpus > 1 ? MANY_CORES : 0);
        }
        if (entry.function == LEAF_CACHES && entry.eax != 0)
            entry.eax = (entry.eax & 0x3fff) | (is_last_cache ? cpus - 1 : 0) << 14 |
                        (MIN(cpus, 64) - 1) << 26;
        if (entry.function == LEAF_AMD_SIZES)
            entry.ecx = id_bits << 12 | (cpus - 1);
        if (entry.function != LEAF_TOPOLOGY && entry.function != LEAF_TOPOLOGY_2)
            cpuid->entries[kept++] = entry;
    }
    cpuid->count = kept;
    add_topology_level(cpuid, 0, 0, 1);
    add_topology_level(cpuid, 1, id_bits, cpus);
}

int cpuid_init(struct cpuid *cpuid, int kvm_fd, unsigned cpus, struct error *err)
{
    cpuid->count = CPUID_MAX_ENTRIES - 2; /* leaves room for the topology */
    if (ioctl(kvm_fd, KVM_GET_SUPPORTED_CPUID, cpuid) < 0)
        return err_sys(err, "ask KVM for the processor's features");
    for (size_t i = 0; i < ARRAY_LEN(hidden); i++)
        hide(cpuid, &hidden[i]);
    describe_topology(cpuid, cpus);
    return 0;
}

void cpuid_set_id(struct cpuid *cpuid, unsigned id)
{
    for (uint32_t i = 0; i < cpuid->count; i++) {
        struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];
        if (entry->function == LEAF_FEATURES)
            entry->ebx = (entry->ebx & 0xffffff) | id << 24;
        if (entry->function == LEAF_TOPOLOGY)
            entry->edx = id;
    }
}

struct cpuid_signature cpuid_signature(const struct cpuid *cpuid)
{
    struct cpuid_signature signature = {0};
    size_t used = 0;

    for (const struct leaf_bits *rule = significant; rule < significant + ARRAY_LEN(significant);
         rule++) {
        const struct kvm_cpuid_entry2 *found = find(cpuid, rule->leaf, rule->subleaf);
        struct kvm_cpuid_entry2 entry = found ? *found : (struct kvm_cpuid_entry2){0};
        const uint32_t values[] = {entry.eax, entry.ebx, entry.ecx, entry.edx};

        for (size_t i = 0; i < ARRAY_LEN(values); i++) {
            if (rule->bits[i] && used < CPUID_SIGNATURE_WORDS)
                signature.words[used++] = values[i] & rule->bits[i];
        }
    }
    return signature;
}
