/* The answer to one of the host's requests to save, as wire/monitor.h describes it. */
#pragma once

#include "base/error.h"
#include "base/packet.h"

/* `err` says why `outcome` is negative, if it is, and afterwards why the answer was not sent. */
int answer_host(int fd, struct packet *request, int outcome, struct error *err);
