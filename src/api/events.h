/* Hands the logs' new entries to those who listen. One thread reads the logs, from the first
 * listener on, and never waits for a listener. */
#pragma once

#include "api/api.h"

struct listening;

#define AUTO_LISTENING AUTO(events_leave) struct listening *

/* For one who reads a log by itself, and needs only to be woken. `log` is its task's id, or its
 * sandbox's. */
int events_listen_to_log(const char *log, struct listening **ret, struct error *err);
void events_leave(struct listening **listening);

/* Begins an endless response in lines of JSON. */
void events_begin_stream(struct client *client);
/* Waits until there is news, or for `most_ms`, and sends a heartbeat when one is due. Returns false
 * if the stream must end: the client has gone, or the server is stopping. */
bool events_await(struct listening *listening, struct client *client, int most_ms);

int events_stream(struct client *client, struct error *err);

/* Gives the listeners a moment to send what has been logged so far, and to end their streams. */
void events_close(void);
