/* A record as E2B's routes show it. */
#pragma once

#include "api/api.h"

#define ENVD_VERSION "0.6.4" /* the lowest for which the SDKs use all that envd has */

json_t *view_date(int64_t date_ms);

/* For create, connect and fork: with its tokens. */
json_t *view_handle(const struct record *record);
json_t *view_listed(const struct record *record);
json_t *view_ended(const struct record *record);
json_t *view_detail(const struct record *record);
json_t *view_snapshot(const struct record *snapshot);
