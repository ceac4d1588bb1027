/* GET and HEAD of /files: a whole file, or one range of it. */
#pragma once

#include "guest/envd/call.h"

int download_serve(struct call *call, struct error *err);
