/* How the relay makes its requests. They wait while the link is full, and are lost if the keeper
 * has gone, which the relay's loop then finds. */
#pragma once

#include "keeper/relay_protocol.h"

void relay_request(int link_fd, enum relay_request type, const struct buffer *body);
/* Does not wait, and returns whether it was sent. */
bool relay_request_if_room(int link_fd, enum relay_request type, const struct buffer *body);
void relay_request_loss(int link_fd, int code, const struct error *err);
/* Cuts the text to the length that the keeper takes, and replaces all but printable ASCII. */
void relay_request_put_text(struct buffer *body, const char *text);
