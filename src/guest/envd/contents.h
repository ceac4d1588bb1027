/* GET and POST /files. Both stream. */
#pragma once

#include "guest/envd/call.h"

int contents_download(struct call *call, struct error *err);
int contents_upload(struct call *call, struct error *err);
