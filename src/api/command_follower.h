/* Asks a guest how its commands have ended, where no client's stream will say. */
#pragma once

/* For commands_init(). */
void *command_follower_run(void *id);
