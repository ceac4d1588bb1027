/* Events as OpenTelemetry's log records, in the JSON encoding of OTLP. */
#pragma once

#include "base/buffer.h"

/* Appends an ExportLogsServiceRequest. `lines` has an event on each line. `dropped` events are
 * reported by one more record, unless there were none. */
void otlp_put_request(struct buffer *out, const char *host, const struct buffer *lines,
                      uint64_t dropped);
