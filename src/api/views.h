/* A record as E2B's routes show it. */
#pragma once

#include "api/api.h"

/* For create, connect and fork: with its tokens. */
json_t *view_handle(const json_t *record);
json_t *view_listed(const json_t *record);
json_t *view_ended(const json_t *record);
json_t *view_detail(const json_t *record);
json_t *view_snapshot(const json_t *snapshot);
