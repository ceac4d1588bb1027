/* The guest's name server. It asks nobody: each name gets a made-up address, which stands for that
 * name when a connection is opened to it. So a query can carry nothing out of the sandbox. */
#pragma once

#include "base/util.h"

#define DNS_MAX_NAMES 4096 /* after that, the oldest address stops working */
#define DNS_MAX_MESSAGE 512

struct dns_name {
    uint32_t address; /* in host order; 0 in a free slot */
    char text[254];
};

struct dns {
    struct dns_name *names; /* allocated on first use */
    uint32_t issued;
    const char **private_names; /* those that the host has pinned to private addresses, or NULL */
};

/* Turns the query in `message` into its answer. Returns that length, or 0 to ignore it. */
size_t dns_answer(struct dns *dns, uint8_t message[DNS_MAX_MESSAGE], size_t len);

/* The name that an IPv4 address stands for, or NULL. */
const char *dns_name_of(const struct dns *dns, const uint8_t address[4]);
