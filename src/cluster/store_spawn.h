/* Starts the programs that work on a cluster's store, so that cloche need not load TLS. cloche-s3
 * talks to the store, and cloche-store moves files between it and the state folder. */
#pragma once

#include "base/process.h"

/* A running cloche-s3. It ends when every copy of both sockets has been closed. */
struct store {
    int fd;     /* for cloche-store, which may do anything */
    int api_fd; /* for cloche-api: see cluster_adopt(), and the rights in cluster/s3_service.c */
    pid_t pid;
};

#define AUTO_STORE(name) AUTO(store_stop) struct store name = {.fd = -1, .api_fd = -1}

int store_start(const char *cluster_file, struct store *store, struct error *err);
/* Makes it end, and does not wait. */
void store_stop(struct store *store);

/* Starts cloche-store, and needs store_finish(). `words` ends with NULL, and is one of:
 *
 *     pull [NAME]           makes the host's templates, or one, follow the store's
 *     push NAME             a template, with all its tags and builds
 *     add NAME BUILD TAGS   one of the host's builds, beside those that the store has
 *     tag REFERENCE TAGS, untag NAME TAGS, rm REFERENCE       as template/tag_table.h has them
 *     gc                    deletes what nothing needs
 *     secrets               shares the receipts' key and the proxy's authority
 *     send IMAGE FOLDER memory|files RUNTIME_COPY             saved state, as the archive FOLDER
 *     fetch IMAGE FOLDER memory|files RUNTIME_COPY ARCHIVE    into a new FOLDER
 *
 * RUNTIME_COPY may be empty. cloche-store checks each word, so they may come from anybody. */
int store_begin(const struct store *store, const char *const *words, struct helper *helper,
                struct error *err);
/* Waits for it, and returns its own error, such as -ECOMM. That is its exit status, negated. */
int store_finish(struct helper *helper, struct error *err);
int store_run(const struct store *store, const char *const *words, struct error *err);

/* One action, with a cloche-s3 of its own. `name` may be NULL. */
int store_spawn(const char *cluster_file, const char *action, const char *name, struct error *err);
