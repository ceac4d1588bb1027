/* Tells whoever writes a sandbox's log where its secrets stand in a text, so that they can be
 * masked. The asker learns only of a value that it has sent whole. */
#pragma once

#include "egress/secret_set.h"

/* Reads the text that waits in the socket, and answers as wire/session_protocol.h says. It never
 * waits for the asker, and runs no secret's command. */
void secret_search_serve(struct secret_set *set, int fd);
