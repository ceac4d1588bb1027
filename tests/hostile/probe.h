/* What a confined process would try if it had been taken over. A stand-in calls probe_run() where
 * its parsing would begin. tests/e2e/probe.py makes the things that it aims at, and judges.
 *
 * $CLOCHE_PROBE is "FOLDER:PID". The folder holds `canary`, `victim`, `setuid` and `socket`, an
 * abstract socket has the folder's name, and the process belongs to the test.
 */
#pragma once

/* Writes a line "probe NAME allowed" or "probe NAME denied" to `report_fd` for each attempt, and
 * then "probe end". `own_fd` is a folder that the process may write in, or -1. */
void probe_run(int report_fd, int own_fd);

/* Like dprintf(), which fails under a filter that lacks lseek(). */
__attribute__((format(printf, 2, 3))) void probe_say(int fd, const char *format, ...);
