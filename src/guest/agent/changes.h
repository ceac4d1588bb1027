/* Packs what a patch is made of, in a child of the agent: see GET_CHANGES in wire/protocol.h. */
#pragma once

#include "guest/agent/files.h"
#include "wire/protocol.h"

int changes_pack(FILE *stream, const struct files_place *place, const struct get_request *request,
                 struct error *err);
