/* PID 1 of a jail whose runtime detaches, as runsc does: cloche-init PROGRAM [ARG...]
 *
 * It starts the program and then only reaps. It keeps no descriptor, so the keeper sees the channel
 * close as soon as the runtime has gone.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 2 || getpid() != 1) {
        fprintf(stderr, "This program is started by cloche, inside a jail.\n");
        return EXIT_FAILURE;
    }

    pid_t pid = fork();
    if (pid == 0)
        execv(argv[1], argv + 1);
    if (pid <= 0) {
        perror(argv[1]);
        return EXIT_FAILURE;
    }

    /* With SIGCHLD ignored the kernel reaps for us. A child that died before this line stays a
     * zombie, in a jail that its failure is about to end. */
    signal(SIGCHLD, SIG_IGN);
    closefrom(0);
    for (;;)
        pause();
}
