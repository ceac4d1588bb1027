/* The routes of wire/batch.h. */
#pragma once

#include "guest/envd/call.h"

int batches_write(struct call *call, struct error *err);
int batches_read(struct call *call, struct error *err);
