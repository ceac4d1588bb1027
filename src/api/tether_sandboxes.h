/* A tether's sandboxes, from their place on the server to their end. */
#pragma once

#include "api/tether.h"

/* Refuses an order that the key may not give, and otherwise sets the tether's `facts`. */
int tether_check_order(struct tether *tether, struct error *err);

int tether_on_begin(struct monitor_call *call, struct error *err);
/* It returns only when what it has opened has gone. */
int tether_on_open(struct monitor_call *call, struct error *err);
int tether_on_end(struct monitor_call *call, struct error *err);
int tether_on_session_ask(struct monitor_call *call, struct error *err);
int tether_on_session_end(struct monitor_call *call, struct error *err);
int tether_on_search(struct monitor_call *call, struct error *err);
int tether_on_ending_find(struct monitor_call *call, struct error *err);

/* Ends all that runs, or is about to. */
void tether_dismiss_all(struct tether *tether);
/* Once no worker is left. */
void tether_free_sandboxes(struct tether *tether);
