/* A policy beneath a task's grant, which it can only narrow. */
#pragma once

#include "policy/policy.h"

/* Whether `outer` allows all that `inner` names. */
bool policy_rule_covers(const struct rule *outer, const struct rule *inner);

/* What `asked` leaves out it inherits: a whole key, or a rule's ports, methods or paths. Whatever
 * would widen `grant` is -EPERM. `ret` needs policy_done() whatever this returns. */
int policy_narrow(const struct policy *grant, const struct policy *asked, struct policy *ret,
                  struct error *err);
