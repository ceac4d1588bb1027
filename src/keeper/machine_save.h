/* Saving a guest, and parking a session's guest for that. These block. */
#pragma once

#include "keeper/machine.h"

/* As machine_ask(), and waits for the answer. */
int machine_ask_and_await(struct machine *machine, enum message_type type,
                          const struct buffer *body, struct error *err);

/* Has the tier's `snapshot` or `save_recording` write to the state folder. Ends the guest. */
int machine_save(struct machine *machine, save_fn save, struct error *err);

/* Makes the channel fall silent between two frames. Streams that are kept, which needs an agent of
 * PROTOCOL_WITH_KEPT_STREAMS, go on at machine_resume(). */
int machine_park(struct machine *machine, bool freeze, bool keeps_streams, struct error *err);
/* `name` is that of an empty folder among its image's saved sandboxes. The guest is still there
 * afterwards, whether or not this fails. */
int machine_save_session(struct machine *machine, const char *name, struct error *err);
int machine_resume(struct machine *machine, bool is_clone, struct error *err);

/* Reads what machine_save_session() has noted in a folder: sets the order's `is_first_release`, and
 * fails if the host has no room for the guest's disk. If it has room for only a few, copies take
 * turns, and `ret_turn_fd` is set to a lock that the caller closes once the disk is in place. */
int machine_read_saved(struct order *order, int folder_fd, int *ret_turn_fd, struct error *err);
