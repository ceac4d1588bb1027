/* The files of the console's page, which a server and a gateway keep in memory. */
#pragma once

#include "base/error.h"
#include "http/link.h"

#define CONSOLE_NO_PAGE                                                                       \
    "this build of Cloche has no page for the console; run 'scripts/install-console BUILD', " \
    "and restart the server"

/* Reads console/ beside the program, if that is there. Call it before the process is confined. */
int console_page_load(struct error *err);
bool console_page_exists(void);

/* For a request to the console's name. Returns whether it was for the page, and so is answered. */
bool console_page_answer(struct http_link *link);
