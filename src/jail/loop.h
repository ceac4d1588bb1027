/* An ext4 file system that lies in a file, mounted for one jail. */
#pragma once

#include "base/error.h"

/* Only root can have one, and only where the host has loop devices. */
bool loop_is_available(void);

/* Returns a mount that is attached nowhere. The device goes with the mount's last user, however
 * that ends. The host's kernel reads the file, so no guest may ever have written to it directly. */
int loop_mount(int file_fd, struct error *err);

/* Throws away what has not reached the file, which the last unmount would otherwise wait for. */
void loop_abandon(int mount_fd);
