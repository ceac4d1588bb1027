/* `cloche doctor` for the server at $CLOCHE_URL. */
#pragma once

#include "base/error.h"

/* Prints its findings, and returns the exit status. */
int remote_doctor(bool as_json, struct error *err);
