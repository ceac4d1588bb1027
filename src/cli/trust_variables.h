/* The variables with which the SDKs, curl, Python and Node trust the running server's authority. */
#pragma once

#include "base/json.h"

/* Adds them to an object; none if the server's certificate needs no such help. Most of them replace
 * a program's list of authorities, so each names a file that also has what was trusted before. */
int trust_variables_make(json_t *variables, struct error *err);
