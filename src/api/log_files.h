/* Logs the files that pass through envd's /files, as they stream, and those of batches. */
#pragma once

#include "api/request_log.h"
#include "net/forward.h"

struct file_witness {
    struct witness witness; /* first */
    struct request_log *log;
    struct http_link *client, *guest;
    struct error *err;
    int failure; /* why an upload was stopped, if that was for its task's log */

    bool is_pending; /* a download has begun, and has no entry yet */
    struct digest digest;
    char *range;         /* or NULL for a whole file */
    struct buffer batch; /* what has come of one */
};

/* For an upload or a download. It then needs file_witness_done(). */
void file_witness_init(struct file_witness *files, struct request_log *log,
                       struct http_link *client, struct http_link *guest, struct error *err);
/* Once the head of the guest's answer has been read. */
void file_witness_see_head(struct file_witness *files);
/* Logs a download that has not been logged yet. */
void file_witness_done(struct file_witness *files);
