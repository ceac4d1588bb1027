/* A policy file as people save it, and where in it a fault lies. */
#pragma once

#include "base/buffer.h"
#include "policy/policy.h"

#define POLICY_FILE_VERSION 1

struct policy_file {
    const char *name;
    struct buffer text; /* as UTF-8, without a byte order mark */
    json_t *json;       /* an object of this version */
};

/* Takes what text_decode() does. Needs policy_file_done() whatever it returns. */
int policy_file_parse(struct policy_file *file, const char *name, const uint8_t *bytes, size_t len,
                      struct error *err);
void policy_file_done(struct policy_file *file);

/* Puts "NAME:LINE:COLUMN: allow[2].host" in front of the error, and returns `code`. */
int policy_file_blame(const struct policy_file *file, const struct json_place *place, int code,
                      struct error *err);
