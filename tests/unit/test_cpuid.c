/* Which hosts a saved guest can go on running on. No KVM is needed. */
#include "unit.h"
#include "vmm/cpuid.h"

#define BIT(n) (UINT32_C(1) << (n))

enum {
    VENDOR,
    FEATURES,
    MORE_FEATURES,
    XSAVE,
    AMD_SIZES,
};

static struct error err;

static struct cpuid host(void)
{
    return (struct cpuid){
        5,
        .entries = {
            [VENDOR] = {0, .eax = 0x10, .ebx = 1, .ecx = 2, .edx = 3},
            [FEATURES] = {1, .eax = 0xa10f11, .ecx = BIT(0) | BIT(28)},
            /* ebx: AVX2, fast strings. ecx: WAITPKG. edx: buffer clearing, speculation control. */
            [MORE_FEATURES] = {7, .eax = 1, .ebx = BIT(5) | BIT(9), .ecx = BIT(5),
                               .edx = BIT(10) | BIT(26)},
            [XSAVE] = {0xd, .eax = 0xe7, .ecx = 2696},
            [AMD_SIZES] = {0x80000008, .eax = 0x3034, .ebx = BIT(12)},
        }};
}

static struct cpuid_signature boot(void)
{
    struct cpuid first = host();

    assert_int_equal(cpuid_fit(&first, 2, NULL, &err), 0);
    return cpuid_signature(&first);
}

static int restore(struct cpuid later, const struct cpuid_signature *saved)
{
    int r = cpuid_fit(&later, 2, saved, &err);
    const struct cpuid_signature shown = cpuid_signature(&later);

    if (r == 0)
        assert_memory_equal(&shown, saved, sizeof(shown));
    return r;
}

TEST(counts_hints_mitigations_and_additions_change_nothing)
{
    const struct cpuid_signature saved = boot();
    struct cpuid later = host();

    later.entries[VENDOR].eax = 0x24;
    later.entries[FEATURES].eax++;
    later.entries[MORE_FEATURES] =
        (struct kvm_cpuid_entry2){7, .eax = 2, .ebx = BIT(5) | BIT(29), .edx = BIT(28)};
    later.entries[XSAVE].eax |= BIT(9);
    later.entries[XSAVE].ecx += 8;
    later.count--; /* AMD's sizes */
    assert_int_equal(restore(later, &saved), 0);
}

TEST(a_missing_instruction_set_or_component_is_refused_by_name)
{
    const struct cpuid_signature saved = boot();
    struct cpuid later = host();

    later.entries[MORE_FEATURES].ebx &= ~BIT(5);
    assert_int_equal(restore(later, &saved), -ENOEXEC);
    assert_non_null(
        strstr(err.text, "an instruction set that this host lacks (CPUID 0x7.0, ebx, bit 5)"));

    later = host();
    later.entries[XSAVE].eax = 7;
    assert_int_equal(restore(later, &saved), -ENOEXEC);
    assert_non_null(strstr(err.text, "an XSAVE component"));

    later = host();
    later.entries[VENDOR].ebx++;
    assert_int_equal(restore(later, &saved), -ENOEXEC);
}

TEST(waitpkg_is_hidden_but_a_guest_that_had_it_keeps_it)
{
    const size_t word = 9; /* ecx of leaf 7 */
    struct cpuid_signature saved = boot();

    assert_int_equal(saved.words[word], 0);
    saved.words[word] = BIT(5);
    assert_int_equal(restore(host(), &saved), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_hints_mitigations_and_additions_change_nothing),
        cmocka_unit_test(a_missing_instruction_set_or_component_is_refused_by_name),
        cmocka_unit_test(waitpkg_is_hidden_but_a_guest_that_had_it_keeps_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
