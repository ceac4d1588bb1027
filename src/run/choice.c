#include "run/choice.h"

#include "run/self_test.h"

static const struct tier *const *next_candidate(const struct tier *const *from, const char *name)
{
    while (*from &&
           !(str_equal(name, "auto") ? (*from)->automatic : str_equal(name, (*from)->name)))
        from++;
    return from;
}

int choose_tier(const struct home *home, const char *name, const char *template,
                struct choice *choice, struct error *err)
{
    struct error why = {"CLOCHE_MICROVM_ENGINE asks for it"};
    struct runtime runtime;

    *choice = (struct choice){0};
    int r = tier_check_name(name, err);
    if (r == 0)
        r = tier_forced_engine(name, &choice->tier, err);
    if (r < 0)
        return r;
    choice->forced = choice->tier != NULL;

    /* The last candidate is taken untried. If it does not work either, starting it says why. */
    for (const struct tier *const *tier = next_candidate(tiers, name), *const *next; !choice->tier;
         tier = next) {
        next = next_candidate(tier + 1, name);
        int probed = *next ? tier_probe(*tier, home, &runtime, &why) : 0;
        bool is_tested =
            probed == 0 && *next && str_equal(name, "auto") && (*tier)->needs_self_test;
        r = is_tested ? self_test(home, *tier, &runtime, template, &why) : probed;
        if (is_shortage(-r) || r == -ENOSPC) { /* which is no reason for a weaker tier */
            *err = why;
            return r;
        }
        /* That the host lacks a tier is usual. That it has one which does not work is news. */
        if (r < 0 && (probed == 0 || probed == -EIO))
            err_record_set(
                &choice->notice, 0,
                "using %s, because %s failed its self-test ('cloche doctor' repeats it): %s",
                (*next)->name, (*tier)->name, why.text);
        if (r == 0)
            choice->tier = *tier;
    }
    if (choice->tier->caveat)
        err_record_set(&choice->notice, 0, "%s (%s)", choice->tier->caveat, why.text);
    return 0;
}
