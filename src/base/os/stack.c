#include "base/os/stack.h"

#include "base/os/loader.h"

#include <pthread.h>

/* Asking for the bounds may read a file, so it is put off until the stack has grown by this
 * much. */
#define UNASKED_BYTES 8192

LP_THREAD_LOCAL uintptr_t lp__stack_mark = UINTPTR_MAX;
static LP_THREAD_LOCAL uintptr_t lowest; /* 0 until it has been asked for */

bool lp__stack_check(uintptr_t here) {
    if (lp__stack_mark == UINTPTR_MAX) {
        lp__stack_mark = here - UNASKED_BYTES;
        return false;
    }
    pthread_attr_t attributes;
    if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void *bottom;
        size_t size;
        pthread_attr_getstack(&attributes, &bottom, &size);
        pthread_attr_destroy(&attributes);
        lowest = (uintptr_t)bottom;
        lp__stack_mark =
            lowest + (size - (size > lp__stack_overhead() ? lp__stack_overhead() : 0)) / 4;
    }
    if (!lowest)
        lp__stack_mark = 0;
    return lowest <= here && here < lp__stack_mark;
}
