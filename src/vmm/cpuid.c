/* Leaves and bits are those of Intel's SDM, volume 2A, and AMD's APM, volume 3, appendix E. */
#include "vmm/cpuid.h"

#include <asm/kvm_para.h>
#include <sys/ioctl.h>

#define BIT(n) (UINT32_C(1) << (n))
#define BITS(low, high) (ALL >> (31 - (high)) & ALL << (low))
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

enum {
    EAX,
    EBX,
    ECX,
    EDX,
};

/* Bits of each of those. */
struct leaf_bits {
    uint32_t leaf;
    uint32_t subleaf;
    uint32_t bits[4];
};

static const struct leaf_bits hidden[] = {
    /* ecx: MONITOR, VMX, performance capabilities. */
    {LEAF_FEATURES, 0, {0, 0, BIT(3) | BIT(5) | BIT(15), MACHINE_CHECK_AND_MTRR}},
    /* ebx: SGX, processor trace. ecx: WAITPKG, with which a guest could keep a core asleep; shadow
     * stacks; SGX launch control.
     * edx: branch records, indirect branch tracking, AMX. */
    {LEAF_MORE_FEATURES,
     0,
     {0, BIT(2) | BIT(25), BIT(5) | BIT(7) | BIT(30),
      BIT(19) | BIT(20) | BIT(22) | BIT(24) | BIT(25)}},
    {LEAF_COUNTERS, 0, {ALL, ALL, ALL, ALL}},
    {KVM_CPUID_FEATURES, 0, {~KVM_FEATURES, ALL, ALL, ALL}},
    /* ecx: SVM, topology extensions, performance counters. */
    {LEAF_AMD_FEATURES, 0, {0, 0, BIT(2) | BIT(22) | BIT(23), MACHINE_CHECK_AND_MTRR}},
    {LEAF_AMD_SVM, 0, {ALL, ALL, ALL, ALL}},
    {LEAF_AMD_TOPOLOGY, 0, {ALL, ALL, ALL, ALL}},
    {LEAF_AMD_COUNTERS, 0, {ALL, ALL, ALL, ALL}},
};

/* The words of a signature, in the order in which they are stored. `needed` is what a guest that
 * has seen it cannot do without: instruction sets, paging modes and XSAVE components. The other
 * bits are counts, hints and mitigations, which change even between point releases of the host's
 * kernel. */
static const struct word {
    uint32_t leaf, subleaf, reg, needed;
} words[] = {
    {LEAF_VENDOR, 0, EAX, 0},
    {LEAF_VENDOR, 0, EBX, 0},
    {LEAF_VENDOR, 0, ECX, 0},
    {LEAF_VENDOR, 0, EDX, 0},
    {LEAF_FEATURES, 0, EAX, 0},
    /* SSE3 to SSE4.2, PCLMUL, FMA, CX16, PCID, MOVBE, POPCNT, AES, XSAVE, AVX, F16C, RDRAND. */
    {LEAF_FEATURES, 0, ECX,
     BITS(0, 1) | BIT(9) | BITS(12, 13) | BIT(17) | BITS(19, 20) | BITS(22, 23) | BITS(25, 26) |
         BITS(28, 30)},
    /* FPU to CX8, SYSENTER, PGE, CMOV, PAT, CLFLUSH, MMX to SSE2. */
    {LEAF_FEATURES, 0, EDX,
     BITS(0, 6) | BIT(8) | BIT(11) | BIT(13) | BITS(15, 16) | BIT(19) | BITS(23, 26)},
    {LEAF_MORE_FEATURES, 0, EAX, 0},
    /* FSGSBASE, BMI, AVX2, SMEP, INVPCID, RTM, AVX-512, RDSEED, ADX, SMAP, CLFLUSHOPT, CLWB, SHA.
     */
    {LEAF_MORE_FEATURES, 0, EBX,
     BIT(0) | BIT(3) | BIT(5) | BITS(7, 8) | BITS(10, 11) | BITS(16, 21) | BITS(23, 24) |
         BITS(26, 31)},
    /* More of AVX-512, UMIP, PKU, WAITPKG, GFNI, VAES, VPCLMUL, LA57, RDPID, MOVDIR. */
    {LEAF_MORE_FEATURES, 0, ECX,
     BITS(1, 3) | BITS(5, 6) | BITS(8, 12) | BIT(14) | BIT(16) | BIT(22) | BITS(27, 28)},
    /* More of AVX-512, SERIALIZE, TSXLDTRK. */
    {LEAF_MORE_FEATURES, 0, EDX, BITS(2, 3) | BIT(8) | BIT(14) | BIT(16) | BIT(23)},
    /* SHA512, SM3, SM4, VNNI, BF16, CMPCCXADD, FRED, LKGS, WRMSRNS, IFMA, LAM, MOVRS. */
    {LEAF_MORE_FEATURES, 1, EAX,
     BITS(0, 2) | BITS(4, 5) | BIT(7) | BITS(17, 19) | BIT(23) | BIT(26) | BIT(31)},
    /* More of VNNI, NE-CONVERT, AVX10, APX. */
    {LEAF_MORE_FEATURES, 1, EDX, BITS(4, 5) | BIT(10) | BIT(19) | BIT(21)},
    {LEAF_XSAVE, 0, EAX, ALL},
    {LEAF_XSAVE, 0, ECX, 0},
    {LEAF_XSAVE, 0, EDX, ALL},
    /* XSAVEOPT, XSAVEC, XGETBV1, XSAVES. */
    {LEAF_XSAVE, 1, EAX, BITS(0, 3)},
    /* The kernel's own components, each of which belongs to a feature that is hidden. */
    {LEAF_XSAVE, 1, ECX, 0},
    /* LAHF, LZCNT, SSE4A, misaligned SSE, PREFETCHW, XOP, FMA4, TBM. */
    {LEAF_AMD_FEATURES, 0, ECX, BIT(0) | BITS(5, 8) | BIT(11) | BIT(16) | BIT(21)},
    /* SYSCALL, NX, AMD's MMX, 1 GiB pages, RDTSCP, long mode, 3DNow. */
    {LEAF_AMD_FEATURES, 0, EDX, BIT(11) | BIT(20) | BIT(22) | BITS(26, 27) | BITS(29, 31)},
    {LEAF_AMD_SIZES, 0, EAX, 0},
    /* CLZERO. */
    {LEAF_AMD_SIZES, 0, EBX, BIT(0)},
};

