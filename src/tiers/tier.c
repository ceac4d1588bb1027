#include "tiers/tier.h"

#include "jail/rootless.h"
#include "tiers/guest_tools.h"
#include "wire/protocol.h"

#include <sched.h>

const struct tier *const tiers[] = {&tier_kvm, &tier_emulated, &tier_gvisor, &tier_container, NULL};

int tier_check_name(const char *name, struct error *err)
{
    for (const struct tier *const *tier = tiers; *tier; tier++) {
        if (str_equal(name, (*tier)->name) || str_equal(name, "auto"))
            return 0;
    }
    return err_set(err, -ENOENT,
                   "there is no isolation tier '%s'; choose auto, microvm, gvisor or container",
                   name);
}

int tier_find_engine(const char *engine, const struct tier **ret_tier, struct error *err)
{
    for (const struct tier *const *tier = tiers; *tier; tier++) {
        if (str_equal(engine, (*tier)->engine)) {
            *ret_tier = *tier;
            return 0;
        }
    }
    return err_set(err, -ENOENT, "there is no engine '%s'", engine);
}

int tier_forced_engine(const char *name, const struct tier **ret_tier, struct error *err)
{
    const char *engine = getenv("CLOCHE_MICROVM_ENGINE");

    *ret_tier = NULL;
    if (!engine || !*engine || !str_equal(name, tier_kvm.name))
        return 0;
    if (!str_equal(engine, tier_kvm.engine) && !str_equal(engine, tier_emulated.engine))
        return err_set(err, -EINVAL, "CLOCHE_MICROVM_ENGINE must be kvm or emulated, not '%s'",
                       engine);
    return tier_find_engine(engine, ret_tier, err);
}

int tier_probe(const struct tier *tier, const struct home *home, struct runtime *runtime,
               struct error *err)
{
    *runtime = (struct runtime){0};
    int r = jail_prepare(err);
    if (r < 0)
        return r;
    if (tier->needs_root && rootless_is_active())
        return err_set(err, -EPERM, "it needs root; use sudo");
    return tier->probe(home, runtime, err);
}

int tier_require(const struct tier *tier, const struct home *home, struct runtime *runtime,
                 struct error *err)
{
    int r = tier_probe(tier, home, runtime, err);

    return r < 0 ? err_wrap(err, r, "the %s tier is not available", tier->name) : 0;
}

/* The guest's kernel and libraries chose their code, and sized their tables, for this processor. */
static int add_processor(struct digest *digest, struct error *err)
{
    static const char *const fields[] = {"vendor_id", "cpu family", "model",
                                         "flags",     "Features",   "CPU "};
    AUTO_FCLOSE FILE *file = fopen("/proc/cpuinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    cpu_set_t cpus;

    if (!file || sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return err_sys(err, "identify the processor");
    while (getline(&line, &size, file) > 1) { /* as far as the first processor's end */
        for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
            if (str_starts(line, fields[i]))
                digest_add_str(digest, line);
        }
    }
    digest_add_u64(digest, (uint64_t)CPU_COUNT(&cpus));
    return 0;
}

int tier_snapshot_key(const struct tier *tier, const struct runtime *runtime,
                      const struct shape *shape, struct digest_hex *ret_key, struct error *err)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_u64(&digest, PROTOCOL_VERSION);
    digest_add(&digest, shape, sizeof(*shape));
    int r = tier->fingerprint(runtime, &digest, err);
    if (r < 0)
        return r;
    r = guest_tools_fingerprint(&digest, err);
    if (r < 0)
        return r;
    r = add_processor(&digest, err);
    if (r < 0)
        return r;
    *ret_key = digest_finish(&digest);
    return 0;
}
