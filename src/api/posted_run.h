/* From the body of POST /cloche/v1/run to a run. */
#pragma once

#include "api/attached.h"
#include "api/run_files.h"
#include "run/order.h"

struct posted_run {
    struct run run; /* without its functions. It points into the rest, the body and the sandbox */
    struct run_files files;
    bool wants_artifacts, wants_receipt;
    const char *prompt; /* or NULL */
    json_t *words, *variables;
};

#define AUTO_POSTED_RUN(name) AUTO(posted_run_done) struct posted_run name = {.run = RUN_DEFAULT}

int posted_run_read(struct posted_run *order, struct attached *attached,
                    const struct client *client, struct long_body *body, struct error *err);
void posted_run_done(struct posted_run *order);
