/* Gives the guest's programs their placeholders, and makes them trust the proxy's authority. */
#pragma once

#include "guest/guest.h"

/* The body of MSG_TRUST. It points into the message. */
struct trust_order {
    bool is_needed;
    const char *certificate;
    const char **variables, **placeholders;
};

struct trust_order trust_order_take(struct cursor *message);
void trust_order_done(struct trust_order *order);

/* Sets `authority` and `claim_env`, and leaves the old list to the caller. Unless the trust is
 * needed, the template's own variables stay. Call it after system_provide(). */
int trust_adopt(struct guest *guest, const struct trust_order *order, struct error *err);

/* Adds the authority to GUEST_CERTIFICATES, unless it is there. If the variables name Java's list,
 * it writes that too. */
int trust_install(const struct guest *guest, struct error *err);
/* Leaves no trace of that in a writable system. */
int trust_withdraw(const struct guest *guest, struct error *err);
