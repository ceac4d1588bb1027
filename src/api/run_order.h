/* From the body of POST /cloche/v1/run to a run. */
#pragma once

#include "api/attached.h"
#include "api/run_files.h"
#include "run/order.h"

struct run_order {
    struct run run; /* without its functions. It points into the rest, the body and the sandbox */
    struct run_files files;
    bool wants_artifacts, wants_receipt;
    const char *prompt; /* or NULL */
    json_t *words, *variables;
};

#define AUTO_RUN_ORDER(name) AUTO(run_order_done) struct run_order name = {.run = RUN_DEFAULT}

int run_order_read(struct run_order *order, struct attached *attached, const struct client *client,
                   struct long_body *body, struct error *err);
void run_order_done(struct run_order *order);
