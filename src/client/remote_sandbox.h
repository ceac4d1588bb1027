/* Attached sandboxes on the server at $CLOCHE_URL, which stands in for this process's monitor
 * (api/tether.h). Once remote_attach() has succeeded, the rest of client/ works on those. These
 * calls block, and their answers are hostile. */
#pragma once

#include "base/json.h"
#include "client/spec.h"

struct remote_facts {
    const struct tier *tier;
    struct buffer policy; /* as JSON: what was asked for, within the task's grant */
    bool has_task, has_secrets;
    char workdir[PATH_MAX]; /* the template's, or "" */
};

/* `order` says what each sandbox is to be. The caller must have one thread. `facts->policy` needs
 * buffer_done() whatever this returns. */
int remote_attach(const json_t *order, struct remote_facts *facts, struct error *err);

/* One that sends its entries to the server. */
struct log remote_log(const struct remote_facts *facts);
/* Takes a place for a sandbox, and begins its log. Such a `log` then stands for that, and has its
 * id. Each spec to open it with must have that log. `name` is an MCP sandbox's, or "". */
int remote_sandbox_begin(struct log *log, const char *name, unsigned labels, struct error *err);
/* Ends all of that. */
void remote_sandbox_end(const struct log *log, const char *cause);

/* Appends the receipt of the sandboxes' task. */
int remote_fetch_receipt(struct buffer *envelope, struct error *err);
