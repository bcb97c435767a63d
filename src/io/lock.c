#include "io/lock.h"

#include <pthread.h>

lp_io_options lp__io_options;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void lp__io_lock(void) {
    pthread_mutex_lock(&lock);
}

void lp__io_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* The count changes only under the lock, which orders everything else. */
void lp__condition_wait(lp__condition *condition, uint64_t deadline_ns) {
    uint32_t seen = lp__load(&condition->count, LP_RELAXED);
    condition->sleepers++;
    lp__io_unlock();
    lp__futex_wait(&condition->count, seen, deadline_ns);
    lp__io_lock();
    condition->sleepers--;
}

void lp__condition_wake(lp__condition *condition) {
    if (!condition->sleepers)
        return;
    lp__fetch_add(&condition->count, 1, LP_RELAXED);
    lp__futex_wake_all(&condition->count);
}
