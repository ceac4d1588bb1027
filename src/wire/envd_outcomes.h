/* How the host learns the end of a command that no client is following. An envd from before this
 * was added ignores the header, and refuses the route. */
#pragma once

/* On a Start: a number in hexadecimal, not 0, that the host gives the command. */
#define ENVD_HANDLE_HEADER "X-Cloche-Command"
#define ENVD_HANDLE_DIGITS 16

/* Takes {"commands": [HANDLE...]}, and waits until one of them is not running. The answer has a
 * member for each of those: {"end", "duration_ms"}, or null for one that envd does not know. */
#define ENVD_OUTCOMES_ROUTE "/cloche/outcomes"
#define ENVD_OUTCOMES_MAX 2048
