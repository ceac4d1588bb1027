/* How a session is found in the state folder, and what its keeper can be asked there. */
#pragma once

#include "base/util.h"

#define SESSION_FOLDER "live"
#define SESSION_NAME_DIGITS 24
/* How the name of an attached session begins. The server leaves those to their clients. */
#define SESSION_ATTACHED "tied"

/* Those that the server holds for a client on another host. No other has a letter but a to f. */
#define SESSION_TETHERED SESSION_ATTACHED "r"

static inline bool session_is_attached(const char *name)
{
    return str_starts(name, SESSION_ATTACHED);
}

enum session_request {
    SESSION_DIAL = 32, /* u32 enum service, u32 port; one end of a stream socket comes attached */
    SESSION_POLICY,    /* str policy, u32 whether it may reach only public addresses */
    SESSION_DENIALS,   /* answered with struct denials */
    SESSION_SAVE_TO_PATH, /* SESSION_SAVE with a path, for keepers of earlier releases */
    SESSION_FREEZE,       /* parks it, with its processes stopped */
    SESSION_RESUME,       /* after that, or SESSION_SAVE */
    SESSION_END,          /* answered by the connection's closing, once it has gone */
    SESSION_DONE,         /* the answer to the others, or CONTROL_FAILED */
    SESSION_LABELS,       /* u32 labels to add; answered with u32, all that it has */
    /* str the name of an empty folder among its image's saved sandboxes, for its memory. It is then
     * parked, unless that fails. */
    SESSION_SAVE,
    SESSION_KEYRING,  /* a keyring (egress/keyring.h), in place of the one that it has */
    SESSION_NETWORK,  /* the bodies of SESSION_POLICY and SESSION_KEYRING, to act as one */
    SESSION_TRANSFER, /* answered with u64, the bytes that count against max_transfer */
    /* A stream socket comes attached, in which a text waits. cloche-secrets writes back, for each
     * of its values that is in the text, u32 where, u32 its length and str its name. */
    SESSION_SEARCH,
    /* Answered with struct usage_reading, u32 whether it is a virtual machine, and str its id in
     * its log or "". */
    SESSION_USAGE,
    SESSION_MASKS, /* any number of: str a value to keep out of the log, str its variable's name */
    /* Answered with u32 whether it has a connection out or a question for a person, and then as
     * SESSION_TRANSFER. */
    SESSION_ACTIVITY,
};

#define SESSION_SEARCH_BYTES (128 * KIB)
#define SESSION_MASKS_MAX 200
#define SESSION_MASK_BYTES \
    160 /* of a value. The proxy cuts a path, so no long one would be whole */
