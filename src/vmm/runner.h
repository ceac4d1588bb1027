/* One thread for each vCPU. A guest that stops, or that cannot go on, ends the whole process. */
#pragma once

#include "vmm/bus.h"
#include "vmm/vm.h"

#include <semaphore.h>

struct runner {
    struct vm *vm;
    struct bus *bus;
    struct vcpu_thread *threads;
    pthread_mutex_t gate;
    sem_t started, stopped;
};

/* The threads wait until runner_go(), so that the process can be confined in between. */
int runner_init(struct runner *runner, struct vm *vm, struct bus *bus, struct error *err);
void runner_go(struct runner *runner);
/* Returns once every vCPU has stopped between two instructions, with no access half done. They
 * then wait for runner_go() again. */
void runner_stop(struct runner *runner);

/* Says why on the log, and exits. Any thread may call it. */
_Noreturn void monitor_die(const struct error *err);
