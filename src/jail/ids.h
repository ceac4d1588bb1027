/* The host's ids that Cloche uses, in a range that neither useradd nor systemd hands out. */
#pragma once

/* Ids 0 to 65535 in a jail are these on the host. Templates are stored with these owners. */
#define JAIL_FIRST_ID 0x70000000U
#define JAIL_ID_COUNT 65536U
#define JAIL_USER_ID 1000U /* a guest's usual user */

/* Plus a process id, which is at most 2^22: the owner of one jail's user namespace. */
#define JAIL_FIRST_OWNER_ID (JAIL_FIRST_ID + JAIL_ID_COUNT)

/* Plus an enum privilege_user: the host's own confined programs. */
#define SERVICE_FIRST_ID 0x71000000U
#define SERVICE_LAST_ID (SERVICE_FIRST_ID + 15U)
/* An ordinary user has no ids but the jails', so there they are some just below a guest's "nobody".
 * A guest that takes the same id still has no way to name such a process or its files. */
#define SERVICE_FIRST_ROOTLESS_ID (JAIL_FIRST_ID + 65520U)