_Static_assert(ARRAY_LEN(words) <= CPUID_SIGNATURE_WORDS, "a new layout needs a new STATE_VERSION");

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

static uint32_t *place_of(struct kvm_cpuid_entry2 *entry, const struct word *word)
{
    uint32_t *const places[] = {&entry->eax, &entry->ebx, &entry->ecx, &entry->edx};

    return places[word->reg];
}

static uint32_t read_word(const struct cpuid *cpuid, const struct word *word)
{
    struct kvm_cpuid_entry2 *entry = find(cpuid, word->leaf, word->subleaf);

    return entry ? *place_of(entry, word) : 0;
}

static void write_word(struct cpuid *cpuid, const struct word *word, uint32_t value)
{
    struct kvm_cpuid_entry2 *entry = find(cpuid, word->leaf, word->subleaf);

    if (!entry && value != 0) {
        bool has_subleaves = word->leaf == LEAF_MORE_FEATURES || word->leaf == LEAF_XSAVE;
        entry = &cpuid->entries[cpuid->count++];
        *entry =
            (struct kvm_cpuid_entry2){word->leaf, word->subleaf,
                                      .flags = has_subleaves ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0};
    }
    if (entry)
        *place_of(entry, word) = value;
}

static int check_support(const struct cpuid *host, const struct cpuid_signature *saved,
                         struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        const struct word *word = &words[i];
        uint32_t offered = read_word(host, word),
                 missing = saved->words[i] & word->needed & ~offered;
        if (word->leaf == LEAF_VENDOR && word->reg != EAX && saved->words[i] != offered)
            return err_set(err, -ENOEXEC,
                           "it was saved on another maker's processor; resume it on one of those");
        if (missing)
            return err_set(
                err, -ENOEXEC,
                "it was saved on a processor with %s that this host lacks (CPUID %#x.%u, e%cx, "
                "bit %d); resume it on a host like the one that saved it",
                word->leaf == LEAF_XSAVE && word->subleaf == 0 ? "an XSAVE component"
                                                               : "an instruction set",
                word->leaf, word->subleaf, 'a' + word->reg, __builtin_ctz(missing));
    }
    return 0;
}

int cpuid_read_host(struct cpuid *cpuid, int kvm_fd, struct error *err)
{
    cpuid->count = CPUID_MAX_ENTRIES - 2 - ARRAY_LEN(words); /* room for all that may be added */
    if (ioctl(kvm_fd, KVM_GET_SUPPORTED_CPUID, cpuid) < 0)
        return err_sys(err, "ask KVM for the processor's features");
    return 0;
}

int cpuid_fit(struct cpuid *cpuid, unsigned cpus, const struct cpuid_signature *saved,
              struct error *err)
{
    /* Before anything is hidden, since an earlier release may have offered it. */
    int r = saved ? check_support(cpuid, saved, err) : 0;
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(hidden); i++)
        hide(cpuid, &hidden[i]);
    describe_topology(cpuid, cpus);
    for (size_t i = 0; saved && i < ARRAY_LEN(words); i++)
        write_word(cpuid, &words[i], saved->words[i]);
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

    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        signature.words[i] = read_word(cpuid, &words[i]);
    return signature;
}
