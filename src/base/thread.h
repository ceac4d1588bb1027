/* Threads that nobody waits for. */
#pragma once

#include "base/util.h"

#include <pthread.h>

/* Returns whether it was started. Its stack is 1 MiB. */
static inline bool thread_start(void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int code = pthread_create(&thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return code == 0;
}
