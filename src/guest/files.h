/* Inputs in and artifacts out. Both work on the current directory, in a child of the agent.
 *
 * `ledger_fd` is a file that the two share: unpacking notes each input there, and packing leaves
 * out the files that are still as noted.
 */
#pragma once

#include "base/error.h"

int files_unpack(FILE *stream, int ledger_fd, struct error *err);
int files_pack(FILE *stream, int ledger_fd, uint64_t max_files, uint64_t max_bytes,
               struct error *err);
