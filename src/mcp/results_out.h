/* Keeps one sandbox's part of --out in step with its store.
 *
 * A file is taken away again when the sandbox no longer has it, but only if it is still the one
 * that was written here. If it had replaced a file of the user's, that one is put back.
 */
#pragma once

#include "http/link.h"
#include "mcp/mcp_log.h"
#include "mcp/results_store.h"

struct results_out {
    struct results_store *store;
    struct mcp_log *log;
    char prefix[NAME_MAX + 1]; /* of each path: "", or a folder and its slash */
    struct delivery {
        char *path;      /* in the sandbox */
        uint64_t number; /* of the change that was written, or 0 */
        struct stat written;
        struct digest_hex sha256;
        unsigned labels;
        const struct withheld *withheld;
        struct displaced {
            uint64_t number; /* of its copy in the store, or 0 if there was none */
            struct stat info;
            unsigned labels;
        } displaced;
    } * deliveries; /* in byte order of their paths */
    size_t count;
    json_t *folders; /* its keys are those that were made here */
};

/* `sandbox` is "" for the default one. */
void results_out_init(struct results_out *out, struct results_store *store, struct mcp_log *log,
                      const char *sandbox);
void results_out_done(struct results_out *out);

/* Goes on past a file that fails, and returns the first failure. */
int results_out_update(struct results_out *out, struct error *err);
int results_out_log(const struct results_out *out, struct error *err);

/* See results_export(). It uses nothing that an update changes. */
int results_out_export(const struct results_out *out, struct sandbox *sandbox, const char *name,
                       struct http_link *link, struct buffer *notes, struct error *err);
